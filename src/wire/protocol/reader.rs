//! Reads the protocol's primitive types from a request, without allocating.

use super::ProtocolError;

/// The part of a request that has not been read.
pub struct Reader<'a> {
    pub rest: &'a [u8],
    /// Whether lengths are compact and structures end with tagged fields.
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        let (&field, rest) = self.rest.split_first_chunk().ok_or_else(truncated)?;
        self.rest = rest;
        Ok(field)
    }

    pub fn i16(&mut self) -> Result<i16, ProtocolError> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, ProtocolError> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn varint(&mut self) -> Result<u32, ProtocolError> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if let (..0x80, Ok(value)) = (byte, u32::try_from(value)) {
                return Ok(value);
            }
        }
        Err(ProtocolError::malformed("a number is too wide"))
    }

    /// The bytes of a string that may be null.
    pub fn string(&mut self) -> Result<Option<&'a [u8]>, ProtocolError> {
        let len = if self.flexible { self.compact_len()? } else { self.i16()?.into() };
        if len > i16::MAX.into() {
            return Err(ProtocolError::malformed("a string is too long"));
        }
        self.nullable(len)
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>, ProtocolError> {
        let len = self.len()?;
        self.nullable(len)
    }

    /// The length of an array that may not be null. It is at most the number of bytes left.
    pub fn array_len(&mut self) -> Result<usize, ProtocolError> {
        let len = usize::try_from(self.len()?).ok().filter(|&len| len <= self.rest.len());
        len.ok_or_else(|| ProtocolError::malformed("an array's length is impossible"))
    }

    pub fn skip_tagged_fields(&mut self) -> Result<(), ProtocolError> {
        if self.flexible {
            for _ in 0..self.varint()? {
                let (_tag, len) = (self.varint()?, self.varint()?);
                self.nullable(len.into())?;
            }
        }
        Ok(())
    }

    fn len(&mut self) -> Result<i64, ProtocolError> {
        if self.flexible { self.compact_len() } else { self.i32().map(i64::from) }
    }

    fn compact_len(&mut self) -> Result<i64, ProtocolError> {
        Ok(i64::from(self.varint()?) - 1)
    }

    fn nullable(&mut self, len: i64) -> Result<Option<&'a [u8]>, ProtocolError> {
        match len {
            -1 => Ok(None),
            ..0 => Err(ProtocolError::malformed("a length is negative")),
            _ => self.rest.split_off(..len as usize).map(Some).ok_or_else(truncated),
        }
    }
}

fn truncated() -> ProtocolError {
    ProtocolError::malformed("it ends in the middle of a field")
}

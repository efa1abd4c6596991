//! The keys and values of a coordinator's records, in the primitive types of Kafka's protocol.
//!
//! A key starts with the record's type, and a value with its version. Both are 16 bits.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};

/// The most that a record takes in a batch beyond its key and its value.
pub const RECORD_OVERHEAD: usize = 32;

/// A record that a log can hold.
pub trait Stored: Sized {
    /// The key, and the value unless the record deletes its key.
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>);

    fn decode(key: Decoder, value: Option<Decoder>) -> Result<Self, Unreadable>;

    /// The most that it takes in a batch.
    fn stored_len(&self) -> usize {
        let (key, value) = self.encode();
        RECORD_OVERHEAD + key.len() + value.map_or(0, |value| value.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is malformed; check the drive, and restore the topic from a backup")]
    Malformed,
    #[error("it has the unknown type or version {0}; run a newer corelog")]
    Unknown(i16),
}

/// Adds lengths and strings to the numbers that [`BufMut`] writes.
pub trait Encoder: BufMut {
    fn put_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.put_u8(value as u8);
    }

    /// The length of an array or of text.
    fn put_len(&mut self, len: usize) {
        self.put_varint(len + 1);
    }

    fn put_text(&mut self, text: &str) {
        self.put_len(text.len());
        self.put_slice(text.as_bytes());
    }

    fn put_optional_text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.put_text(text),
            None => self.put_varint(0),
        }
    }

    fn put_pairs(&mut self, pairs: &BTreeMap<String, String>) {
        self.put_len(pairs.len());
        pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|text| self.put_text(text));
    }

    /// Text with a 16-bit length, as keys and older layouts have it.
    fn put_short_text(&mut self, text: &str) {
        self.put_i16(text.len().try_into().expect("names are checked when they arrive"));
        self.put_slice(text.as_bytes());
    }

    fn put_optional_short_text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.put_short_text(text),
            None => self.put_i16(-1),
        }
    }

    /// The 32-bit length of an array or of bytes, as older layouts have it.
    fn put_size(&mut self, size: usize) {
        self.put_i32(size.try_into().expect("requests are bounded"));
    }

    fn put_sized_blob(&mut self, bytes: &[u8]) {
        self.put_size(bytes.len());
        self.put_slice(bytes);
    }

    /// The tagged fields that end a structure, in the order of their tags.
    fn put_tagged(&mut self, fields: &[(usize, &[u8])]) {
        self.put_varint(fields.len());
        for (tag, field) in fields {
            self.put_varint(*tag);
            self.put_varint(field.len());
            self.put_slice(field);
        }
    }
}

impl Encoder for Vec<u8> {}

/// What has not been read of a key or a value. All that it returns are copies, so that state does
/// not keep a read buffer alive.
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Unreadable> {
        self.take(N)?.try_into().map_err(|_| Unreadable::Malformed)
    }

    pub fn i16(&mut self) -> Result<i16, Unreadable> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Unreadable> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Unreadable> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// Reads a value's version, which must be `known`.
    pub fn version(&mut self, known: i16) -> Result<(), Unreadable> {
        let found = self.i16()?;
        if found == known { Ok(()) } else { Err(Unreadable::Unknown(found)) }
    }

    pub fn varint(&mut self) -> Result<usize, Unreadable> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Unreadable::Malformed)
    }

    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Unreadable>,
    ) -> Result<C, Unreadable> {
        let len = self.varint()?.checked_sub(1).ok_or(Unreadable::Malformed)?;
        (0..len).map(|_| element(self)).collect()
    }

    pub fn text(&mut self) -> Result<String, Unreadable> {
        self.optional_text()?.ok_or(Unreadable::Malformed)
    }

    pub fn optional_text(&mut self) -> Result<Option<String>, Unreadable> {
        self.varint()?.checked_sub(1).map(|len| self.utf8(len)).transpose()
    }

    pub fn pairs(&mut self) -> Result<BTreeMap<String, String>, Unreadable> {
        self.array(|pair| Ok((pair.text()?, pair.text()?)))
    }

    pub fn short_text(&mut self) -> Result<String, Unreadable> {
        self.optional_short_text()?.ok_or(Unreadable::Malformed)
    }

    pub fn optional_short_text(&mut self) -> Result<Option<String>, Unreadable> {
        match self.i16()? {
            -1 => Ok(None),
            len => self.utf8(len.try_into().map_err(|_| Unreadable::Malformed)?).map(Some),
        }
    }

    pub fn size(&mut self) -> Result<usize, Unreadable> {
        self.i32()?.try_into().map_err(|_| Unreadable::Malformed)
    }

    pub fn sized_blob(&mut self) -> Result<Bytes, Unreadable> {
        let size = self.size()?;
        self.take(size).map(Bytes::copy_from_slice)
    }

    /// The tagged fields that end a structure.
    pub fn tagged(&mut self) -> Result<Vec<(usize, Decoder<'a>)>, Unreadable> {
        (0..self.varint()?)
            .map(|_| {
                let (tag, len) = (self.varint()?, self.varint()?);
                Ok((tag, Decoder(self.take(len)?)))
            })
            .collect()
    }

    fn utf8(&mut self, len: usize) -> Result<String, Unreadable> {
        str::from_utf8(self.take(len)?).map(str::to_owned).map_err(|_| Unreadable::Malformed)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Unreadable> {
        self.0.split_off(..len).ok_or(Unreadable::Malformed)
    }
}

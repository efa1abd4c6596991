//! Makes `kafka-protocol`'s decoders safe for untrusted bytes.
//!
//! They reserve memory for an array's length before they read any element, so five bytes can abort
//! the process. A message is therefore decoded twice. The trial goes through a buffer that makes
//! any implausible length fail, and its result is dropped. The lengths that the trial survived are
//! the ones that the real pass then reads.
//!
//! The buffer cannot tell an array's length from that of a string or of bytes, so `MAX_ELEMENTS`
//! bounds those too. JoinGroup and SyncGroup carry longer bytes, and have one array each, whose
//! length is checked apart.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::reader::Reader;
use super::{Api, MAX_ELEMENTS, ProtocolError};

/// A tag's number looks like a length, and may exceed the bytes that are left. Two bytes' worth
/// always pass, which covers the tags in use and reserves little.
const MAX_TAG: usize = (1 << 14) - 1;

pub fn decode<T: Decodable>(body: Bytes, version: i16) -> Result<T, ProtocolError> {
    decode_within(body, version, MAX_ELEMENTS, MAX_ELEMENTS)
}

/// A response may list all that a cluster has, so only its size bounds its arrays.
pub fn decode_response<T: Decodable>(body: Bytes, version: i16) -> Result<T, ProtocolError> {
    let len = body.len();
    decode_within(body, version, len, len)
}

pub fn decode_request<T: Decodable>(
    body: Bytes,
    api: Api,
    version: i16,
) -> Result<T, ProtocolError> {
    let longest = match only_array_len(&body, api, version)? {
        Some(..=MAX_ELEMENTS) => body.len(),
        Some(_) | None => MAX_ELEMENTS,
    };
    decode_within(body, version, longest, MAX_ELEMENTS)
}

fn decode_within<T: Decodable>(
    mut body: Bytes,
    version: i16,
    longest: usize,
    slices_left: usize,
) -> Result<T, ProtocolError> {
    let mut trial = Trial { rest: &body, longest, slices_left };
    if T::decode(&mut trial, version).is_err() {
        let at = body.len() - trial.rest.len();
        return Err(ProtocolError::Malformed(format!(
            "a field near byte {at} of its body is invalid, truncated, or over the limit of \
             {longest} elements"
        )));
    }
    T::decode(&mut body, version).map_err(|error| ProtocolError::Malformed(error.to_string()))
}

/// The length of the one array of a JoinGroup or a SyncGroup.
fn only_array_len(body: &[u8], api: Api, version: i16) -> Result<Option<usize>, ProtocolError> {
    // After the group's id come some numbers, then some strings, and then the array.
    let (numbers, strings) = match (api, version) {
        (Api::JoinGroup, 0) => (1, 2),
        (Api::JoinGroup, 1..5) => (2, 2),
        (Api::JoinGroup, 5..=9) => (2, 3),
        (Api::SyncGroup, 0..3) => (1, 1),
        (Api::SyncGroup, 3..5) => (1, 2),
        (Api::SyncGroup, 5) => (1, 4),
        _ => return Ok(None),
    };
    let mut reader = Reader { rest: body, flexible: api.is_flexible(version) };
    reader.string()?;
    (0..numbers).try_for_each(|_| reader.i32().map(drop))?;
    (0..strings).try_for_each(|_| reader.string().map(drop))?;
    reader.array_len().map(Some)
}

struct Trial<'a> {
    rest: &'a [u8],
    /// The greatest length that is accepted.
    longest: usize,
    /// A string or a tagged field takes two bytes to send and far more to hold, so nested arrays
    /// of them need a bound on their sum.
    slices_left: usize,
}

impl Trial<'_> {
    /// Every element takes at least one byte.
    fn max_len(&self) -> usize {
        self.rest.len().min(self.longest)
    }
}

impl Buf for Trial<'_> {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        self.rest
    }

    fn advance(&mut self, len: usize) {
        self.rest.advance(len);
    }

    /// A large value may be a plain number, which must pass, or a length, which must not. The
    /// decoders treat -2 in just that way.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.rest.try_get_i32()?;
        Ok(if value > self.max_len() as i32 { -2 } else { value })
    }

    /// Varints are read byte by byte, and each is a length, a count or a tag. The check is repeated
    /// at their later bytes, where it sees a smaller number, so it need not know where one starts.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if let [0x80..=0xff, ..] = self.rest {
            let value = Reader { rest: self.rest, flexible: true }.varint().unwrap_or(u32::MAX);
            // A compact length is one more than the number of elements.
            let (requested, available) = (value as usize, MAX_TAG.max(self.max_len() + 1));
            if requested > available {
                return Err(TryGetError { requested, available });
            }
        }
        self.rest.try_get_u8()
    }
}

/// The contents of strings and bytes do not steer the decoders, so the trial skips them.
impl ByteBuf for Trial<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.peek_bytes(range)
    }

    fn get_bytes(&mut self, len: usize) -> Bytes {
        self.advance(len);
        Bytes::new()
    }

    fn try_get_bytes(&mut self, len: usize) -> Result<Bytes, NotEnoughBytesError> {
        if len > self.rest.len() || self.slices_left == 0 {
            return Err(NotEnoughBytesError);
        }
        self.slices_left -= 1;
        Ok(self.get_bytes(len))
    }
}

#[test]
fn a_response_is_bounded_only_by_its_size() {
    use kafka_protocol::messages::ApiVersionsResponse;
    use kafka_protocol::protocol::Encodable;

    let long = ApiVersionsResponse::default().with_api_keys(vec![Default::default(); 200_000]);
    let mut body = Vec::new();
    long.encode(&mut body, 0).unwrap();
    let lying = Bytes::from_static(b"\0\0\x7f\xff\xff\xff");

    assert!(decode_response(body.into(), 0) == Ok(long));
    assert!(decode_response::<ApiVersionsResponse>(lying, 0).is_err());
}

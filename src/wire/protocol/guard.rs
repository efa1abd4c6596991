//! Bounds the memory that a decoded request takes.
//!
//! `kafka-protocol` accepts an array with as many elements as there are bytes left. An element can
//! take a hundred times more to hold than to send, so requests get a lower bound.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Message};

use super::{MAX_ELEMENTS, ProtocolError};

/// Unless the message `has_blobs`, no field is longer than an array may be. Handlers go over a name
/// once for each of its partitions.
pub fn decode<T: Decodable>(
    body: Bytes,
    version: i16,
    has_blobs: bool,
) -> Result<T, ProtocolError> {
    let (len, longest) = (body.len(), if has_blobs { usize::MAX } else { MAX_ELEMENTS });
    let mut bounded = Bounded { rest: body, slices_left: MAX_ELEMENTS, longest };
    T::decode(&mut bounded, version).map_err(|_| {
        ProtocolError::Malformed(format!(
            "a field near byte {} of its body is invalid, truncated, or over the limit of \
             {MAX_ELEMENTS} elements",
            len - bounded.rest.len()
        ))
    })
}

/// A consumer's subscription or assignment, which starts with its version. A newer version only
/// adds fields at the end.
pub fn decode_versioned<T: Decodable + Message>(bytes: &Bytes) -> Option<T> {
    let mut rest = bytes.clone();
    let version = rest.try_get_i16().ok()?;
    decode(rest, version.clamp(0, T::VERSIONS.max), true).ok()
}

/// Shows no more than `MAX_ELEMENTS` bytes at a time, and so allows no longer array.
struct Bounded {
    rest: Bytes,
    /// Nested arrays of strings or tagged fields also need a bound on their sum.
    slices_left: usize,
    longest: usize,
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        self.rest.len().min(MAX_ELEMENTS)
    }

    fn chunk(&self) -> &[u8] {
        &self.rest[..self.remaining()]
    }

    fn advance(&mut self, len: usize) {
        self.rest.advance(len);
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.peek_bytes(range)
    }

    fn get_bytes(&mut self, len: usize) -> Bytes {
        self.rest.get_bytes(len)
    }

    fn try_get_bytes(&mut self, len: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.slices_left = self
            .slices_left
            .checked_sub(1)
            .filter(|_| len <= self.longest)
            .ok_or(NotEnoughBytesError)?;
        self.rest.try_get_bytes(len)
    }
}

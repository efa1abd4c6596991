//! One journal write: a header, a payload and padding to a whole block.

use std::path::Path;

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

use crate::base::types::{Error, Result};
use crate::runtime::io::{Buffer, Slice};

const MAGIC: &[u8; 4] = b"CLJF";
const VERSION: u32 = 1;
pub const HEADER_LEN: usize = 64;
/// A frame takes no new entry past this size.
pub const FULL_FRAME: usize = 4 << 20;
const CHUNK: usize = 256 << 10;

/// A random number for one opening of a data directory. Frames of other runs are dead, and record
/// contents cannot pass for a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunId(pub u64);

/// Counts the files that a journal has started in this run, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub run: RunId,
    pub generation: Generation,
    /// Where the frame starts. Everything before it was durable when it was written.
    pub position: u64,
    /// Where the frames of the previous generation end.
    pub previous_end: u64,
    pub oldest_needed: Generation,
}

impl Header {
    /// The header that starts `bytes`, if it is whole and was written there in this run.
    pub fn parse(bytes: &[u8], run: RunId, position: u64) -> Option<Header> {
        Header::parse_any(bytes, position).filter(|header| header.run == run)
    }

    /// As [`Header::parse`], in any run.
    pub fn parse_any(bytes: &[u8], position: u64) -> Option<Header> {
        let (_, mut rest) = versioned(bytes).filter(|(version, _)| *version == VERSION)?;
        let header = Header {
            run: RunId(rest.get_u64()),
            generation: Generation(rest.get_u64()),
            position: rest.get_u64(),
            previous_end: rest.get_u64(),
            oldest_needed: Generation(rest.get_u64()),
        };
        (header.position == position).then_some(header)
    }
}

/// A whole header's version, and its other fields. Every version keeps the header's length, its
/// checksum and its first three fields.
fn versioned(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (fields, mut crc) = bytes.get(..HEADER_LEN)?.split_at(HEADER_LEN - 4);
    let mut rest = fields.strip_prefix(MAGIC)?;
    (crc.get_u32() == crc_fast::crc32_iscsi(fields)).then(|| (rest.get_u32(), rest))
}

/// Refuses a file that a later release has started in `run`, whose frames would pass for dead.
pub fn check_version(path: &Path, start: &[u8], run: RunId) -> Result<()> {
    match versioned(start).map(|(version, mut rest)| (version, RunId(rest.get_u64()))) {
        Some((found, of)) if found > VERSION && of == run => {
            Err(Error::NewerFormat { path: path.into(), found, supported: VERSION })
        }
        _ => Ok(()),
    }
}

/// The length and the checksum of the payload that follows the valid header in `bytes`.
pub fn payload_fields(bytes: &[u8]) -> (usize, u32) {
    let mut fields = &bytes[HEADER_LEN - 16..];
    // No file is this long, and the length can then be added to a position.
    (fields.get_u64().min(1 << 48) as usize, fields.get_u32())
}

/// A frame being filled.
pub struct Frame {
    chunks: Vec<Buffer>,
    len: usize,
    capacity: usize,
    generation: Generation,
}

impl Frame {
    pub(super) fn new(generation: Generation, capacity: usize) -> Frame {
        let mut first = Buffer::new(CHUNK);
        first.advance(HEADER_LEN);
        Frame {
            chunks: vec![first],
            len: HEADER_LEN,
            capacity: capacity.min(FULL_FRAME),
            generation,
        }
    }

    /// The file that the frame will be in.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == HEADER_LEN
    }

    /// Whether the frame should be written now. It still takes whatever is put in it.
    pub fn is_full(&self) -> bool {
        self.len >= self.capacity
    }

    pub fn put(&mut self, mut bytes: &[u8]) {
        self.len += bytes.len();
        loop {
            let last = self.chunks.last_mut().expect("a frame has a chunk");
            let (now, later) = bytes.split_at(bytes.len().min(last.capacity() - last.len()));
            last.extend(now);
            if later.is_empty() {
                return;
            }
            self.chunks.push(Buffer::new(CHUNK));
            bytes = later;
        }
    }

    pub(super) fn seal(mut self, header: Header) -> Vec<Slice> {
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        crc.update(&self.chunks[0][HEADER_LEN..]);
        self.chunks[1..].iter().for_each(|chunk| crc.update(chunk));

        let (fields, header_crc) = self.chunks[0].unshared().split_at_mut(HEADER_LEN - 4);
        let mut out = &mut *fields;
        out.put_slice(MAGIC);
        out.put_u32(VERSION);
        out.put_u64(header.run.0);
        out.put_u64(header.generation.0);
        out.put_u64(header.position);
        out.put_u64(header.previous_end);
        out.put_u64(header.oldest_needed.0);
        out.put_u64((self.len - HEADER_LEN) as u64);
        out.put_u32(crc.finalize() as u32);
        header_crc[..4].copy_from_slice(&crc_fast::crc32_iscsi(fields).to_be_bytes());

        self.chunks.last_mut().expect("a frame has a chunk").pad();
        self.chunks.into_iter().map(Buffer::freeze).collect()
    }
}

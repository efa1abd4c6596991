//! A partition's entries in the journal.
//!
//! Each ends with the last bytes of the active segment: those after `flushed`, the position up to
//! which the segment was durable, that no earlier entry since the state has carried.

use bytes::BufMut;

use crate::base::types::{FilePosition, PartitionId, Timestamp};
use crate::storage::journal::Frame;
use crate::storage::log::state::{Fields, put_partition};

const PREFIX_LEN: usize = 45;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// `described` is an encoded state, which replaces every earlier entry.
    State = 1,
    /// `described` is the headers of the batches that start before `bytes`. The others are whole
    /// in `bytes`, so a small batch is journaled once and a large one costs only its header.
    Append = 2,
    /// `described` is a replica's watermark, and there are no bytes.
    Watermark = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    pub kind: EntryKind,
    pub partition: PartitionId,
    pub time: Timestamp,
    pub flushed: FilePosition,
}

impl Prefix {
    /// Starts an entry. The caller puts its two parts, of these lengths, after it.
    pub fn put(&self, frame: &mut Frame, described_len: usize, bytes_len: usize) {
        let mut prefix = [0; PREFIX_LEN];
        let mut out = &mut prefix[..];
        out.put_u8(self.kind as u8);
        put_partition(&mut out, self.partition);
        out.put_i64(self.time.0);
        out.put_u64(self.flushed.0);
        for len in [described_len, bytes_len] {
            out.put_u32(len.try_into().expect("a batch is smaller than 2 GiB"));
        }
        frame.put(&prefix);
    }
}

pub struct Entry<'a> {
    pub prefix: Prefix,
    pub described: &'a [u8],
    pub bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn decode(fields: &mut Fields<'a>) -> Option<Entry<'a>> {
        let [tag] = fields.array()?;
        let kind = [EntryKind::State, EntryKind::Append, EntryKind::Watermark]
            .into_iter()
            .find(|kind| *kind as u8 == tag)?;
        let (partition, time) = (fields.partition()?, fields.timestamp()?);
        let prefix = Prefix { kind, partition, time, flushed: fields.position()? };
        let (described, bytes) = (fields.u32()? as usize, fields.u32()? as usize);
        Some(Entry { prefix, described: fields.bytes(described)?, bytes: fields.bytes(bytes)? })
    }
}

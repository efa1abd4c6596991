//! An object: a range of one partition's committed batches, in blocks that are read one by one.
//!
//! A block is its batches, and then the aborted transactions that overlap them. Its place and its
//! checksum are in the object's description, which a page or the manifest holds. Those types are
//! stored by position.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use crate::base::record::{Batch, BatchHeader, HEADER_LEN, batches};
use crate::base::types::{LeaderEpoch, Offset, Timestamp};
use crate::storage::log::Span;

/// No two objects or pages have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    /// How many restores lie between the first cluster and the one that wrote it.
    pub depth: u8,
    /// The number of the manifest that it was written for.
    pub round: u64,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub end: Offset,
    pub max_timestamp: Timestamp,
    /// The bytes of its batches, and of all of it.
    batches_len: u32,
    pub len: u32,
    crc: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub name: Name,
    /// Its last block may go on past these.
    pub offsets: Range<Offset>,
    /// The time from which retention counts.
    pub newest: Timestamp,
    pub blocks: Vec<Block>,
    /// The aborted transactions that overlap it, and whose markers come after it.
    pub late_aborts: Vec<Span>,
}

/// A block that has been read and checked.
pub struct Contents {
    pub batches: Bytes,
    pub aborted: Vec<Span>,
}

impl Object {
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().map(|it| u64::from(it.len)).sum()
    }

    pub fn max_timestamp(&self) -> Timestamp {
        self.blocks.iter().map(|it| it.max_timestamp).fold(Timestamp::NONE, Ord::max)
    }

    /// The place of the block that has `offset`, or of the first one after it.
    pub fn block_at(&self, offset: Offset) -> usize {
        self.blocks.partition_point(|it| it.end <= offset)
    }

    pub fn offsets_of(&self, block: usize) -> Range<Offset> {
        let first = self.blocks[..block].last().map_or(self.offsets.start, |it| it.end);
        first..self.blocks[block].end.min(self.offsets.end)
    }

    pub fn positions_of(&self, blocks: &Range<usize>) -> Range<u64> {
        let position = |place| self.blocks[..place].iter().map(|it| u64::from(it.len)).sum();
        position(blocks.start)..position(blocks.end)
    }

    /// Takes a block off the front of `bytes`, unless they are not what was written.
    pub fn split_block(&self, place: usize, bytes: &mut Bytes) -> Option<Contents> {
        let Block { batches_len, len, crc, .. } = self.blocks[place];
        let mut rest = bytes.split_to(bytes.len().min(len as usize));
        let is_whole = rest.len() == len as usize && crc_fast::crc32_iscsi(&rest) == crc;
        let batches =
            (is_whole && batches_len <= len).then(|| rest.split_to(batches_len as usize))?;
        Some(Contents { batches, aborted: postcard::from_bytes(&rest).ok()? })
    }
}

impl Contents {
    pub fn batches(&self) -> impl Iterator<Item = Batch> + use<> {
        batches(self.batches.clone()).map_while(Result::ok)
    }

    /// Each header, with its position.
    pub fn headers(&self) -> impl Iterator<Item = (usize, BatchHeader)> {
        let at = |position: usize| {
            Some((position, BatchHeader::parse(self.batches.get(position..)?).ok()?))
        };
        std::iter::successors(at(0), move |(position, header)| at(position + header.size()))
    }

    /// Gives the batches epoch 0. Clients would take another cluster's epochs for this one's.
    pub fn clear_epochs(&mut self) {
        let changed = self.headers().filter(|(_, it)| it.leader_epoch() != LeaderEpoch(0));
        let changed = Vec::from_iter(changed);
        if !changed.is_empty() {
            let mut bytes = BytesMut::from(std::mem::take(&mut self.batches));
            for (position, mut header) in changed {
                header.assign(header.base_offset(), LeaderEpoch(0));
                bytes[position..position + HEADER_LEN].copy_from_slice(header.as_bytes());
            }
            self.batches = bytes.freeze();
        }
    }
}

/// An object that is being filled.
#[derive(Default)]
pub struct ObjectBuilder {
    /// Each block's offsets, latest timestamp and batches.
    blocks: Vec<(Range<Offset>, Timestamp, Bytes)>,
    latest_due: Option<Timestamp>,
    pub len: usize,
}

impl ObjectBuilder {
    /// Copies at least one batch, as a block.
    pub fn push(&mut self, batches: &[Batch]) {
        let mut bytes = Vec::with_capacity(batches.iter().map(|it| it.header.size()).sum());
        let mut max_timestamp = Timestamp::NONE;
        for batch in batches {
            bytes.extend_from_slice(batch.header.as_bytes());
            bytes.extend_from_slice(&batch.body);
            max_timestamp = max_timestamp.max(batch.header.max_timestamp());
            self.latest_due = self.latest_due.max(batch.latest_due().unwrap_or_default());
        }
        let offsets =
            batches[0].header.base_offset()..batches[batches.len() - 1].header.next_offset();
        self.len += bytes.len();
        self.blocks.push((offsets, max_timestamp, bytes.into()));
    }

    /// The description and the bytes, unless it is empty. `aborted` have their markers in it.
    pub fn finish(
        self,
        name: Name,
        aborted: &[Span],
        now: Timestamp,
    ) -> Option<(Object, Vec<Bytes>)> {
        let offsets = self.blocks.first()?.0.start..self.blocks.last()?.0.end;
        let (mut blocks, mut parts) = (Vec::new(), Vec::new());
        for (offsets, max_timestamp, batches) in self.blocks {
            let overlapping = Vec::from_iter(aborted.iter().filter(|it| it.overlaps(&offsets)));
            let list = postcard::to_allocvec(&overlapping).expect("they are plain data");
            let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
            digest.update(&batches);
            digest.update(&list);
            let (batches_len, crc) = (batches.len() as u32, digest.finalize() as u32);
            let len = batches_len + list.len() as u32;
            blocks.push(Block { end: offsets.end, max_timestamp, batches_len, len, crc });
            parts.extend([batches, list.into()]);
        }
        let mut object = Object { name, offsets, newest: now, blocks, late_aborts: Vec::new() };
        let written = Some(object.max_timestamp()).filter(|it| it.0 > 0).unwrap_or(now);
        object.newest = self.latest_due.map_or(written, |due| due.max(written));
        Some((object, parts))
    }
}

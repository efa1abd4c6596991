//! A segment's committed bytes, from the tail, from read-ahead or from the disk.

use std::ops::Range;
use std::rc::Rc;

use crc_fast::{CrcAlgorithm, Digest};

use super::extents::{EXTENT, Extent};
use super::partition::Partition;
use super::state::Segment;
use super::store::SegmentKey;
use super::{block_end, block_start, segment_path};
use crate::io::{self, Slice};
use crate::record::{Batch, BatchHeader, CRC_FROM, HEADER_LEN};
use crate::types::{Error, FilePosition, Result};

const READ_AHEAD: Range<usize> = EXTENT..(8 * EXTENT);

/// A window that moves over one segment.
pub(super) struct Scan<'a> {
    partition: &'a Rc<Partition>,
    pub segment: Segment,
    pub key: SegmentKey,
    /// Whether the reader is expected to go on from where it stops.
    pub sequential: bool,
    /// Whether any of the window has been on the disk, and so may have been damaged there.
    pub from_disk: bool,
    window: Range<FilePosition>,
    /// Each with its position.
    slices: Vec<(FilePosition, Slice)>,
}

impl<'a> Scan<'a> {
    pub fn new(partition: &'a Rc<Partition>, segment: Segment) -> Scan<'a> {
        let key = partition.inner.borrow().key(&segment);
        let (window, slices) = Default::default();
        Scan { partition, segment, key, sequential: false, from_disk: false, window, slices }
    }

    /// Makes the window cover `needed` bytes at `start`. If that takes a read, it reads `wanted`.
    pub async fn cover(&mut self, start: FilePosition, needed: usize, wanted: usize) -> Result<()> {
        if start + needed > self.segment.end {
            return Err(self.damaged(start, "a batch runs past the end of the segment"));
        }
        if self.window.start <= start && start + needed <= self.window.end {
            return Ok(());
        }
        let end = (start + needed.max(wanted)).min(self.segment.end);
        let (stored_end, in_memory) = {
            let inner = self.partition.inner.borrow();
            let is_active = inner.active_key() == self.key;
            match inner.tail.as_ref().filter(|_| is_active) {
                Some(tail) => (tail.start(), tail.slices(start.max(tail.start())..end)),
                None => (self.segment.end, Vec::new()),
            }
        };
        self.from_disk = start < stored_end;
        let mut slices = Vec::new();
        if self.from_disk {
            let range = start..end.min(stored_end);
            slices = match self.sequential {
                true => self.read_extents(range, stored_end.min(self.segment.end)).await?,
                false => vec![self.partition.read_blocks(self.key, range).await?],
            };
        }
        let mut next = start;
        let placed = |slice: Slice| {
            let position = next;
            next = next + slice.len();
            (position, slice)
        };
        self.slices = slices.into_iter().chain(in_memory).map(placed).collect();
        self.window = start..end;
        Ok(())
    }

    async fn read_extents(
        &self,
        range: Range<FilePosition>,
        stored: FilePosition,
    ) -> Result<Vec<Slice>> {
        let extents = &self.partition.store().extents;
        let starts = |range: Range<FilePosition>| {
            let first = range.start.0 - range.start.0 % EXTENT as u64;
            (first..range.end.0).step_by(EXTENT).map(FilePosition)
        };
        let needed: Vec<_> = starts(range.clone())
            .map_while(|start| self.extent(start, range.end, stored))
            .collect();
        if needed.len() < starts(range.clone()).count() {
            return Ok(vec![self.partition.read_blocks(self.key, range).await?]);
        }
        let ahead = (8 * (range.end - range.start)).clamp(READ_AHEAD.start, READ_AHEAD.end);
        let horizon = (range.end + ahead).min(stored);
        starts(range.end..horizon).all(|start| self.extent(start, start, stored).is_some());

        let mut slices = Vec::new();
        for (start, extent) in starts(range.clone()).zip(needed) {
            let bytes = extent.bytes().await?;
            if range.end >= start + bytes.len() {
                extents.pass((self.key, start));
            }
            slices.push(bytes.slice(range.start - start..bytes.len().min(range.end - start)));
        }
        Ok(slices)
    }

    /// The extent at `start`, reaching `needed` if it can, which is being read if it is new.
    fn extent(
        &self,
        start: FilePosition,
        needed: FilePosition,
        stored: FilePosition,
    ) -> Option<Rc<Extent>> {
        let extents = &self.partition.store().extents;
        extents.get((self.key, start), EXTENT.min(needed - start)).or_else(|| {
            let extent = extents.reserve((self.key, start), EXTENT.min(stored - start))?;
            let (partition, key, filled) = (self.partition.clone(), self.key, extent.clone());
            io::spawn(async move {
                filled.fill(partition.read_blocks(key, start..start + filled.len).await);
            });
            Some(extent)
        })
    }

    /// The window's slices that overlap `range`, each with the part of it that does.
    fn parts(&self, range: Range<FilePosition>) -> impl Iterator<Item = (&Slice, Range<usize>)> {
        let first =
            self.slices.partition_point(|(start, slice)| *start + slice.len() <= range.start);
        let overlapping =
            self.slices[first..].iter().take_while(move |(start, _)| *start < range.end);
        overlapping
            .map(move |(start, s)| (s, range.start - *start..s.len().min(range.end - *start)))
    }

    pub fn slices(&self, range: Range<FilePosition>) -> impl Iterator<Item = Slice> {
        self.parts(range).map(|(slice, part)| slice.slice(part))
    }

    /// The header at `position`, which the window must cover.
    pub fn header(&self, position: FilePosition) -> Result<BatchHeader> {
        let (mut bytes, mut len) = ([0; HEADER_LEN], 0);
        for (slice, part) in self.parts(position..position + HEADER_LEN) {
            bytes[len..len + part.len()].copy_from_slice(&slice[part.clone()]);
            len += part.len();
        }
        BatchHeader::parse(&bytes[..len]).map_err(|_| self.damaged(position, "a header is invalid"))
    }

    /// Checks the batch at `position`, which the window must cover.
    pub fn verify(&self, position: FilePosition, header: &BatchHeader) -> Result<()> {
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let checked = position + CRC_FROM..position + header.size();
        self.parts(checked).for_each(|(slice, part)| crc.update(&slice[part]));
        let checked = header.check_crc(crc.finalize() as u32);
        checked.map_err(|_| self.damaged(position, "a batch does not match its checksum"))
    }

    /// A checked copy of the batch at `position`, which the window must cover.
    pub fn batch(&self, position: FilePosition, header: BatchHeader) -> Result<Batch> {
        self.verify(position, &header)?;
        let mut body = Vec::with_capacity(header.size());
        let parts = self.parts(position + HEADER_LEN..position + header.size());
        parts.for_each(|(slice, part)| body.extend_from_slice(&slice[part]));
        Ok(Batch { header, body: body.into() })
    }

    pub fn damaged(&self, position: FilePosition, what: &str) -> Error {
        let path = segment_path(&self.partition.directory, self.segment.base);
        Error::damaged(&path, format!("at byte {}, {what}", position.0))
    }
}

impl Partition {
    /// Reads `range` of a segment from the disk, with the rest of the blocks that it is in.
    pub(super) async fn read_blocks(
        &self,
        key: SegmentKey,
        range: Range<FilePosition>,
    ) -> Result<Slice> {
        let _slot = self.store().read_slot().await;
        let file = self.segment_file(key, false).await?;
        let first = block_start(range.start);
        let blocks = file.read(first.0, block_end(range.end) - first).await?;
        self.store().metrics.segment_read_bytes.add(blocks.len());
        if blocks.len() < range.end - first {
            return Err(Error::damaged(
                file.path(),
                format!("it ends before byte {}", range.end.0),
            ));
        }
        Ok(blocks.slice(range.start - first..range.end - first))
    }
}

//! A segment's committed bytes, from the tail, from read-ahead or from the disk.
//!
//! This is the quick way. Its errors only raise a suspicion, which a verification scan checks.

use std::fmt::Display;

use std::ops::Range;
use std::rc::Rc;

use crc_fast::{CrcAlgorithm, Digest};

use crate::base::record::{Batch, BatchHeader, CRC_FROM, HEADER_LEN, HeaderParts};
use crate::base::types::{Error, FilePosition, Offset, Result};
use crate::runtime::io::{self, Slice};
use crate::storage::log::cache::{EXTENT, Extent};
use crate::storage::log::context::Context;
use crate::storage::log::integrity::check::{Boundary, Cause};
use crate::storage::log::segment::{SegmentIndex, SegmentSet, SegmentWriter};
use crate::storage::log::state::{Segment, SegmentKey};

const READ_AHEAD: Range<usize> = EXTENT..(8 * EXTENT);
/// A length above this is confirmed before memory is spent on it.
const LARGE_BATCH: usize = 2 << 20;

/// The parts of a partition that hold its bytes.
#[derive(Clone)]
pub struct Sources {
    pub context: Rc<Context>,
    pub segments: Rc<SegmentSet>,
    pub index: Rc<SegmentIndex>,
    pub writer: Rc<SegmentWriter>,
}

/// A window that moves over one segment.
pub struct Scan<'a> {
    pub sources: &'a Sources,
    pub segment: Segment,
    pub end: Boundary,
    pub key: SegmentKey,
    /// Whether the reader is expected to go on from where it stops.
    pub sequential: bool,
    /// Whether any of the window has been on the disk, and so may have been damaged there.
    pub from_disk: bool,
    /// Whether a read has covered an empty batch.
    pub met_gap: bool,
    /// Whether it reads just the batches that a verification scan has found good.
    verified: bool,
    window: Range<FilePosition>,
    /// Each with its position.
    slices: Vec<(FilePosition, Slice)>,
}

impl<'a> Scan<'a> {
    /// Over the segment that holds `offset`.
    pub fn new(sources: &'a Sources, offset: Offset) -> Scan<'a> {
        let (state, durable) = (sources.segments.state(), sources.segments.durable());
        let (segment, after) = match state.sealed_holding(offset) {
            Some(sealed) => (sealed, state.after_sealed(offset)),
            None => (durable.active, durable.next),
        };
        let (key, end) =
            (sources.segments.key(&segment), Boundary { position: segment.end, offset: after });
        let (sequential, from_disk, met_gap, verified, window, slices) = Default::default();
        Scan {
            sources,
            segment,
            end,
            key,
            sequential,
            from_disk,
            met_gap,
            verified,
            window,
            slices,
        }
    }

    /// Drops all that came from a cache, before a verification scan.
    pub fn bypass_caches(&mut self) {
        (self.sequential, self.window, self.slices) = Default::default();
        self.verified = true;
        if self.sources.segments.active_key() != self.key {
            self.sources.context.resources.close_file(self.key);
        }
    }

    /// Makes the window cover `needed` bytes at `start`. If that takes a read, it reads `wanted`.
    pub async fn cover(&mut self, start: FilePosition, needed: usize, wanted: usize) -> Result<()> {
        if start + needed > self.segment.end {
            return Err(self.damaged(start, Cause::Extent));
        }
        if self.window.start <= start && start + needed <= self.window.end {
            return Ok(());
        }
        let end = (start + needed.max(wanted)).min(self.segment.end);
        let (mut slices, mut stored_end, mut read_back) =
            (Vec::new(), self.segment.end, self.segment.end);
        let is_active = self.sources.segments.active_key() == self.key;
        if let Some(tail) = self.sources.writer.tail().as_ref().filter(|_| is_active) {
            (stored_end, read_back) = (tail.start(), tail.read_back);
            tail.each_slice(start.max(stored_end)..end, |at, slice| slices.push((at, slice)));
        }
        if start < stored_end {
            let range = start..end.min(stored_end);
            let stored = match self.sequential {
                true => self.read_extents(range, stored_end.min(self.segment.end)).await?,
                false => vec![self.sources.segments.read(self.key, range).await?],
            };
            let place = |next: &mut FilePosition, slice: Slice| {
                Some((std::mem::replace(next, *next + slice.len()), slice))
            };
            slices.splice(..0, stored.into_iter().scan(start, place));
        }
        self.slices = slices;
        (self.window, self.from_disk) = (start..end, start < stored_end.max(read_back));
        Ok(())
    }

    async fn read_extents(
        &self,
        range: Range<FilePosition>,
        stored: FilePosition,
    ) -> Result<Vec<Slice>> {
        let extents = &self.sources.context.resources.read_ahead;
        let starts = |range: Range<FilePosition>| {
            let first = range.start.0 - range.start.0 % EXTENT as u64;
            (first..range.end.0).step_by(EXTENT).map(FilePosition)
        };
        let needed: Vec<_> = starts(range.clone())
            .map_while(|start| self.extent(start, range.end, stored, 0))
            .collect();
        if needed.len() < starts(range.clone()).count() {
            return Ok(vec![self.sources.segments.read(self.key, range).await?]);
        }
        let ahead = (8 * (range.end - range.start)).clamp(READ_AHEAD.start, READ_AHEAD.end);
        let horizon = (range.end + ahead).min(stored);
        let mut coming = starts(range.end..horizon).enumerate();
        coming.all(|(lead, start)| self.extent(start, start, stored, lead).is_some());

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
        lead: usize,
    ) -> Option<Rc<Extent>> {
        let extents = &self.sources.context.resources.read_ahead;
        extents.get((self.key, start), EXTENT.min(needed - start)).or_else(|| {
            let extent = extents.reserve((self.key, start), EXTENT.min(stored - start), lead)?;
            let (segments, key, filled) = (self.sources.segments.clone(), self.key, extent.clone());
            io::spawn(async move {
                filled.fill(segments.read(key, start..start + filled.len).await);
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

    /// The header of the batch at `at`, which the window must cover. Its checksum is not checked.
    pub fn header(&self, at: Boundary) -> Result<BatchHeader> {
        let mut header = HeaderParts::NONE;
        for (slice, part) in self.parts(at.position..at.position + HEADER_LEN) {
            header.push(&slice[part]);
        }
        let header = header.finish();
        let epoch = self.sources.segments.state().epoch_at(at.offset);
        at.check(&header, epoch, self.end).map_err(|cause| self.damaged(at.position, cause))?;
        Ok(header)
    }

    /// Checks the checksum of the batch at `position`, which the window must cover.
    pub fn verify(&self, position: FilePosition, header: &BatchHeader) -> Result<()> {
        if !self.from_disk {
            return Ok(());
        }
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let checked = position + CRC_FROM..position + header.size();
        self.parts(checked).for_each(|(slice, part)| crc.update(&slice[part]));
        header.check_crc(crc.finalize() as u32).map_err(|_| self.damaged(position, Cause::Checksum))
    }

    pub async fn cover_header(&mut self, at: Boundary, wanted: usize) -> Result<BatchHeader> {
        self.cover(at.position, HEADER_LEN, wanted).await?;
        self.header(at)
    }

    /// Makes the window cover the batch at `at`, and checks all of it.
    pub async fn cover_batch(&mut self, at: Boundary, wanted: usize) -> Result<BatchHeader> {
        let header = self.cover_header(at, wanted).await?;
        let after = at.after(&header);
        if header.size() > LARGE_BATCH && after != self.end && !self.verified {
            self.cover_header(after, 0).await?;
        }
        self.cover(at.position, header.size(), wanted).await?;
        self.verify(at.position, &header).map(|()| header)
    }

    /// A checked copy of the batch at `at`.
    pub async fn batch(&mut self, at: Boundary, wanted: usize) -> Result<Batch> {
        let header = self.cover_batch(at, wanted).await?;
        let parts = || self.parts(at.position + HEADER_LEN..at.position + header.size());
        if header.size() > LARGE_BATCH
            && let [(slice, part)] = &Vec::from_iter(parts())[..]
        {
            return Ok(Batch { header, body: slice.slice(part.clone()).into() });
        }
        let mut body = Vec::with_capacity(header.size());
        parts().for_each(|(slice, part)| body.extend_from_slice(&slice[part]));
        Ok(Batch { header, body: body.into() })
    }

    pub fn damaged(&self, position: FilePosition, what: impl Display) -> Error {
        self.sources.segments.damaged(self.segment.base, format!("at byte {}, {what}", position.0))
    }
}

//! The verification scan: the careful way through a live segment, for the scrub and for a read that
//! has met trouble.
//!
//! Only this declares damage. It reads past every cache and holds no descriptor between reads. It
//! starts from an index entry only if a good batch is there, and ends without a verdict if the
//! segment changes under it, so neither a bad index nor a deletion is taken for damage.

use std::io::ErrorKind;

use std::time::Duration;

use bytes::Bytes;

use super::scan::{Scan, Sources};
use crate::base::record::BatchHeader;
use crate::base::types::{DiskError, Error, FilePosition, LeaderEpoch, Offset, Result, Timestamp};
use crate::runtime::io::{self, Access, BLOCK, File, Slice};
use crate::storage::log::cache::{INDEX_INTERVAL, IndexEntry};
use crate::storage::log::files::{block_end, block_start, segment_path};
use crate::storage::log::integrity::check::{
    Boundary, Chunk, Damage, Finding, SegmentCheck, Source,
};
use crate::storage::log::state::SegmentKey;

const CHUNK: usize = 256 << 10;
/// What a paced read counts as at least, so that many small files are paced too.
const LEAST_CHARGE: usize = 16 << 10;
/// After this many unreadable blocks in a row, a chunk that fails is not tried block by block.
const MAX_UNREADABLE: usize = 256;

/// A segment's committed bytes: from its file, except for those that have yet to get there.
struct Stored<'a> {
    sources: &'a Sources,
    key: SegmentKey,
    end: FilePosition,
    /// In bytes per second, for the scrub.
    pace: Option<u64>,
    /// The last chunk that failed as a whole.
    suspect: std::ops::Range<FilePosition>,
    failures: usize,
}

impl Source for Stored<'_> {
    type Error = Error;

    async fn read(&mut self, position: FilePosition) -> Result<Chunk> {
        self.sources.segments.check_holds(self.key)?;
        let mut end = self.end.min(block_start(position) + CHUNK);
        let Sources { segments, writer, .. } = self.sources;
        if let Some(tail) = writer.tail().as_ref().filter(|_| segments.active_key() == self.key) {
            if position >= writer.flushed() {
                return Ok(Chunk::Bytes(tail.slices(position..end).swap_remove(0).into()));
            }
            end = end.min(writer.flushed());
        }
        let chunk = loop {
            let by_block = self.suspect.contains(&position);
            let end = if by_block { end.min(block_start(position) + BLOCK) } else { end };
            match self.read_file(position, end).await {
                Ok(bytes) => break Chunk::Bytes(bytes.into()),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    break Chunk::Bytes(Bytes::new());
                }
                Err(error) if !error.is_unreadable() => return Err(error.into()),
                Err(_) if by_block || self.failures >= MAX_UNREADABLE => {
                    break Chunk::Unreadable(end - position);
                }
                Err(_) => self.suspect = position..end,
            }
        };
        self.failures = if matches!(chunk, Chunk::Bytes(_)) { 0 } else { self.failures + 1 };
        let len = if let Chunk::Bytes(bytes) = &chunk { bytes.len() } else { 0 };
        let metrics = &self.sources.context.resources.metrics;
        match self.pace {
            Some(rate) => {
                metrics.scrubbed_bytes.add(len);
                io::sleep(Duration::from_secs_f64(len.max(LEAST_CHARGE) as f64 / rate as f64))
                    .await;
            }
            None => metrics.segment_read_bytes.add(len),
        }
        self.sources.segments.check_holds(self.key).map(|()| chunk)
    }

    fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.sources.segments.state().epoch_at(offset)
    }
}

impl Stored<'_> {
    async fn read_file(&self, start: FilePosition, end: FilePosition) -> Result<Slice, DiskError> {
        let _slot = self.sources.context.resources.read_slot().await;
        let path = segment_path(&self.sources.context.directory, self.key.base);
        let (file, first) = (File::open(&path, Access::Direct).await?, block_start(start));
        let blocks = file.read(first.0, block_end(end) - first).await?;
        Ok(blocks.slice(blocks.len().min(start - first)..blocks.len().min(end - first)))
    }
}

pub enum Step {
    Good(IndexEntry, BatchHeader),
    /// It has been reported.
    Damaged(Damage),
}

pub struct Verification<'a> {
    check: SegmentCheck<Stored<'a>>,
    /// The finding that proved the start good.
    first: Option<Finding>,
    earlier_max: Timestamp,
    segment_max: Timestamp,
    /// The index entries of the good batches so far.
    pub entries: Vec<IndexEntry>,
}

impl<'a> Verification<'a> {
    /// Over the segment of `scan`, from `start`.
    pub fn new(scan: &Scan<'a>, start: IndexEntry, pace: Option<u64>) -> Verification<'a> {
        let (sources, key, end) = (scan.sources, scan.key, scan.end.position);
        let stored = Stored { sources, key, end, pace, suspect: end..end, failures: 0 };
        Verification {
            check: SegmentCheck::new(stored, start.boundary()..scan.end),
            first: None,
            earlier_max: start.earlier_max,
            segment_max: scan.segment.max_timestamp,
            entries: Vec::new(),
        }
    }

    /// From `start` if a good batch is there, and otherwise from further back.
    pub async fn near(scan: &Scan<'a>, mut start: IndexEntry) -> Result<Verification<'a>> {
        let mut stride = INDEX_INTERVAL as u64;
        loop {
            let mut verification = Verification::new(scan, start, None);
            if start.position == FilePosition(0) {
                return Ok(verification);
            }
            verification.first = verification.check.next_if_good().await?;
            if verification.first.is_some() {
                return Ok(verification);
            }
            let before = |entry: &IndexEntry| {
                entry.position.0 + stride < start.position.0 && entry.offset < start.offset
            };
            start = scan.sources.index.look_up(scan.key, before).await;
            stride *= 2;
        }
    }

    pub async fn next(&mut self) -> Result<Option<Step>> {
        let finding = match self.first.take() {
            None => self.check.next().await?,
            first => first,
        };
        let Stored { sources, key, .. } = self.check.source;
        Ok(finding.map(|finding| match finding {
            Finding::Good(position, header) => {
                let (offset, earlier_max) = (header.base_offset(), self.earlier_max);
                self.entries.extend(IndexEntry::for_batch(&header, position, earlier_max));
                self.earlier_max = earlier_max.max(header.max_timestamp());
                Step::Good(IndexEntry { offset, position, earlier_max }, header)
            }
            Finding::Damaged(damage) => {
                // The lost records may have had any time, so no search by time
                // may start after them.
                self.earlier_max = self.segment_max;
                let path = segment_path(&sources.context.directory, key.base);
                sources.context.resources.damage.borrow_mut().note(key, path, &damage);
                Step::Damaged(damage)
            }
        }))
    }

    /// The first batch that is `sought`. Damage on the way is an error if it reaches past `floor`.
    pub async fn find(
        &mut self,
        floor: Offset,
        sought: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Option<(IndexEntry, BatchHeader)>> {
        while let Some(step) = self.next().await? {
            match step {
                Step::Good(at, header) if sought(&header) => return Ok(Some((at, header))),
                Step::Damaged(damage) if damage.offsets.end > floor => {
                    let Stored { sources, key, .. } = self.check.source;
                    return Err(sources.segments.damaged(key.base, &damage));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Where the good batches from `start` end, or the first of them to reach `limit`.
    pub async fn run_end(
        &mut self,
        mut end: Boundary,
        limit: FilePosition,
    ) -> Result<FilePosition> {
        while end.position < limit
            && let Some(Finding::Good(_, header)) = self.check.next_if_good().await?
        {
            end = end.after(&header);
        }
        Ok(end.position)
    }
}

/// Checks a segment, unless it has gone, at `rate` bytes a second. It rebuilds a faulty index.
pub async fn scrub(sources: &Sources, base: Offset, rate: u64) -> Result<()> {
    sources.segments.swapped().await?;
    let (scan, began) = (Scan::new(sources, base), io::now());
    if scan.segment.base != base || sources.context.volume().check_online().is_err() {
        return Ok(());
    }
    let mut verification = Verification::new(&scan, IndexEntry::start_of(base), Some(rate));
    let mut is_whole = true;
    loop {
        match verification.next().await {
            Ok(Some(step)) => is_whole &= matches!(step, Step::Good(..)),
            Ok(None) => break,
            Err(Error::Closed) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
    sources.context.resources.damage.borrow_mut().clear_unseen(scan.key, scan.end.position, began);
    sources.index.reconcile(scan.key, scan.end.position, verification.entries, is_whole).await;
    Ok(())
}

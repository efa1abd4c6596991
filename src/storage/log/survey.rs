//! The careful way through a live segment, for the scrub and for a read that has met trouble.
//!
//! Only a survey declares damage. It reads past every cache and holds no descriptor between reads.
//! It starts from an index entry only if a good batch is there, and ends without a verdict if the
//! segment changes under it, so neither a bad index nor a deletion is taken for damage.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::check::{Boundary, Chunk, Damage, Finding, SegmentCheck, Source};
use super::index::{self, INTERVAL, IndexEntry};
use super::partition::Partition;
use super::scan::Scan;
use super::store::SegmentKey;
use super::{block_end, block_start, segment_path};
use crate::base::record::BatchHeader;
use crate::base::types::{DiskError, Error, FilePosition, LeaderEpoch, Offset, Result, Timestamp};
use crate::runtime::io::{self, Access, BLOCK, File, Slice};

const CHUNK: usize = 256 << 10;
/// What a paced read counts as at least, so that many small files are paced too.
const LEAST_CHARGE: usize = 16 << 10;
/// After this many unreadable blocks in a row, a chunk that fails is not tried block by block.
const PATIENCE: usize = 256;

/// A segment's committed bytes: from its file, except for those that have yet to get there.
struct Stored<'a> {
    partition: &'a Partition,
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
        self.partition.check_holds(self.key)?;
        let mut end = self.end.min(block_start(position) + CHUNK);
        {
            let inner = self.partition.inner.borrow();
            if let Some(tail) = inner.tail.as_ref().filter(|_| inner.active_key() == self.key) {
                if position >= inner.flusher.flushed {
                    return Ok(Chunk::Bytes(tail.slices(position..end).swap_remove(0).into()));
                }
                end = end.min(inner.flusher.flushed);
            }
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
                Err(_) if by_block || self.failures >= PATIENCE => {
                    break Chunk::Unreadable(end - position);
                }
                Err(_) => self.suspect = position..end,
            }
        };
        self.failures = if matches!(chunk, Chunk::Bytes(_)) { 0 } else { self.failures + 1 };
        let len = if let Chunk::Bytes(bytes) = &chunk { bytes.len() } else { 0 };
        let metrics = &self.partition.store().metrics;
        match self.pace {
            Some(rate) => {
                metrics.scrubbed_bytes.add(len);
                io::sleep(Duration::from_secs_f64(len.max(LEAST_CHARGE) as f64 / rate as f64))
                    .await;
            }
            None => metrics.segment_read_bytes.add(len),
        }
        self.partition.check_holds(self.key).map(|()| chunk)
    }

    fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.partition.inner.borrow().state.epoch_at(offset)
    }
}

impl Stored<'_> {
    async fn read_file(&self, start: FilePosition, end: FilePosition) -> Result<Slice, DiskError> {
        let _slot = self.partition.store().read_slot().await;
        let path = segment_path(&self.partition.directory, self.key.base);
        let (file, first) = (File::open(&path, Access::Direct).await?, block_start(start));
        let blocks = file.read(first.0, block_end(end) - first).await?;
        Ok(blocks.slice(blocks.len().min(start - first)..blocks.len().min(end - first)))
    }
}

pub(super) enum Step {
    Good(IndexEntry, BatchHeader),
    /// It has been reported.
    Damaged(Damage),
}

pub(super) struct Survey<'a> {
    check: SegmentCheck<Stored<'a>>,
    /// The finding that vouched for the start.
    first: Option<Finding>,
    earlier_max: Timestamp,
    segment_max: Timestamp,
    /// The index entries of the good batches so far.
    pub entries: Vec<IndexEntry>,
}

impl<'a> Survey<'a> {
    /// Over the segment of `scan`, from `start`.
    pub fn new(scan: &Scan<'a>, start: IndexEntry, pace: Option<u64>) -> Survey<'a> {
        let (partition, key, end) = (&**scan.partition, scan.key, scan.end.position);
        let stored = Stored { partition, key, end, pace, suspect: end..end, failures: 0 };
        Survey {
            check: SegmentCheck::new(stored, start.boundary()..scan.end),
            first: None,
            earlier_max: start.earlier_max,
            segment_max: scan.segment.max_timestamp,
            entries: Vec::new(),
        }
    }

    /// From `start` if a good batch is there, and otherwise from further back.
    pub async fn near(scan: &Scan<'a>, mut start: IndexEntry) -> Result<Survey<'a>> {
        let mut stride = INTERVAL as u64;
        loop {
            let mut survey = Survey::new(scan, start, None);
            if start.position == FilePosition(0) {
                return Ok(survey);
            }
            survey.first = survey.check.next_if_good().await?;
            if survey.first.is_some() {
                return Ok(survey);
            }
            let before = |entry: &IndexEntry| {
                entry.position.0 + stride < start.position.0 && entry.offset < start.offset
            };
            start = scan.partition.look_up(scan.key, before).await;
            stride *= 2;
        }
    }

    pub async fn next(&mut self) -> Result<Option<Step>> {
        let finding = match self.first.take() {
            None => self.check.next().await?,
            first => first,
        };
        let Stored { partition, key, .. } = self.check.source;
        Ok(finding.map(|finding| match finding {
            Finding::Good(position, header) => {
                let (offset, earlier_max) = (header.base_offset(), self.earlier_max);
                self.entries.extend(index::entry_for(&header, position, earlier_max));
                self.earlier_max = earlier_max.max(header.max_timestamp());
                Step::Good(IndexEntry { offset, position, earlier_max }, header)
            }
            Finding::Damaged(damage) => {
                // The lost records may have had any time, so no search by time
                // may start after them.
                self.earlier_max = self.segment_max;
                let path = segment_path(&partition.directory, key.base);
                partition.store().damage.borrow_mut().note(key, path, &damage);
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
                    let Stored { partition, key, .. } = self.check.source;
                    return Err(partition.damaged(key, &damage));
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

impl Partition {
    /// Fails unless the segment is in the log, and its file is the one that `key` names.
    pub(super) fn check_holds(&self, key: SegmentKey) -> Result<()> {
        let inner = self.inner.borrow();
        let segment = inner.state.sealed_holding(key.base).unwrap_or(inner.state.active);
        let holds = inner.retired.is_none()
            && inner.key(&segment) == key
            && inner.state.swapping != Some(key.base);
        if holds { Ok(()) } else { Err(Error::Closed) }
    }

    pub(super) fn damaged(&self, key: SegmentKey, damage: &Damage) -> Error {
        Error::damaged(&segment_path(&self.directory, key.base), damage)
    }

    /// The base offset of each segment that has bytes.
    pub fn segment_bases(&self) -> Vec<Offset> {
        let stored = self.segments().filter(|segment| !segment.is_empty());
        stored.map(|segment| segment.base).collect()
    }

    /// Checks a segment, unless it has gone, at `rate` bytes a second. It rebuilds a faulty index.
    pub async fn scrub(self: &Rc<Self>, base: Offset, rate: u64) -> Result<()> {
        self.swapped().await?;
        let (scan, began) = (Scan::new(self, base), io::now());
        if scan.segment.base != base || self.lane.volume.check_online().is_err() {
            return Ok(());
        }
        let mut survey = Survey::new(&scan, IndexEntry::start_of(base), Some(rate));
        let mut is_whole = true;
        loop {
            match survey.next().await {
                Ok(Some(step)) => is_whole &= matches!(step, Step::Good(..)),
                Ok(None) => break,
                Err(Error::Closed) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.store().damage.borrow_mut().clear_unseen(scan.key, scan.end.position, began);
        self.reconcile_index(scan.key, scan.end.position, survey.entries, is_whole).await;
        Ok(())
    }
}

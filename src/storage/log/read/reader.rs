//! Reading whole batches from an offset.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::Fetched;
use super::cursors::Cursors;
use super::scan::{Scan, Sources};
use super::seek::{entry_before, find_batch, walk};
use super::verification::Verification;
use crate::base::record::{Batch, HEADER_LEN, StoredRecord};
use crate::base::types::{Error, FilePosition, Offset, Refusal, Result};
use crate::storage::log::cache::{IndexEntry, Run};
use crate::storage::log::integrity::check::Boundary;
use crate::storage::log::producer::AbortedFiles;
use crate::storage::log::replica::Replica;
use crate::storage::log::segment::SegmentSet;
use crate::storage::log::state::{Isolation, Segment};

/// The most that is read in the hope of getting a record with one read.
const LONGEST_GUESS: usize = 2 << 20;

/// How far a read may go.
#[derive(Clone, Copy)]
pub enum Reach {
    Stable,
    Committed,
    Durable,
}

impl From<Isolation> for Reach {
    fn from(isolation: Isolation) -> Reach {
        match isolation {
            Isolation::Uncommitted => Reach::Committed,
            Isolation::Committed => Reach::Stable,
        }
    }
}

pub struct Reader {
    pub sources: Sources,
    pub(super) replica: Rc<Replica>,
    pub aborted: AbortedFiles,
    pub cursors: Cursors,
}

impl Reader {
    pub fn new(sources: Sources, replica: Rc<Replica>) -> Reader {
        let aborted = AbortedFiles::new(sources.context.clone(), sources.segments.clone());
        Reader { sources, replica, aborted, cursors: Cursors::default() }
    }

    pub(super) fn segments(&self) -> &SegmentSet {
        &self.sources.segments
    }

    /// Over the segment that holds `offset`.
    pub fn scan(&self, offset: Offset) -> Scan<'_> {
        Scan::new(&self.sources, offset)
    }

    /// As [`SegmentSet::consistently`]. It also tells a client to try again if another replica may
    /// yet repair the damage that the read has met.
    pub(super) async fn retrying<T>(&self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        self.segments().consistently(read).await.map_err(|error| match &error {
            Error::Damaged { path, .. }
                if self.replica.has_other_replicas()
                    && self.sources.context.resources.damage.borrow().may_be_repaired(path) =>
            {
                let message = "the records are being repaired from another replica; try again";
                Refusal::Repairing.because(message).into()
            }
            _ => error,
        })
    }

    /// Reads up to `limit` bytes, from the batch that holds `offset` to the end of its segment.
    /// With `at_least_one`, the first batch comes even if it is larger.
    pub async fn read_as(
        &self,
        isolation: Isolation,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        let read = self.retrying(async || {
            let mut fetched = self.read_once(isolation.into(), offset, limit, at_least_one).await?;
            if isolation == Isolation::Committed && fetched.len > 0 {
                fetched.aborted = Box::pin(self.aborted_among(offset, &fetched)).await?;
            }
            Ok(fetched)
        });
        read.await.inspect(|fetched| {
            self.sources.context.resources.metrics.read_bytes.add(fetched.len);
            let activity = &mut *self.sources.context.activity.borrow_mut();
            activity.read_bytes += fetched.len as u64;
            activity.operations += 1;
        })
    }

    #[cfg(feature = "broker")]
    pub async fn read(&self, offset: Offset, limit: usize, at_least_one: bool) -> Result<Fetched> {
        self.read_as(Isolation::Uncommitted, offset, limit, at_least_one).await
    }

    /// At least one batch, for the log's own use.
    pub async fn read_within(&self, reach: Reach, offset: Offset, limit: usize) -> Result<Fetched> {
        self.segments()
            .consistently(async || self.read_once(reach, offset, limit, true).await)
            .await
    }

    /// Batches from `from` on, committed or not.
    pub async fn read_durable(&self, from: Offset, limit: usize) -> Result<Fetched> {
        self.retrying(async || self.read_once(Reach::Durable, from, limit, true).await).await
    }

    /// An empty read at `offset`, and where reads have to stop.
    fn begin_read(&self, reach: Reach, offset: Offset) -> (Fetched, Offset) {
        let stable = self.replica.stable_end();
        let bounds = if matches!(reach, Reach::Durable) {
            self.segments().stored()
        } else {
            self.replica.bounds()
        };
        let until = if matches!(reach, Reach::Stable) { stable } else { bounds.end };
        (
            Fetched {
                next: offset,
                bounds,
                #[cfg(feature = "broker")]
                stable,
                ..Fetched::default()
            },
            until,
        )
    }

    /// The answer to a fetch at `offset` that needs no bytes: one at the end, or outside the log.
    ///
    /// Unlike [`Reader::read_as`], it refuses an offset beyond a follower's log too. That is what
    /// sends a Kafka consumer back to the leader, which knows whether the offset exists.
    #[cfg(feature = "broker")]
    pub fn read_nothing(&self, isolation: Isolation, offset: Offset) -> Option<Result<Fetched>> {
        let (empty, until) = self.begin_read(isolation.into(), offset);
        if offset > self.segments().staged_end() {
            let (start, end) = (empty.bounds.start, until);
            return Some(Err(Error::OffsetOutOfRange { offset, start, end }));
        }
        self.has_nothing(empty.bounds.start..until, offset).map(|outcome| outcome.map(|()| empty))
    }

    fn has_nothing(&self, bounds: Range<Offset>, offset: Offset) -> Option<Result<()>> {
        let (durable, writer) = (self.segments().durable(), &self.sources.writer);
        if offset >= durable.active.base && (offset == bounds.end || writer.is_active()) {
            writer.on_tail_read();
        }
        if offset == durable.next {
            self.cursors.remember(offset, durable.active.base, durable.active.end);
        }
        // A reader may have been shown more by an earlier leader, or by the one that this follows.
        if offset >= bounds.end
            && (offset <= self.segments().staged_end() || self.replica.is_follower())
        {
            return Some(Ok(()));
        }
        let (start, end) = (bounds.start, bounds.end);
        (!bounds.contains(&offset)).then_some(Err(Error::OffsetOutOfRange { offset, start, end }))
    }

    /// The most that one read from `offset` can return.
    #[cfg(feature = "broker")]
    pub fn readable_bytes(&self, offset: Offset) -> usize {
        if offset < self.segments().local_start() {
            return usize::MAX;
        }
        let segment = self.segments().holding(offset);
        segment.end - self.cursor(offset, segment).unwrap_or_default()
    }

    async fn read_once(
        &self,
        reach: Reach,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        if offset < self.segments().active().base {
            self.segments().swapped().await?;
        }
        let shape = self.segments().shape();
        let (mut fetched, until) = self.begin_read(reach, offset);
        if let Some(outcome) = self.has_nothing(fetched.bounds.start..until, offset) {
            return outcome.map(|()| fetched);
        }
        if limit < HEADER_LEN && !at_least_one {
            return Ok(fetched);
        }
        if offset < self.segments().local_start() {
            let mut fetched = Box::pin(self.read_offloaded(fetched, until, limit)).await?;
            fetched.aborted.retain(|_| matches!(reach, Reach::Stable));
            return Ok(fetched);
        }
        let mut scan = self.scan(offset);
        let (resources, read) = (&self.sources.context.resources, (scan.key, offset, limit));
        let stop = until.min(scan.end.offset);
        let is_whole =
            |run: &&Run| run.end.offset == stop || (run.is_full && run.end.offset < stop);
        if let Some(run) = resources.rereads.borrow().get(read).filter(is_whole) {
            self.cursors.remember(run.end.offset, scan.key.base, run.end.position);
            let (len, pieces) = (run.bytes.len(), vec![run.bytes.clone().into()]);
            return Ok(Fetched {
                pieces,
                len,
                next: run.end.offset,
                has_gaps: run.has_gaps,
                ..fetched
            });
        }
        let cursor = self.cursor(offset, scan.segment);
        scan.sequential = cursor.is_some();
        let quickly = async {
            let start = match cursor {
                Some(position) => Boundary { position, offset },
                None => {
                    let near = entry_before(&scan, offset).await;
                    let found =
                        walk(&mut scan, near, |header| header.next_offset() > offset).await?;
                    found.ok_or_else(|| self.out_of_range(offset))?.boundary()
                }
            };
            cover_run(&mut scan, start, until, limit, at_least_one).await
        };
        let Range { start, end } = match quickly.await {
            Err(Error::Damaged { .. } | Error::Disk(_)) => {
                let (start, len) = Box::pin(self.verify_run(&mut scan, offset, limit)).await?;
                cover_run(&mut scan, start, until, limit.min(len), at_least_one).await?
            }
            run => run?,
        };
        fetched.pieces = scan.slices(start.position..end.position).map(Bytes::from).collect();
        (fetched.len, fetched.next) = (end.position - start.position, end.offset.max(offset));
        fetched.has_gaps = scan.met_gap;
        if self.segments().shape() == shape {
            self.cursors.remember(end.offset, scan.key.base, end.position);
            let rereads = &mut *resources.rereads.borrow_mut();
            if scan.from_disk && (1..=limit).contains(&fetched.len) && rereads.is_repeated(read) {
                let run =
                    |bytes| Run { bytes, end, is_full: end.offset < stop, has_gaps: scan.met_gap };
                rereads.insert(read, &fetched.pieces, resources.reread_bytes(), run);
            }
        }
        Ok(fetched)
    }

    /// The start of the batch that holds `offset`, and how many bytes from there on are good, as
    /// far as `limit` needs.
    async fn verify_run(
        &self,
        scan: &mut Scan<'_>,
        offset: Offset,
        limit: usize,
    ) -> Result<(Boundary, usize)> {
        scan.bypass_caches();
        if let Some(damage) = self.sources.context.resources.damage.borrow().fresh(scan.key, offset)
        {
            return Err(self.segments().damaged(scan.key.base, &damage));
        }
        let near = entry_before(scan, offset).await;
        let mut verification = Verification::near(scan, near).await?;
        let found = verification.find(offset, |header| header.next_offset() > offset).await?;
        let (at, header) = found.ok_or_else(|| self.out_of_range(offset))?;
        let horizon = at.position + limit.min(scan.end.position - at.position);
        let end = verification.run_end(at.boundary().after(&header), horizon).await?;
        Ok((at.boundary(), end - at.position))
    }

    fn cursor(&self, offset: Offset, segment: Segment) -> Option<FilePosition> {
        let cursor = self.cursors.find(|cursor| cursor.offset == offset)?;
        // A read that ended with its segment goes on at the start of the next.
        Some(if cursor.segment == segment.base { cursor.position } else { FilePosition(0) })
    }

    /// The batch that holds `offset`, which must be in the scan's segment.
    pub async fn batch_holding(
        &self,
        scan: &mut Scan<'_>,
        offset: Offset,
    ) -> Result<(IndexEntry, Batch)> {
        let start = entry_before(scan, offset).await;
        find_batch(scan, start, offset, |_| true).await?.ok_or_else(|| self.out_of_range(offset))
    }

    /// The durable record at `offset`, unless it has been removed. It takes one read of the device.
    pub async fn record_at(&self, offset: Offset) -> Result<Option<StoredRecord>> {
        self.retrying(async || {
            if offset < self.segments().active().base {
                self.segments().swapped().await?;
            }
            if !self.segments().stored().contains(&offset) {
                return Ok(None);
            } else if offset < self.segments().local_start() {
                return Box::pin(self.offloaded_record(offset)).await;
            }
            let mut scan = self.scan(offset);
            let from = entry_before(&scan, offset).await.position;
            let to = self
                .sources
                .index
                .entry_after(scan.key, offset)
                .map_or(scan.end.position, |it| it.position);
            let _memory = self.sources.context.resources.lookup_memory(to - from).await;
            // Any trouble is met again, and looked into.
            let _ = scan.cover(from, HEADER_LEN, (to - from).min(LONGEST_GUESS)).await;
            let (at, batch) = self.batch_holding(&mut scan, offset).await?;
            batch.record_at(offset).map_err(|error| scan.damaged(at.position, error))
        })
        .await
    }

    pub fn out_of_range(&self, offset: Offset) -> Error {
        let Range { start, end } = self.replica.bounds();
        Error::OffsetOutOfRange { offset, start, end }
    }
}

/// Makes the window cover the good batches from `start` that fit in `limit`,
/// and returns their span.
async fn cover_run(
    scan: &mut Scan<'_>,
    start: Boundary,
    until: Offset,
    limit: usize,
    at_least_one: bool,
) -> Result<Range<Boundary>> {
    let len = limit.max(HEADER_LEN).min(scan.end.position - start.position);
    scan.cover(start.position, len, 0).await?;
    if scan.header(start)?.size() > len && at_least_one {
        return Ok(start..start.after(&scan.cover_batch(start, 0).await?));
    }
    let (mut end, limit) = (start, start.position + len);
    let is_dense = !scan.from_disk && start.offset >= scan.sources.writer.gaps_end();
    if is_dense && limit == scan.end.position && scan.end.offset <= until {
        end = scan.end;
    }
    while end.position + HEADER_LEN <= limit && end.offset < until {
        match step(scan, end, limit) {
            Ok(Some(after)) => end = after,
            Err(error) if end == start => return Err(error),
            // The reader meets any damage at the start of its next read.
            Ok(None) | Err(_) => break,
        }
    }
    Ok(start..end)
}

/// The end of the batch at `at`, if that is by `limit`.
fn step(scan: &mut Scan, at: Boundary, limit: FilePosition) -> Result<Option<Boundary>> {
    let header = scan.header(at)?;
    if at.position + header.size() > limit {
        return Ok(None);
    }
    scan.verify(at.position, &header)?;
    scan.met_gap |= header.record_count() == 0;
    Ok(Some(at.after(&header)))
}

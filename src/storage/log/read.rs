//! Reading whole, committed batches from an offset. What comes from the disk is checked first.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::check::Boundary;
use super::partition::Partition;
use super::replica::Role;
use super::scan::Scan;
use super::state::Segment;
use super::survey::Survey;
use super::{Fetched, Isolation, Watch};
use crate::base::record::HEADER_LEN;
use crate::base::types::{Error, FilePosition, Offset, Result};
use crate::runtime::io;

/// The places, of as many readers, at which a partition remembers that reads have stopped.
const CURSORS: usize = 16;

/// Where the batch that starts at an offset is, or will be. It spares the next read a search.
#[derive(Clone, Copy, PartialEq)]
pub struct Cursor {
    pub offset: Offset,
    pub(super) segment: Offset,
    pub(super) position: FilePosition,
}

/// How far a read may go.
#[derive(Clone, Copy)]
pub(super) enum Reach {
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

impl Partition {
    /// Reads up to `limit` bytes, from the batch that holds `offset` to the end of its segment.
    /// With `at_least_one`, the first batch comes even if it is larger.
    pub async fn read(
        self: &Rc<Self>,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        self.read_as(Isolation::Uncommitted, offset, limit, at_least_one).await
    }

    pub async fn read_as(
        self: &Rc<Self>,
        isolation: Isolation,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        let read = self.consistently(async || {
            let mut fetched = self.read_once(isolation.into(), offset, limit, at_least_one).await?;
            if isolation == Isolation::Committed && fetched.len > 0 {
                fetched.aborted = Box::pin(self.aborted_among(offset, &fetched)).await?;
            }
            Ok(fetched)
        });
        read.await.map_err(|error| self.for_reader(error)).inspect(|fetched| {
            self.store().metrics.read_bytes.add(fetched.len);
            let activity = &mut self.inner.borrow_mut().activity;
            activity.read_bytes += fetched.len as u64;
            activity.operations += 1;
        })
    }

    pub(super) async fn read_within(
        self: &Rc<Self>,
        reach: Reach,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        self.consistently(async || self.read_once(reach, offset, limit, at_least_one).await).await
    }

    /// An empty read at `offset`, and where reads have to stop.
    fn begin_read(&self, reach: Reach, offset: Offset) -> (Fetched, Offset) {
        let stable = self.stable_end();
        let bounds = if matches!(reach, Reach::Durable) { self.stored() } else { self.bounds() };
        let until = if matches!(reach, Reach::Stable) { stable } else { bounds.end };
        (Fetched { next: offset, bounds, stable, ..Fetched::default() }, until)
    }

    /// The answer to a fetch at `offset` that needs no bytes: one at the end, or outside the log.
    ///
    /// Unlike [`Partition::read`], it refuses an offset beyond a follower's log too. That is what
    /// sends a Kafka consumer back to the leader, which knows whether the offset exists.
    pub fn read_nothing(&self, isolation: Isolation, offset: Offset) -> Option<Result<Fetched>> {
        let (empty, until) = self.begin_read(isolation.into(), offset);
        if offset > self.inner.borrow().state.next {
            return Some(Err(Error::OffsetOutOfRange {
                offset,
                start: empty.bounds.start,
                end: until,
            }));
        }
        self.has_nothing(empty.bounds.start..until, offset).map(|outcome| outcome.map(|()| empty))
    }

    fn has_nothing(&self, bounds: Range<Offset>, offset: Offset) -> Option<Result<()>> {
        let inner = &mut *self.inner.borrow_mut();
        if offset >= inner.durable.active.base {
            let near = offset == bounds.end || inner.tail.is_some();
            inner.last_tail_read = near.then(io::now).or(inner.last_tail_read);
        }
        if offset == inner.durable.next {
            let Segment { base, end, .. } = inner.durable.active;
            remember(&mut inner.cursors, Cursor { offset, segment: base, position: end });
        }
        // A reader may have been shown more by an earlier leader, or by the one that this follows.
        let is_follower = matches!(inner.replica.role, Role::Follower { .. });
        if offset >= bounds.end && (offset <= inner.state.next || is_follower) {
            return Some(Ok(()));
        }
        let (start, end) = (bounds.start, bounds.end);
        (!bounds.contains(&offset)).then_some(Err(Error::OffsetOutOfRange { offset, start, end }))
    }

    /// The most that one read from `offset` can return.
    pub fn readable_bytes(&self, offset: Offset) -> usize {
        let segment = self.segment_holding(offset);
        segment.end - self.cursor(offset, segment).unwrap_or_default()
    }

    async fn read_once(
        self: &Rc<Self>,
        reach: Reach,
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        if offset < self.inner.borrow().state.active.base {
            self.swapped().await?;
        }
        let shape = self.inner.borrow().shape;
        let (mut fetched, until) = self.begin_read(reach, offset);
        if let Some(outcome) = self.has_nothing(fetched.bounds.start..until, offset) {
            return outcome.map(|()| fetched);
        }
        if limit < HEADER_LEN && !at_least_one {
            return Ok(fetched);
        }
        let mut scan = Scan::new(self, offset);
        let cursor = self.cursor(offset, scan.segment);
        scan.sequential = cursor.is_some();
        let quickly = async {
            let start = match cursor {
                Some(position) => Boundary { position, offset },
                None => self.seek(&mut scan, offset).await?.boundary(),
            };
            cover_run(&mut scan, start, until, limit, at_least_one).await
        };
        let Range { start, end } = match quickly.await {
            Err(Error::Damaged { .. } | Error::Disk(_)) => {
                let (start, len) = Box::pin(self.survey_run(&mut scan, offset, limit)).await?;
                cover_run(&mut scan, start, until, limit.min(len), at_least_one).await?
            }
            run => run?,
        };
        let (start, next, end) = (start.position, end.offset, end.position);
        fetched.pieces = scan.slices(start..end).map(Bytes::from).collect();
        (fetched.len, fetched.next) = (end - start, next.max(offset));
        fetched.has_gaps = scan.met_gap;
        let inner = &mut *self.inner.borrow_mut();
        if inner.shape == shape {
            remember(
                &mut inner.cursors,
                Cursor { offset: next, segment: scan.key.base, position: end },
            );
        }
        Ok(fetched)
    }

    /// The start of the batch that holds `offset`, and how many bytes from there on are good, as
    /// far as `limit` needs.
    async fn survey_run(
        &self,
        scan: &mut Scan<'_>,
        offset: Offset,
        limit: usize,
    ) -> Result<(Boundary, usize)> {
        scan.start_afresh();
        if let Some(damage) = self.store().damage.borrow().fresh(scan.key, offset) {
            return Err(self.damaged(scan.key, &damage));
        }
        let near = self.look_up(scan.key, |entry| entry.offset <= offset).await;
        let mut survey = Survey::near(scan, near).await?;
        let found = survey.find(offset, |header| header.next_offset() > offset).await?;
        let (at, header) = found.ok_or_else(|| self.out_of_range(offset))?;
        let horizon = at.position + limit.min(scan.end.position - at.position);
        let end = survey.run_end(at.boundary().after(&header), horizon).await?;
        Ok((at.boundary(), end - at.position))
    }

    fn cursor(&self, offset: Offset, segment: Segment) -> Option<FilePosition> {
        let inner = self.inner.borrow();
        let cursor = inner.cursors.iter().rev().find(|cursor| cursor.offset == offset)?;
        // A read that ended with its segment goes on at the start of the next.
        Some(if cursor.segment == segment.base { cursor.position } else { FilePosition(0) })
    }

    /// Repeats a read during which segments were dropped, replaced or cut.
    pub(super) async fn consistently<T>(&self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        loop {
            let shape = self.inner.borrow().shape;
            let result = read().await;
            if shape == self.inner.borrow().shape {
                return result;
            }
        }
    }

    pub(super) fn segment_holding(&self, offset: Offset) -> Segment {
        let inner = self.inner.borrow();
        inner.state.sealed_holding(offset).unwrap_or(inner.durable.active)
    }

    pub(super) fn out_of_range(&self, offset: Offset) -> Error {
        let Range { start, end } = self.bounds();
        Error::OffsetOutOfRange { offset, start, end }
    }

    /// Counts the bytes committed from now on towards `watch`, until it fires or is dropped.
    pub fn watch(&self, watch: &Arc<Watch>, isolation: Isolation) {
        let watches = &mut self.inner.borrow_mut().watches;
        if watches.len() == watches.capacity() {
            watches.retain(|(watch, _)| watch.strong_count() > 0);
        }
        watches.push((Arc::downgrade(watch), isolation));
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
    let is_dense = !scan.from_disk && start.offset >= scan.partition.inner.borrow().gaps_end;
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

pub(super) fn remember(cursors: &mut std::collections::VecDeque<Cursor>, cursor: Cursor) {
    if !cursors.iter().rev().any(|known| *known == cursor) {
        if cursors.len() == CURSORS {
            cursors.pop_front();
        }
        cursors.push_back(cursor);
    }
}

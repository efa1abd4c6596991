//! Reading whole, committed batches from an offset. What comes from the disk is checked first.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::partition::Partition;
use super::scan::Scan;
use super::state::Segment;
use super::{Fetched, Watch};
use crate::io;
use crate::record::HEADER_LEN;
use crate::types::{Error, FilePosition, Offset, Result};

/// The places, of as many readers, at which a partition remembers that reads have stopped.
const CURSORS: usize = 16;

/// Where the batch that starts at an offset is, or will be. It spares the next read a search.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cursor {
    offset: Offset,
    pub segment: Offset,
    position: FilePosition,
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
        let read = self.consistently(async || self.read_once(offset, limit, at_least_one).await);
        read.await.inspect(|fetched| {
            self.store().metrics.read_bytes.add(fetched.len);
            let activity = &mut self.inner.borrow_mut().activity;
            activity.read_bytes += fetched.len as u64;
            activity.operations += 1;
        })
    }

    /// The answer to a read at `offset` that needs no bytes: one at the end, or outside the log.
    pub fn read_nothing(&self, offset: Offset) -> Option<Result<Fetched>> {
        let inner = &mut *self.inner.borrow_mut();
        let bounds = inner.state.start..inner.committed.next;
        if offset >= inner.committed.active.base {
            let near = offset == bounds.end || inner.tail.is_some();
            inner.last_tail_read = near.then(io::now).or(inner.last_tail_read);
        }
        if offset == bounds.end {
            let Segment { base, end, .. } = inner.committed.active;
            remember(&mut inner.cursors, Cursor { offset, segment: base, position: end });
            return Some(Ok(Fetched { next: offset, bounds, ..Fetched::default() }));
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
        offset: Offset,
        limit: usize,
        at_least_one: bool,
    ) -> Result<Fetched> {
        if offset < self.inner.borrow().state.active.base {
            self.swapped().await?;
        }
        let shape = self.inner.borrow().shape;
        if let Some(answer) = self.read_nothing(offset) {
            return answer;
        }
        let mut fetched = Fetched { next: offset, bounds: self.bounds(), ..Fetched::default() };
        if limit < HEADER_LEN && !at_least_one {
            return Ok(fetched);
        }
        let mut scan = Scan::new(self, self.segment_holding(offset));
        let cursor = self.cursor(offset, scan.segment);
        scan.sequential = cursor.is_some();
        let (start, mut next) = match cursor {
            Some(position) => (position, offset),
            None => self.seek(&mut scan, offset).await.map(|(at, _)| (at.position, at.offset))?,
        };
        let mut len = limit.max(HEADER_LEN).min(scan.segment.end - start);
        scan.cover(start, len, 0).await?;
        let first = scan.header(start)?.size();
        if first > len && at_least_one {
            len = first;
            scan.cover(start, len, 0).await?;
        }

        let mut end = start;
        if !scan.from_disk && start + len == scan.segment.end {
            (end, next) = (scan.segment.end, fetched.bounds.end);
        }
        while end + HEADER_LEN <= start + len {
            match step(&scan, end, next, start + len) {
                Ok(Some(after)) => (end, next) = after,
                Err(error) if end == start => return Err(error),
                // The reader meets any damage at the start of its next read.
                Ok(None) | Err(_) => break,
            }
        }
        fetched.pieces = scan.slices(start..end).map(Bytes::from).collect();
        (fetched.len, fetched.next) = (end - start, next.max(offset));
        let inner = &mut *self.inner.borrow_mut();
        if inner.shape == shape {
            remember(
                &mut inner.cursors,
                Cursor { offset: next, segment: scan.key.base, position: end },
            );
        }
        Ok(fetched)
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
        inner.state.sealed_holding(offset).unwrap_or(inner.committed.active)
    }

    pub(super) fn out_of_range(&self, offset: Offset) -> Error {
        let Range { start, end } = self.bounds();
        Error::OffsetOutOfRange { offset, start, end }
    }

    /// Counts the bytes committed from now on towards `watch`, until it fires or is dropped.
    pub fn watch(&self, watch: &Arc<Watch>) {
        let watches = &mut self.inner.borrow_mut().watches;
        if watches.len() == watches.capacity() {
            watches.retain(|watch| watch.strong_count() > 0);
        }
        watches.push(Arc::downgrade(watch));
    }
}

/// The position and the offset after the batch at `position`, if it ends by `limit`.
fn step(
    scan: &Scan,
    position: FilePosition,
    offset: Offset,
    limit: FilePosition,
) -> Result<Option<(FilePosition, Offset)>> {
    let header = scan.header(position)?;
    if position + header.size() > limit {
        return Ok(None);
    }
    if !scan.segment.admits(offset, header.base_offset()) {
        return Err(scan.damaged(position, "a batch has the wrong offset"));
    }
    if scan.from_disk {
        scan.verify(position, &header)?;
    }
    Ok(Some((position + header.size(), header.next_offset())))
}

fn remember(cursors: &mut std::collections::VecDeque<Cursor>, cursor: Cursor) {
    if !cursors.iter().rev().any(|known| *known == cursor) {
        if cursors.len() == CURSORS {
            cursors.pop_front();
        }
        cursors.push_back(cursor);
    }
}

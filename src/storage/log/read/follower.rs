//! Reading for a follower, which also gets what is not committed yet.

use bytes::Bytes;

use super::{Cursor, Fetched, Reach, Reader};
use crate::base::record::{BatchHeader, HEADER_LEN, HeaderParts};
use crate::base::types::{FilePosition, Offset, Result};
use crate::storage::log::cache::Tail;

impl Reader {
    /// Remembers the end of the log, since a follower that has everything goes on from there.
    pub fn remember_end(&self) {
        let state = self.segments().state();
        self.cursors.remember(state.next, state.active.base, state.active.end);
    }

    /// Whole batches from `from` on, about `limit` bytes of them, and where they end; if their
    /// place is known and they have never left memory. `hint` is where the last call ended.
    pub fn staged_from(
        &self,
        from: Offset,
        hint: Option<Cursor>,
        limit: usize,
    ) -> Option<(Vec<Bytes>, Cursor)> {
        let (tail, state) = (self.sources.writer.tail(), self.segments().state());
        let (tail, active) = (tail.as_ref()?, state.active);
        let first = Cursor { offset: active.base, segment: active.base, position: FilePosition(0) };
        let is_start = |cursor: &Cursor| cursor.offset == from && cursor.segment == active.base;
        let start = hint
            .into_iter()
            .chain([first])
            .find(is_start)
            .or_else(|| self.cursors.find(is_start))?
            .position;
        if from < state.start || start < tail.start().max(tail.read_back) {
            return None;
        }
        let mut end = Cursor { offset: state.next, segment: active.base, position: active.end };
        if active.end - start > limit {
            end.position = start;
            while end.position - start < limit {
                let header = header_at(tail, end.position);
                (end.offset, end.position) = (header.next_offset(), end.position + header.size());
            }
        }
        Some((tail.slices(start..end.position).into_iter().map(Bytes::from).collect(), end))
    }

    /// Durable batches from `from` on. If the drive's part starts later, also the offset at which
    /// they do.
    pub async fn read_for_follower(
        &self,
        from: Offset,
        limit: usize,
    ) -> Result<(Option<Offset>, Fetched)> {
        let start = self.segments().local_start();
        let fetched = self.read_within(Reach::Durable, from.max(start), limit).await?;
        let first = || fetched.batches().next().map_or(start, |batch| batch.header.base_offset());
        Ok(((from <= start).then(first).filter(|first| *first != from), fetched))
    }
}

fn header_at(tail: &Tail, position: FilePosition) -> BatchHeader {
    let mut header = HeaderParts::NONE;
    tail.each_part(position..position + HEADER_LEN, |part| header.push(part));
    header.finish()
}

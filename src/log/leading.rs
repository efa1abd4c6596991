//! A leader's side of replication: its batches for followers, committed or not.

use std::rc::Rc;

use bytes::Bytes;

use super::Fetched;
use super::following::Claim;
use super::partition::Partition;
use super::read::{Cursor, Reach, remember};
use super::tail::Tail;
use crate::record::{BatchHeader, HEADER_LEN};
use crate::types::{FilePosition, LeaderEpoch, Offset, Result};

impl Partition {
    pub fn claim(&self, forced: LeaderEpoch) -> Claim {
        let inner = &mut *self.inner.borrow_mut();
        let (state, active) = (&inner.state, inner.state.active);
        // This is where a follower that has everything goes on.
        remember(
            &mut inner.cursors,
            Cursor { offset: state.next, segment: active.base, position: active.end },
        );
        Claim { bounds: state.start..state.next, epochs: state.epochs.clone(), forced }
    }

    /// Whole batches from `from` on, about `limit` bytes of them, and where they end; if their place
    /// is known and they have never left memory. `hint` is where the last call ended.
    pub fn staged_from(
        &self,
        from: Offset,
        hint: Option<Cursor>,
        limit: usize,
    ) -> Option<(Vec<Bytes>, Cursor)> {
        let inner = self.inner.borrow();
        let (tail, active) = (inner.tail.as_ref()?, inner.state.active);
        let first = Cursor { offset: active.base, segment: active.base, position: FilePosition(0) };
        let mut known = hint.iter().chain([&first]).chain(inner.cursors.iter().rev());
        let start =
            known.find(|cursor| cursor.offset == from && cursor.segment == active.base)?.position;
        if from < inner.state.start || start < tail.start().max(tail.read_back) {
            return None;
        }
        let mut end =
            Cursor { offset: inner.state.next, segment: active.base, position: active.end };
        if active.end - start > limit {
            end.position = start;
            while end.position - start < limit {
                let header = header_at(tail, end.position);
                (end.offset, end.position) = (header.next_offset(), end.position + header.size());
            }
        }
        Some((tail.slices(start..end.position).into_iter().map(Bytes::from).collect(), end))
    }

    /// Durable batches from `from` on. If the log starts later, also the offset at which they do.
    pub async fn read_for_follower(
        self: &Rc<Self>,
        from: Offset,
        limit: usize,
    ) -> Result<(Option<Offset>, Fetched)> {
        let start = self.stored().start;
        let fetched = self.read_within(Reach::Durable, from.max(start), limit, true).await?;
        let first = || fetched.batches().next().map_or(start, |batch| batch.header.base_offset());
        Ok(((from <= start).then(first).filter(|first| *first != from), fetched))
    }
}

fn header_at(tail: &Tail, position: FilePosition) -> BatchHeader {
    let (mut bytes, mut len) = ([0; HEADER_LEN], 0);
    tail.each_part(position..position + HEADER_LEN, |part| {
        bytes[len..len + part.len()].copy_from_slice(part);
        len += part.len();
    });
    BatchHeader::unchecked(bytes)
}

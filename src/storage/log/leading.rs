//! A leader's side of replication: what it knows of its followers, and its batches for them.

use std::rc::Rc;

use bytes::Bytes;

use super::partition::{Inner, Partition};
use super::read::{Cursor, Reach, remember};
use super::replica::{Copies, Marks, Role};
use super::tail::Tail;
use super::{Claim, Fetched};
use crate::base::record::{BatchHeader, HEADER_LEN, HeaderParts};
use crate::base::types::{Error, FilePosition, LeaderEpoch, Offset, Result};

impl Partition {
    /// Nothing more is committed until it is told of its [copies](Partition::set_copies).
    /// `on_change` must not call the partition.
    pub fn lead(&self, epoch: LeaderEpoch, on_change: Rc<dyn Fn()>) {
        let inner = &mut *self.inner.borrow_mut();
        if !matches!(inner.replica.role, Role::Leader { epoch: current, .. } if current == epoch) {
            let none = Offset(0);
            let copies = Copies {
                in_sync: 0,
                replicas: 1,
                start: none,
                end: none,
                end_of_all: none,
                roll_call: 0,
            };
            self.take_role(
                inner,
                Role::Leader { epoch, first: inner.state.next, copies, adrift: false },
            );
        }
        (inner.on_change, inner.replica.agreed) = (Some(on_change), epoch);
        inner.state.has_gaps = false;
        // A forced leader may be a copy that was not finished.
        let rewrites = &mut inner.state.past.rewrites;
        rewrites.swept = rewrites.swept.min(inner.state.next);
        let horizon = inner.state.horizon();
        inner.state.past.close_holes(horizon);
    }

    /// Stops leading, if it leads in `epoch`.
    pub fn resign(&self, epoch: LeaderEpoch) {
        if self.leader_epoch() == Some(epoch) {
            self.stand_by();
        }
    }

    pub fn set_copies(&self, epoch: LeaderEpoch, new: Copies) {
        let inner = &mut *self.inner.borrow_mut();
        if let Role::Leader { epoch: current, copies, .. } = &mut inner.replica.role
            && *current == epoch
        {
            (*copies, inner.replica.limit) = (new, new.end);
            inner.advance(0);
            // It goes back when a replica starts afresh.
            inner.replica.settled = new.end_of_all.min(inner.replica.watermark);
            self.progress.notify();
        }
    }

    /// A leader that is adrift serves what is committed, and takes nothing more.
    pub fn set_adrift(&self, now: bool) {
        let inner = &mut *self.inner.borrow_mut();
        if let Role::Leader { adrift, .. } = &mut inner.replica.role
            && std::mem::replace(adrift, now) != now
        {
            inner.fail_waiters(&Error::not_leader());
            self.progress.notify();
        }
    }

    /// The marks, and the end of the log with what is not durable yet.
    pub fn marks(&self) -> (Marks, Offset) {
        let inner @ Inner { state, replica, .. } = &*self.inner.borrow();
        let (committed, settled) = (replica.watermark, inner.settled());
        let (horizon, roll_call) = (state.horizon(), replica.roll_call);
        (
            Marks {
                start: state.start,
                committed,
                settled: settled.min(committed),
                horizon,
                roll_call,
            },
            state.next,
        )
    }

    /// Whether it takes appends, and all that it holds is committed.
    pub fn is_leading_steadily(&self) -> bool {
        let Inner { replica, state, .. } = &*self.inner.borrow();
        matches!(replica.role, Role::Leader { adrift: false, .. })
            && replica.watermark >= state.next
    }

    /// Waits until it leads steadily or is retired, which may be never.
    pub async fn until_leading(&self) {
        self.progress.until(|| self.is_retired() || self.is_leading_steadily()).await
    }

    /// Returns once it is certain that no other node had taken over from `epoch` when it was
    /// called. That needs no clock: the next leader is in sync, and would not have answered.
    pub async fn confirm_leadership(&self, epoch: LeaderEpoch) -> Result<()> {
        let wanted = {
            let inner = &mut *self.inner.borrow_mut();
            inner.replica.roll_call += 1;
            inner.announce();
            inner.replica.roll_call
        };
        let outcome = || match self.inner.borrow().replica.role {
            Role::Leader { epoch: current, copies, adrift: false, .. }
                if current == epoch && !self.is_retired() =>
            {
                (copies.roll_call >= wanted).then_some(Ok(()))
            }
            _ => Some(Err(Error::not_leader())),
        };
        self.progress.until(|| outcome().is_some()).await;
        outcome().expect("it was just seen")
    }

    /// Waits until it no longer leads in `epoch`.
    pub async fn until_deposed(&self, epoch: LeaderEpoch) {
        self.progress.until(|| self.leader_epoch() != Some(epoch)).await
    }

    /// Waits until every replica that could lead has dropped the records before `start`.
    pub async fn until_trimmed(&self, start: Offset) -> Result<()> {
        let outcome = || match self.inner.borrow().replica.role {
            Role::Leader { copies, adrift: false, .. } if !self.is_retired() => {
                (copies.start >= start).then_some(Ok(()))
            }
            _ => Some(Err(Error::not_leader())),
        };
        if self.store().limits.replicated {
            self.progress.until(|| outcome().is_some()).await;
            return outcome().expect("it was just seen");
        }
        Ok(())
    }

    /// For a leader: the latest epoch up to `asked` and where that ends, as Kafka's clients ask it.
    pub fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (current, state) = (self.leader_epoch()?, &self.inner.borrow().state);
        let (found, end) = state.epochs.end_of(asked, state.next);
        (LeaderEpoch(0)..=current)
            .contains(&asked)
            .then(|| (found.filter(|_| asked < current).unwrap_or(asked), end))
    }

    pub fn claim(&self, forced: LeaderEpoch) -> Claim {
        let inner = &mut *self.inner.borrow_mut();
        let (state, active) = (&inner.state, inner.state.active);
        // This is where a follower that has everything goes on.
        remember(
            &mut inner.cursors,
            Cursor { offset: state.next, segment: active.base, position: active.end },
        );
        // No more tombstones go until it is known how far this follower has come.
        inner.replica.settled = Offset(0);
        let (epochs, swept) = (state.epochs.clone(), state.past.rewrites.swept);
        Claim { bounds: state.start..state.next, epochs, forced, swept }
    }

    /// Whole batches from `from` on, about `limit` bytes of them, and where they end; if their
    /// place is known and they have never left memory. `hint` is where the last call ended.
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
    let mut header = HeaderParts::NONE;
    tail.each_part(position..position + HEADER_LEN, |part| header.push(part));
    header.finish()
}

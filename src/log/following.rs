//! A follower's side of replication: cutting its log to match the leader's, and taking its batches.

use std::ops::Range;
use std::rc::Rc;

use super::epochs::Epochs;
use super::partition::{Inner, Partition};
use super::queue::{Done, Operation};
use super::replica::{Marks, Origin, Role};
use crate::record::Batch;
use crate::types::{Error, LeaderEpoch, Offset, Refusal, Result};

/// What a leader says of its log.
#[derive(Clone, Debug)]
pub struct Claim {
    pub bounds: Range<Offset>,
    pub epochs: Epochs,
    /// The last epoch whose leader was forced, and so may lack committed records.
    pub forced: LeaderEpoch,
}

/// A change that makes the log shorter, or makes it start elsewhere.
pub(super) enum Reshape {
    Align(LeaderEpoch, Claim),
    SkipTo(LeaderEpoch, Offset),
    /// The node is no longer a replica.
    Empty,
}

impl Partition {
    pub fn follow(&self, epoch: LeaderEpoch) {
        let inner = &mut *self.inner.borrow_mut();
        if !matches!(inner.replica.role, Role::Follower { epoch: current, .. } if current == epoch)
        {
            self.take_role(inner, Role::Follower { epoch, aligned: false });
        }
    }

    /// Lets a follower that is not in sync start afresh, should its log be of no use. It cannot get
    /// into the set before it is aligned, so this holds until then.
    pub fn note_out_of_sync(&self, epoch: LeaderEpoch) {
        let replica = &mut self.inner.borrow_mut().replica;
        if replica.role == (Role::Follower { epoch, aligned: false }) {
            replica.expendable_in = Some(epoch);
        }
    }

    /// Frees the space of a replica that has been assigned elsewhere.
    pub fn give_up_replica(self: &Rc<Self>) {
        let inner = &mut *self.inner.borrow_mut();
        self.take_role(inner, Role::None);
        if inner.state.epochs.last().is_some() {
            self.enqueue(inner, Operation::Reshape(Reshape::Empty, Box::new(drop)));
        }
    }

    /// Durably cuts off what the leader of `epoch` does not have, and returns what is left.
    pub fn align(self: &Rc<Self>, epoch: LeaderEpoch, claim: Claim, done: Done<Range<Offset>>) {
        match self.lane.check_prompt() {
            Ok(()) => self.enqueue(
                &mut self.inner.borrow_mut(),
                Operation::Reshape(Reshape::Align(epoch, claim), done),
            ),
            Err(error) => done(Err(error)),
        }
    }

    /// Starts afresh at `offset`, unless the log reaches that far.
    pub fn skip_to(self: &Rc<Self>, epoch: LeaderEpoch, offset: Offset, done: Done<Range<Offset>>) {
        self.enqueue(
            &mut self.inner.borrow_mut(),
            Operation::Reshape(Reshape::SkipTo(epoch, offset), done),
        );
    }

    /// Takes in the leader's marks. Returns where the log starts, and whether that is durable.
    pub fn learn(&self, epoch: LeaderEpoch, marks: Marks) -> Result<(Offset, bool)> {
        let inner = &mut *self.inner.borrow_mut();
        inner.admit(Origin::Leader(epoch))?;
        inner.replica.limit = inner.replica.limit.max(marks.committed);
        inner.replica.settled = marks.settled;
        inner.state.past.close_holes(marks.horizon);
        inner.advance(0);
        Ok((inner.state.start, inner.durable.version == inner.state.version))
    }

    /// The batch as it continues this log.
    pub(super) fn continuing(inner: &Inner, batch: Batch, epoch: LeaderEpoch) -> Result<Batch> {
        let (header, next) = (&batch.header, inner.state.next);
        let in_order =
            (inner.state.epochs.last()..=Some(epoch)).contains(&Some(header.leader_epoch()));
        match header.base_offset() {
            base if in_order && base == next => Ok(batch),
            // The leader has compacted records of which this log has the first few.
            base if in_order
                && header.record_count() == 0
                && (base..header.next_offset()).contains(&next) =>
            {
                Ok(Batch::fillers(next..header.next_offset(), header.leader_epoch())
                    .next()
                    .expect("it spans an offset"))
            }
            base => Err(Error::invalid_records(format!(
                "a batch at {base} does not continue a log that ends at {next}"
            ))),
        }
    }

    pub(super) async fn reshape_now(self: &Rc<Self>, reshape: Reshape) -> Result<Range<Offset>> {
        self.drain().await?;
        self.inner.borrow_mut().replica.cutting = true;
        let reshaped = match reshape {
            Reshape::Align(epoch, claim) => self.align_now(epoch, claim).await,
            Reshape::SkipTo(epoch, offset) => {
                let (admitted, next, is_blank) = {
                    let inner = self.inner.borrow();
                    (
                        inner.admit(Origin::Leader(epoch)),
                        inner.state.next,
                        inner.state.epochs.last().is_none(),
                    )
                };
                match admitted {
                    Ok(_) if next < offset || (is_blank && next != offset) => {
                        self.restart_at(offset).await
                    }
                    admitted => admitted.map(drop),
                }
            }
            Reshape::Empty if self.inner.borrow().replica.role == Role::None => {
                self.restart_at(Offset(0)).await
            }
            Reshape::Empty => Ok(()),
        };
        self.inner.borrow_mut().replica.cutting = false;
        reshaped.map(|()| self.stored())
    }

    /// The log is cut once in an epoch, so a probe that comes late cannot cut what came since.
    async fn align_now(self: &Rc<Self>, epoch: LeaderEpoch, claim: Claim) -> Result<()> {
        let unaligned = Role::Follower { epoch, aligned: false };
        let (own, shared) = {
            let inner = self.inner.borrow();
            let Inner { replica, state, .. } = &*inner;
            if replica.role != unaligned {
                return inner.admit(Origin::Leader(epoch)).map(drop);
            }
            let shared = state.epochs.shared_until(state.next, &claim.epochs, claim.bounds.end);
            let kept = shared.unwrap_or_default().max(claim.bounds.start).max(state.start);
            if replica.watermark > kept && claim.forced <= replica.agreed {
                tracing::error!(
                    "the leader of {} lacks committed records from offset {kept} on, and is \
                     refused",
                    self.directory.display()
                );
                return Err(Refusal::LeaderBehind
                    .because("the leader lacks committed records")
                    .into());
            }
            (state.start..state.next, shared)
        };
        let is_expendable = self.inner.borrow().replica.expendable_in == Some(epoch);
        let has_gaps = self.inner.borrow().state.has_gaps;
        let can_cut = |end| end >= own.start && self.inner.borrow().state.transactions.can_cut(end);
        match shared.filter(|shared| can_cut(*shared) && !(has_gaps && is_expendable)) {
            Some(shared) => match self.truncate_now(shared).await {
                Err(error @ Error::Damaged { .. }) if is_expendable => {
                    tracing::warn!("a replica is copied anew, as it cannot be cut: {error}");
                    self.restart_at(claim.bounds.start).await?
                }
                cut => cut?,
            },
            None if own.end <= claim.bounds.start
                && own.is_empty()
                && self.inner.borrow().state.epochs.last().is_none() => {}
            None => self.restart_at(claim.bounds.start).await?,
        }
        let replica = &mut self.inner.borrow_mut().replica;
        if replica.role != unaligned {
            return Err(Error::not_leader());
        }
        (replica.role, replica.agreed) = (Role::Follower { epoch, aligned: true }, epoch);
        replica.expendable_in = None;
        Ok(())
    }

    /// Durably drops every record, and makes `offset` the next.
    async fn restart_at(self: &Rc<Self>, offset: Offset) -> Result<()> {
        let restart = async {
            self.rest().await?;
            {
                let _index = self.lock_index().await;
                let inner = &mut *self.inner.borrow_mut();
                self.forget_layout(inner);
                inner.state.restart_at(offset);
                inner.recent_index.clear();
                inner.flusher = super::flush::Flusher::at(inner.end());
                inner.reset_marks();
                inner.replica.on_cut(offset);
                inner.replica.watermark = offset;
            }
            self.save_state().await?;
            self.collect_garbage().await?;
            // The next segment may have the name of one that was garbage.
            self.save_state().await
        };
        self.lane.guard(restart.await)
    }
}

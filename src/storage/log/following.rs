//! A follower's side of replication: cutting its log to match the leader's, and taking its batches.

use std::ops::Range;
use std::rc::Rc;

use futures_util::TryFutureExt;

use super::alignment::{Alignment, Claim, Keep, Terms};
use super::partition::{Inner, Partition};
use super::queue::{Done, Operation};
use super::replica::{Marks, Origin, Role};
use super::set_aside::LostTopic;
use crate::base::record::Batch;
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};

/// A change that makes the log shorter, or makes it start elsewhere.
pub(super) enum Reshape {
    Align(LeaderEpoch, Claim),
    SkipTo(LeaderEpoch, Offset),
    /// The node is no longer a replica.
    Empty,
    /// The cluster has no such partition, and never deleted it.
    Orphan(Option<LostTopic>),
}

impl Partition {
    pub fn follow(&self, epoch: LeaderEpoch, terms: Terms) {
        let inner = &mut *self.inner.borrow_mut();
        inner.replica.terms = terms;
        if !matches!(inner.replica.role, Role::Follower { epoch: current, .. } if current == epoch)
        {
            self.take_role(inner, Role::Follower { epoch, aligned: false });
        }
    }

    /// Frees the space of a replica that has been assigned elsewhere.
    pub fn give_up_replica(self: &Rc<Self>, terms: Terms) {
        let inner = &mut *self.inner.borrow_mut();
        inner.replica.terms = terms;
        self.take_role(inner, Role::None);
        if inner.state.epochs.last().is_some() {
            self.enqueue(inner, Operation::Reshape(Reshape::Empty, Box::new(drop)));
        }
    }

    /// Sets all records aside, and empties the log. `topic` is given if the cluster lacks that too.
    pub fn orphan(self: &Rc<Self>, topic: Option<LostTopic>, done: Done<Range<Offset>>) {
        self.enqueue(
            &mut self.inner.borrow_mut(),
            Operation::Reshape(Reshape::Orphan(topic), done),
        );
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
                let swept = self.rewrites().swept;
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
                        self.restart_at(offset).and_then(|()| self.inherit_swept(swept)).await
                    }
                    admitted => admitted.map(drop),
                }
            }
            Reshape::Empty if self.inner.borrow().replica.role == Role::None => {
                // After a rebuild or an unchecked election, these records may be the only copy.
                let is_unknown = {
                    let replica = &self.inner.borrow().replica;
                    replica.terms.forgotten.contains(&replica.agreed)
                };
                if is_unknown {
                    self.orphan_now(None).await
                } else {
                    self.restart_at(Offset(0)).await
                }
            }
            Reshape::Empty => Ok(()),
            Reshape::Orphan(topic) => self.orphan_now(topic).await,
        };
        self.inner.borrow_mut().replica.cutting = false;
        reshaped.map(|()| self.stored())
    }

    /// The log is cut once in an epoch, so a probe that comes late cannot cut what came since.
    async fn align_now(self: &Rc<Self>, epoch: LeaderEpoch, claim: Claim) -> Result<()> {
        let unaligned = Role::Follower { epoch, aligned: false };
        let (alignment, is_in_sync) = {
            let inner = self.inner.borrow();
            let Inner { replica, state, .. } = &*inner;
            if replica.role != unaligned {
                return inner.admit(Origin::Leader(epoch)).map(drop);
            }
            (claim.align(state, replica.stored_form(), &replica.terms), replica.terms.is_in_sync)
        };
        let name = self.directory.display();
        let Alignment::Follow { set_aside_from, keep } = alignment else {
            tracing::warn!("the leader of {name} lacks committed records, and is to be replaced");
            return Err(Refusal::LeaderBehind.because("the leader lacks committed records").into());
        };
        if let Some(first) = set_aside_from {
            self.set_aside(first, None).await?;
            // That may have taken long, and a later leader may need these records.
            if self.inner.borrow().replica.role != unaligned {
                return Err(Error::not_leader());
            }
        }
        match keep {
            Keep::Blank => {}
            Keep::Until(end) => match self.truncate_now(end).await {
                Err(error @ Error::Damaged { .. }) if !is_in_sync => {
                    tracing::warn!("a replica is copied anew, as it cannot be cut: {error}");
                    self.restart_at(claim.bounds.start).await?
                }
                cut => cut?,
            },
            Keep::Nothing(reason) => {
                reason.inspect(|reason| tracing::warn!("{name} is copied anew, as {reason}"));
                self.restart_at(claim.bounds.start).await?
            }
        }
        self.inherit_swept(claim.swept).await?;
        let Inner { replica, state, .. } = &mut *self.inner.borrow_mut();
        if replica.role != unaligned {
            return Err(Error::not_leader());
        }
        assert!(state.next <= claim.bounds.end, "an aligned log is a part of its leader's");
        (replica.role, replica.agreed) = (Role::Follower { epoch, aligned: true }, epoch);
        Ok(())
    }

    /// A copy lacks the tombstones that its original does, and may lead one day.
    async fn inherit_swept(self: &Rc<Self>, swept: Offset) -> Result<()> {
        let is_news = {
            let Inner { replica, state, .. } = &mut *self.inner.borrow_mut();
            if !matches!(replica.role, Role::Follower { .. }) {
                return Ok(());
            }
            let (own, next) = (state.past.rewrites.swept, state.next);
            state.past.rewrites.swept = swept.max(own.min(next));
            state.past.rewrites.swept != own && swept.max(own) > next
        };
        if is_news { self.lane.guard(self.save_state().await) } else { Ok(()) }
    }

    async fn orphan_now(self: &Rc<Self>, topic: Option<LostTopic>) -> Result<()> {
        if self.inner.borrow().state.epochs.last().is_none() {
            return Ok(());
        }
        self.set_aside(self.stored().start, topic).await?;
        self.restart_at(Offset(0)).await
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
                inner.loaded_producers.clear();
                inner.recent_index.clear();
                inner.flusher = super::flush::Flusher::at(inner.end());
                inner.reset_marks();
                inner.replica.on_cut(offset);
                inner.replica.watermark = offset;
            }
            self.save_state().await?;
            self.collect_garbage().await?;
            self.remove_unlisted_producers().await?;
            // The next segment may have the name of one that was garbage.
            self.save_state().await
        };
        self.lane.guard(restart.await)
    }
}

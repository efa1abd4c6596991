//! Making a follower's log a part of its leader's: truncating it, or starting it empty.

use std::ops::Range;
use std::rc::Rc;

use super::set_aside::{LostTopic, set_aside};
use super::{Done, Partition};
use crate::base::record::Batch;
use crate::base::types::{Error, LeaderEpoch, Offset, Producer, Refusal, Result};
use crate::storage::log::context::Lifecycle;
use crate::storage::log::replica::{Alignment, AssignmentEpochs, Keep, LeaderLog, Origin};
use crate::storage::log::state::LogState;

/// Checks that a leader's batch continues this log, and shortens it if it must.
pub(super) fn fit_to_end(log: &LogState, batch: &mut Batch, epoch: LeaderEpoch) -> Result<()> {
    let (header, next) = (batch.header, log.next);
    let in_order = (log.epochs.last()..=Some(epoch)).contains(&Some(header.leader_epoch()));
    match header.base_offset() {
        base if in_order && base == next => Ok(()),
        // The leader has compacted records of which this log has the first few.
        base if in_order
            && header.record_count() == 0
            && (base..header.next_offset()).contains(&next) =>
        {
            let mut fillers = Batch::fillers(next..header.next_offset(), header.leader_epoch());
            *batch = fillers.next().expect("it spans an offset");
            Ok(())
        }
        base => Err(Error::invalid_records(format!(
            "a batch at {base} does not continue a log that ends at {next}"
        ))),
    }
}

impl Partition {
    /// Whether it must finish something before it can lead.
    pub fn is_busy(&self) -> bool {
        self.context.is_arriving() || self.context.is_truncating()
    }

    /// For a leader: what a follower needs to [align](Partition::align) its log.
    pub fn describe_log(&self, forced: LeaderEpoch) -> LeaderLog {
        self.reader.remember_end();
        self.replica.describe_log(forced)
    }

    /// Durably truncates what the leader of `epoch` does not have, and returns what is left.
    pub fn align(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        leader: LeaderLog,
        done: Done<Range<Offset>>,
    ) {
        match self.context.journal.check_prompt(self.context.resources.limits.stall_deadline) {
            Ok(()) => self.reshape(async move |it| it.align_now(epoch, leader).await, done),
            Err(error) => done(Err(error)),
        }
    }

    /// Starts empty after the offsets that the leader has only in the object tier, unless the log
    /// reaches that far. Without any, `skipped` is empty and at the leader's start.
    pub fn skip_to(
        self: &Rc<Self>,
        epoch: LeaderEpoch,
        skipped: Range<Offset>,
        done: Done<Range<Offset>>,
    ) {
        let skip = async move |it: Rc<Partition>| {
            it.replica.admit(Origin::Leader(epoch))?;
            let (next, swept) =
                (it.segments.staged_end(), it.segments.state().history.rewrites.swept);
            if next < skipped.end || (it.is_blank() && next != skipped.end) {
                it.restart_after(skipped, &[]).await?;
                it.inherit_swept(swept).await?;
            }
            Ok(())
        };
        self.reshape(skip, done);
    }

    /// Frees the space of a replica that has been assigned elsewhere.
    pub fn give_up_replica(self: &Rc<Self>, terms: AssignmentEpochs) {
        self.replica.leave(terms);
        let empty = async |it: Rc<Partition>| {
            if it.replica.has_role() {
                Ok(())
            } else if it.replica.may_be_only_copy() {
                it.orphan_now(None).await
            } else {
                it.restart_at(Offset(0)).await
            }
        };
        if !self.is_blank() {
            self.reshape(empty, Box::new(drop));
        }
    }

    /// Sets all records aside, and empties the log. `topic` is given if the cluster lacks that too.
    pub fn orphan(self: &Rc<Self>, topic: Option<LostTopic>, done: Done<Range<Offset>>) {
        self.reshape(async |it| it.orphan_now(topic).await, done);
    }

    fn is_blank(&self) -> bool {
        self.segments.state().epochs.last().is_none()
    }

    /// Queues a step that makes the log shorter, or makes it start elsewhere.
    fn reshape(
        self: &Rc<Self>,
        step: impl AsyncFnOnce(Rc<Partition>) -> Result<()> + 'static,
        done: Done<Range<Offset>>,
    ) {
        let reshape = async |it: Rc<Partition>| {
            it.writer.drain().await?;
            it.context.enter(Lifecycle::Truncating);
            let reshaped = step(it.clone()).await;
            it.context.enter(Lifecycle::Serving);
            reshaped.map(|()| it.segments.stored())
        };
        self.change(reshape, done);
    }

    /// The log is truncated once in an epoch, so a late probe cannot remove what came since.
    async fn align_now(&self, epoch: LeaderEpoch, leader: LeaderLog) -> Result<()> {
        if !self.replica.is_unaligned_in(epoch) {
            return self.replica.admit(Origin::Leader(epoch)).map(drop);
        }
        let check_role =
            || self.replica.is_unaligned_in(epoch).then_some(()).ok_or_else(Error::not_leader);
        let (name, (alignment, is_in_sync)) =
            (self.context.directory.display(), self.replica.plan_alignment(&leader));
        let Alignment::Follow { set_aside_from, keep } = alignment else {
            tracing::warn!("the leader of {name} lacks committed records, and is to be replaced");
            return Err(Refusal::LeaderBehind.because("the leader lacks committed records").into());
        };
        if let Some(first) = set_aside_from {
            set_aside(&self.reader, self.bounds().end, first, None).await?;
            // That may have taken long, and a later leader may need these records.
            check_role()?;
        }
        // A replica that is in sync must still end where the committed records do.
        let offloaded = leader.bounds.start..leader.local_start;
        match keep {
            Keep::Blank => {}
            Keep::Until(end) => match self.truncate_now(end).await {
                Err(error @ Error::Damaged { .. }) if !is_in_sync => {
                    tracing::warn!("a replica is copied anew, as it cannot be truncated: {error}");
                    self.restart_after(offloaded.clone(), &[]).await?
                }
                truncated => truncated?,
            },
            Keep::Nothing(reason) => {
                reason.inspect(|reason| tracing::warn!("{name} is copied anew, as {reason}"));
                self.restart_after(offloaded.clone(), &[]).await?
            }
        }
        self.inherit_swept(leader.swept).await?;
        check_role()?;
        let end = self.segments.staged_end();
        assert!(end <= leader.bounds.end, "an aligned log is a part of its leader's");
        self.replica.on_aligned(epoch);
        Ok(())
    }

    /// A copy lacks the tombstones that its original does, and may lead one day.
    async fn inherit_swept(&self, swept: Offset) -> Result<()> {
        if !self.replica.is_follower() {
            return Ok(());
        }
        let (own, next) =
            (self.segments.state().history.rewrites.swept, self.segments.staged_end());
        let new = swept.max(own.min(next));
        self.segments.history_mut().rewrites.swept = new;
        if new != own && swept.max(own) > next {
            self.context.journal.guard(self.writer.save_state().await)?;
        }
        Ok(())
    }

    async fn orphan_now(&self, topic: Option<LostTopic>) -> Result<()> {
        if self.is_blank() {
            return Ok(());
        }
        set_aside(&self.reader, self.bounds().end, self.bounds().start, topic).await?;
        self.restart_at(Offset(0)).await
    }

    /// Durably drops every record, and makes `offset` the next.
    async fn restart_at(&self, offset: Offset) -> Result<()> {
        self.restart_after(offset..offset, &[]).await
    }

    /// As [`LogState::restart_at`], durably.
    pub(super) async fn restart_after(
        &self,
        offsets: Range<Offset>,
        open: &[(Producer, Offset)],
    ) -> Result<()> {
        if !offsets.is_empty() {
            self.context.resources.remote.check_attached()?;
        }
        let restart = async {
            self.writer.deactivate().await?;
            let lock = self.index.lock().await;
            self.invalidate_reads();
            self.segments.restart_at(offsets.clone(), open);
            self.producer_files.reset();
            self.index.reset(Vec::new());
            self.writer.reset_flush(self.segments.active().end);
            self.writer.reset_marks();
            self.replica.on_restarted(offsets.end);
            drop(lock);
            self.writer.save_state().await?;
            self.collect_garbage().await?;
            self.producer_files.remove_unlisted().await?;
            // The next segment may have the name of one that was garbage.
            self.writer.save_state().await
        };
        self.context.journal.guard(restart.await)
    }
}

//! Taking the role that a cluster gives a replica, and what leaders and followers tell each other.

use std::rc::Rc;
use std::time::Duration;

use super::alignment::{Alignment, AssignmentEpochs, LeaderLog};
use super::role::{FollowerProgress, Origin, Role};
use super::{Progress, Replica};
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};
use crate::runtime::io;
use crate::storage::log::state::Horizon;

const RECHECK: Duration = Duration::from_millis(50);

/// How long a leader may take to learn that it is one.
const LEADERSHIP_TIMEOUT: Duration = Duration::from_secs(5);

/// What a leader tells its followers, besides its records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LeaderMarks {
    pub start: Offset,
    pub committed: Offset,
    /// Every replica has come this far, in sync or not, so tombstones before it may go.
    pub settled: Offset,
    pub horizon: Horizon,
    /// Counts the times that the leader has asked whether it still leads.
    pub leadership_check: u64,
}

impl Replica {
    /// Appends that were waiting may or may not be committed by the next leader.
    fn take_role(&self, role: Role) {
        {
            let it = &mut *self.progress.borrow_mut();
            if let (Some(old), Some(new)) = (it.role.epoch(), role.epoch()) {
                assert!(old <= new, "a replica never returns to an earlier epoch");
            }
            (it.role, it.limit, it.released) = (role, it.watermark, Offset(0));
        }
        self.on_change.take();
        self.fail_waiters(&Error::not_leader());
        self.fire_watches();
        self.context.notify();
    }

    pub fn stand_by(&self) {
        self.take_role(Role::None);
    }

    pub fn has_role(&self) -> bool {
        self.role() != Role::None
    }

    /// Compares the epoch that someone else knows, if they know one.
    pub(super) fn check_epoch(&self, known: LeaderEpoch) -> Result<()> {
        match self.role().epoch().filter(|_| known.0 >= 0) {
            Some(epoch) if known < epoch => {
                Err(Refusal::OldEpoch.because("the partition has a later leader epoch").into())
            }
            Some(epoch) if known > epoch => Err(Refusal::NewEpoch
                .because("this node does not know that leader epoch yet")
                .into()),
            Some(_) | None => Ok(()),
        }
    }

    /// The epoch in which it leads. `known` is the one that a client knows, or negative.
    pub fn check_leader(&self, known: LeaderEpoch) -> Result<LeaderEpoch> {
        self.check_epoch(known)?;
        self.leader_epoch().ok_or_else(Error::not_leader)
    }

    /// As [`Replica::check_leader`], for a consumer that may read from a follower too.
    pub fn check_replica(&self, known: LeaderEpoch) -> Result<()> {
        self.check_epoch(known)?;
        match self.role() {
            Role::Leader { .. } | Role::Follower { is_aligned: true, .. } => Ok(()),
            Role::Follower { .. } | Role::None => Err(Error::not_leader()),
        }
    }

    /// Nothing more is committed until it is told of its [followers](Replica::set_followers).
    /// `on_change` must not call the partition.
    pub fn lead(&self, epoch: LeaderEpoch, on_change: Rc<dyn Fn()>) {
        if self.leader_epoch() != Some(epoch) {
            let (first, followers) = (
                self.segments.staged_end(),
                FollowerProgress { replicas: 1, ..FollowerProgress::default() },
            );
            self.take_role(Role::Leader { epoch, first, followers, is_isolated: false });
            self.progress.borrow_mut().elected = Some(crate::runtime::io::now());
        }
        self.on_change.replace(Some(on_change));
        self.progress.borrow_mut().agreed = epoch;
        self.segments.on_elected();
    }

    /// Where its log ended when it was elected, if it leads and that was less than `time` ago.
    pub fn elected_within(&self, time: std::time::Duration) -> Option<Offset> {
        let Role::Leader { first, .. } = self.role() else { return None };
        (crate::runtime::io::now() - self.progress.borrow().elected? < time).then_some(first)
    }

    /// Stops leading, if it leads in `epoch`.
    pub fn resign(&self, epoch: LeaderEpoch) {
        if self.leader_epoch() == Some(epoch) {
            self.stand_by();
        }
    }

    pub fn set_followers(&self, epoch: LeaderEpoch, new: FollowerProgress) {
        match &mut *self.progress.borrow_mut() {
            Progress { role: Role::Leader { epoch: current, followers, .. }, limit, .. }
                if *current == epoch =>
            {
                (*followers, *limit) = (new, new.end)
            }
            _ => return,
        }
        self.advance(0);
        // It goes back when a replica starts empty.
        self.progress.borrow_mut().settled = new.end_of_all.min(self.watermark());
        self.context.notify();
    }

    pub fn set_isolated(&self, now: bool) {
        if let Role::Leader { is_isolated, .. } = &mut self.progress.borrow_mut().role
            && std::mem::replace(is_isolated, now) != now
        {
            self.fail_waiters(&Error::not_leader());
            self.context.notify();
        }
    }

    /// The marks, and the end of the log with what is not durable yet.
    pub fn marks(&self) -> (LeaderMarks, Offset) {
        let (state, committed) = (self.segments.state(), self.watermark());
        let (start, settled, horizon) =
            (state.start, self.settled().min(committed), state.horizon());
        let leadership_check = self.progress.borrow().leadership_check;
        (LeaderMarks { start, committed, settled, horizon, leadership_check }, state.next)
    }

    /// What a follower needs to know of this log to align its own. No more tombstones go until it
    /// is known how far that follower has come.
    pub fn describe_log(&self, forced: LeaderEpoch) -> LeaderLog {
        self.progress.borrow_mut().settled = Offset(0);
        let state = self.segments.state();
        let (epochs, swept) = (state.epochs.clone(), state.history.rewrites.swept);
        LeaderLog {
            bounds: state.start..state.next,
            local_start: state.local_start(),
            epochs,
            forced,
            swept,
        }
    }

    /// Waits until it leads steadily or is retired, which may be never.
    pub async fn until_leading(&self) {
        self.context.wait(|| self.context.is_retired() || self.is_leading_steadily()).await
    }

    /// As [`Replica::confirm_leadership`], with a time-out. It also waits until all that earlier
    /// leaders committed can be read.
    pub async fn confirm_leading(&self, epoch: LeaderEpoch) -> Result<()> {
        let confirmed = async {
            self.confirm_leadership(epoch).await?;
            self.context.wait(|| self.check_end_known().is_ok()).await;
            Ok(())
        };
        let confirmed = io::timeout_at(io::now() + LEADERSHIP_TIMEOUT, confirmed).await;
        confirmed.unwrap_or_else(|| Err(Error::not_leader()))
    }

    /// Waits until it no longer leads in `epoch`.
    pub async fn until_deposed(&self, epoch: LeaderEpoch) {
        self.context.wait(|| self.leader_epoch() != Some(epoch)).await
    }

    /// Waits until every replica that could lead has dropped the records before `start`.
    pub async fn until_trimmed(&self, start: Offset) -> Result<()> {
        match self.context.is_replicated() {
            true => self.lead_until(None, |followers| followers.start >= start).await,
            false => Ok(()),
        }
    }

    /// For a leader: the latest epoch up to `asked` and where that ends, as Kafka's clients ask it.
    pub fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (current, state) = (self.leader_epoch()?, self.segments.state());
        let (found, end) = state.epochs.end_of(asked, state.next);
        (LeaderEpoch(0)..=current)
            .contains(&asked)
            .then(|| (found.filter(|_| asked < current).unwrap_or(asked), end))
    }

    pub fn follow(&self, epoch: LeaderEpoch, terms: AssignmentEpochs) {
        self.progress.borrow_mut().terms = terms;
        if !(self.is_follower() && self.role().epoch() == Some(epoch)) {
            self.take_role(Role::Follower { epoch, is_aligned: false });
        }
    }

    /// Stops being a replica.
    pub fn leave(&self, terms: AssignmentEpochs) {
        self.progress.borrow_mut().terms = terms;
        self.stand_by();
    }

    pub fn is_unaligned_in(&self, epoch: LeaderEpoch) -> bool {
        self.role() == Role::Follower { epoch, is_aligned: false }
    }

    /// What must happen to this log before it follows `leader`, and whether it counts as in sync.
    pub fn plan_alignment(&self, leader: &LeaderLog) -> (Alignment, bool) {
        let (terms, known) = (&self.progress.borrow().terms, self.stored_watermark());
        (leader.align(&self.segments.state(), known.unwrap_or_default(), terms), terms.is_in_sync)
    }

    pub fn on_aligned(&self, epoch: LeaderEpoch) {
        let it = &mut *self.progress.borrow_mut();
        (it.role, it.agreed) = (Role::Follower { epoch, is_aligned: true }, epoch);
    }

    /// After a rebuild or an unchecked election, this log may have the only copy of its records.
    pub fn may_be_only_copy(&self) -> bool {
        let it = self.progress.borrow();
        it.terms.forgotten.contains(&it.agreed)
    }

    /// Notes that the log is now empty, and starts at `offset`.
    pub fn on_restarted(&self, offset: Offset) {
        self.on_truncated(offset);
        self.progress.borrow_mut().watermark = offset;
    }

    /// Takes in the leader's marks. Returns where the log starts, and whether that is durable.
    pub fn learn(&self, epoch: LeaderEpoch, marks: LeaderMarks) -> Result<(Offset, bool)> {
        self.admit(Origin::Leader(epoch))?;
        {
            let it = &mut *self.progress.borrow_mut();
            (it.limit, it.settled) = (it.limit.max(marks.committed), marks.settled);
        }
        self.segments.history_mut().close_holes(marks.horizon);
        self.advance(0);
        let state = self.segments.state();
        Ok((state.start, self.segments.durable().version == state.version))
    }

    /// Commits what has become ready while a backup held that back.
    pub fn resume_commits(&self) {
        self.advance(usize::MAX / 2);
        self.announce();
        self.context.notify();
    }

    /// Waits until every append has been answered, and returns what another shard needs to go on.
    pub async fn hand_over(&self) -> Result<Progress> {
        let answered = || self.context.until(|| self.waiters.borrow().is_empty());
        // The end of a backup's pause does not reach a partition that has left its shard's list.
        loop {
            match io::timeout_at(io::now() + RECHECK, answered()).await {
                Some(outcome) => break outcome?,
                None => self.advance(0),
            }
        }
        Ok(self.progress.borrow().clone())
    }

    pub fn adopt(&self, progress: Progress) {
        self.progress.replace(progress);
    }
}

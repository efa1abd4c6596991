//! A partition's role, the high watermark below which its records are committed, and the producers
//! and readers who wait for that to move.
//!
//! Readers see, and producers are answered for, only what is below the high watermark. It never
//! passes what is durable here. A partition without a cluster leads itself in epoch 0, and its high
//! watermark is its durable end.

#[cfg(feature = "broker")]
mod alignment;
#[cfg(feature = "broker")]
mod replication;
mod role;
mod watch;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub use role::Origin;
use role::{Role, UNLIMITED};
pub use watch::Watch;
#[cfg(feature = "broker")]
pub use {
    alignment::{Alignment, AssignmentEpochs, Keep, LeaderLog},
    replication::LeaderMarks,
    role::FollowerProgress,
};

use super::context::Context;
use super::segment::SegmentSet;
use super::state::{Appended, Isolation, Watermark};
use crate::base::metrics::Wait;
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};
use crate::runtime::io;

/// Past this many writes that wait for followers, the bytes of the last are counted together.
const MAX_UNSEEN: usize = 64;

/// Called once, when an append is committed or has failed. It must not call the partition.
pub type Ack = Box<dyn FnOnce(Result<Appended>)>;

struct Waiter {
    origin: Origin,
    until: Offset,
    appended: Appended,
    ack: Ack,
}

/// What a replica takes with it when it moves to another shard.
#[derive(Clone)]
pub struct Progress {
    role: Role,
    watermark: Offset,
    /// How far other replicas let the watermark go.
    limit: Offset,
    /// Every replica has come this far, in sync or not, so tombstones before it may go.
    settled: Offset,
    /// In a table that it leads: no tombstone before this hides another partition's value.
    released: Offset,
    /// The furthest start that a user has asked for and had to wait for.
    wanted_start: Offset,
    /// The last epoch in which the log was known to be the leader's, or a part of it.
    agreed: LeaderEpoch,
    /// As the cluster's metadata last had them.
    #[cfg(feature = "broker")]
    terms: AssignmentEpochs,
    /// Counts the times that the leader has asked whether it still leads.
    leadership_check: u64,
    /// When it was last elected.
    #[cfg(feature = "broker")]
    elected: Option<Instant>,
    /// The end, the size and the time of each durable write that readers cannot see yet.
    unseen: VecDeque<(Offset, usize, Instant)>,
}

pub struct Replica {
    context: Rc<Context>,
    segments: Rc<SegmentSet>,
    progress: RefCell<Progress>,
    waiters: RefCell<VecDeque<Waiter>>,
    watches: RefCell<Vec<(Weak<Watch>, Isolation)>>,
    /// Set while the partition leads in a cluster.
    on_change: RefCell<Option<Rc<dyn Fn()>>>,
}

impl Replica {
    pub fn new(context: Rc<Context>, segments: Rc<SegmentSet>) -> Replica {
        let state = segments.state();
        let committed = state.watermark.committed.clamp(state.local_start(), state.next);
        let (role, watermark, limit, settled) = match context.is_replicated() {
            true => (Role::None, committed, committed, Offset(0)),
            false => (Role::ALONE, state.next, UNLIMITED, UNLIMITED),
        };
        let progress = RefCell::new(Progress {
            role,
            watermark,
            limit,
            settled,
            agreed: state.watermark.agreed.max(state.epochs.last().unwrap_or_default()),
            released: Offset(0),
            wanted_start: Offset(0),
            #[cfg(feature = "broker")]
            terms: AssignmentEpochs::default(),
            leadership_check: 0,
            #[cfg(feature = "broker")]
            elected: None,
            unseen: VecDeque::new(),
        });
        drop(state);
        segments.transactions_mut().decide(watermark);
        let (waiters, watches, on_change) = Default::default();
        Replica { context, segments, progress, waiters, watches, on_change }
    }

    fn role(&self) -> Role {
        self.progress.borrow().role
    }

    pub fn watermark(&self) -> Offset {
        self.progress.borrow().watermark
    }

    /// Only a replica in a cluster stores its high watermark.
    pub fn stored_watermark(&self) -> Option<Watermark> {
        let Progress { watermark: committed, agreed, .. } = *self.progress.borrow();
        self.context.is_replicated().then_some(Watermark { committed, agreed })
    }

    /// The first offset, and the offset after the last committed record.
    pub fn bounds(&self) -> Range<Offset> {
        let start = self.segments.state().start;
        start..self.watermark().max(start)
    }

    /// The last stable offset, at which a reader of committed records stops.
    pub fn stable_end(&self) -> Offset {
        let state = self.segments.state();
        state.transactions.stable(self.watermark()).max(state.start)
    }

    pub fn end_for(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.bounds().end,
            Isolation::Committed => self.stable_end(),
        }
    }

    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        let Role::Leader { epoch, .. } = self.role() else { return None };
        Some(epoch)
    }

    pub fn is_follower(&self) -> bool {
        self.progress.borrow().role.is_follower()
    }

    pub fn has_other_replicas(&self) -> bool {
        let Role::Leader { followers, .. } = self.role() else {
            return self.context.is_replicated();
        };
        followers.replicas > 1
    }

    fn has_enough_in_sync(&self) -> bool {
        let Role::Leader { followers, .. } = &self.progress.borrow().role else { return true };
        followers.in_sync >= followers.replicas
            || followers.in_sync >= self.context.config().min_in_sync
    }

    /// The epoch in which an append from `origin` is stored, if it may be.
    pub fn admit(&self, origin: Origin) -> Result<LeaderEpoch> {
        match (origin, &self.progress.borrow().role) {
            (Origin::Producer { all, .. }, Role::Leader { epoch, is_isolated: false, .. }) => {
                if all && !self.has_enough_in_sync() {
                    let message = "fewer replicas than min.insync.replicas are in sync; start the \
                                   nodes that are down";
                    return Err(Refusal::TooFewReplicas.because(message).into());
                }
                Ok(*epoch)
            }
            (Origin::Producer { .. }, _) => Err(Error::not_leader()),
            #[cfg(feature = "broker")]
            (Origin::Leader(epoch), role) => {
                match *role == (Role::Follower { epoch, is_aligned: true }) {
                    true => Ok(epoch),
                    false => self.check_epoch(epoch).and(Err(Error::not_leader())),
                }
            }
        }
    }

    /// Calls `ack` once all that is staged now is committed.
    pub fn acknowledge(&self, origin: Origin, appended: Appended, ack: Ack) {
        let until = self.segments.staged_end();
        self.waiters.borrow_mut().push_back(Waiter { origin, until, appended, ack });
    }

    /// Acknowledges a batch that is stored already, once its original is committed.
    pub fn acknowledge_retry(&self, origin: Origin, original: Appended, ack: Ack) {
        match original.next <= self.watermark() {
            true => ack(Ok(original)),
            false => self.acknowledge(origin, original, ack),
        }
    }

    /// Takes in `bytes` that have just become durable.
    pub fn on_durable(&self, bytes: usize) {
        let end = self.segments.durable().next;
        if self.progress.borrow().limit >= end {
            return self.advance(bytes);
        }
        {
            let unseen = &mut self.progress.borrow_mut().unseen;
            let merged = (unseen.len() == MAX_UNSEEN).then(|| unseen.pop_back()).flatten();
            unseen.push_back((end, bytes + merged.map_or(0, |(_, bytes, _)| bytes), io::now()));
        }
        self.advance(0);
    }

    /// Moves the high watermark as far as it may go, and answers those who waited for that.
    fn advance(&self, bytes: usize) {
        let durable = self.segments.durable().next;
        let reached = self.progress.borrow().limit.min(durable);
        if reached > self.watermark() && self.context.resources.pauses.borrow().is_empty() {
            self.commit_to(reached, bytes);
        }
        let answered = if self.is_follower() { durable } else { self.watermark() };
        let waiters = &mut *self.waiters.borrow_mut();
        while waiters.front().is_some_and(|waiter| waiter.until <= answered) {
            let waiter = waiters.pop_front().expect("it was just seen");
            (waiter.ack)(match waiter.origin {
                Origin::Producer { all: true, .. } if !self.has_enough_in_sync() => {
                    let message = "the records are on fewer replicas than min.insync.replicas; \
                                   start the nodes that are down";
                    Err(Refusal::TooFewReplicasAfterAppend.because(message).into())
                }
                _ => Ok(waiter.appended),
            });
        }
    }

    fn commit_to(&self, reached: Offset, mut bytes: usize) {
        let Progress { watermark, unseen, role, .. } = &mut *self.progress.borrow_mut();
        let (before, mut transactions) = (*watermark, self.segments.transactions_mut());
        let was_stable = transactions.stable(before);
        transactions.decide(reached);
        *watermark = reached;
        let seen = unseen.partition_point(|(end, ..)| *end <= reached);
        for (_, shown, durable_at) in unseen.drain(..seen) {
            bytes += shown;
            if !role.is_follower() {
                let waits = &self.context.resources.metrics.append_wait_seconds;
                waits.record(Wait::Followers, io::now() - durable_at);
            }
        }
        let shown = |isolation| match isolation {
            Isolation::Committed if transactions.stable(reached) == was_stable => 0,
            // What a transaction has held back was not counted.
            Isolation::Committed if was_stable < before => usize::MAX,
            Isolation::Committed | Isolation::Uncommitted => bytes.max(1),
        };
        self.watches.borrow_mut().retain(|(watch, isolation)| {
            watch.upgrade().is_some_and(|watch| !watch.count(shown(*isolation)))
        });
    }

    pub fn fail_waiters(&self, error: &Error) {
        self.waiters.take().into_iter().for_each(|waiter| (waiter.ack)(Err(error.clone())));
    }

    pub fn shrink(&self) {
        self.waiters.borrow_mut().shrink_to_fit();
    }

    /// Counts the bytes committed from now on towards `watch`, until it fires or is dropped.
    pub fn watch(&self, watch: &Arc<Watch>, isolation: Isolation) {
        let watches = &mut *self.watches.borrow_mut();
        if watches.len() == watches.capacity() {
            watches.retain(|(watch, _)| watch.strong_count() > 0);
        }
        watches.push((Arc::downgrade(watch), isolation));
    }

    /// Makes every waiting reader look again.
    pub fn fire_watches(&self) {
        for watch in self.watches.take().into_iter().filter_map(|(watch, _)| watch.upgrade()) {
            watch.count(usize::MAX);
        }
    }

    /// Tells whoever replicates the partition that it has something to send.
    pub fn announce(&self) {
        self.on_change.borrow().iter().for_each(|on_change| on_change());
    }

    /// Notes that the log now ends at `end`, and has lost whatever came after.
    pub fn on_truncated(&self, end: Offset) {
        let it = &mut *self.progress.borrow_mut();
        it.unseen.clear();
        it.watermark = it.watermark.min(end);
        if it.limit != UNLIMITED {
            (it.limit, it.settled) = (it.limit.min(end), it.settled.min(end));
        }
        (it.released, it.wanted_start) = (it.released.min(end), it.wanted_start.min(end));
    }

    /// Whether it takes appends, and all that it holds is committed.
    #[cfg(feature = "broker")]
    pub fn is_leading_steadily(&self) -> bool {
        matches!(self.role(), Role::Leader { is_isolated: false, .. })
            && self.watermark() >= self.segments.staged_end()
    }

    /// Refuses while the high watermark may be behind what an earlier leader has shown.
    pub fn check_end_known(&self) -> Result<()> {
        let Role::Leader { first, .. } = self.role() else { return Err(Error::not_leader()) };
        let is_new = || Refusal::EndUnknown.because("the leader is new; try again").into();
        (self.watermark() >= first).then_some(()).ok_or_else(is_new)
    }

    /// Returns once it is certain that no other node had taken over from `epoch` when it was
    /// called. That needs no clock: the next leader is in sync, and would not have answered.
    pub async fn confirm_leadership(&self, epoch: LeaderEpoch) -> Result<()> {
        self.progress.borrow_mut().leadership_check += 1;
        self.announce();
        let wanted = self.progress.borrow().leadership_check;
        self.lead_until(Some(epoch), |followers| followers.leadership_check >= wanted).await
    }

    /// Waits for a condition on the followers. It fails if the partition stops taking appends, or
    /// stops leading in `epoch`.
    async fn lead_until(
        &self,
        epoch: Option<LeaderEpoch>,
        is_met: impl Fn(role::FollowerProgress) -> bool,
    ) -> Result<()> {
        let outcome = || match self.role() {
            Role::Leader { epoch: current, followers, is_isolated: false, .. }
                if epoch.is_none_or(|epoch| epoch == current) && !self.context.is_retired() =>
            {
                is_met(followers).then_some(Ok(()))
            }
            _ => Some(Err(Error::not_leader())),
        };
        self.context.wait(|| outcome().is_some()).await;
        outcome().expect("it was just seen")
    }

    /// The offset before which this replica may remove tombstones and markers.
    pub fn settled(&self) -> Offset {
        if self.segments.state().is_offloaded() {
            // Compaction cannot reach the records that they hide or decide.
            return Offset(0);
        }
        self.progress.borrow().settled.min(self.removable())
    }

    /// The offset before which a table lets records go.
    pub fn removable(&self) -> Offset {
        let is_held = self.context.config().table && self.leader_epoch().is_some();
        if is_held { self.progress.borrow().released } else { UNLIMITED }
    }

    /// Where retention would move the start. A follower's start follows its leader's.
    pub fn expired_until(&self) -> Option<Offset> {
        let (state, _) = (self.segments.state(), self.leader_epoch()?);
        let start = state.retained_from(&self.context.config(), io::wall_time())?;
        Some(start.min(self.watermark())).filter(|start| *start > state.start)
    }

    /// Notes that a user waits to delete the records before `start`.
    pub fn want_start(&self, start: Offset) {
        let wanted = &mut self.progress.borrow_mut().wanted_start;
        *wanted = start.max(*wanted);
    }

    /// The offset before which retention, compaction or a user would now remove tombstones.
    pub fn wanted_removal(&self) -> Offset {
        let (Progress { settled, wanted_start, .. }, config) =
            (&*self.progress.borrow(), self.context.config());
        let swept =
            self.segments.state().compacted.tombstone_horizon(&config, *settled, io::wall_time());
        swept.max(self.expired_until().unwrap_or_default()).max(*wanted_start)
    }

    /// Lets them remove those before `end`, for as long as it leads in `epoch`.
    pub fn release_tombstones(&self, epoch: LeaderEpoch, end: Offset) {
        if self.leader_epoch() == Some(epoch) && self.progress.borrow().released != end {
            self.progress.borrow_mut().released = end;
            self.announce();
            self.context.notify();
        }
    }
}

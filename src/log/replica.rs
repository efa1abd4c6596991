//! A partition's role among its replicas, and the watermark below which its records are committed.
//!
//! Readers see, and producers are answered for, only what is below the watermark. A partition
//! without a cluster leads itself in epoch 0, and its watermark is its durable end.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::partition::{Inner, Partition};
use super::state::LogState;
use super::{Horizon, Isolation};
use crate::io;
use crate::record::{BatchHeader, Serial};
use crate::types::{Error, LeaderEpoch, Offset, Refusal, Result};

const UNLIMITED: Offset = Offset(i64::MAX);
/// Past this many writes that wait for followers, the bytes of the last are counted together.
const MAX_UNSEEN: usize = 64;
/// By then a producer has heard of every batch that was refused before.
const SETTLING: Duration = Duration::from_secs(1);

/// Whom an append comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// With `all`, it fails unless `min.insync.replicas` are in sync. `transaction` is the one that
    /// the producer's coordinator has vouched for.
    Producer { all: bool, transaction: Option<Serial> },
    /// The leader of this epoch, which has given the batch its offsets.
    Leader(LeaderEpoch),
}

/// What a leader's followers have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Copies {
    /// These two count the leader too.
    pub in_sync: usize,
    pub replicas: usize,
    /// The least of those that are waited for.
    pub start: Offset,
    pub end: Offset,
    pub end_of_all: Offset,
    /// The last roll call that all who could be elected have answered.
    pub roll_call: u64,
}

/// What a leader tells its followers, besides its records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    pub start: Offset,
    pub committed: Offset,
    /// Every replica has come this far, in sync or not, so tombstones before it may go.
    pub settled: Offset,
    pub horizon: Horizon,
    /// Counts the times that the leader has asked whether it still leads.
    pub roll_call: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    None,
    /// All that earlier leaders committed is before `first`.
    Leader {
        epoch: LeaderEpoch,
        first: Offset,
        copies: Copies,
        adrift: bool,
    },
    /// Once it is `aligned`, its log is a part of the leader's.
    Follower {
        epoch: LeaderEpoch,
        aligned: bool,
    },
}

#[derive(Clone)]
pub(super) struct Replica {
    pub role: Role,
    pub watermark: Offset,
    /// How far other replicas let the watermark go.
    pub limit: Offset,
    pub settled: Offset,
    /// The last epoch in which the log was known to be the leader's, or a part of it.
    pub agreed: LeaderEpoch,
    /// The epoch in which it is not in sync, for as long as it has not been aligned in that.
    pub expendable_in: Option<LeaderEpoch>,
    /// Whether the log is being cut or emptied.
    pub cutting: bool,
    roll_call: u64,
    /// In a cluster: when it took its role, or last refused a producer for now.
    since: Option<Instant>,
    /// The end and the size of each durable write that readers cannot see yet.
    unseen: VecDeque<(Offset, usize)>,
}

impl Replica {
    pub fn new(state: &LogState, replicated: bool) -> Replica {
        let copies = Copies {
            in_sync: 1,
            replicas: 1,
            start: UNLIMITED,
            end: UNLIMITED,
            end_of_all: UNLIMITED,
            roll_call: u64::MAX,
        };
        let alone = Role::Leader { epoch: LeaderEpoch(0), first: Offset(0), copies, adrift: false };
        let (role, watermark, limit, settled) = match replicated {
            true => (Role::None, state.start, state.start, Offset(0)),
            false => (alone, state.next, UNLIMITED, UNLIMITED),
        };
        let (agreed, expendable_in, cutting, roll_call, since, unseen) = Default::default();
        Replica {
            role,
            watermark,
            limit,
            settled,
            agreed,
            expendable_in,
            cutting,
            roll_call,
            since,
            unseen,
        }
    }

    pub fn epoch(&self) -> Option<LeaderEpoch> {
        match self.role {
            Role::None => None,
            Role::Leader { epoch, .. } | Role::Follower { epoch, .. } => Some(epoch),
        }
    }

    /// Compares the epoch that someone else knows, if they know one.
    pub fn check_epoch(&self, known: LeaderEpoch) -> Result<()> {
        match self.epoch().filter(|_| known.0 >= 0) {
            Some(epoch) if known < epoch => {
                Err(Refusal::OldEpoch.because("the partition has a later leader epoch").into())
            }
            Some(epoch) if known > epoch => Err(Refusal::NewEpoch
                .because("this node does not know that leader epoch yet")
                .into()),
            Some(_) | None => Ok(()),
        }
    }

    /// Notes that the log now ends at `end`, and has lost whatever came after.
    pub fn on_cut(&mut self, end: Offset) {
        self.unseen.clear();
        self.watermark = self.watermark.min(end);
        if self.limit != UNLIMITED {
            (self.limit, self.settled) = (self.limit.min(end), self.settled.min(end));
        }
    }
}

impl Inner {
    /// The epoch in which an append from `origin` is stored, if it may be.
    pub(super) fn admit(&self, origin: Origin) -> Result<LeaderEpoch> {
        match (origin, self.replica.role) {
            (Origin::Producer { all: true, .. }, Role::Leader { adrift: false, .. })
                if !self.has_enough_copies() =>
            {
                let message = "fewer replicas than min.insync.replicas are in sync; start the nodes that are down";
                Err(Refusal::TooFewReplicas.because(message).into())
            }
            (Origin::Producer { .. }, Role::Leader { epoch, adrift: false, .. }) => Ok(epoch),
            (Origin::Leader(from), Role::Follower { epoch, aligned: true }) if from == epoch => {
                Ok(epoch)
            }
            (Origin::Leader(from), _) => {
                self.replica.check_epoch(from).and(Err(Error::not_leader()))
            }
            (Origin::Producer { .. }, _) => Err(Error::not_leader()),
        }
    }

    /// An unknown producer may start anywhere, but not at a new leader: its earlier batch may have
    /// been refused a moment ago, when this node did not know the topic yet.
    pub(super) fn check_newcomer(&self, header: &BatchHeader) -> Result<()> {
        let is_new = self.is_settling();
        match header.producer().filter(|batch| is_new && batch.first > 0 && !header.is_control()) {
            Some(batch) if !self.state.producers.knows(batch.id) => Err(Error::not_leader()),
            Some(_) | None => Ok(()),
        }
    }

    fn is_settling(&self) -> bool {
        self.replica.since.is_some_and(|since| io::now() - since < SETTLING)
    }

    pub(super) fn on_refusal(&mut self) {
        self.replica.since = self.replica.since.map(|_| io::now());
    }

    /// A gap that a refusal may have left gets an error that is retried. Told of a gap, librdkafka
    /// takes a new epoch, and then stores again what it was unsure of in any partition.
    pub(super) fn excuse_gap(&self, error: Error) -> Error {
        match error {
            Error::OutOfOrderSequence { found, expected }
                if found > expected && self.is_settling() =>
            {
                Error::not_leader()
            }
            error => error,
        }
    }

    fn has_enough_copies(&self) -> bool {
        let Role::Leader { copies, .. } = self.replica.role else { return true };
        copies.in_sync >= self.config.min_in_sync.min(copies.replicas)
    }

    /// Takes in `bytes` that have just become durable.
    pub(super) fn on_durable(&mut self, bytes: usize) {
        let (unseen, end) = (&mut self.replica.unseen, self.committed.next);
        if self.replica.limit >= end {
            return self.advance(bytes);
        }
        let merged = (unseen.len() == MAX_UNSEEN).then(|| unseen.pop_back()).flatten();
        unseen.push_back((end, bytes + merged.map_or(0, |(_, bytes)| bytes)));
        self.advance(0);
    }

    /// Moves the watermark as far as it may go, and answers those who waited for that.
    pub(super) fn advance(&mut self, mut bytes: usize) {
        let replica = &mut self.replica;
        let reached = replica.limit.min(self.committed.next);
        if reached > replica.watermark {
            let (before, transactions) = (replica.watermark, &mut self.state.transactions);
            let was_stable = transactions.stable(before);
            transactions.decide(reached);
            replica.watermark = reached;
            let seen = replica.unseen.partition_point(|(end, _)| *end <= reached);
            bytes += replica.unseen.drain(..seen).map(|(_, bytes)| bytes).sum::<usize>();
            let shown = |isolation| match isolation {
                Isolation::Committed if transactions.stable(reached) == was_stable => 0,
                // What a transaction has held back was not counted.
                Isolation::Committed if was_stable < before => usize::MAX,
                Isolation::Committed | Isolation::Uncommitted => bytes.max(1),
            };
            self.watches.retain(|(watch, isolation)| {
                watch.upgrade().is_some_and(|watch| !watch.count(shown(*isolation)))
            });
        }
        let is_follower = matches!(replica.role, Role::Follower { .. });
        let answered = if is_follower { self.committed.next } else { replica.watermark };
        while self.waiters.front().is_some_and(|waiter| waiter.until <= answered) {
            let waiter = self.waiters.pop_front().expect("it was just seen");
            (waiter.ack)(match waiter.origin {
                Origin::Producer { all: true, .. } if !self.has_enough_copies() => {
                    let message = "the records are on fewer replicas than min.insync.replicas; start the nodes that are down";
                    Err(Refusal::TooFewReplicasAfterAppend.because(message).into())
                }
                _ => Ok(waiter.appended),
            });
        }
    }

    pub(super) fn fail_waiters(&mut self, error: &Error) {
        self.waiters.drain(..).for_each(|waiter| (waiter.ack)(Err(error.clone())));
    }

    /// Tells whoever replicates the partition that it has records or marks to send.
    pub(super) fn announce(&self) {
        self.on_change.iter().for_each(|on_change| on_change());
    }
}

impl Partition {
    /// Appends that were waiting may or may not be committed by the next leader.
    pub(super) fn take_role(&self, inner: &mut Inner, role: Role) {
        (inner.replica.role, inner.replica.limit, inner.on_change) =
            (role, inner.replica.watermark, None);
        inner.replica.since = Some(io::now());
        inner.account.forget_refusals();
        inner.fail_waiters(&Error::not_leader());
        inner.fire_watches();
        self.progress.notify();
    }

    /// Whether it must finish something before it can lead.
    pub fn is_busy(&self) -> bool {
        self.is_arriving() || self.inner.borrow().replica.cutting
    }

    pub fn is_retired(&self) -> bool {
        self.inner.borrow().retired.is_some()
    }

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
        let horizon = inner.state.horizon();
        inner.state.past.settle(horizon);
    }

    /// Stops leading, if it leads in `epoch`.
    pub fn resign(&self, epoch: LeaderEpoch) {
        if self.leader_epoch() == Some(epoch) {
            self.stand_by();
        }
    }

    pub fn stand_by(&self) {
        self.take_role(&mut self.inner.borrow_mut(), Role::None);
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
        let Inner { state, replica, .. } = &*self.inner.borrow();
        let (committed, settled) = (replica.watermark, replica.settled);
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

    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        let Role::Leader { epoch, .. } = self.inner.borrow().replica.role else { return None };
        Some(epoch)
    }

    /// The epoch in which it leads. `known` is the one that a client knows, or negative.
    pub fn check_leader(&self, known: LeaderEpoch) -> Result<LeaderEpoch> {
        self.inner.borrow().replica.check_epoch(known)?;
        self.leader_epoch().ok_or_else(Error::not_leader)
    }

    /// As [`Partition::check_leader`], for a consumer that may read from a follower too.
    pub fn check_replica(&self, known: LeaderEpoch) -> Result<()> {
        let replica = &self.inner.borrow().replica;
        replica.check_epoch(known)?;
        match replica.role {
            Role::Leader { .. } | Role::Follower { aligned: true, .. } => Ok(()),
            Role::Follower { .. } | Role::None => Err(Error::not_leader()),
        }
    }

    /// Refuses while the watermark may be behind what an earlier leader has shown.
    pub fn check_end_known(&self) -> Result<()> {
        let replica = &self.inner.borrow().replica;
        match replica.role {
            Role::Leader { first, .. } if replica.watermark >= first => Ok(()),
            Role::Leader { .. } => {
                Err(Refusal::EndUnknown.because("the leader is new; try again").into())
            }
            Role::Follower { .. } | Role::None => Err(Error::not_leader()),
        }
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

    /// Returns once it is certain that no other node had taken over from `epoch` when it was called.
    /// That needs no clock: the next leader is in sync, and would not have answered.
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

    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.inner.borrow().state.epochs.at(offset)
    }

    /// For a leader: the latest epoch up to `asked` and where that ends, as Kafka's clients ask it.
    pub fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let (current, state) = (self.leader_epoch()?, &self.inner.borrow().state);
        let (found, end) = state.epochs.end_of(asked, state.next);
        (LeaderEpoch(0)..=current)
            .contains(&asked)
            .then(|| (found.filter(|_| asked < current).unwrap_or(asked), end))
    }
}

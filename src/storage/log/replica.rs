//! A partition's role among its replicas, and the watermark below which its records are committed.
//!
//! Readers see, and producers are answered for, only what is below the watermark. A partition
//! without a cluster leads itself in epoch 0, and its watermark is its durable end.

use std::collections::VecDeque;

use super::partition::{Inner, Partition};
use super::refusals::Refusals;
use super::state::LogState;
use super::{Horizon, Isolation, Terms, Watermark};
use crate::base::record::Serial;
use crate::base::types::{Error, LeaderEpoch, Offset, Refusal, Result};

const UNLIMITED: Offset = Offset(i64::MAX);
/// Past this many writes that wait for followers, the bytes of the last are counted together.
const MAX_UNSEEN: usize = 64;

/// Whom an append comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// With `all`, it fails unless `min.insync.replicas` are in sync. `transaction` is the one that
    /// the producer's coordinator has vouched for.
    /// `after_refusal` means that a batch ahead of it may have been refused before it got here.
    Producer { all: bool, transaction: Option<Serial>, after_refusal: bool },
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
    /// In a table that it leads: no tombstone before this hides another partition's value.
    pub released: Offset,
    /// The furthest start that a user has asked for and had to wait for.
    pub wanted_start: Offset,
    /// The last epoch in which the log was known to be the leader's, or a part of it.
    pub agreed: LeaderEpoch,
    /// As the cluster's metadata last had them.
    pub terms: Terms,
    /// Whether the log is being cut or emptied.
    pub cutting: bool,
    pub roll_call: u64,
    pub refusals: Refusals,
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
        let committed = state.watermark.committed.clamp(state.start, state.next);
        let (role, watermark, limit, settled) = match replicated {
            true => (Role::None, committed, committed, Offset(0)),
            false => (alone, state.next, UNLIMITED, UNLIMITED),
        };
        Replica {
            role,
            watermark,
            limit,
            settled,
            agreed: state.watermark.agreed.max(state.epochs.last().unwrap_or_default()),
            released: Offset(0),
            wanted_start: Offset(0),
            terms: Terms::default(),
            cutting: false,
            roll_call: 0,
            refusals: Refusals::default(),
            unseen: VecDeque::new(),
        }
    }

    pub fn stored_form(&self) -> Watermark {
        Watermark { committed: self.watermark, agreed: self.agreed }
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
        (self.released, self.wanted_start) = (self.released.min(end), self.wanted_start.min(end));
    }
}

impl Inner {
    /// The offset before which this replica may remove tombstones and markers.
    pub(super) fn settled(&self) -> Offset {
        self.replica.settled.min(self.removable())
    }

    /// The offset before which a table lets records go.
    pub(super) fn removable(&self) -> Offset {
        let is_held = self.config.table && matches!(self.replica.role, Role::Leader { .. });
        if is_held { self.replica.released } else { UNLIMITED }
    }

    /// Takes in `bytes` that have just become durable.
    pub(super) fn on_durable(&mut self, bytes: usize) {
        let (unseen, end) = (&mut self.replica.unseen, self.durable.next);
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
        let reached = replica.limit.min(self.durable.next);
        if reached > replica.watermark && self.holds.borrow().is_empty() {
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
        let answered = if is_follower { self.durable.next } else { replica.watermark };
        while self.waiters.front().is_some_and(|waiter| waiter.until <= answered) {
            let waiter = self.waiters.pop_front().expect("it was just seen");
            (waiter.ack)(match waiter.origin {
                Origin::Producer { all: true, .. } if !self.has_enough_copies() => {
                    let message = "the records are on fewer replicas than min.insync.replicas; \
                                   start the nodes that are down";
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
        if let (Some(old), Role::Leader { epoch, .. } | Role::Follower { epoch, .. }) =
            (inner.replica.epoch(), role)
        {
            assert!(old <= epoch, "a replica never returns to an earlier epoch");
        }
        (inner.replica.role, inner.replica.limit, inner.on_change) =
            (role, inner.replica.watermark, None);

        inner.replica.released = Offset(0);
        inner.fail_waiters(&Error::not_leader());
        inner.fire_watches();
        self.progress.notify();
    }

    /// Commits what has become ready while a backup held that back.
    pub fn resume_commits(&self) {
        self.inner.borrow_mut().advance(usize::MAX / 2);
        self.inner.borrow().announce();
        self.progress.notify();
    }

    /// Whether it must finish something before it can lead.
    pub fn is_busy(&self) -> bool {
        self.is_arriving() || self.inner.borrow().replica.cutting
    }

    pub fn is_retired(&self) -> bool {
        self.inner.borrow().retired.is_some()
    }

    pub fn stand_by(&self) {
        self.take_role(&mut self.inner.borrow_mut(), Role::None);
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

    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.inner.borrow().state.epochs.at(offset)
    }
}

//! One member, and the steps by which it reaches its share of the assignment.
//!
//! A member that must give partitions up stays in its epoch until it reports them gone. Only then
//! does it move on, and it gets a partition only when no other member holds it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::subscription::Subscription;
use super::{Assignor, Epoch, Heartbeat, Partitions};
use crate::base::types::PartitionId;
use crate::broker::group::budget::{MEMBER_BYTES, NAME_BYTES};
use crate::broker::group::classic::Protocol;

/// The protocol that a member speaks, and what only that protocol has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Consumer,
    Classic {
        session_timeout: Duration,
        /// The preferred one first.
        protocols: Vec<Protocol>,
    },
    Streams(Process),
}

/// The instance of a Streams application that a member is a thread of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub id: String,
    /// The host and the port at which it answers interactive queries.
    pub endpoint: Option<(String, u16)>,
    pub tags: BTreeMap<String, String>,
}

impl Kind {
    pub fn is_classic(&self) -> bool {
        matches!(self, Kind::Classic { .. })
    }

    pub fn process(&self) -> Option<&Process> {
        if let Kind::Streams(process) = self { Some(process) } else { None }
    }

    fn bytes(&self) -> usize {
        match self {
            Kind::Consumer => 0,
            Kind::Classic { protocols, .. } => {
                protocols.iter().map(|it| NAME_BYTES + it.name.len() + it.metadata.len()).sum()
            }
            Kind::Streams(Process { id, endpoint, tags }) => {
                let host = endpoint.iter().map(|(host, _)| host);
                text_bytes(tags.keys().chain(tags.values()).chain(host).chain([id]))
            }
        }
    }
}

/// All that is durable about a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub kind: Kind,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: u32,
    pub subscription: Subscription,
    pub assignor: Option<Assignor>,
    pub epoch: Epoch,
    pub previous_epoch: Epoch,
    /// Its share of the group's assignment.
    pub target: Partitions,
    /// What it has been told to consume.
    pub assigned: Partitions,
    /// What it has been told to give up, and may still be consuming.
    pub revoking: Partitions,
}

impl Member {
    /// About the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        let ids = [&self.instance_id, &self.rack_id].into_iter().flatten();
        let texts = ids.chain([&self.client_id, &self.subscription.pattern]);
        // Its session also notes when it got each assigned partition.
        let partitions = self.target.len() + 2 * self.assigned.len() + self.revoking.len();
        MEMBER_BYTES
            + self.kind.bytes()
            + text_bytes(texts.chain(&self.subscription.names))
            + 2 * size_of::<PartitionId>() * partitions
    }

    /// The memory that it needs to take in `beat`, but for partitions.
    pub(super) fn growth(&self, beat: &Heartbeat) -> usize {
        let change = |new: Option<&String>, old: Option<&String>| {
            new.map_or(0, String::len).saturating_sub(old.map_or(0, String::len))
        };
        let names = beat.names.as_ref().map_or(0, |names| {
            text_bytes(names).saturating_sub(text_bytes(&self.subscription.names))
        });
        names
            + beat.kind.as_ref().map_or(0, Kind::bytes).saturating_sub(self.kind.bytes())
            + change(beat.pattern.as_ref(), Some(&self.subscription.pattern))
            + change(beat.rack_id.as_ref(), self.rack_id.as_ref())
            + change(Some(&beat.client_id), Some(&self.client_id))
    }

    /// What it may be consuming.
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }

    pub(super) fn has_reached(&self, epoch: Epoch) -> bool {
        self.epoch == epoch && self.revoking.is_empty() && self.assigned == self.target
    }

    /// Whether a heartbeat in `epoch` can be this member's. The epoch before passes too, as the
    /// answer that ended it may have been lost, unless the sender claims what is no longer its own.
    pub(super) fn accepts(&self, epoch: Epoch, owned: Option<&Partitions>) -> bool {
        let missed_an_answer = self.epoch != Epoch::AWAY
            && epoch == self.previous_epoch
            && owned.is_some_and(|owned| owned.is_subset(&self.assigned));
        epoch == self.epoch || epoch == Epoch::JOIN || missed_an_answer
    }

    /// Takes the next step towards the target of `epoch`. `owned` is what the member says it has,
    /// if it says, and `free` is the part of the target that no other member holds.
    pub(super) fn reconcile(&mut self, epoch: Epoch, owned: Option<&Partitions>, free: Partitions) {
        let may_own = |some: &Partitions| {
            !some.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(some))
        };
        if may_own(&self.revoking) {
            return;
        }
        let surplus = &self.assigned - &self.target;
        if may_own(&surplus) {
            self.assigned.retain(|id| !surplus.contains(id));
            self.revoking = surplus;
            return;
        }
        self.revoking.clear();
        self.assigned = free;
        if self.epoch != epoch {
            self.previous_epoch = std::mem::replace(&mut self.epoch, epoch);
        }
    }
}

fn text_bytes<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| NAME_BYTES + text.len()).sum()
}

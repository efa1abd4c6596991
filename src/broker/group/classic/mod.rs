//! The classic protocol, in which the members join in rounds and their leader assigns.
//!
//! ```text
//! Empty --join--> Preparing --all joined, or time is up--> Completing --leader syncs--> Stable
//!                     ^----------- a member comes, goes or changes -----------'-----------'
//! ```
//!
//! Eager and cooperative rebalancing differ only in the members' bytes, which are opaque here. The
//! log gets a [`Snapshot`] when a group becomes stable or empty, so a restart finds the last
//! finished round. Every wait has a deadline, so every round ends.

mod describe;
mod join;
mod member;
mod rebalance;
mod requests;
mod session;
mod snapshot;
mod sync;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

pub use describe::{Description, MemberDescription};
pub use join::{Join, Joined};
use member::Member;
pub use member::{Identity, Profile, Protocol};
pub use snapshot::Snapshot;
pub use sync::{Sync, Synced};

use super::GroupId;
use super::budget::{MEMBER_BYTES, NAME_BYTES, ROLL_BYTES};
use crate::base::types::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Empty,
    /// Members are joining, until `deadline` at the latest.
    Preparing {
        deadline: Instant,
        /// The first round does not end early, and each newcomer extends it, up to this time.
        gathering_until: Option<Instant>,
        has_newcomer: bool,
    },
    /// The members wait for the leader's assignment.
    Completing,
    Stable,
}

pub struct ClassicGroup {
    id: GroupId,
    state: State,
    /// When the state last changed.
    changed: Option<Timestamp>,
    generation: i32,
    /// Empty if the group has never had a member.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    /// Bounded by `group.max.size`, and by what one record can hold.
    members: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: HashMap<String, String>,
    /// Ids that were issued and have not joined yet, and when each lapses.
    pending: HashMap<String, Instant>,
    /// When members that have not asked for their assignment are removed.
    sync_deadline: Option<Instant>,
    /// Whether the log has a snapshot.
    recorded: bool,
}

impl ClassicGroup {
    pub fn new(id: GroupId) -> ClassicGroup {
        ClassicGroup {
            id,
            state: State::Empty,
            changed: None,
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            leader: None,
            members: BTreeMap::new(),
            instances: HashMap::new(),
            pending: HashMap::new(),
            sync_deadline: None,
            recorded: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn is_blank(&self) -> bool {
        self.is_empty() && self.pending.is_empty() && !self.recorded
    }

    pub fn idle_since(&self) -> Option<Timestamp> {
        self.changed.filter(|_| self.is_empty())
    }

    pub fn bytes(&self) -> usize {
        let member = |(id, it): (&String, &Member)| {
            MEMBER_BYTES + id.len() + it.profile.bytes() + it.assignment.len()
        };
        let roll = if self.members.is_empty() { 0 } else { ROLL_BYTES };
        let pending: usize = self.pending.keys().map(|id| NAME_BYTES + id.len()).sum();
        let names = self.protocol_type.len() + self.protocol.as_ref().map_or(0, String::len);
        roll + pending + names + self.members.iter().map(member).sum::<usize>()
    }

    fn enter(&mut self, state: State, time: Timestamp) {
        (self.state, self.changed) = (state, Some(time));
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }
}

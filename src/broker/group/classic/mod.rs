//! The classic protocol, in which all members rejoin in a round (a rebalance) and their leader
//! assigns.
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
mod messages;
mod rebalance;
mod requests;
mod session;
mod snapshot;
mod sync;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;

pub use describe::{CONSUMER, Description, MemberDescription};
use member::{Member, Members};
pub use messages::{Identity, Join, Joined, Profile, Protocol, Sync, Synced};
pub use snapshot::Snapshot;

use super::budget::{MEMBER_BYTES, MEMBER_TABLE_BYTES, NAME_BYTES};
use super::{Config, Context, GroupId, Record};
use crate::base::types::Timestamp;
use crate::broker::coordinator::codec::Stored;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    /// Members are joining, until `deadline` at the latest.
    Preparing {
        deadline: Instant,
        /// The first round does not end early, and each newcomer extends it, up to this time.
        initial_delay_until: Option<Instant>,
        has_newcomer: bool,
    },
    /// The members wait for the leader's assignment.
    Completing,
    Stable,
}

#[derive(Default)]
pub struct ClassicGroup {
    id: GroupId,
    state: State,
    /// When the state last changed.
    changed: Option<Timestamp>,
    generation: i32,
    /// Empty if the group has never had a member.
    protocol_type: String,
    protocol: Option<String>,
    members: Members,
    /// Ids that were issued and have not joined yet, and when each lapses.
    pending: HashMap<String, Instant>,
    /// When members that have not asked for their assignment are removed.
    sync_deadline: Option<Instant>,
    /// Whether the log has a snapshot.
    recorded: bool,
    /// It was loaded with members that no leader has assigned for, and has yet to rebalance.
    is_unassigned: bool,
}

impl ClassicGroup {
    pub fn new(id: GroupId) -> ClassicGroup {
        ClassicGroup { id, ..ClassicGroup::default() }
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
        let table = if self.members.is_empty() { 0 } else { MEMBER_TABLE_BYTES };
        let pending: usize = self.pending.keys().map(|id| NAME_BYTES + id.len()).sum();
        let names = self.protocol_type.len() + self.protocol.as_ref().map_or(0, String::len);
        table + pending + names + self.members.iter().map(member).sum::<usize>()
    }

    pub fn restore(id: GroupId, snapshot: Snapshot) -> ClassicGroup {
        let Snapshot { protocol_type, generation, protocol, leader, changed, members } = snapshot;
        let blank = ClassicGroup::new(id);
        let mut group =
            ClassicGroup { protocol_type, generation, protocol, recorded: true, ..blank };
        group.is_unassigned = leader.is_none() && !members.is_empty();
        group.members.leader = leader;
        group.enter(if members.is_empty() { State::Empty } else { State::Stable }, changed);
        for (id, profile, assignment) in members {
            let mut member = Member::new(profile, assignment);
            member.unconfirmed = true;
            group.members.insert(id, member);
        }
        group
    }

    /// A stable group with these profiles and assignments, unless no record could hold it. It has
    /// yet to [begin](ClassicGroup::begin).
    pub fn of_consumers(
        id: GroupId,
        generation: i32,
        members: BTreeMap<String, (Profile, Bytes)>,
        context: &Context,
    ) -> Option<ClassicGroup> {
        let blank = ClassicGroup::new(id);
        let mut group = ClassicGroup { protocol_type: CONSUMER.into(), generation, ..blank };
        group.members.leader = members.keys().next().cloned();
        for (id, (profile, assignment)) in members {
            group.members.insert(id, Member::new(profile, assignment));
        }
        group.protocol = Some(group.members.vote()?);
        group.enter(State::Stable, context.wall_time);
        group.to_record(context).map(|_| group)
    }

    /// Stores the group, and has a leader assign its partitions. The record has no leader, so that
    /// a coordinator that loads it does so too.
    pub fn begin(&mut self, config: &Config, context: &mut Context) {
        let leader = self.members.leader.take();
        self.record(context);
        (self.members.leader, self.is_unassigned) = (leader, true);
        self.on_loaded(config, context);
    }

    /// The generation, and each member's id, profile and assignment, if the members have this type.
    pub fn members_of_type(
        &self,
        protocol_type: &str,
    ) -> Option<(i32, impl Iterator<Item = (&String, &Profile, &Bytes)>)> {
        let members = self.members.iter().map(|(id, it)| (id, &it.profile, &it.assignment));
        (self.protocol_type == protocol_type).then_some((self.generation, members))
    }

    /// Writes the group to the log, and tells whether it was small enough for that.
    fn record(&mut self, context: &mut Context) -> bool {
        let Some(record) = self.to_record(context) else { return false };
        context.write(record);
        self.recorded = true;
        true
    }

    fn to_record(&self, context: &Context) -> Option<Record> {
        let store = |(id, member): (&String, &Member)| {
            let name = self.protocol.clone().unwrap_or_default();
            let protocols = vec![Protocol { name, metadata: self.metadata_of(member) }];
            (id.clone(), Profile { protocols, ..member.profile.clone() }, member.assignment.clone())
        };
        let snapshot = Snapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.members.leader.clone(),
            changed: self.changed.unwrap_or(context.wall_time),
            members: self.members.iter().map(store).collect(),
        };
        let record = Record::Classic { group: self.id.clone(), snapshot: Some(snapshot) };
        (record.stored_len() <= context.max_write_bytes).then_some(record)
    }

    /// Removes the group from the log. Members that wait for an answer join again.
    pub fn retire(&mut self, context: &mut Context) {
        for (id, member) in self.members.iter_mut() {
            member.reject_waiting(id, ResponseError::RebalanceInProgress, context);
        }
        if self.recorded {
            context.write(Record::Classic { group: self.id.clone(), snapshot: None });
        }
    }

    fn enter(&mut self, state: State, time: Timestamp) {
        (self.state, self.changed) = (state, Some(time));
    }
}

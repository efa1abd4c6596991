//! One group's members and epochs.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The next heartbeat
//! computes the assignment for that epoch, and each member then moves towards its share at its own
//! pace. At no time is a partition assigned to, or being revoked from, two members.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use super::{Change, Epoch, Epochs, GroupError, Heartbeat, Member, Outcome, subscription, target};
use crate::broker::coordinator::Topics;
use crate::broker::group::budget::MEMBER_TABLE_BYTES;
use crate::broker::group::{Config, GroupId};

/// Each pattern is matched against every topic's name whenever the topics change.
const MAX_PATTERNS: usize = 64;

#[derive(Default)]
pub struct ConsumerGroup {
    pub(super) id: GroupId,
    epochs: Epochs,
    members: BTreeMap<String, Member>,
    deadlines: BTreeMap<String, Deadlines>,
    /// The version of the topics that the assignment is known to fit.
    checked_against: Option<u64>,
    stored_epochs: Epochs,
    unstored_members: BTreeSet<String>,
    /// The memory that the members took when they were last stored or restored.
    bytes: usize,
}

struct Deadlines {
    session: Instant,
    revocation: Option<Instant>,
}

impl Deadlines {
    fn first(&self) -> Instant {
        self.revocation.map_or(self.session, |revocation| revocation.min(self.session))
    }
}

impl ConsumerGroup {
    pub fn new(id: GroupId) -> ConsumerGroup {
        ConsumerGroup { id, ..ConsumerGroup::default() }
    }

    pub fn epochs(&self) -> Epochs {
        self.epochs
    }

    pub fn members(&self) -> &BTreeMap<String, Member> {
        &self.members
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn measure(&mut self) {
        let members = self.members.iter().map(|(id, member)| 2 * id.len() + member.bytes());
        self.bytes = members.reduce(|a, b| a + b).map_or(0, |sum| MEMBER_TABLE_BYTES + sum);
    }

    /// A refusal changes nothing.
    pub fn heartbeat(
        &mut self,
        beat: &Heartbeat,
        topics: &dyn Topics,
        config: &Config,
        now: Instant,
    ) -> Result<Outcome, GroupError> {
        if beat.epoch < Epoch::JOIN {
            return self.leave(beat);
        }
        let id = &beat.member_id;
        self.check_pattern(beat)?;
        if beat.epoch == Epoch::JOIN {
            self.admit(beat, config)?;
        } else {
            let member = self.sender(beat)?;
            if !member.accepts(beat.epoch, beat.owned.as_ref()) {
                return Err(GroupError::FencedEpoch { sent: beat.epoch, current: member.epoch });
            }
        }
        let is_behind = beat.epoch == Epoch::JOIN || beat.epoch != self.members[id].epoch;
        self.update(beat);
        self.refresh_targets(topics);
        let reassigned = self.reconcile(beat);
        self.renew(id, config, now);
        let member = &self.members[id];
        // ACLs hide some of a pattern's topics from the member, and may have changed.
        let has_pattern = !member.subscription.pattern.is_empty();
        let tell = reassigned || is_behind || beat.is_full() || has_pattern;
        Ok(Outcome { epoch: member.epoch, assignment: tell.then(|| member.assigned.clone()) })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.values().map(Deadlines::first).min()
    }

    /// Removes the members that have been silent, or have kept revoked partitions, for too long.
    pub fn expire(&mut self, now: Instant) {
        let late = self.deadlines.iter().filter(|(_, deadlines)| deadlines.first() <= now);
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.evict(&id);
        }
    }

    pub(super) fn evict(&mut self, id: &str) {
        self.remove(id);
        self.raise_epoch();
    }

    /// The changes since the last call. They must be durable before any later answer is sent.
    ///
    /// They are ordered so that the group stays valid if a crash keeps only the first few.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        if std::mem::replace(&mut self.stored_epochs, self.epochs) != self.epochs {
            changes.push(Change::Epochs(Some(self.epochs)));
        }
        let mut ids = Vec::from_iter(std::mem::take(&mut self.unstored_members));
        if !ids.is_empty() {
            self.measure();
        }
        ids.sort_by_key(|id| self.members.contains_key(id));
        for id in ids {
            let member = self.members.get(&id).cloned().map(Box::new);
            changes.push(Change::Member(id, member));
        }
        changes
    }

    /// Applies a stored change. `resume` follows the last one.
    pub fn restore(&mut self, change: Change) {
        match change {
            Change::Epochs(epochs) => {
                self.epochs = epochs.unwrap_or_default();
                self.stored_epochs = self.epochs;
            }
            Change::Member(id, Some(member)) => drop(self.members.insert(id, *member)),
            Change::Member(id, None) => drop(self.members.remove(&id)),
        }
    }

    /// Gives every restored member its full time-outs.
    pub fn resume(&mut self, config: &Config, now: Instant) {
        self.measure();
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.renew(&id, config, now);
        }
    }

    fn holder_of(&self, instance_id: &str) -> Option<(&String, &Member)> {
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
    }

    /// The member that a heartbeat claims to come from.
    fn sender(&self, beat: &Heartbeat) -> Result<&Member, GroupError> {
        let is_meant =
            |it: &&Member| beat.instance_id.is_none() || it.instance_id == beat.instance_id;
        self.members.get(&beat.member_id).filter(is_meant).ok_or_else(|| match &beat.instance_id {
            Some(id) if self.holder_of(id).is_some() => GroupError::FencedInstance(id.clone()),
            _ => GroupError::UnknownMember(beat.member_id.clone()),
        })
    }

    fn check_pattern(&self, beat: &Heartbeat) -> Result<(), GroupError> {
        let Some(pattern) = beat.pattern.as_ref().filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        if self.members.values().any(|member| member.subscription.pattern == *pattern) {
            return Ok(());
        }
        let others = self.members.iter().filter(|(id, _)| **id != beat.member_id);
        let patterns = others.map(|(_, member)| &member.subscription.pattern);
        if patterns.filter(|it| !it.is_empty()).collect::<HashSet<_>>().len() >= MAX_PATTERNS {
            let problem = format!("the group has {MAX_PATTERNS} others; use one of them");
            return Err(GroupError::InvalidPattern(problem));
        }
        subscription::compile(pattern).map(drop).map_err(GroupError::InvalidPattern)
    }

    /// Makes the sender a member. A static one takes the place that its instance left.
    fn admit(&mut self, beat: &Heartbeat, config: &Config) -> Result<(), GroupError> {
        let id = &beat.member_id;
        let known = self.members.get(id);
        if known.is_some_and(|it| beat.instance_id.is_some() && it.instance_id != beat.instance_id)
        {
            let problem = "a member cannot change its instance id; join with a new member id";
            return Err(GroupError::InvalidRequest(problem));
        }
        let instance_id = beat.instance_id.as_deref();
        let member = match instance_id.and_then(|instance_id| self.holder_of(instance_id)) {
            Some((holder, member)) if member.epoch == Epoch::AWAY => {
                let holder = holder.clone();
                let member = self.remove(&holder).unwrap_or_default();
                Member { epoch: Epoch::JOIN, previous_epoch: Epoch::JOIN, ..member }
            }
            Some((holder, _)) if holder != id => {
                return Err(GroupError::UnreleasedInstance(instance_id.unwrap_or_default().into()));
            }
            _ if known.is_some() => return Ok(()),
            _ if self.members.len() >= config.consumer_max_size => {
                return Err(GroupError::Full(config.consumer_max_size));
            }
            _ => {
                self.raise_epoch();
                Member { instance_id: beat.instance_id.clone(), ..Member::default() }
            }
        };
        self.members.insert(id.clone(), member);
        self.unstored_members.insert(id.clone());
        Ok(())
    }

    fn leave(&mut self, beat: &Heartbeat) -> Result<Outcome, GroupError> {
        self.sender(beat)?;
        let id = &beat.member_id;
        if let (Epoch::AWAY, Some(member)) = (beat.epoch, self.members.get_mut(id)) {
            member.epoch = Epoch::AWAY;
            member.revoking.clear();
            self.deadlines.entry(id.clone()).and_modify(|deadlines| deadlines.revocation = None);
            self.unstored_members.insert(id.clone());
        } else {
            self.evict(id);
        }
        Ok(Outcome { epoch: beat.epoch, assignment: None })
    }

    /// Takes over what the heartbeat says about its sender.
    fn update(&mut self, beat: &Heartbeat) {
        fn set<T: Clone + PartialEq>(field: &mut T, value: Option<&T>) -> bool {
            value.filter(|value| *value != field).map(|value| field.clone_from(value)).is_some()
        }
        let member = self.members.get_mut(&beat.member_id).expect("the sender is a member");
        let reassign = set(&mut member.subscription.names, beat.names.as_ref())
            | set(&mut member.subscription.pattern, beat.pattern.as_ref())
            | set(&mut member.assignor, beat.assignor.and(Some(&beat.assignor)));
        let described = set(&mut member.client_id, Some(&beat.client_id))
            | set(&mut member.client_host, Some(&beat.client_host))
            | set(&mut member.rack_id, beat.rack_id.as_ref().and(Some(&beat.rack_id)))
            | set(&mut member.rebalance_timeout_ms, beat.rebalance_timeout_ms.as_ref());
        if reassign || described {
            self.unstored_members.insert(beat.member_id.clone());
        }
        if reassign {
            self.raise_epoch();
        }
    }

    /// Computes the assignment again if the group or its topics have changed.
    fn refresh_targets(&mut self, topics: &dyn Topics) {
        let is_current = self.epochs.assignment == self.epochs.group;
        if is_current && self.checked_against == Some(topics.version()) {
            return;
        }
        self.checked_against = Some(topics.version());
        let demand = target::Demand::of(&self.members, topics);
        if is_current && demand.is_met() {
            return;
        }
        for (id, target) in demand.new_targets() {
            self.members.entry(id.clone()).and_modify(|member| member.target = target);
            self.unstored_members.insert(id);
        }
        self.raise_epoch();
        self.epochs.assignment = self.epochs.group;
    }

    /// Moves the sender towards its target, and says whether its assignment changed.
    fn reconcile(&mut self, beat: &Heartbeat) -> bool {
        let (id, epoch) = (&beat.member_id, self.epochs.assignment);
        let before = &self.members[id];
        if before.has_reached(epoch) {
            return false;
        }
        let mut free = before.target.clone();
        for (_, other) in self.members.iter().filter(|(other, _)| *other != id) {
            for held in other.assigned.iter().chain(&other.revoking) {
                free.remove(held);
            }
        }
        let mut member = before.clone();
        member.reconcile(epoch, beat.owned.as_ref(), free);
        let reassigned = member.assigned != before.assigned;
        if member.revoking != before.revoking {
            self.deadlines.remove(id);
        }
        if member != *before {
            self.members.insert(id.clone(), member);
            self.unstored_members.insert(id.clone());
        }
        reassigned
    }

    /// Starts a new session. The time for a revocation that is under way keeps running.
    fn renew(&mut self, id: &str, config: &Config, now: Instant) {
        let member = &self.members[id];
        let running = self.deadlines.get(id).and_then(|deadlines| deadlines.revocation);
        let fresh = now + Duration::from_millis(member.rebalance_timeout_ms.into());
        let revocation = (!member.revoking.is_empty()).then(|| running.unwrap_or(fresh));
        let session = now + config.consumer_session_timeout;
        self.deadlines.insert(id.into(), Deadlines { session, revocation });
    }

    fn remove(&mut self, id: &str) -> Option<Member> {
        self.deadlines.remove(id);
        self.unstored_members.insert(id.into());
        self.members.remove(id)
    }

    /// Changes that no assignment has seen yet share an epoch.
    fn raise_epoch(&mut self) {
        self.epochs.group = self.epochs.assignment.next();
    }
}

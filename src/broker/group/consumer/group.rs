//! One group's members and epochs.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The next heartbeat
//! computes the assignment for that epoch, and each member then moves towards its share at its own
//! pace. At no time is a partition assigned to, or being revoked from, two members.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Instant;

use super::session::{Limits, Session};
use super::{
    Change, Epoch, Epochs, GroupError, Heartbeat, Kind, Member, Outcome, Partitions, Planner,
    subscription,
};
use crate::base::types::PartitionId;
use crate::broker::group::GroupId;
use crate::broker::group::budget::MEMBER_TABLE_BYTES;

/// Each pattern is matched against every topic's name whenever the topics change.
const MAX_PATTERNS: usize = 64;

#[derive(Default)]
pub struct ConsumerGroup {
    pub id: GroupId,
    epochs: Epochs,
    members: BTreeMap<String, Member>,
    sessions: BTreeMap<String, Session>,
    /// The version of the planner that the assignment is known to fit.
    checked_against: Option<u64>,
    stored_epochs: Epochs,
    unstored_members: BTreeSet<String>,
    /// The memory that the members took when they were last stored or restored.
    bytes: usize,
    /// Counts the times that they were.
    revision: u64,
}

impl ConsumerGroup {
    pub fn new(id: GroupId) -> ConsumerGroup {
        ConsumerGroup { id, ..ConsumerGroup::default() }
    }

    /// A group that takes over these members, all of them in `epoch`, and has yet to store them.
    pub(super) fn of(
        id: GroupId,
        epoch: Epoch,
        members: BTreeMap<String, Member>,
    ) -> ConsumerGroup {
        let epochs = Epochs { group: epoch, assignment: epoch };
        let unstored_members = members.keys().cloned().collect();
        ConsumerGroup { id, epochs, members, unstored_members, ..ConsumerGroup::default() }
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

    /// It changes whenever a member does.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    fn measure(&mut self) {
        self.revision += 1;
        let members = self.members.iter().map(|(id, member)| 2 * id.len() + member.bytes());
        self.bytes = members.reduce(|a, b| a + b).map_or(0, |sum| MEMBER_TABLE_BYTES + sum);
    }

    /// A refusal changes nothing.
    pub fn heartbeat(
        &mut self,
        beat: &Heartbeat,
        planner: &dyn Planner,
        limits: Limits,
        now: Instant,
    ) -> Result<Outcome, GroupError> {
        if beat.epoch < Epoch::JOIN {
            return self.leave(beat);
        }
        let id = &beat.member_id;
        self.check_pattern(beat)?;
        if beat.epoch == Epoch::JOIN {
            self.admit(beat, limits)?;
        } else {
            let member = self.sender(beat)?;
            if !member.accepts(beat.epoch, beat.owned.as_ref()) {
                return Err(GroupError::FencedEpoch { sent: beat.epoch, current: member.epoch });
            }
        }
        let is_behind = beat.epoch == Epoch::JOIN || beat.epoch != self.members[id].epoch;
        self.update(beat);
        self.refresh_targets(planner);
        let reassigned = self.reconcile(beat, planner);
        self.renew(id, false, limits, now);
        let member = &self.members[id];
        // ACLs hide some of a pattern's topics from the member, and may have changed.
        let has_pattern = !member.subscription.pattern.is_empty();
        let tell = reassigned || is_behind || beat.is_full() || has_pattern;
        Ok(Outcome { epoch: member.epoch, assignment: tell.then(|| member.assigned.clone()) })
    }

    /// A classic member moves on only when it joins. This tells whether it should do that now.
    pub(super) fn must_rejoin(
        &mut self,
        id: &str,
        planner: &dyn Planner,
        limits: Limits,
        now: Instant,
    ) -> bool {
        self.refresh_targets(planner);
        let member = &self.members[id];
        let is_behind = member.epoch != self.epochs.group
            || !member.revoking.is_empty()
            || (member.assigned != member.target && self.free_for(id, planner) == member.target);
        self.renew(id, is_behind, limits, now);
        is_behind
    }

    /// Whether the member has had the partition ever since that epoch.
    pub(super) fn has_held(&self, id: &str, partition: &PartitionId, since: Epoch) -> bool {
        self.sessions.get(id).is_some_and(|session| session.has_held(partition, since))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.sessions.values().filter_map(Session::deadline).min()
    }

    /// Removes the members that have been silent, or have kept revoked partitions, for too long.
    pub fn expire(&mut self, now: Instant) {
        let late = self.sessions.iter().filter(|(_, it)| it.deadline().is_some_and(|at| at <= now));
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
    pub fn resume(&mut self, limits: Limits, now: Instant) {
        self.measure();
        for (id, member) in &self.members {
            let session = self.sessions.entry(id.clone()).or_default();
            session.renew(member, !member.revoking.is_empty(), limits, now);
            session.note_partitions(member);
        }
    }

    pub(super) fn holder_of(&self, instance_id: &str) -> Option<(&String, &Member)> {
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
    }

    /// The member that a heartbeat claims to come from.
    fn sender(&self, beat: &Heartbeat) -> Result<&Member, GroupError> {
        let is_meant = |it: &&Member| {
            !it.kind.is_classic()
                && (beat.instance_id.is_none() || it.instance_id == beat.instance_id)
        };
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

    /// Makes the sender a member. A static one takes the place that its instance left. Under the
    /// classic protocol an instance does not say that it leaves.
    fn admit(&mut self, beat: &Heartbeat, limits: Limits) -> Result<(), GroupError> {
        let id = &beat.member_id;
        let known = self.members.get(id);
        if known.is_some_and(|it| beat.instance_id.is_some() && it.instance_id != beat.instance_id)
        {
            let problem = "a member cannot change its instance id; join with a new member id";
            return Err(GroupError::InvalidRequest(problem));
        }
        let instance_id = beat.instance_id.as_deref();
        let is_classic = |it: &Member| beat.kind.iter().chain([&it.kind]).any(Kind::is_classic);
        let member = match instance_id.and_then(|instance_id| self.holder_of(instance_id)) {
            Some((holder, member))
                if member.epoch == Epoch::AWAY || (holder != id && is_classic(member)) =>
            {
                let holder = holder.clone();
                let member = self.remove(&holder).unwrap_or_default();
                Member { epoch: Epoch::JOIN, previous_epoch: Epoch::JOIN, ..member }
            }
            Some((holder, _)) if holder != id => {
                return Err(GroupError::UnreleasedInstance(instance_id.unwrap_or_default().into()));
            }
            _ if known.is_some() => return Ok(()),
            _ if self.members.len() >= limits.max_size => {
                return Err(GroupError::Full(limits.max_size));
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
            self.sessions.entry(id.clone()).and_modify(Session::end_rebalance);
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
        let kind = beat.kind.as_ref().unwrap_or(&Kind::Consumer);
        let process = |kind: &Kind| kind.process().map(|it| it.id.clone());
        let reassign = (process(&member.kind) != process(kind))
            | set(&mut member.subscription.names, beat.names.as_ref())
            | set(&mut member.subscription.pattern, beat.pattern.as_ref())
            | set(&mut member.assignor, beat.assignor.and(Some(&beat.assignor)));
        let described = set(&mut member.kind, Some(kind))
            | set(&mut member.client_id, Some(&beat.client_id))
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
    fn refresh_targets(&mut self, planner: &dyn Planner) {
        let is_current = self.epochs.assignment == self.epochs.group;
        if is_current && self.checked_against == Some(planner.version()) {
            return;
        }
        self.checked_against = Some(planner.version());
        let Some(targets) = planner.new_targets(&self.members, is_current) else { return };
        for (id, target) in targets {
            self.members.entry(id.clone()).and_modify(|member| member.target = target);
            self.unstored_members.insert(id);
        }
        self.raise_epoch();
        self.epochs.assignment = self.epochs.group;
    }

    /// Moves the sender towards its target, and says whether its assignment changed.
    fn reconcile(&mut self, beat: &Heartbeat, planner: &dyn Planner) -> bool {
        let (id, epoch) = (&beat.member_id, self.epochs.assignment);
        let before = &self.members[id];
        if before.has_reached(epoch) {
            return false;
        }
        let mut member = before.clone();
        member.reconcile(epoch, beat.owned.as_ref(), self.free_for(id, planner));
        let reassigned = member.assigned != before.assigned;
        let session = self.sessions.entry(id.clone()).or_default();
        if member.revoking != before.revoking {
            session.end_rebalance();
        }
        if member != *before {
            session.note_partitions(&member);
            self.members.insert(id.clone(), member);
            self.unstored_members.insert(id.clone());
        }
        reassigned
    }

    /// The part of a member's target that no other member stands in the way of.
    fn free_for(&self, id: &str, planner: &dyn Planner) -> Partitions {
        let member = &self.members[id];
        let mut free = member.target.clone();
        for (_, other) in self.members.iter().filter(|(other, _)| *other != id) {
            planner.withhold(&mut free, member, other);
        }
        free
    }

    fn renew(&mut self, id: &str, is_behind: bool, limits: Limits, now: Instant) {
        let (member, session) = (&self.members[id], self.sessions.entry(id.into()).or_default());
        session.renew(member, is_behind || !member.revoking.is_empty(), limits, now);
    }

    fn remove(&mut self, id: &str) -> Option<Member> {
        self.sessions.remove(id);
        self.unstored_members.insert(id.into());
        self.members.remove(id)
    }

    /// Changes that no assignment has seen yet share an epoch.
    fn raise_epoch(&mut self) {
        self.epochs.group = self.epochs.assignment.next();
    }
}

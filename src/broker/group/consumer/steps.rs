//! A group as a part of the table: how it begins, and how each of its steps reaches the log.
//!
//! A group keeps its offsets when it changes its protocol.

use kafka_protocol::ResponseError;

use super::target::BySubscription;
use super::{
    Change, ConsumerGroup, Epoch, GroupError, Heartbeat, Limits, Member, Outcome, migration,
};
use crate::broker::coordinator::codec::Stored;
use crate::broker::group::budget::MEMBER_BYTES;
use crate::broker::group::classic::ClassicGroup;
use crate::broker::group::{Config, Context, Group, GroupId, Groups, Record};

impl Groups {
    pub fn consumer_heartbeat(
        &mut self,
        id: &str,
        beat: &Heartbeat,
        context: &mut Context,
    ) -> Result<Outcome, GroupError> {
        self.admit_heartbeat(id, beat, 0)?;
        self.update(id, |group, config| {
            let (planner, now) = (BySubscription(context.topics), context.now);
            let (limits, joins) =
                (Limits::of_consumers(id, config, context), beat.epoch == Epoch::JOIN);
            let mut new = match group {
                Group::Consumer(consumers) => {
                    let outcome = consumers.heartbeat(beat, &planner, limits, now)?;
                    let answer = consumers.store_and_answer(beat, outcome, context);
                    migration::downgrade(group, config, context);
                    return answer;
                }
                _ if joins && group.is_replaceable() => ConsumerGroup::new(id.into()),
                Group::Classic(_) if joins && beat.must_not_mix => {
                    let problem = "not every node can change a group's protocol; upgrade them all";
                    return Err(GroupError::InvalidRequest(problem));
                }
                Group::Classic(classic) if joins => {
                    migration::upgrade(id, classic, context.topics)?
                }
                Group::Classic(_) if !group.is_blank() => {
                    return Err(GroupError::UnknownMember(beat.member_id.clone()));
                }
                _ => return Err(GroupError::OtherKind(id.into())),
            };
            new.resume(limits, now);
            let outcome = new.heartbeat(beat, &planner, limits, now)?;
            group.retire(context);
            let answer = new.store_and_answer(beat, outcome, context);
            *group = Group::Consumer(new);
            answer
        })
    }

    /// Checks that the group exists or may be made, and that there is memory for what `beat` adds
    /// to it and for `more` bytes.
    pub fn admit_heartbeat(
        &self,
        id: &str,
        beat: &Heartbeat,
        more: usize,
    ) -> Result<(), GroupError> {
        self.check_capacity(id).map_err(|error| match error {
            ResponseError::InvalidGroupId => GroupError::LongGroupId,
            error => GroupError::OutOfMemory(error),
        })?;
        let joins = beat.epoch == Epoch::JOIN;
        if !joins && self.get(id).is_none() {
            return Err(GroupError::UnknownGroup(id.into()));
        }
        let members = self.get(id).and_then(Group::assigned_by_broker).map(ConsumerGroup::members);
        let growth = match members.and_then(|members| members.get(&beat.member_id)) {
            Some(member) if beat.epoch >= Epoch::JOIN => member.growth(beat),
            None if joins => MEMBER_BYTES + Member::default().growth(beat),
            _ => 0,
        };
        match growth + more <= self.budget.available() {
            true => Ok(()),
            false => Err(GroupError::OutOfMemory(ResponseError::GroupMaxSizeReached)),
        }
    }
}

impl Limits {
    pub fn of_consumers(id: &str, config: &Config, context: &Context) -> Limits {
        let config = config.with_own(context.topics.group_settings(id));
        Limits {
            session_timeout: config.consumer_session_timeout,
            max_size: config.consumer_max_size,
        }
    }
}

impl Group {
    /// After compaction, a member's record may come before that of the epochs, and a tombstone
    /// without what it deleted.
    pub fn replay_consumer(&mut self, id: GroupId, change: Change) {
        match (&mut *self, change) {
            (Group::Classic(_), Change::Epochs(None) | Change::Member(_, None)) => {}
            (Group::Share(group), change) => group.membership.restore(change),
            (_, Change::Epochs(None)) => *self = Group::Classic(ClassicGroup::new(id)),
            (Group::Consumer(group), change) => group.restore(change),
            (Group::Streams(group), change) => group.membership.restore(change),
            (Group::Classic(_), change) => {
                let mut group = ConsumerGroup::new(id);
                group.restore(change);
                *self = Group::Consumer(group);
            }
        }
    }
}

impl ConsumerGroup {
    pub fn on_deadline(&mut self, context: &mut Context) {
        self.expire(context.now);
        self.store(context);
    }

    pub fn write_tombstones(&self, context: &mut Context) {
        let members = self.members().keys().map(|id| Change::Member(id.clone(), None));
        members.chain([Change::Epochs(None)]).for_each(|change| context.write(self.record(change)));
    }

    pub fn store_and_answer(
        &mut self,
        beat: &Heartbeat,
        outcome: Outcome,
        context: &mut Context,
    ) -> Result<Outcome, GroupError> {
        self.store(context);
        match beat.epoch < Epoch::JOIN || self.members().contains_key(&beat.member_id) {
            true => Ok(outcome),
            false => Err(GroupError::TooLarge(context.max_write_bytes)),
        }
    }

    /// Writes what has changed. A member that no record can hold is removed.
    pub(super) fn store(&mut self, context: &mut Context) {
        let mut too_large = Vec::new();
        for change in self.take_changes() {
            let record = self.record(change);
            match &record {
                Record::Consumer { change: Change::Member(id, Some(_)), .. }
                    if record.stored_len() > context.max_write_bytes =>
                {
                    too_large.push(id.clone());
                }
                _ => context.write(record),
            }
        }
        if !too_large.is_empty() {
            too_large.iter().for_each(|id| self.evict(id));
            self.store(context);
        }
    }

    fn record(&self, change: Change) -> Record {
        Record::Consumer { group: self.id.clone(), change }
    }
}

//! A group as a part of the table: how it begins, and how each of its steps reaches the log.
//!
//! A group changes its protocol only while it has no members, and keeps its offsets.

use kafka_protocol::ResponseError;

use super::{Change, ConsumerGroup, Epoch, GroupError, Heartbeat, Member, Outcome};
use crate::broker::coordinator::codec::Stored;
use crate::broker::group::budget::MEMBER_BYTES;
use crate::broker::group::classic::ClassicGroup;
use crate::broker::group::{Context, Group, GroupId, Groups, Record};

impl Groups {
    pub fn consumer_heartbeat(
        &mut self,
        id: &str,
        beat: &Heartbeat,
        context: &mut Context,
    ) -> Result<Outcome, GroupError> {
        self.check_capacity(id).map_err(|error| match error {
            ResponseError::InvalidGroupId => GroupError::LongGroupId,
            error => GroupError::OutOfMemory(error),
        })?;
        let joins = beat.epoch == Epoch::JOIN;
        if !joins && self.get(id).is_none() {
            return Err(GroupError::UnknownGroup(id.into()));
        }
        let member = match self.get(id) {
            Some(Group::Consumer(group)) => group.members().get(&beat.member_id),
            _ => None,
        };
        let growth = match member {
            Some(member) if beat.epoch >= Epoch::JOIN => member.growth(beat),
            None if joins => MEMBER_BYTES + Member::default().growth(beat),
            _ => 0,
        };
        if growth > self.budget.available() {
            return Err(GroupError::OutOfMemory(ResponseError::GroupMaxSizeReached));
        }
        self.update(id, |group, config| {
            let (topics, now) = (context.topics, context.now);
            match group {
                Group::Consumer(group) => {
                    let outcome = group.heartbeat(beat, topics, config, now)?;
                    group.store_and_answer(beat, outcome, context)
                }
                Group::Classic(classic) if joins && classic.is_empty() => {
                    let mut new = ConsumerGroup::new(id.into());
                    let outcome = new.heartbeat(beat, topics, config, now)?;
                    classic.write_tombstone(context);
                    let answer = new.store_and_answer(beat, outcome, context);
                    *group = Group::Consumer(new);
                    answer
                }
                Group::Classic(_) => Err(GroupError::ClassicGroup(id.into())),
            }
        })
    }

    /// Converts an empty group to the classic protocol, unless it uses that already.
    pub fn make_classic(&mut self, id: &str, context: &mut Context) {
        if let Some(Group::Consumer(group)) = self.get(id) {
            self.apply(group.record(Change::Epochs(None)), context);
        }
    }
}

impl Group {
    /// After compaction, a member's record may come before that of the epochs, and a tombstone
    /// without what it deleted.
    pub fn replay_consumer(&mut self, id: GroupId, change: Change) {
        match (&mut *self, change) {
            (Group::Consumer(_), Change::Epochs(None)) => {
                *self = Group::Classic(ClassicGroup::new(id));
            }
            (Group::Consumer(group), change) => group.restore(change),
            (Group::Classic(_), Change::Epochs(None) | Change::Member(_, None)) => {}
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

    /// For an empty group, whose members have their tombstones already.
    pub fn write_tombstone(&self, context: &mut Context) {
        context.write(self.record(Change::Epochs(None)));
    }

    fn store_and_answer(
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
    fn store(&mut self, context: &mut Context) {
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

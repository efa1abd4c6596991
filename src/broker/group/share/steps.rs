//! A share group as a part of the table: its heartbeats, and the steps that reach its queues.
//!
//! It never takes another protocol, and no other group becomes one: either would lose what the
//! group has read.

use std::collections::HashSet;

use kafka_protocol::ResponseError;

use super::assignor::Sharing;
use super::queues::QUEUE_BYTES;
use super::{Change, Opened, Save, ShareGroup};
use crate::base::types::{Offset, PartitionId, TopicId};
use crate::broker::group::classic::ClassicGroup;
use crate::broker::group::consumer::{Description, Epoch, GroupError, Heartbeat, Outcome};
use crate::broker::group::{Answer, Config, Context, Group, GroupId, Groups};

impl Group {
    /// Makes a share group of a blank one.
    fn begin_sharing(&mut self, id: &str, context: &mut Context) {
        if self.is_blank() {
            let mut group = ShareGroup::new(id.into());
            group.write([Change::Exists(true)], context);
            *self = Group::Share(group);
        }
    }

    /// The record that says that it exists is written first and deleted last.
    pub fn replay_share(&mut self, id: GroupId, change: Change) {
        match (&mut *self, change) {
            (_, Change::Exists(true)) => *self = Group::Share(ShareGroup::new(id)),
            (Group::Share(_), Change::Exists(false)) => {
                *self = Group::Classic(ClassicGroup::new(id))
            }
            (Group::Share(group), change) => group.replay(change),
            _ => {}
        }
    }
}

impl Groups {
    fn share_group(&self, id: &str) -> Answer<&ShareGroup> {
        let Some(Group::Share(group)) = self.get(id) else {
            return Err(ResponseError::GroupIdNotFound);
        };
        Ok(group)
    }

    fn update_shared<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut ShareGroup, &Config) -> T,
    ) -> Answer<T> {
        self.update(id, |group, config| match group {
            Group::Share(group) => Ok(change(group, config)),
            _ => Err(ResponseError::GroupIdNotFound),
        })
    }

    pub fn share_heartbeat(
        &mut self,
        id: &str,
        beat: &Heartbeat,
        context: &mut Context,
    ) -> Result<Outcome, GroupError> {
        self.admit_heartbeat(id, beat, 0)?;
        if beat.epoch == Epoch::JOIN && self.get(id).is_none() {
            self.update(id, |group, _| group.begin_sharing(id, context));
        }
        let answer = self.update_shared(id, |group, config| {
            let (planner, limits) = (Sharing(context.topics), group.limits(config, context));
            let outcome = group.membership.heartbeat(beat, &planner, limits, context.now)?;
            group.membership.store_and_answer(beat, outcome, context)
        });
        answer.unwrap_or_else(|_| Err(GroupError::NoShareGroup(id.into())))
    }

    pub fn describe_sharers(&self, id: &str) -> Result<Description, GroupError> {
        let group = self.share_group(id).map_err(|_| match self.get(id) {
            Some(_) => GroupError::DescribedElsewhere(id.into()),
            None => GroupError::UnknownGroup(id.into()),
        })?;
        Ok(Description { state: group.listing().state, ..group.membership.describe() })
    }

    /// The partitions that the group has begun to read.
    pub fn queues(&self, id: &str) -> Answer<Vec<PartitionId>> {
        Ok(self.share_group(id)?.queues().ids().collect())
    }

    pub fn all_queues(&self) -> Vec<(GroupId, PartitionId)> {
        let of_group = |id: &GroupId| {
            Vec::from_iter(self.queues(id).into_iter().flatten().map(|it| (id.clone(), it)))
        };
        self.entries.keys().flat_map(of_group).collect()
    }

    /// Gives a queue to the leader that has chosen `token`. A new one is made only if it `creates`.
    pub fn open_queue(
        &mut self,
        id: &str,
        (partition, token): (PartitionId, u64),
        creates: bool,
        context: &mut Context,
    ) -> Answer<Opened> {
        if !self.share_group(id)?.queues().has(partition) {
            if !creates || !context.topics.has(partition) {
                return Err(ResponseError::UnknownTopicOrPartition);
            }
            self.check_room_for_queues(1)?;
        }
        self.update_shared(id, |group, _| {
            let (opened, change) = group.queues().open(partition, token, context.topics);
            group.write([change], context);
            opened
        })
    }

    /// Returns how many members share the partition.
    pub fn save_queue(
        &mut self,
        id: &str,
        partition: PartitionId,
        save: Save,
        context: &mut Context,
    ) -> Answer<usize> {
        self.update_shared(id, |group, _| {
            group.write(group.queues().save(partition, save)?, context);
            Ok(group.sharers_of(partition))
        })?
    }

    /// Makes queues start again. The group must have no members, and is made if it is missing.
    pub fn reset_queues(
        &mut self,
        id: &str,
        starts: &[(PartitionId, Offset)],
        context: &mut Context,
    ) -> Answer<()> {
        self.check_capacity(id)?;
        let is_new = |partition| !self.share_group(id).is_ok_and(|it| it.queues().has(partition));
        self.check_room_for_queues(starts.iter().filter(|(it, _)| is_new(*it)).count())?;
        if self.get(id).is_none() {
            self.update(id, |group, _| group.begin_sharing(id, context));
        }
        self.share_group(id)?.check_empty()?;
        self.update_shared(id, |group, _| {
            for (partition, start) in starts {
                group
                    .write(group.queues().reset(*partition, Some(*start), context.topics), context);
            }
        })
    }

    /// Deletes an empty group's queues of each topic, and says for each whether it had any.
    pub fn forget_topics(
        &mut self,
        id: &str,
        topics: &[TopicId],
        context: &mut Context,
    ) -> Answer<Vec<bool>> {
        self.share_group(id)?.check_empty()?;
        self.update_shared(id, |group, _| {
            let read = HashSet::<_>::from_iter(group.queues().ids().map(|it| it.topic));
            let unwanted = HashSet::<_>::from_iter(topics);
            group.delete_queues(|it| unwanted.contains(&it.topic), context);
            topics.iter().map(|topic| read.contains(topic)).collect()
        })
    }

    /// Deletes the queues of deleted topics, and says whether any are left.
    pub fn prune_queues(&mut self, id: &str, context: &mut Context) -> bool {
        let topics = context.topics;
        self.update_shared(id, |group, _| group.delete_queues(|it| !topics.has(it), context))
            == Ok(true)
    }

    fn check_room_for_queues(&self, count: usize) -> Answer<()> {
        let fits = count * QUEUE_BYTES <= self.budget.available_long_term();
        fits.then_some(()).ok_or(ResponseError::PolicyViolation)
    }
}

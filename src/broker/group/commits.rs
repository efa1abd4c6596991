//! Committing, fetching and deleting offsets.
//!
//! An offset carries its topic's id. Those of a deleted topic are therefore hidden at once, and the
//! expiry check removes them later.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::{
    Answer, Commit, Committed, Committer, Context, Group, GroupId, Groups, Record, Subscribed,
    TopicPartition, VerifiedTransaction,
};
use crate::base::record::{Outcome, Serial};
use crate::base::types::{ProducerId, Timestamp, TopicId};
use crate::broker::coordinator::codec::RECORD_OVERHEAD;

/// The most that an offset's record takes, apart from its three strings.
const FIXED_BYTES: usize = RECORD_OVERHEAD + 88;

impl Groups {
    /// Stores the offsets that can be, all together, and answers for each.
    pub fn commit(
        &mut self,
        id: &str,
        by: &Committer,
        commits: Vec<Commit>,
        context: &mut Context,
    ) -> Vec<Answer<()>> {
        let admitted = self.admit_commit(id, by, &commits, context);
        let group = self.intern(id);
        let store = |commit: Commit| {
            let topic_id = locate(&commit.partition, context)?;
            if commit.topic_id.is_some_and(|meant| meant != topic_id) {
                return Err(ResponseError::UnknownTopicId);
            }
            admitted?;
            if commit.metadata.len() > self.config.max_metadata_bytes {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            let Commit { partition, offset, leader_epoch, metadata, retention_ms, .. } = commit;
            let known = self.entries.get(id).and_then(|entry| entry.offsets.get(&partition));
            let (before, available) = match known {
                Some(_) if by.transaction.is_some() => (0, self.budget.available()),
                Some(known) => (partition.bytes_with(&known.metadata), self.budget.available()),
                None => (0, self.budget.available_long_term()),
            };
            if partition.bytes_with(&metadata) > before + available {
                return Err(ResponseError::InvalidCommitOffsetSize);
            }
            let time = context.wall_time;
            let expires = retention_ms.map(|ms| Timestamp(time.0.saturating_add(ms)));
            let committed = Committed { topic_id, offset, leader_epoch, metadata, time, expires };
            let group = group.clone();
            let record = match by.transaction {
                Some(VerifiedTransaction { producer, serial, .. }) => {
                    let offset = Some((serial, committed));
                    Record::Pending { group, partition, producer, offset }
                }
                None => {
                    self.forget_pending(&group, &partition, None, context);
                    Record::Offset { group, partition, committed: Some(committed) }
                }
            };
            self.apply(record, context);
            Ok(())
        };
        let answers = commits.into_iter().map(store).collect();
        // The first offset makes the group, which then counts too.
        self.update(id, |_, _| ());
        answers
    }

    fn admit_commit(
        &mut self,
        id: &str,
        by: &Committer,
        commits: &[Commit],
        context: &Context,
    ) -> Answer<()> {
        by.transaction.map_or(Ok(()), |transaction| self.pending.admit(transaction))?;
        self.check_capacity(id)?;
        if self.get(id).is_none() && by.generation >= 0 {
            return Err(match by.knows_member_epochs {
                true => ResponseError::GroupIdNotFound,
                false => ResponseError::IllegalGeneration,
            });
        }
        if !by.is_anonymous_producer() || self.get(id).is_some_and(Group::is_shared) {
            self.update(id, |group, _| group.admit_commit(by, commits, context))?;
        }
        let size = |commit: &Commit| {
            FIXED_BYTES + id.len() + commit.partition.topic.len() + commit.metadata.len()
        };
        match commits.iter().map(size).sum::<usize>() <= context.max_write_bytes {
            true => Ok(()),
            false => Err(ResponseError::InvalidCommitOffsetSize),
        }
    }

    /// The offsets of the `wanted` partitions in their order, or else all that the group has.
    pub fn fetch(
        &self,
        id: &str,
        wanted: Option<Vec<TopicPartition>>,
        context: &Context,
    ) -> Vec<(TopicPartition, Option<Committed>)> {
        let offsets = self.entries.get(id).map(|entry| &entry.offsets);
        let find = |partition: &TopicPartition| {
            offsets?.get(partition).filter(|it| it.is_current(partition, context.topics)).cloned()
        };
        match wanted {
            Some(wanted) => wanted.into_iter().map(|it| (it.clone(), find(&it))).collect(),
            None => (offsets.into_iter().flat_map(|offsets| offsets.keys()))
                .filter_map(|partition| Some((partition.clone(), Some(find(partition)?))))
                .collect(),
        }
    }

    /// Deletes the offsets that no member is using, and answers for each.
    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: Vec<TopicPartition>,
        context: &mut Context,
    ) -> Answer<Vec<Answer<()>>> {
        let group = self.get(id).filter(|it| !it.is_shared());
        let subscribed = group.ok_or(ResponseError::GroupIdNotFound)?.subscribed(context.topics);
        if subscribed == Subscribed::Opaque {
            return Err(ResponseError::NonEmptyGroup);
        }
        let group = self.intern(id);
        let delete = |partition: TopicPartition| {
            locate(&partition, context)?;
            if subscribed.may_include(&partition.topic) {
                return Err(ResponseError::GroupSubscribedToTopic);
            }
            self.forget_offsets(&group, vec![partition], context);
            Ok(())
        };
        Ok(partitions.into_iter().map(delete).collect())
    }

    /// Applies a transaction's marker. One without a `serial` ends whatever the producer has.
    pub fn end_transaction(
        &mut self,
        producer: ProducerId,
        outcome: Outcome,
        serial: Option<Serial>,
        context: &mut Context,
    ) {
        serial.inspect(|serial| self.pending.on_end(producer, *serial, context.now));
        for ((group, partition), (own, committed)) in self.pending.of_producer(producer) {
            if serial.is_some_and(|serial| !own.is_over_by(serial)) {
                continue;
            }
            if outcome == Outcome::Commit && serial.is_none_or(|serial| serial == own) {
                let (group, partition, committed) =
                    (group.clone(), partition.clone(), Some(committed));
                self.forget_pending(&group, &partition, Some(producer), context);
                self.apply(Record::Offset { group, partition, committed }, context);
            }
            let ended = Record::Pending { group: group.clone(), partition, producer, offset: None };
            self.apply(ended, context);
            self.update(&group, |_, _| ());
        }
    }

    /// Drops a partition's pending offsets, which a later commit has replaced. With `before`, it
    /// drops only those that were committed before that producer's.
    pub(super) fn forget_pending(
        &mut self,
        group: &GroupId,
        partition: &TopicPartition,
        before: Option<ProducerId>,
        context: &mut Context,
    ) {
        let producers = self.pending.producers_at(group, partition);
        for producer in producers.into_iter().take_while(|it| Some(*it) != before) {
            let (group, partition) = (group.clone(), partition.clone());
            self.apply(Record::Pending { group, partition, producer, offset: None }, context);
        }
    }

    /// The partitions whose offsets a transaction may yet change.
    pub fn unstable(&self, id: &str) -> BTreeSet<TopicPartition> {
        self.pending.of_group(&self.intern(id)).cloned().collect()
    }

    pub(super) fn forget_offsets(
        &mut self,
        group: &GroupId,
        partitions: Vec<TopicPartition>,
        context: &mut Context,
    ) {
        for partition in partitions {
            self.forget_pending(group, &partition, None, context);
            if self.entries.get(group).is_some_and(|it| it.offsets.contains_key(&partition)) {
                let tombstone = Record::Offset { group: group.clone(), partition, committed: None };
                self.apply(tombstone, context);
            }
        }
    }
}

fn locate(partition: &TopicPartition, context: &Context) -> Answer<TopicId> {
    let topic = context.topics.named(&partition.topic);
    let topic = topic.filter(|it| u32::try_from(partition.index).is_ok_and(|i| i < it.partitions));
    topic.map(|topic| topic.id).ok_or(ResponseError::UnknownTopicOrPartition)
}

//! The groups of one partition with their timers, and the topic that holds the groups.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;

use super::budget::GROUP_BYTES;
use super::classic::ClassicGroup;
use super::offsets::Offsets;
use super::pending::Pending;
use super::{
    Answer, Budget, Committed, Config, Context, Group, GroupId, Listing, Record, TopicPartition,
};
use crate::base::types::{OFFSETS_TOPIC, Offset};
use crate::broker::coordinator::{Coordinator, StateMachine, Topics, topic};
use crate::cluster::node::Catalog;
use crate::storage::metadata::NewTopic;

pub(super) struct Entry {
    pub group: Group,
    pub offsets: Offsets,
    /// Its place in `Groups::timers`.
    timer: Option<Instant>,
    /// What the budget has been told of it, apart from its offsets.
    bytes: usize,
}

pub struct Groups {
    pub(super) config: Arc<Config>,
    pub(super) entries: HashMap<GroupId, Entry, foldhash::fast::RandomState>,
    pub(super) budget: Budget,
    pub(super) pending: Pending,
    timers: BTreeSet<(Instant, GroupId)>,
    next_expiry: Option<Instant>,
    /// The groups that the expiry check under way has yet to finish.
    pub(super) unchecked: Vec<GroupId>,
}

impl Groups {
    pub(super) fn new(config: Arc<Config>, budget: Budget) -> Groups {
        let (entries, pending, timers, next_expiry, unchecked) = Default::default();
        Groups { config, entries, budget, pending, timers, next_expiry, unchecked }
    }

    pub fn get(&self, id: &str) -> Option<&Group> {
        self.entries.get(id).map(|entry| &entry.group)
    }

    pub fn list(&self) -> Vec<Listing> {
        self.entries.values().map(|entry| entry.group.listing()).collect()
    }

    /// Every group's offsets, in the topics that still exist.
    pub fn committed<'a>(
        &'a self,
        topics: &'a dyn Topics,
    ) -> impl Iterator<Item = (&'a GroupId, &'a TopicPartition, Offset)> {
        self.entries.iter().flat_map(move |(id, entry)| {
            let current = entry.offsets.iter().filter(move |(at, it)| it.is_current(at, topics));
            current.map(move |(partition, it)| (id, partition, it.offset))
        })
    }

    /// Deletes an empty group, with its offsets.
    pub fn delete(&mut self, id: &str, context: &mut Context) -> Answer<()> {
        let (id, entry) = self.entries.get_key_value(id).ok_or(ResponseError::GroupIdNotFound)?;
        if !entry.group.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        let partitions = entry.offsets.keys().chain(self.pending.of_group(id)).cloned().collect();
        let id = id.clone();
        self.forget_offsets(&id, partitions, context);
        if let Some(mut entry) = self.entries.remove(&id) {
            self.budget.change(entry.bytes, 0);
            entry.group.retire(context);
            entry.timer.map(|due| self.timers.remove(&(due, id)));
        }
        Ok(())
    }

    /// Whether the group exists, or can be made.
    pub(super) fn check_capacity(&self, id: &str) -> Answer<()> {
        if id.len() > i16::MAX as usize {
            return Err(ResponseError::InvalidGroupId);
        }
        let fits = GROUP_BYTES + id.len() <= self.budget.available_long_term();
        if fits || self.get(id).is_some() { Ok(()) } else { Err(ResponseError::PolicyViolation) }
    }

    /// Changes a group, and then sets its timer. A group that does not exist starts as a blank
    /// classic one, and is dropped again if it stays so. Call `check_capacity` before making one.
    pub(super) fn update<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Group, &Config) -> T,
    ) -> T {
        let (id, config) = (self.intern(id), self.config.clone());
        let is_awaited = self.pending.of_group(&id).next().is_some();
        let entry = self.entry(&id);
        let outcome = change(&mut entry.group, &config);
        let due = entry.group.next_deadline();
        let before = std::mem::replace(&mut entry.timer, due);
        let is_gone = entry.group.is_blank() && entry.offsets.is_empty() && !is_awaited;
        let bytes = if is_gone { 0 } else { GROUP_BYTES + id.len() + entry.group.bytes() };
        let counted = std::mem::replace(&mut entry.bytes, bytes);
        self.budget.change(counted, bytes);
        if is_gone {
            self.entries.remove(&id);
        }
        if before != due {
            before.map(|before| self.timers.remove(&(before, id.clone())));
            self.timers.extend(due.map(|due| (due, id)));
        }
        outcome
    }

    pub(super) fn intern(&self, id: &str) -> GroupId {
        self.entries.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone())
    }

    fn entry(&mut self, id: &GroupId) -> &mut Entry {
        self.entries.entry(id.clone()).or_insert_with(|| Entry {
            group: Group::Classic(ClassicGroup::new(id.clone())),
            offsets: Offsets::new(),
            timer: None,
            bytes: 0,
        })
    }

    /// Makes a change by replaying its record.
    pub(super) fn apply(&mut self, record: Record, context: &mut Context) {
        self.replay(record.clone());
        context.write(record);
    }
}

impl StateMachine for Groups {
    type Record = Record;

    fn replay(&mut self, record: Record) {
        match record {
            Record::Offset { group, partition, committed } => {
                let size = |it: &Committed| partition.bytes_with(&it.metadata);
                let (offsets, added) =
                    (&mut self.entry(&group).offsets, committed.as_ref().map(size));
                let replaced = match committed {
                    Some(committed) => offsets.insert(partition.clone(), committed),
                    None => offsets.remove(&partition),
                };
                self.budget.change(replaced.as_ref().map_or(0, size), added.unwrap_or(0));
            }
            Record::Pending { group, partition, producer, offset } => {
                let size = |it: &Committed| 2 * partition.bytes_with(&it.metadata);
                let added = offset.as_ref().map_or(0, |(_, committed)| size(committed));
                self.entry(&group);
                let replaced = self.pending.set(producer, (group, partition.clone()), offset);
                self.budget.change(replaced.as_ref().map_or(0, size), added);
            }
            Record::Consumer { group, change } => {
                self.entry(&group).group.replay_consumer(group, change);
            }
            Record::Topology { group, topology } => {
                self.entry(&group).group.replay_topology(group, topology);
            }
            Record::Share { group, change } => self.entry(&group).group.replay_share(group, change),
            Record::Classic { group, snapshot } => {
                self.entry(&group).group = Group::Classic(match snapshot {
                    Some(snapshot) => ClassicGroup::restore(group.clone(), snapshot),
                    None => ClassicGroup::new(group.clone()),
                });
            }
        }
    }

    fn on_loaded(&mut self, context: &mut Context) {
        for id in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.update(&id, |group, config| group.on_loaded(config, context));
        }
        self.pending.begin(context.now);
        self.next_expiry = Some(context.now + self.config.retention_check_interval);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due).into_iter().chain(self.next_expiry).min()
    }

    fn on_deadline(&mut self, context: &mut Context) {
        let due = self.timers.iter().take_while(|(due, _)| *due <= context.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.update(&id, |group, config| group.on_deadline(config, context));
        }
        if self.next_expiry.is_some_and(|due| due <= context.now) {
            let pause = self.expire(context);
            self.next_expiry = Some(context.now + pause);
        }
    }
}

pub fn offsets_topic(config: &Config) -> NewTopic {
    topic(OFFSETS_TOPIC, config.topic_partitions, config.topic_segment_bytes)
}

/// All groups together take at most about `max_bytes` of memory.
pub fn coordinator(catalog: Catalog, config: &Config, max_bytes: usize) -> Coordinator<Groups> {
    let (topic, config) = (offsets_topic(config), Arc::new(config.clone()));
    let budget = Budget::new(max_bytes);
    Coordinator::new(catalog, topic, move || Groups::new(config.clone(), budget.part()))
}

//! The surroundings of a state machine under test: topics, a clock and a log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::codec::{Decoder, Stored};
use super::{Context, StateMachine, TopicInfo, Topics};
use crate::base::types::{PartitionId, Timestamp, TopicId, TopicSettings};

pub struct Harness<M> {
    pub machine: M,
    pub catalog: FakeTopics,
    pub log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub elapsed: Duration,
    pub start: Instant,
    max_write_bytes: usize,
}

impl<M: StateMachine> Harness<M> {
    pub fn new(machine: M, max_write_bytes: usize) -> Self {
        let (catalog, log, elapsed) = Default::default();
        Harness { machine, catalog, log, elapsed, start: Instant::now(), max_write_bytes }
    }

    /// Runs a step, appends its records to the log, and releases its replies.
    pub fn step<T>(&mut self, step: impl FnOnce(&mut M, &mut Context<M::Record>) -> T) -> T {
        let time = (self.start + self.elapsed, Timestamp(self.elapsed.as_millis() as i64));
        let mut context =
            Context::new(time, &self.catalog, self.max_write_bytes, || fastrand::u64(..));
        let outcome = step(&mut self.machine, &mut context);
        let (records, replies) = context.into_effects();
        self.log.extend(records.iter().map(Stored::encode));
        replies.into_iter().for_each(|release| release());
        outcome
    }

    /// Keeps only the latest value of each key, and no tombstones. Returns how many are left.
    pub fn compact(&mut self) -> usize {
        let mut seen = std::collections::HashSet::new();
        self.log.reverse();
        self.log.retain(|(key, value)| seen.insert(key.clone()) && value.is_some());
        self.log.reverse();
        self.log.len()
    }

    /// Replaces the machine with an `empty` one that loads the log.
    pub fn reload(&mut self, empty: M) {
        self.machine = empty;
        for (key, value) in &self.log {
            let record = Stored::decode(Decoder(key), value.as_deref().map(Decoder));
            self.machine.replay(record.unwrap());
        }
        self.step(M::on_loaded);
    }

    /// Moves the clock on at once, and then runs the machine's timer if it is due.
    pub fn skip(&mut self, time: Duration) {
        self.elapsed += time;
        if self.machine.next_deadline().is_some_and(|due| due <= self.start + self.elapsed) {
            self.step(M::on_deadline);
        }
    }
}

#[derive(Default)]
pub struct FakeTopics {
    pub topics: BTreeMap<String, (TopicId, u32)>,
    groups: BTreeMap<String, TopicSettings>,
    version: u64,
}

impl FakeTopics {
    pub fn set_for_group(&mut self, group: &str, key: &str, value: &str) {
        self.version += 1;
        self.groups.entry(group.into()).or_default().insert(key.into(), value.into());
    }

    /// Creates or grows a topic. No partitions deletes it.
    pub fn set(&mut self, name: &str, partitions: u32) {
        self.version += 1;
        let id = TopicId(Uuid::from_u128(self.version.into()));
        self.topics.entry(name.into()).or_insert((id, 0)).1 = partitions;
        self.topics.retain(|_, topic| topic.1 > 0);
    }
}

impl Topics for FakeTopics {
    fn named(&self, name: &str) -> Option<TopicInfo<'_>> {
        let (name, &(id, partitions)) = self.topics.get_key_value(name)?;
        Some(TopicInfo { id, name, partitions })
    }

    fn all(&self) -> Vec<TopicInfo<'_>> {
        self.topics.keys().filter_map(|name| self.named(name)).collect()
    }

    fn has(&self, id: PartitionId) -> bool {
        self.topics.values().any(|&(topic, partitions)| topic == id.topic && id.index < partitions)
    }

    fn is_table(&self, _: TopicId) -> bool {
        false
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.topics.iter().find(|(_, topic)| topic.0 == id).map(|(name, _)| name.as_str())
    }

    fn group_settings(&self, group: &str) -> Option<&TopicSettings> {
        self.groups.get(group)
    }

    fn version(&self) -> u64 {
        self.version
    }
}

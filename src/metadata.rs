//! What exists: drives, topics and producer ids.
//!
//! This is a state machine without I/O. It changes only by applying records, live and at start-up
//! alike, and applying one cannot fail: a change is checked before it becomes a record.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::types::{DriveId, Error, Result, TopicConfig, TopicId, check_topic_name};

/// With the longest name, a partition's directory then still fits in 255 bytes.
pub const MAX_TOPIC_PARTITIONS: u32 = 100_000;
pub const MAX_PARTITIONS: usize = 1_000_000;

pub type TopicSettings = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// A data directory joins, or has a new path.
    Drive(Drive),
    Topic(Arc<Topic>),
    /// Producer ids below this one may have been issued.
    ProducerIds(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drive {
    pub id: DriveId,
    /// Where it was last seen, to name it when it is missing.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Each partition's drive, by its place in [`Metadata::drives`].
    pub drives: Vec<usize>,
    /// The settings that differ from the defaults.
    pub settings: TopicSettings,
}

/// A request for a topic.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: u32,
    pub settings: TopicSettings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    drives: Vec<Drive>,
    /// By name, with each `.` as `_`.
    topics: BTreeMap<String, Arc<Topic>>,
    next_producer_id: i64,
    /// The number of partitions on each drive.
    load: Vec<usize>,
}

impl Metadata {
    pub fn replay(changes: impl IntoIterator<Item = Change>) -> Metadata {
        let mut metadata = Metadata::default();
        changes.into_iter().for_each(|change| metadata.apply(change));
        metadata
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Drive(drive) => match self.drives.iter_mut().find(|known| known.id == drive.id)
            {
                Some(known) => *known = drive,
                None => {
                    self.drives.push(drive);
                    self.load.push(0);
                }
            },
            Change::Topic(topic) => {
                topic.drives.iter().for_each(|drive| self.load[*drive] += 1);
                self.topics.insert(topic.name.replace('.', "_"), topic);
            }
            Change::ProducerIds(next) => self.next_producer_id = next,
        }
    }

    /// The fewest records that replay to this state.
    pub fn snapshot(&self) -> Vec<Change> {
        let drives = self.drives.iter().cloned().map(Change::Drive);
        let topics = self.topics.values().cloned().map(Change::Topic);
        drives.chain(topics).chain([Change::ProducerIds(self.next_producer_id)]).collect()
    }

    pub fn drives(&self) -> &[Drive] {
        &self.drives
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Checks a request, and puts each partition on the drive that has the fewest.
    pub fn plan_topic(&self, request: NewTopic, id: TopicId) -> Result<Arc<Topic>> {
        let NewTopic { name, partitions, settings } = request;
        check_topic_name(&name)?;
        match self.topics.get(&name.replace('.', "_")).map(|topic| topic.name.clone()) {
            Some(existing) if existing == name => return Err(Error::TopicExists(name)),
            Some(existing) => return Err(Error::TopicCollision { name, existing }),
            None => {}
        }
        let room = MAX_PARTITIONS - self.load.iter().sum::<usize>();
        let most = MAX_TOPIC_PARTITIONS.min(room as u32);
        if !(1..=most).contains(&partitions) {
            return Err(Error::InvalidPartitions(format!(
                "topic {name:?} cannot have {partitions} partitions; choose from 1 to {most}"
            )));
        }
        TopicConfig::with(&settings)?;
        let mut load = self.load.clone();
        let place = |_| {
            let drive = (0..load.len()).min_by_key(|drive| load[*drive]).expect("a drive exists");
            load[drive] += 1;
            drive
        };
        Ok(Arc::new(Topic { id, name, drives: (0..partitions).map(place).collect(), settings }))
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn drive(id: u128, path: &str) -> Change {
        Change::Drive(Drive { id: DriveId(Uuid::from_u128(id)), path: path.into() })
    }

    fn create(metadata: &mut Metadata, name: &str, partitions: u32) -> Vec<usize> {
        let request = NewTopic { name: name.into(), partitions, settings: TopicSettings::new() };
        let topic = metadata.plan_topic(request, TopicId(Uuid::new_v4())).unwrap();
        metadata.apply(Change::Topic(topic.clone()));
        topic.drives.clone()
    }

    #[test]
    fn a_new_drive_takes_new_partitions_until_it_has_its_share() {
        let mut metadata = Metadata::replay([drive(1, "/a")]);
        assert_eq!(create(&mut metadata, "old", 2), [0, 0]);
        metadata.apply(drive(2, "/b"));
        assert_eq!(create(&mut metadata, "new", 4), [1, 1, 0, 1]);
    }

    #[test]
    fn a_snapshot_replays_to_the_same_state() {
        let changes = [drive(1, "/a"), drive(2, "/b"), drive(1, "/c"), Change::ProducerIds(7)];
        let mut metadata = Metadata::replay(changes);
        create(&mut metadata, "t", 3);
        assert_eq!(metadata.drives()[0].path, "/c");
        assert_eq!(Metadata::replay(metadata.snapshot()), metadata);
    }
}

//! What exists: drives, topics, their placement, producer ids, and who has access.
//!
//! This is a state machine without I/O. It changes only by applying records, live and at start-up
//! alike, and applying one cannot fail: a change is checked before it becomes a record.

mod check;
mod drives;
mod rules;
mod spread;
mod topics;
mod update;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::access::Access;
use crate::base::types::{DriveId, Error, Result, Scope, ShardId, TopicId, TopicSettings};
pub use rules::NewTopic;
use spread::Spread;
pub use topics::Topic;
use topics::Topics;
pub use update::Update;
#[cfg(feature = "broker")]
pub use {
    rules::{MAX_TOPIC_PARTITIONS, check_count, check_new_topic, collision_key},
    update::TopicUpdate,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// A data directory joins, or has a new path.
    Drive(Drive),
    /// Each shard's CPU, if it has one. Records that place every topic on them follow.
    Cores(Vec<Option<usize>>),
    /// A topic is created, or changes.
    Topic(Arc<Topic>),
    /// A topic is gone, and its files are to be removed.
    Deleting(Arc<Topic>),
    /// Its files are gone too.
    Deleted(TopicId),
    Defaults(Scope, TopicSettings),
    /// Producer ids below this one may have been issued.
    ProducerIds(i64),
    /// All users, ACLs and quotas.
    Access(Arc<Access>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drive {
    pub id: DriveId,
    /// Where it was last seen, to name it when it is missing.
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    drives: Vec<Drive>,
    topics: Topics,
    deleting: Vec<Arc<Topic>>,
    /// By [`Scope`].
    defaults: [TopicSettings; 2],
    next_producer_id: i64,
    cores: Vec<Option<usize>>,
    access: Arc<Access>,
    /// The records that have changed something, during [`Metadata::track`].
    tracked: Option<Vec<Change>>,
}

impl Metadata {
    #[cfg(feature = "broker")]
    pub fn replay(changes: impl IntoIterator<Item = Change>) -> Metadata {
        let mut metadata = Metadata::default();
        metadata.extend(changes);
        metadata
    }

    pub fn extend(&mut self, changes: impl IntoIterator<Item = Change>) {
        changes.into_iter().for_each(|change| self.apply(change))
    }

    /// Without topics, for directories whose earlier metadata is not known.
    #[cfg(feature = "broker")]
    pub fn made_offline(
        drives: impl IntoIterator<Item = Drive>,
        now: crate::base::types::Timestamp,
    ) -> Metadata {
        Metadata::replay(drives.into_iter().map(Change::Drive).chain([
            // The next start spreads the partitions over its own cores.
            Change::Cores(vec![None]),
            // Ids are issued by counting, which never catches up with the clock in microseconds.
            Change::ProducerIds(now.0.saturating_mul(1000)),
        ]))
    }

    /// Runs `change`, and also returns the records that lead from the old state to the new one.
    pub fn track<T>(&mut self, change: impl FnOnce(&mut Metadata) -> T) -> (T, Vec<Change>) {
        self.tracked = Some(Vec::new());
        (change(self), self.tracked.take().unwrap_or_default())
    }

    fn has(&self, change: &Change) -> bool {
        match change {
            Change::Drive(drive) => self.drives.contains(drive),
            Change::Cores(cores) => self.cores == *cores,
            Change::Topic(topic) => self.topics.named(&topic.name) == Some(topic),
            Change::Deleting(_) | Change::Deleted(_) => false,
            Change::Defaults(scope, settings) => self.defaults(*scope) == settings,
            Change::ProducerIds(next) => self.next_producer_id == *next,
            Change::Access(access) => Arc::ptr_eq(&self.access, access) || self.access == *access,
        }
    }

    pub fn apply(&mut self, change: Change) {
        if self.has(&change) {
            return;
        }
        self.tracked.iter_mut().for_each(|tracked| tracked.push(change.clone()));
        match change {
            Change::Drive(drive) => match self.drives.iter_mut().find(|known| known.id == drive.id)
            {
                Some(known) => *known = drive,
                None => self.drives.push(drive),
            },
            Change::Cores(cores) => self.cores = cores,
            Change::Topic(topic) => self.topics.insert(topic),
            Change::Deleting(topic) => {
                self.topics.remove(&topic.name);
                self.deleting.push(topic);
            }
            Change::Deleted(id) => self.deleting.retain(|topic| topic.id != id),
            Change::Defaults(scope, settings) => self.defaults[scope as usize] = settings,
            Change::ProducerIds(next) => self.next_producer_id = next,
            Change::Access(access) => self.access = access,
        }
    }

    /// The fewest records that replay to this state.
    pub fn snapshot(&self) -> Vec<Change> {
        let drives = self.drives.iter().cloned().map(Change::Drive);
        let topics = self.topics().cloned().map(Change::Topic);
        let rest = [Change::Cores(self.cores.clone()), Change::ProducerIds(self.next_producer_id)];
        let defaults =
            [Scope::Cluster, Scope::Broker].map(|s| Change::Defaults(s, self.defaults(s).clone()));
        let deleting = self.deleting.iter().cloned().map(Change::Deleting);
        let access = (!self.access.is_empty()).then(|| Change::Access(self.access.clone()));
        drives.chain(rest).chain(defaults).chain(access).chain(deleting).chain(topics).collect()
    }

    pub fn drives(&self) -> &[Drive] {
        &self.drives
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.iter()
    }

    pub fn topic(&self, id: TopicId) -> Result<&Topic> {
        let found = self.topics.get(id);
        found.map(|topic| &**topic).ok_or_else(|| Error::UnknownTopic { topic: id.0.to_string() })
    }

    pub fn deleting(&self) -> &[Arc<Topic>] {
        &self.deleting
    }

    pub fn defaults(&self, scope: Scope) -> &TopicSettings {
        &self.defaults[scope as usize]
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    #[cfg(feature = "broker")]
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// The records for a start on `cores`: none if they are those of the last start. Otherwise a
    /// pin holds if its CPU is still used, and all other partitions are spread again.
    pub fn plan_cores(&self, cores: &[Option<usize>]) -> Vec<Change> {
        if cores == self.cores {
            return Vec::new();
        }
        let mut spread = Spread::new(self.drives.len(), cores.len());
        let mut topics: Vec<_> = self.topics().map(|topic| Topic::clone(topic)).collect();
        for Topic { drives, shards, pinned, .. } in &mut topics {
            pinned.retain(|&index| {
                let (index, cpu) = (index as usize, self.cores[shards[index as usize].0]);
                let Some(shard) = cores.iter().position(|core| *core == cpu) else { return false };
                shards[index] = ShardId(shard);
                spread.count(drives[index], shards[index], 1);
                true
            });
        }
        for Topic { drives, shards, pinned, unplaced, .. } in &mut topics {
            for index in (0..shards.len()).filter(|index| !pinned.contains(&(*index as u32))) {
                let is_placed = !unplaced.contains(&(index as u32));
                shards[index] = if is_placed { spread.add(drives[index]) } else { ShardId(0) };
            }
        }
        let topics = topics.into_iter().map(|topic| Change::Topic(topic.into()));
        [Change::Cores(cores.to_vec())].into_iter().chain(topics).collect()
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::base::types::PartitionId;

    fn drive(id: u128, path: &str) -> Change {
        Change::Drive(Drive { id: DriveId(Uuid::from_u128(id)), path: path.into() })
    }

    fn create(metadata: &mut Metadata, name: &str, partitions: u32) -> Arc<Topic> {
        let request = NewTopic { name: name.into(), partitions, settings: TopicSettings::new() };
        metadata.create_topics([(request, TopicId(Uuid::new_v4()))], &[]).unwrap().remove(0)
    }

    fn start_on(metadata: &mut Metadata, cpus: &[usize]) {
        let cores: Vec<_> = cpus.iter().copied().map(Some).collect();
        metadata.extend(metadata.plan_cores(&cores));
    }

    fn shards(metadata: &Metadata) -> Vec<usize> {
        metadata.topics().flat_map(|topic| &topic.shards).map(|shard| shard.0).collect()
    }

    #[test]
    fn a_new_drive_takes_new_partitions_until_it_has_its_share() {
        let mut metadata = Metadata::replay([drive(1, "/a"), Change::Cores(vec![None])]);
        assert_eq!(create(&mut metadata, "old", 2).drives, [0, 0]);
        metadata.apply(drive(2, "/b"));
        assert_eq!(create(&mut metadata, "new", 4).drives, [1, 1, 0, 1]);
    }

    #[test]
    fn partitions_spread_evenly_over_shards_across_topics() {
        let mut metadata = Metadata::replay([drive(1, "/a")]);
        start_on(&mut metadata, &[0, 1, 2]);
        for (name, partitions) in [("a", 1), ("b", 1), ("c", 4)] {
            create(&mut metadata, name, partitions);
        }
        assert_eq!(shards(&metadata), [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn a_move_lasts_on_the_same_cores_and_a_pin_as_long_as_its_cpu() {
        let mut metadata = Metadata::replay([drive(1, "/a")]);
        start_on(&mut metadata, &[4, 5]);
        let topic = create(&mut metadata, "t", 3).id;
        let orders = [(0, true), (2, false)]
            .map(|(index, pin)| (PartitionId { topic, index }, ShardId(1), pin));
        metadata.place(orders).unwrap();

        start_on(&mut metadata, &[4, 5]);
        assert_eq!(shards(&metadata), [1, 1, 1]);
        start_on(&mut metadata, &[3, 4, 5]);
        assert_eq!(shards(&metadata), [2, 0, 1]);
        start_on(&mut metadata, &[3, 4]);
        assert_eq!(shards(&metadata), [0, 1, 0]);
    }

    #[test]
    fn only_records_that_change_something_are_tracked() {
        let mut metadata = Metadata::replay([drive(1, "/a"), Change::Cores(vec![None])]);
        let (old, mut copy) = (create(&mut metadata, "old", 1), metadata.clone());

        let (new, changes) = metadata.track(|it| {
            it.extend([drive(1, "/a"), Change::Topic(old), Change::ProducerIds(0)]);
            create(it, "new", 2)
        });

        assert_eq!(changes, [Change::Topic(new)]);
        copy.extend(changes);
        assert_eq!(copy, metadata);
    }

    #[test]
    fn a_snapshot_replays_to_the_same_state() {
        let changes = [drive(1, "/a"), drive(2, "/b"), drive(1, "/c"), Change::ProducerIds(7)];
        let mut metadata = Metadata::replay(changes);
        start_on(&mut metadata, &[0]);
        create(&mut metadata, "t", 3);
        assert_eq!(metadata.drives()[0].path, "/c");
        assert_eq!(Metadata::replay(metadata.snapshot()), metadata);
    }
}

//! The share groups at the snapshot point, without their members.

use std::collections::BTreeMap;

use crate::base::types::{PartitionId, TopicId};
use crate::broker::group::share::Change;
use crate::broker::group::{GroupId, Record};

/// The latest change of each key. That of the group itself sorts first, where it must be stored.
#[derive(Default)]
pub struct ShareGroups(BTreeMap<(GroupId, Vec<u8>), Change>);

impl ShareGroups {
    pub fn take(&mut self, group: GroupId, change: Change) {
        let mut key = Vec::new();
        match change.encode(&mut key) {
            Some(_) => self.0.insert((group, key), change),
            None => self.0.remove(&(group, key)),
        };
    }

    pub fn count(&self) -> usize {
        self.0.values().filter(|it| matches!(it, Change::Exists(_))).count()
    }

    /// The records for a backup, in which topics have `new_ids`.
    pub fn records(&self, new_ids: &BTreeMap<TopicId, TopicId>) -> Vec<(GroupId, Record)> {
        let record = |((group, _), change): (&(GroupId, _), &Change)| {
            let mut change = change.clone();
            if let Change::Head(PartitionId { topic, .. }, _)
            | Change::Bucket(PartitionId { topic, .. }, ..) = &mut change
            {
                *topic = *new_ids.get(topic)?;
            }
            Some((group.clone(), Record::Share { group: group.clone(), change }))
        };
        self.0.iter().filter_map(record).collect()
    }
}

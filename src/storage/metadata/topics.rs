//! The topics of one node, by name and by id, and how many partitions each drive and shard has.
//!
//! A copy shares all that it does not change, so changing one topic takes no longer among many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

use super::rules::collision_key;
use super::spread::Spread;
use crate::base::types::{ShardId, TopicId, TopicSettings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Each partition's drive, by its place in [`Metadata::drives`].
    pub drives: Vec<usize>,
    /// Each partition's shard.
    pub shards: Vec<ShardId>,
    /// The partitions that stay on their CPU.
    pub pinned: BTreeSet<u32>,
    /// The partitions that only other nodes have held. Their drive and shard mean nothing.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unplaced: BTreeSet<u32>,
    /// For a partition that is changing its drive, the drive with the copy that does not count.
    /// That copy is removed when the move ends, or else at the next start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub strays: BTreeMap<u32, usize>,
    /// The settings that differ from the defaults.
    pub settings: TopicSettings,
}

impl Topic {
    /// Each drive that may have a directory of a partition, with that partition.
    pub fn directories(&self) -> impl Iterator<Item = (u32, usize)> {
        (0..).zip(self.drives.iter().copied()).chain(self.strays.iter().map(|(it, at)| (*it, *at)))
    }

    /// The drive and the shard of each partition that has them.
    pub(super) fn places(&self) -> impl Iterator<Item = (usize, ShardId)> {
        let all = (0..).zip(self.drives.iter().copied().zip(self.shards.iter().copied()));
        all.filter(|(index, _)| !self.unplaced.contains(index)).map(|(_, place)| place)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topics {
    /// By [`collision_key`].
    by_name: RedBlackTreeMapSync<Arc<str>, Arc<Topic>>,
    by_id: RedBlackTreeMapSync<TopicId, Arc<Topic>>,
    placed: BTreeMap<(usize, ShardId), usize>,
}

impl Topics {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// The topic that has this name, or one that collides with it.
    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(&*collision_key(name))
    }

    pub fn insert(&mut self, topic: Arc<Topic>) {
        self.remove(&topic.name);
        topic.places().for_each(|place| *self.placed.entry(place).or_default() += 1);
        self.by_id.insert_mut(topic.id, topic.clone());
        self.by_name.insert_mut(collision_key(&topic.name).into(), topic);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(old) = self.named(name).cloned() else { return };
        old.places().for_each(|place| *self.placed.entry(place).or_default() -= 1);
        self.placed.retain(|_, count| *count > 0);
        self.by_id.remove_mut(&old.id);
        self.by_name.remove_mut(&*collision_key(name));
    }

    pub fn spread(&self, drives: usize, shards: usize) -> Spread {
        let mut spread = Spread::new(drives, shards);
        self.placed.iter().for_each(|(&(drive, shard), &count)| spread.count(drive, shard, count));
        spread
    }
}

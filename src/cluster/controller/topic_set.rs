//! The cluster's topics, by id and by name.
//!
//! A copy shares all that it does not change, so changing one topic takes no longer among many.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

use super::image::{Assignment, Topic};
use crate::base::types::{TopicId, TopicSettings};
use crate::storage::metadata::collision_key;

type Stored = BTreeMap<TopicId, Arc<Topic>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct TopicSet {
    by_id: RedBlackTreeMapSync<TopicId, Arc<Topic>>,
    /// By [`collision_key`].
    ids: RedBlackTreeMapSync<String, TopicId>,
    partition_count: usize,
}

impl TopicSet {
    /// The topic that has this name, or one that collides with it.
    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_id.get(self.ids.get(&*collision_key(name))?)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(super) fn insert(&mut self, topic: Arc<Topic>) {
        self.remove(topic.id);
        self.partition_count += topic.partitions.len();
        self.ids.insert_mut(collision_key(&topic.name).into(), topic.id);
        self.by_id.insert_mut(topic.id, topic);
    }

    pub(super) fn remove(&mut self, id: TopicId) {
        let Some(old) = self.by_id.get(&id) else { return };
        self.partition_count -= old.partitions.len();
        self.ids.remove_mut(&*collision_key(&old.name));
        self.by_id.remove_mut(&id);
    }

    pub(super) fn settings_mut(&mut self, id: TopicId) -> Option<&mut TopicSettings> {
        Some(&mut Arc::make_mut(self.by_id.get_mut(&id)?).settings)
    }

    pub(super) fn partitions_mut(&mut self, id: TopicId) -> &mut [Arc<Assignment>] {
        self.by_id.get_mut(&id).map_or(&mut [], |topic| &mut Arc::make_mut(topic).partitions)
    }
}

impl Deref for TopicSet {
    type Target = RedBlackTreeMapSync<TopicId, Arc<Topic>>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl From<Stored> for TopicSet {
    fn from(stored: Stored) -> TopicSet {
        let mut topics = TopicSet::default();
        stored.into_values().for_each(|topic| topics.insert(topic));
        topics
    }
}

impl From<TopicSet> for Stored {
    fn from(topics: TopicSet) -> Stored {
        topics.values().map(|topic| (topic.id, topic.clone())).collect()
    }
}

//! A coordinator's own topic, and what its machines may know of the others.

use crate::base::types::{PartitionId, TopicId, TopicSettings};
use crate::runtime::shard::{Route, Routes};
use crate::storage::metadata::NewTopic;

/// A classic group is one record, with every member's subscription and assignment.
const MAX_BATCH_BYTES: u64 = 8 << 20;

pub fn topic(name: &str, partitions: u32, segment_bytes: u64) -> NewTopic {
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("segment.bytes", segment_bytes.to_string()),
        ("max.message.bytes", MAX_BATCH_BYTES.to_string()),
    ];
    let settings = settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    NewTopic { name: name.to_owned(), partitions, settings }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicInfo<'a> {
    pub id: TopicId,
    pub name: &'a str,
    pub partitions: u32,
}

/// The topics that exist now, and the settings of groups.
pub trait Topics {
    fn named(&self, name: &str) -> Option<TopicInfo<'_>>;

    fn all(&self) -> Vec<TopicInfo<'_>>;

    fn has(&self, id: PartitionId) -> bool;

    fn is_table(&self, id: TopicId) -> bool;

    fn name_of(&self, id: TopicId) -> Option<&str>;

    fn group_settings(&self, group: &str) -> Option<&TopicSettings>;

    /// Changes whenever any of that does. It means nothing after a restart.
    fn version(&self) -> u64;
}

impl Topics for Routes {
    fn named(&self, name: &str) -> Option<TopicInfo<'_>> {
        self.by_name(name).map(|route| describe(route))
    }

    fn all(&self) -> Vec<TopicInfo<'_>> {
        self.sorted().into_iter().map(|route| describe(route)).collect()
    }

    fn has(&self, id: PartitionId) -> bool {
        self.placement(id).is_ok()
    }

    fn is_table(&self, id: TopicId) -> bool {
        self.by_id(id).is_some_and(|route| route.config.table)
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.by_id(id).map(|route| &*route.name)
    }

    fn group_settings(&self, group: &str) -> Option<&TopicSettings> {
        self.access.groups.get(group)
    }

    fn version(&self) -> u64 {
        self.version
    }
}

fn describe(route: &Route) -> TopicInfo<'_> {
    TopicInfo { id: route.id, name: &route.name, partitions: route.partitions.len() as u32 }
}

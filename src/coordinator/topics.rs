//! What a state machine may know of the topics.

use crate::shard::{Route, Routes};
use crate::types::TopicId;
pub use crate::types::{OFFSETS_TOPIC, is_internal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicInfo<'a> {
    pub id: TopicId,
    pub name: &'a str,
    pub partitions: u32,
}

/// The topics that exist now.
pub trait Topics {
    fn named(&self, name: &str) -> Option<TopicInfo<'_>>;

    fn all(&self) -> Vec<TopicInfo<'_>>;

    /// Changes whenever a topic does. It means nothing after a restart.
    fn version(&self) -> u64;
}

impl Topics for Routes {
    fn named(&self, name: &str) -> Option<TopicInfo<'_>> {
        self.by_name(name).map(|route| describe(route))
    }

    fn all(&self) -> Vec<TopicInfo<'_>> {
        self.sorted().into_iter().map(|route| describe(route)).collect()
    }

    fn version(&self) -> u64 {
        self.version
    }
}

fn describe(route: &Route) -> TopicInfo<'_> {
    TopicInfo { id: route.id, name: &route.name, partitions: route.partitions.len() as u32 }
}

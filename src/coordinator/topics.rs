//! What a state machine may know of the topics, and which of them are the coordinators' own.

use crate::shard::{Route, Routes};
use crate::types::TopicId;

/// The topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Whether a coordinator owns the topic. Clients may read it, and nothing else.
pub fn is_internal(topic: &str) -> bool {
    topic == OFFSETS_TOPIC
}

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

//! The topic that holds the groups, and their coordinator.

use std::sync::Arc;

use super::{Budget, Config, Groups};
use crate::cluster::Catalog;
use crate::coordinator::{Coordinator, OFFSETS_TOPIC};
use crate::metadata::NewTopic;

/// A classic group is one record, with every member's subscription and assignment.
const MAX_BATCH_BYTES: u64 = 8 << 20;

pub fn offsets_topic(config: &Config) -> NewTopic {
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("segment.bytes", config.topic_segment_bytes.to_string()),
        ("max.message.bytes", MAX_BATCH_BYTES.to_string()),
    ];
    NewTopic {
        name: OFFSETS_TOPIC.to_owned(),
        partitions: config.topic_partitions,
        settings: settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
    }
}

/// All groups together take at most about `max_bytes` of memory.
pub fn coordinator(catalog: Catalog, config: &Config, max_bytes: usize) -> Coordinator<Groups> {
    let (topic, config) = (offsets_topic(config), Arc::new(config.clone()));
    let budget = Budget::new(max_bytes);
    Coordinator::new(catalog, topic, move || Groups::new(config.clone(), budget.part()))
}

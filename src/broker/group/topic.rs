//! The topic that holds the groups, and their coordinator.

use std::sync::Arc;

use super::{Budget, Config, Groups};
use crate::base::types::OFFSETS_TOPIC;
use crate::broker::coordinator::{Coordinator, topic};
use crate::cluster::node::Catalog;
use crate::storage::metadata::NewTopic;

pub fn offsets_topic(config: &Config) -> NewTopic {
    topic(OFFSETS_TOPIC, config.topic_partitions, config.topic_segment_bytes)
}

/// All groups together take at most about `max_bytes` of memory.
pub fn coordinator(catalog: Catalog, config: &Config, max_bytes: usize) -> Coordinator<Groups> {
    let (topic, config) = (offsets_topic(config), Arc::new(config.clone()));
    let budget = Budget::new(max_bytes);
    Coordinator::new(catalog, topic, move || Groups::new(config.clone(), budget.part()))
}

//! The settings of consumer groups and of their offsets.

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSettings {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub initial_rebalance_delay: Duration,
    pub max_size: usize,
    /// These three are for the groups whose partitions the broker assigns.
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub consumer_max_size: usize,
    /// The memory of all groups and offsets, or `None` to derive it from the broker's.
    pub max_bytes: Option<u64>,
    pub max_metadata_bytes: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    /// These two hold when the offsets' topic is created.
    pub topic_partitions: u32,
    pub topic_segment_bytes: u64,
}

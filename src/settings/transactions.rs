//! The settings of transactions.

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransactionSettings {
    pub max_timeout: Duration,
    pub id_expiration: Duration,
    /// The memory of all transactional ids, or `None` to derive it from the broker's.
    pub max_bytes: Option<u64>,
    /// These two hold when the transactions' topic is created.
    pub topic_partitions: u32,
    pub topic_segment_bytes: u64,
}

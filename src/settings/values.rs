//! The values of a broker's settings, as the rest of the broker reads them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::error::Origins;
use super::{ClusterSettings, HostPort, Listener, SecuritySettings};
use crate::runtime::io::IoBackend;

/// The checked settings of one broker. `docs/reference/configuration.md` describes each.
///
/// `default` gives zeros, to be assigned over. A broker's defaults are [`Settings::standard`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// At least one.
    pub data_dirs: Vec<PathBuf>,
    /// Whether the data directory is removed when the broker ends.
    pub ephemeral: bool,
    /// At least one, with distinct names.
    pub listeners: Vec<Listener>,
    /// Where metrics and health checks are served, if anywhere.
    pub metrics_listen: Option<HostPort>,
    pub redis_listen: Option<HostPort>,
    pub redis_topic: String,
    pub node_id: i32,
    pub cluster: ClusterSettings,
    pub security: SecuritySettings,
    pub tier: super::TierSettings,
    pub stall_deadline: Duration,
    /// CPU ids, or `None` for all that the process may use.
    pub cores: Option<Vec<usize>>,
    /// The memory budget in bytes, or `None` to derive it from the machine.
    pub memory: Option<u64>,
    /// The cap on each data directory.
    pub data_max_bytes: Option<u64>,
    pub data_reserve_bytes: Option<u64>,
    pub allow_missing_drives: bool,
    pub data_dirs_record: Option<PathBuf>,
    /// The bound on the journals of one data directory.
    pub journal_max_bytes: Option<u64>,
    /// Consecutive appends of at least this size skip the journal.
    pub journal_bypass_bytes: Option<usize>,
    /// `None` for one on each core.
    pub shards: Option<usize>,
    /// `None` for the best that works.
    pub io_backend: Option<IoBackend>,
    pub queue_depth: usize,
    pub spin: Duration,
    pub move_connections: bool,
    pub num_partitions: u32,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub socket_request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub connections_max_idle: Duration,
    pub max_connections: usize,
    pub max_connections_per_ip: usize,
    pub max_connections_overrides: Vec<(std::net::IpAddr, usize)>,
    pub producer_id_expiration: Duration,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub retention_check_interval: Duration,
    pub cleaner_backoff: Duration,
    pub scrub_rate: u64,
    pub scrub_interval: Duration,
    /// The broker-wide defaults that were set, under their topic names, with values as Kafka
    /// writes them: plain bytes and milliseconds.
    pub topic_defaults: BTreeMap<String, String>,
    /// Each key that a source set, with its plain value. Secrets are left out.
    pub given: BTreeMap<&'static str, String>,
    pub origins: Origins,
}

impl Settings {
    /// Where other nodes reach this one, if it is in a cluster.
    pub fn peer_address(&self) -> Option<&HostPort> {
        self.cluster.peers.get(&self.node_id).or(self.cluster.listen.as_ref())
    }
}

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
    pub streams_session_timeout: Duration,
    pub streams_heartbeat_interval: Duration,
    pub streams_initial_rebalance_delay: Duration,
    pub streams_standbys: usize,
    pub streams_max_size: usize,
    pub share: super::ShareSettings,
    /// The memory of all groups and offsets, or `None` to derive it from the broker's.
    pub max_bytes: Option<u64>,
    pub max_metadata_bytes: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    /// These two apply when the offsets' topic is created.
    pub topic_partitions: u32,
    pub topic_segment_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransactionSettings {
    pub max_timeout: Duration,
    pub id_expiration: Duration,
    /// The memory of all transactional ids, or `None` to derive it from the broker's.
    pub max_bytes: Option<u64>,
    /// These two apply when the transactions' topic is created.
    pub topic_partitions: u32,
    pub topic_segment_bytes: u64,
}

impl Settings {
    /// The bound on the journals of each data directory, when there are this many `shards`.
    pub fn journal_bytes(&self, shards: usize) -> u64 {
        self.journal_max_bytes.unwrap_or((shards.max(4) as u64) * (256 << 20))
    }
}

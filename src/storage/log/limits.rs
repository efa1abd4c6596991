//! One shard's share of the engine's memory and descriptors.

use std::cell::Cell;
use std::time::Duration;

use crate::base::types::Timestamp;
use crate::runtime::io;

/// It has a fixed seed, so that a simulation can be replayed.
pub type Hasher = foldhash::fast::FixedState;

/// How long a partition or a descriptor goes unused before it is deactivated or closed.
pub const IDLE: Duration = Duration::from_secs(10);

pub struct Limits {
    /// For bytes that are not yet in a segment, on each drive.
    pub dirty_bytes: usize,
    pub tail_cache_bytes: usize,
    pub read_ahead_bytes: usize,
    pub index_cache_bytes: usize,
    /// For the keys of one pass of compaction.
    pub compaction_bytes: usize,
    pub descriptors: usize,
    pub queue_depth: usize,
    pub drives: usize,
    /// Whether partitions wait to be given a role by a cluster.
    pub replicated: bool,
    #[cfg(feature = "broker")]
    pub stall_deadline: Duration,
    /// A run of appends this long goes straight to its segment. With `None`, the drive decides.
    pub bypass_bytes: Option<usize>,
    pub producer_expiration: Duration,
    /// In milliseconds, if it has been set at run time.
    pub changed_expiration: Cell<Option<i64>>,
    /// For the producers that are in memory.
    pub producer_bytes: usize,
    /// For the batches that are being read for one of their records.
    pub lookup_bytes: usize,
    /// The default of `file.delete.delay.ms`.
    pub delete_delay: Duration,
    /// How full the caches of tables are, from 0 to 100.
    pub tables_percent: Cell<usize>,
}

impl Limits {
    pub fn reads_in_flight(&self) -> usize {
        (self.descriptors / 4).max(2).min(self.queue_depth)
    }

    pub fn writes_per_drive(&self) -> usize {
        (self.descriptors / 4 / self.drives).max(2).min(self.queue_depth)
    }

    /// Tables' caches take up to two thirds of the shares for unflushed bytes and the tail cache.
    pub fn left_by_tables(&self, share: usize) -> usize {
        share - share / 150 * self.tables_percent.get().min(100)
    }

    /// Producers that have not written since this time are forgotten.
    pub fn producer_horizon(&self) -> Timestamp {
        let usual = self.producer_expiration.as_millis() as i64;
        Timestamp(io::wall_time().0.saturating_sub(self.changed_expiration.get().unwrap_or(usual)))
    }
}

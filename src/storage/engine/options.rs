//! How an engine is opened, and how its budgets are shared out.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::types::units::format_size;
use crate::base::types::{Error, Result, TopicConfig, TopicSettings};
use crate::runtime::io::{BLOCK, IoBackend};
use crate::storage::journal::Shape;
use crate::storage::log::Limits;
use crate::storage::volume::Budget;

const MAX_SHARDS: usize = 1024;
const MAX_DRIVES: usize = 128;
/// Tests use less, to be short of memory often.
const MIN_SHARD_MEMORY: u64 = if cfg!(any(test, fuzzing)) { 256 << 10 } else { 4 << 20 };
const MIN_CAP: u64 = if cfg!(test) { 1 << 20 } else { 16 << 20 };

/// How to open an [`Engine`](super::Engine).
///
/// The defaults suit an engine inside another program: one unpinned shard, 64 MiB of memory, at
/// most 64 MiB of journal and about 64 descriptors.
///
/// ```
/// use corelog::{Options, Wait};
/// # let (first, second) = (tempfile::tempdir_in(".")?, tempfile::tempdir_in(".")?);
///
/// let engine = Options::new(&first).data_dir(&second).shards(2).memory(256 << 20).open().wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) data_dirs: Vec<PathBuf>,
    /// Each shard's CPU, if it has one.
    pub(crate) cpus: Vec<Option<usize>>,
    pub(crate) memory: u64,
    pub(crate) journal_bytes: u64,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) kept_free: Option<u64>,
    /// Whether the engine opens while a drive that it has used is missing.
    pub(crate) allow_missing_drives: bool,
    pub(crate) replicated: bool,
    /// Whether the data need not outlast the process, so that it may be on tmpfs.
    pub(crate) ephemeral: bool,
    /// `None` for the best that works.
    pub(crate) io_backend: Option<IoBackend>,
    /// A write or a shard that takes longer than this counts as failed, until it goes on.
    #[cfg(feature = "broker")]
    pub(crate) stall_deadline: Duration,
    pub(crate) bypass_bytes: Option<usize>,
    pub(crate) queue_depth: usize,
    pub(crate) spin: Duration,
    pub(crate) descriptors: usize,
    /// The part of `memory` that the program takes before it has any work.
    pub(crate) program_bytes: u64,
    /// The part of `memory` that the shards leave to the object tier.
    pub(crate) tier_bytes: u64,
    pub(crate) producer_expiration: Duration,
    pub(crate) retention_interval: Duration,
    pub(crate) compaction_backoff: Duration,
    pub(crate) scrub_rate: u64,
    pub(crate) scrub_interval: Duration,
    pub(crate) topic_defaults: TopicSettings,
}

impl Options {
    /// Options for an engine that stores in `data_dir`, which is created if it is missing.
    pub fn new(data_dir: impl AsRef<Path>) -> Options {
        Options {
            data_dirs: vec![data_dir.as_ref().into()],
            cpus: vec![None],
            memory: 64 << 20,
            journal_bytes: 64 << 20,
            max_bytes: None,
            kept_free: None,
            allow_missing_drives: false,
            replicated: false,
            ephemeral: false,
            io_backend: None,
            #[cfg(feature = "broker")]
            stall_deadline: Duration::from_secs(10),
            bypass_bytes: None,
            queue_depth: 64,
            spin: Duration::ZERO,
            descriptors: 64,
            program_bytes: 0,
            tier_bytes: 0,
            producer_expiration: Duration::from_secs(24 * 60 * 60),
            retention_interval: Duration::from_secs(60),
            compaction_backoff: Duration::from_secs(15),
            scrub_rate: 16 << 20,
            scrub_interval: Duration::from_secs(7 * 24 * 60 * 60),
            topic_defaults: TopicSettings::from([("retention.ms".into(), "-1".into())]),
        }
    }

    /// Adds a directory on another drive. Every later opening must list it too, in any order.
    pub fn data_dir(mut self, dir: impl AsRef<Path>) -> Options {
        self.data_dirs.push(dir.as_ref().into());
        self
    }

    /// Runs `count` shards, on threads that are not pinned. It may differ from one opening to the
    /// next.
    pub fn shards(mut self, count: usize) -> Options {
        self.cpus = vec![None; count.min(MAX_SHARDS + 1)];
        self
    }

    /// Runs one shard pinned to each of these CPUs, in place of [`Options::shards`].
    ///
    /// ```
    /// # use corelog::Options;
    /// let options = Options::new("data").cores([2, 3]);
    /// ```
    pub fn cores(mut self, cpus: impl IntoIterator<Item = usize>) -> Options {
        self.cpus = cpus.into_iter().take(MAX_SHARDS + 1).map(Some).collect();
        self
    }

    /// Sets the budget for buffers and caches, over all shards. Each needs at least 4 MiB.
    pub fn memory(mut self, bytes: u64) -> Options {
        self.memory = bytes;
        self
    }

    /// Bounds the journals of each directory. Small appends to many partitions are faster with
    /// more, and recovery is faster with less.
    ///
    /// ```
    /// # use corelog::Options;
    /// let options = Options::new("data").journal_max_bytes(256 << 20);
    /// ```
    pub fn journal_max_bytes(mut self, bytes: u64) -> Options {
        self.journal_bytes = bytes;
        self
    }

    /// Caps each directory, journals included: at least 16 MiB. Appends that would pass the cap
    /// fail with [`Error::Full`], as they do when the drive is nearly full.
    ///
    /// ```
    /// # use corelog::Options;
    /// let options = Options::new("data").data_max_bytes(10 << 30);
    /// ```
    pub fn data_max_bytes(mut self, bytes: u64) -> Options {
        self.max_bytes = Some(bytes);
        self
    }

    /// Sets the size from which a run of appends goes straight to its segment: at least 8 KiB. By
    /// default it follows the drive's speed.
    #[cfg(feature = "broker")]
    pub(crate) fn bypass_bytes(mut self, bytes: impl Into<Option<usize>>) -> Options {
        self.bypass_bytes = bytes.into();
        self
    }

    /// Bounds the segment reads, and again the segment writes, that a shard has in flight: 64 by
    /// default, and fewer if descriptors are short.
    #[cfg(feature = "broker")]
    pub(crate) fn queue_depth(mut self, depth: usize) -> Options {
        self.queue_depth = depth;
        self
    }

    /// Uses this back end, or fails to open. By default the engine uses io_uring, and epoll where
    /// that is blocked. [`IoBackend`] has an example.
    pub fn io_backend(mut self, backend: IoBackend) -> Options {
        self.io_backend = Some(backend);
        self
    }

    /// Makes an idle shard poll for this long before it sleeps. That lowers latency and costs CPU.
    /// By default it polls only while requests follow their answers within 100 µs.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use corelog::Options;
    /// let options = Options::new("data").spin(Duration::from_micros(50));
    /// ```
    pub fn spin(mut self, spin: Duration) -> Options {
        self.spin = spin;
        self
    }

    /// Sets how many bytes a second, over all shards, are read in the background to find damage:
    /// 16 MiB by default. 0 turns this scrub off.
    ///
    /// ```
    /// # use corelog::Options;
    /// let options = Options::new("data").scrub_rate(4 << 20);
    /// ```
    pub fn scrub_rate(mut self, bytes_per_second: u64) -> Options {
        self.scrub_rate = bytes_per_second;
        self
    }

    /// Sets the time from the start of one pass of the scrub to the next: 7 days by default, and
    /// from 1 ms to 365 days. The first starts 10 minutes after opening, or sooner if this is less.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use corelog::Options;
    /// let options = Options::new("data").scrub_interval(Duration::from_secs(24 * 60 * 60));
    /// ```
    pub fn scrub_interval(mut self, interval: Duration) -> Options {
        self.scrub_interval = interval;
        self
    }

    /// What an engine that has the process to itself takes. The rest are for connections.
    #[cfg(feature = "broker")]
    pub(crate) fn broker_descriptors() -> usize {
        crate::runtime::io::system::open_file_limit().min(1 << 20) as usize / 4
    }

    pub(crate) fn check(&self) -> Result<()> {
        let invalid = |problem: String| Err(Error::InvalidSetting { problem });
        let (shards, least) = (self.cpus.len(), self.cpus.len() as u64 * MIN_SHARD_MEMORY);
        if !(1..=MAX_SHARDS).contains(&shards) {
            return invalid(format!("an engine has from 1 to {MAX_SHARDS} shards"));
        }
        if self.data_dirs.len() > MAX_DRIVES {
            return invalid(format!("an engine has at most {MAX_DRIVES} data directories"));
        }
        if self.memory < least {
            let (memory, least) = (format_size(self.memory), format_size(least));
            return invalid(format!(
                "{memory} of memory is too little for {shards} cores; give at least {least}"
            ));
        }
        if self.bypass_bytes.is_some_and(|bytes| bytes < 2 * BLOCK) {
            return invalid("the journal's bypass size is too small; use at least 8KiB".into());
        }
        let least = MIN_CAP.max(8 * Shape::new(0, shards).max_bytes() * shards as u64);
        if self.max_bytes.is_some_and(|max| max < least) {
            let least = format_size(least);
            return invalid(format!(
                "the cap on a data directory is too small; use at least {least}"
            ));
        }
        if self.queue_depth == 0 {
            return invalid("the queue depth is 0; use at least 1".into());
        }
        if !(1..=365 * 24 * 60 * 60 * 1000).contains(&self.scrub_interval.as_millis()) {
            return invalid("the scrub's interval is out of range; use 1 ms to 365 days".into());
        }
        TopicConfig::with(&self.topic_defaults)?;
        crate::runtime::shard::check_cpus(&self.cpus.iter().flatten().copied().collect::<Vec<_>>())
    }

    /// A share, in hundredths, of one shard's memory. The shares below leave 4 for bookkeeping.
    pub(crate) fn share(&self, percent: usize) -> usize {
        ((self.memory - self.tier_bytes) / self.cpus.len() as u64 / 100) as usize * percent
    }

    pub(super) fn limits(&self) -> Limits {
        let program = (self.program_bytes as usize / self.cpus.len()).min(self.share(20));
        Limits {
            dirty_bytes: (self.share(40) - self.replica_bytes() - program / 3 * 2)
                / self.data_dirs.len(),
            tail_cache_bytes: self.share(10) - program / 6,
            compaction_bytes: self.share(3),
            read_ahead_bytes: self.share(10) - program / 6,
            index_cache_bytes: self.share(3),
            descriptors: self.descriptors / self.cpus.len(),
            bypass_bytes: self.bypass_bytes,
            queue_depth: self.queue_depth,
            drives: self.data_dirs.len(),
            replicated: self.replicated,
            #[cfg(feature = "broker")]
            stall_deadline: self.stall_deadline,
            tables_percent: Default::default(),
            producer_expiration: self.producer_expiration,
            changed_expiration: Default::default(),
            producer_bytes: self.share(4),
            lookup_bytes: self.share(5).min(u32::MAX as usize),
            delete_delay: TopicConfig::with(&self.topic_defaults).unwrap_or_default().delete_delay,
        }
    }

    /// What one shard gives to appends that are not acknowledged yet, and again to read results.
    pub(crate) fn transit_bytes(&self) -> usize {
        self.share(15).min(u32::MAX as usize)
    }

    /// What one shard gives to batches from leaders that are not durable yet.
    pub(crate) fn replica_bytes(&self) -> usize {
        if self.replicated { self.share(6).min(u32::MAX as usize) } else { 0 }
    }

    pub(super) fn journal_shape(&self) -> Shape {
        let most = self.max_bytes.map_or(u64::MAX, |max| max / 8);
        Shape::new(self.journal_bytes.min(most), self.cpus.len())
    }

    pub(super) fn budget(&self) -> Budget {
        Budget {
            max_bytes: self.max_bytes,
            journal_bytes: self.journal_shape().max_bytes() * self.cpus.len() as u64,
            kept_free: self.kept_free,
            least_reserve: (self.memory / 16).min(16 << 20),
        }
    }
}

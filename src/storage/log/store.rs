//! What the partitions of one shard share: their limits, and caches within them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Partition;
use super::damage::KnownDamage;
use super::extents::Extents;
use super::index::IndexCache;
use crate::base::metrics::Metrics;
use crate::base::types::{FilePosition, Offset, Timestamp};
use crate::runtime::io::{self, File, Signal};

/// How long a partition or a descriptor goes unused before it is put away.
pub const IDLE: Duration = Duration::from_secs(10);

/// One shard's share of the engine's resources.
#[derive(Clone, Debug)]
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
    pub stall_deadline: Duration,
    /// A run of appends this long goes straight to its segment.
    pub bypass_bytes: usize,
    pub producer_expiration: Duration,
    /// For the producers that are in memory.
    pub producer_bytes: usize,
    /// For the batches that are being read for one of their records.
    pub lookup_bytes: usize,
    /// The default of `file.delete.delay.ms`.
    pub delete_delay: Duration,
}

impl Limits {
    fn in_flight(&self) -> usize {
        (self.descriptors / 4).max(2).min(self.queue_depth)
    }

    pub(super) fn writes_per_drive(&self) -> usize {
        (self.descriptors / 4 / self.drives).max(2).min(self.queue_depth)
    }
}

/// Names a segment's contents in the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentKey {
    /// Unique to a partition, and changed when it is cut or leaves the shard.
    pub layout: u64,
    pub base: Offset,
    pub rewrites: u32,
}

pub type Holds = Rc<RefCell<BTreeSet<u64>>>;
pub type Hasher = foldhash::fast::FixedState;

/// A clean part of a tail, which is dropped in its turn.
struct Cached {
    partition: Weak<Partition>,
    segment: SegmentKey,
    end: FilePosition,
    bytes: usize,
}

pub struct Store {
    pub(super) limits: Limits,
    pub(super) metrics: Arc<Metrics>,
    pub(super) indexes: RefCell<IndexCache>,
    pub(super) extents: Extents,
    pub(super) damage: RefCell<KnownDamage>,
    files: RefCell<LruCache<SegmentKey, (File, Instant), Hasher>>,
    /// Each read or write in flight may hold a descriptor that the cache has dropped.
    reads: Semaphore,
    tail_cache: RefCell<VecDeque<Cached>>,
    tail_cache_bytes: Cell<usize>,
    /// How full the caches of tables are, from 0 to 100.
    pub(super) tables_percent: Cell<usize>,
    layouts: Cell<u64>,
    /// The backups for which nothing is committed at the moment.
    pub holds: Holds,
    lookups: Semaphore,
    /// How many more producers may come into memory before `crowded` is notified.
    producer_room: Cell<usize>,
    crowded: Signal,
}

impl Store {
    pub fn new(limits: Limits, metrics: Arc<Metrics>) -> Rc<Store> {
        let in_flight = limits.in_flight();
        let cached_files = limits.descriptors.saturating_sub(2 * in_flight).max(2);
        let store = Rc::new(Store {
            damage: RefCell::new(KnownDamage::new(metrics.clone(), limits.replicated)),
            metrics,
            indexes: RefCell::new(IndexCache::new(limits.index_cache_bytes)),
            extents: Extents::new(limits.read_ahead_bytes),
            files: RefCell::new(LruCache::with_hasher(cached_files, Hasher::default())),
            reads: Semaphore::new(in_flight),
            tail_cache: RefCell::default(),
            tail_cache_bytes: Cell::new(0),
            tables_percent: Cell::new(0),
            layouts: Cell::new(0),
            holds: Holds::default(),
            lookups: Semaphore::new(limits.lookup_bytes),
            producer_room: Cell::new(0),
            crowded: Signal::default(),
            limits,
        });
        io::spawn(store.clone().sweep());
        store
    }

    /// Tables' caches take up to two thirds of the shares for unflushed bytes and the tail cache.
    pub(super) fn left_by_tables(&self, share: usize) -> usize {
        share - share / 150 * self.tables_percent.get()
    }

    async fn sweep(self: Rc<Self>) {
        loop {
            io::sleep(Duration::from_secs(1)).await;
            self.extents.expire();
            let mut files = self.files.borrow_mut();
            while files.iter().next().is_some_and(|(_, (_, used))| io::now() - *used >= IDLE) {
                files.remove_lru();
            }
        }
    }

    pub(super) fn new_layout(&self) -> u64 {
        self.layouts.replace(self.layouts.get() + 1)
    }

    /// Producers that have not written since this time are forgotten.
    pub(super) fn producer_horizon(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0.saturating_sub(self.limits.producer_expiration.as_millis() as i64))
    }

    /// How many producers fit in their memory. One counts for each partition that it writes to.
    pub fn producer_share(&self) -> usize {
        self.limits.producer_bytes / super::producers::BYTES_EACH
    }

    pub async fn until_producers_added(&self, count: usize) {
        self.producer_room.set(count);
        self.crowded.until(|| self.producer_room.get() == 0).await
    }

    pub(super) fn on_producer_added(&self) {
        if self.producer_room.replace(self.producer_room.get().saturating_sub(1)) == 1 {
            self.crowded.notify();
        }
    }

    /// A lookup of more than all the memory for lookups runs alone.
    pub(super) async fn lookup_memory(&self, bytes: usize) -> SemaphorePermit<'_> {
        let permits = bytes.min(self.limits.lookup_bytes) as u32;
        self.lookups.acquire_many(permits).await.expect("the semaphore stays open")
    }

    pub(super) async fn read_slot(&self) -> SemaphorePermit<'_> {
        self.reads.acquire().await.expect("the semaphore stays open")
    }

    pub(super) fn cached_file(&self, segment: SegmentKey) -> Option<File> {
        let mut files = self.files.borrow_mut();
        let (file, used) = files.get_mut(&segment)?;
        *used = io::now();
        Some(file.clone())
    }

    pub(super) fn cache_file(&self, segment: SegmentKey, file: File) {
        self.files.borrow_mut().insert(segment, (file, io::now()));
    }

    /// Drops what is cached of a segment that has left its log, so that its space is freed.
    pub(super) fn forget(&self, segment: SegmentKey) {
        self.files.borrow_mut().remove(&segment);
        self.indexes.borrow_mut().remove(segment);
        self.damage.borrow_mut().forget(segment);
    }

    /// Has the next read open a segment anew, in case its file has been replaced.
    pub(super) fn close_file(&self, segment: SegmentKey) {
        self.files.borrow_mut().remove(&segment);
    }

    /// Keeps the `bytes` of a tail that have just become clean, in place of the oldest kept.
    pub(super) fn cache_tail(
        &self,
        partition: &Rc<Partition>,
        segment: SegmentKey,
        end: FilePosition,
        bytes: usize,
    ) {
        let mut cache = self.tail_cache.borrow_mut();
        cache.push_back(Cached { partition: Rc::downgrade(partition), segment, end, bytes });
        self.tail_cache_bytes.set(self.tail_cache_bytes.get() + bytes);
        while self.tail_cache_bytes.get() > self.left_by_tables(self.limits.tail_cache_bytes)
            && let Some(oldest) = cache.pop_front()
        {
            self.tail_cache_bytes.set(self.tail_cache_bytes.get() - oldest.bytes);
            if let Some(partition) = oldest.partition.upgrade() {
                partition.evict_tail(oldest.segment, oldest.end);
            }
        }
    }
}

//! What the partitions of one shard share: caches, and the permits that bound their reads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::cache::{Evict, IndexCache, ReadAhead, Rereads, TailCache};
use super::integrity::KnownDamage;
use super::limits::Hasher;
use super::limits::{IDLE, Limits};
use super::remote::Remote;
use super::state::{BYTES_EACH, SegmentKey};
use crate::base::metrics::Metrics;
use crate::base::types::FilePosition;
use crate::runtime::io::{self, File, Signal};

pub struct Resources {
    pub limits: Rc<Limits>,
    pub metrics: Arc<Metrics>,
    pub remote: Remote,
    pub indexes: RefCell<IndexCache>,
    pub read_ahead: ReadAhead,
    tails: RefCell<TailCache>,
    pub rereads: RefCell<Rereads>,
    pub damage: RefCell<KnownDamage>,
    /// The backups for which nothing is committed at the moment.
    pub pauses: RefCell<BTreeSet<u64>>,
    files: RefCell<LruCache<SegmentKey, (File, Instant), Hasher>>,
    /// Each read or write in flight may hold a descriptor that the cache has dropped.
    reads: Semaphore,
    layouts: Cell<u64>,
    lookups: Semaphore,
    /// How many more producers may come into memory before `crowded` is notified.
    producers_left: Cell<usize>,
    crowded: Signal,
}

impl Resources {
    pub fn new(limits: Limits, metrics: Arc<Metrics>, remote: Remote) -> Rc<Resources> {
        let in_flight = limits.reads_in_flight();
        let cached_files = limits.descriptors.saturating_sub(2 * in_flight).max(2);
        let resources = Rc::new(Resources {
            damage: RefCell::new(KnownDamage::new(metrics.clone(), limits.replicated)),
            metrics,
            remote,
            indexes: RefCell::new(IndexCache::new(limits.index_cache_bytes)),
            read_ahead: ReadAhead::new(limits.read_ahead_bytes),
            tails: RefCell::default(),
            rereads: RefCell::default(),
            pauses: RefCell::default(),
            files: RefCell::new(LruCache::with_hasher(cached_files, Hasher::default())),
            reads: Semaphore::new(in_flight),
            layouts: Cell::new(0),
            lookups: Semaphore::new(limits.lookup_bytes),
            producers_left: Cell::new(0),
            crowded: Signal::default(),
            limits: limits.into(),
        });
        io::spawn(resources.clone().sweep());
        resources
    }

    async fn sweep(self: Rc<Self>) {
        loop {
            io::sleep(Duration::from_secs(1)).await;
            self.read_ahead.expire();
            self.rereads.borrow_mut().shrink(self.reread_bytes());
            let mut files = self.files.borrow_mut();
            while files.iter().next().is_some_and(|(_, (_, used))| io::now() - *used >= IDLE) {
                files.remove_lru();
            }
        }
    }

    /// As [`TailCache::add`].
    pub(super) fn cache_tail(
        &self,
        owner: Weak<dyn Evict>,
        end: (SegmentKey, FilePosition),
        bytes: usize,
    ) {
        let limit = self.limits.left_by_tables(self.limits.tail_cache_bytes);
        self.tails.borrow_mut().add(owner, end, bytes, limit);
        self.rereads.borrow_mut().shrink(self.reread_bytes());
    }

    /// What the tails leave of their cache.
    pub(super) fn reread_bytes(&self) -> usize {
        let share = self.limits.left_by_tables(self.limits.tail_cache_bytes);
        share.saturating_sub(self.tails.borrow().bytes())
    }

    pub(super) fn new_layout(&self) -> u64 {
        self.layouts.replace(self.layouts.get() + 1)
    }

    /// How many producers fit in their memory. One counts for each partition that it writes to.
    pub fn producer_share(&self) -> usize {
        self.limits.producer_bytes / BYTES_EACH
    }

    pub async fn until_producers_added(&self, count: usize) {
        self.producers_left.set(count);
        self.crowded.until(|| self.producers_left.get() == 0).await
    }

    pub(super) fn on_producer_added(&self) {
        if self.producers_left.replace(self.producers_left.get().saturating_sub(1)) == 1 {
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
}

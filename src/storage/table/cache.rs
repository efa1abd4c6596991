//! The memory that one shard's tables share.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use hashlink::LruCache;

use super::block::Summary;
use super::values::Values;
use crate::base::metrics::Metrics;
use crate::base::record::StoredRecord;
use crate::base::types::Offset;
use crate::runtime::io::File;
use crate::storage::log::Pieces;

/// What an item takes in a cache, apart from its own bytes.
const OVERHEAD: usize = 128;
/// However many tables there are, each may gather this much before it writes a run.
const LEAST_RECENT_BYTES: usize = if cfg!(test) { 1 << 10 } else { 32 << 10 };
/// A hash map of more would hold the core up when it grows.
const MOST_RECENT_BYTES: usize = 32 << 20;

/// An LRU cache, bounded by the total size of its items.
pub(super) struct Cache<K, V> {
    items: RefCell<LruCache<K, (V, usize), foldhash::fast::FixedState>>,
    bytes: Cell<usize>,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    fn new() -> Self {
        Cache {
            items: LruCache::with_hasher(usize::MAX, Default::default()).into(),
            bytes: Cell::new(0),
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.items.borrow_mut().get(key).map(|(value, _)| value.clone())
    }

    fn insert(&self, key: K, value: V, bytes: usize, limit: usize) {
        let replaced = self.items.borrow_mut().insert(key, (value, bytes));
        self.bytes.set(self.bytes.get() + bytes - replaced.map_or(0, |(_, bytes)| bytes));
        self.shrink_to(limit);
    }

    pub fn remove(&self, key: &K) {
        let removed = self.items.borrow_mut().remove(key);
        self.bytes.set(self.bytes.get() - removed.map_or(0, |(_, bytes)| bytes));
    }

    fn shrink_to(&self, limit: usize) {
        while self.bytes.get() > limit
            && let Some((_, (_, bytes))) = self.items.borrow_mut().remove_lru()
        {
            self.bytes.set(self.bytes.get() - bytes);
        }
    }
}

/// A run's id, and a position in its file.
type Part = (u64, u64);

pub struct Caches {
    /// A hundredth of the shard's memory.
    percent: usize,
    most_files: usize,
    pub(super) metrics: Arc<Metrics>,
    pub(super) tables: Cell<usize>,
    pub(super) summaries: Cache<Part, Rc<Summary>>,
    pub(super) blocks: Cache<Part, Bytes>,
    /// By the id of their map, and their number.
    pub(super) slots: Cache<Part, Rc<Pieces>>,
    /// Keyed by the index's generation, within which an offset always has the same record.
    pub(super) records: Cache<(u64, Offset), Rc<StoredRecord>>,
    pub(super) values: Values,
    pub(super) files: Cache<u64, File>,
    /// Each merge holds a section of each of its runs.
    pub(super) merges: tokio::sync::Semaphore,
    /// Writing a slot holds a part of a segment.
    pub(super) mapping: tokio::sync::Semaphore,
}

impl Caches {
    const RECENT: usize = 4;
    const INDEX: usize = 17;
    const MAPS: usize = 4;
    const VALUES: usize = 3;
    const RECORDS: usize = 2;

    pub fn new(percent: usize, most_files: usize, metrics: Arc<Metrics>) -> Rc<Caches> {
        Rc::new(Caches {
            percent,
            most_files,
            metrics,
            tables: Cell::new(0),
            summaries: Cache::new(),
            blocks: Cache::new(),
            records: Cache::new(),
            values: Values::new(Caches::VALUES * percent),
            files: Cache::new(),
            merges: tokio::sync::Semaphore::new(2),
            slots: Cache::new(),
            mapping: tokio::sync::Semaphore::new(1),
        })
    }

    /// What a table gathers in memory before it writes a run. It gathers as much again meanwhile.
    pub(super) fn recent_bytes(&self) -> usize {
        let share = Caches::RECENT * self.percent / 2 / self.tables.get().max(1);
        share.clamp(LEAST_RECENT_BYTES, MOST_RECENT_BYTES)
    }

    /// How full the largest caches are, from 0 to 100.
    pub(super) fn fullness(&self) -> usize {
        let bytes = self.summaries.bytes.get()
            + self.slots.bytes.get()
            + self.blocks.bytes.get()
            + self.records.bytes.get();
        100 * bytes / ((Caches::INDEX + Caches::RECORDS) * self.percent).max(1)
    }

    /// Summaries and maps save far more than blocks, so blocks get what those leave.
    fn block_budget(&self) -> usize {
        (Caches::INDEX * self.percent)
            .saturating_sub(self.summaries.bytes.get() + self.slots.bytes.get())
            .max(self.percent)
    }

    pub(super) fn put_summary(&self, part: Part, summary: Rc<Summary>) {
        let bytes = OVERHEAD + summary.memory();
        self.summaries.insert(part, summary, bytes, (Caches::INDEX - 1) * self.percent);
        self.blocks.shrink_to(self.block_budget());
    }

    pub(super) fn put_slot(&self, part: Part, pieces: Rc<Pieces>) {
        let bytes = OVERHEAD + pieces.list.len();
        self.slots.insert(part, pieces, bytes, Caches::MAPS * self.percent);
        self.blocks.shrink_to(self.block_budget());
    }

    pub(super) fn put_block(&self, part: Part, block: Bytes) {
        let bytes = OVERHEAD + block.len();
        self.blocks.insert(part, block, bytes, self.block_budget());
    }

    /// The record must own its bytes.
    pub(super) fn put_record(&self, generation: u64, record: Rc<StoredRecord>) {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers: usize =
            record.headers.iter().map(|it| OVERHEAD + it.name.len() + len(&it.value)).sum();
        let bytes = 2 * OVERHEAD + len(&record.key) + len(&record.value) + headers;
        self.records.insert(
            (generation, record.offset),
            record,
            bytes,
            Caches::RECORDS * self.percent,
        );
    }

    pub(super) fn put_file(&self, run: u64, file: File) {
        self.files.insert(run, file, 1, self.most_files);
    }
}

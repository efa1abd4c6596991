//! A segment's sparse index, by offset and by time.
//!
//! The index file is only a cache: it is never synced, each entry has its own checksum, and entries
//! may be missing or in any order. A search that walks over a gap adds what belongs there, and
//! the scrub rewrites a file that is wrong in any way. Each entry names its segment, so another
//! segment's entries count as damaged.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use super::SegmentSet;
use crate::base::types::{DiskError, FilePosition, Offset, Result};
use crate::runtime::io::{self, Access, Buffer, File, file};
use crate::storage::log::cache::{INDEX_ENTRY_LEN, IndexCache, IndexEntry, Seal, merge_entries};
use crate::storage::log::context::Context;
use crate::storage::log::files::index_path;
use crate::storage::log::state::{Segment, SegmentKey};

/// The entries that the active segment gathers before they are saved.
const UNSAVED: usize = 128;
/// More of a file is not read. It is the index of a segment of 16 GiB.
const MAX_FILE: usize = 16 << 20;

pub struct SegmentIndex {
    context: Rc<Context>,
    segments: Rc<SegmentSet>,
    /// The active segment's entries that are not in its index file yet.
    recent: RefCell<Vec<IndexEntry>>,
    is_locked: Cell<bool>,
}

/// The right to use a partition's index files, which one task has at a time.
pub struct IndexLock<'a>(&'a SegmentIndex);

impl Drop for IndexLock<'_> {
    fn drop(&mut self) {
        self.0.is_locked.set(false);
        self.0.context.notify();
    }
}

impl SegmentIndex {
    pub fn new(context: Rc<Context>, segments: Rc<SegmentSet>) -> SegmentIndex {
        SegmentIndex { context, segments, recent: RefCell::default(), is_locked: Cell::new(false) }
    }

    fn cache(&self) -> RefMut<'_, IndexCache> {
        self.context.resources.indexes.borrow_mut()
    }

    fn is_active(&self, segment: SegmentKey) -> bool {
        self.segments.active_key() == segment
    }

    pub(super) fn push(&self, entry: IndexEntry) {
        self.recent.borrow_mut().push(entry);
    }

    /// Sets the unsaved entries, when another segment has become the active one.
    pub fn reset(&self, entries: Vec<IndexEntry>) {
        self.recent.replace(entries);
    }

    pub async fn lock(&self) -> IndexLock<'_> {
        self.context.wait(|| !self.is_locked.replace(true)).await;
        IndexLock(self)
    }

    /// The last entry that is `before` the place sought, or the segment's start.
    pub async fn look_up(
        &self,
        segment: SegmentKey,
        before: impl Fn(&IndexEntry) -> bool,
    ) -> IndexEntry {
        // Entries rebuilt after damage overstate their time, so the times may be out of order.
        let last = |entries: &[IndexEntry]| {
            entries[..entries.partition_point(&before)].last().copied().filter(&before)
        };
        let recent = || last(&self.recent.borrow()).filter(|_| self.is_active(segment));
        let cached = || self.cache().get(segment).map(last);
        let found = match recent().map(Some).or_else(cached) {
            Some(found) => found,
            None => {
                let _lock = self.lock().await;
                if cached().is_none() {
                    let (entries, is_clean) = self.load(segment).await;
                    if !is_clean && self.segments.check_holds(segment).is_ok() {
                        self.rewrite(segment, &entries).await;
                    }
                    self.cache().insert(segment, entries);
                }
                cached().flatten()
            }
        };
        found.unwrap_or(IndexEntry::start_of(segment.base))
    }

    /// The first entry after `offset`, as far as the index is in memory.
    pub fn entry_after(&self, segment: SegmentKey, offset: Offset) -> Option<IndexEntry> {
        let first = |entries: &[IndexEntry]| {
            entries.get(entries.partition_point(|it| it.offset <= offset)).copied()
        };
        let cached = self.cache().get(segment).and_then(first);
        cached.or_else(|| first(&self.recent.borrow()).filter(|_| self.is_active(segment)))
    }

    fn seal(&self, segment: SegmentKey) -> Seal {
        Seal::new(self.context.id, segment.base, segment.rewrites)
    }

    /// As [`Seal::decode_file`].
    async fn load(&self, segment: SegmentKey) -> (Vec<IndexEntry>, bool) {
        let _slot = self.context.resources.read_slot().await;
        let read = async {
            let path = index_path(&self.context.directory, segment.base);
            let file = File::open(&path, Access::Buffered).await?;
            file.read(0, MAX_FILE.min(file.size().await? as usize)).await
        };
        match read.await {
            Ok(contents) => self.seal(segment).decode_file(&contents),
            Err(error) => (Vec::new(), error.kind() == std::io::ErrorKind::NotFound),
        }
    }

    pub fn save_if_due(self: &Rc<Self>) {
        if self.recent.borrow().len() >= UNSAVED && !self.is_locked.get() {
            let index = self.clone();
            io::spawn(async move { index.save().await });
        }
    }

    /// Moves the recent entries to the index file: those of committed batches, as others may
    /// never exist.
    pub async fn save(&self) {
        let _lock = self.lock().await;
        let active = self.segments.durable().active;
        let count = self.recent.borrow().partition_point(|entry| entry.position < active.end);
        let (segment, entries) =
            (self.segments.key(&active), self.recent.borrow()[..count].to_vec());
        self.append(segment, &entries).await;
        if self.is_active(segment) {
            self.recent.replace_with(|recent| recent.split_off(count));
        }
    }

    async fn append(&self, segment: SegmentKey, entries: &[IndexEntry]) {
        if entries.is_empty() {
            return;
        }
        let written: Result<(), DiskError> = async {
            let _slot = self.context.resources.read_slot().await;
            let mut encoded = Buffer::new(entries.len() * INDEX_ENTRY_LEN);
            let seal = self.seal(segment);
            entries.iter().for_each(|entry| entry.encode(seal, &mut encoded));
            let file =
                File::create(&index_path(&self.context.directory, segment.base), Access::Buffered)
                    .await?;
            let end = file.size().await? / INDEX_ENTRY_LEN as u64 * INDEX_ENTRY_LEN as u64;
            file.write(end, vec![encoded.freeze()]).await
        }
        .await;
        if let Err(error) = written {
            tracing::debug!("an index will be rebuilt: {error}");
        }
        let mut cache = self.cache();
        if let Some(mut cached) = cache.remove(segment) {
            merge_entries(&mut cached, entries);
            cache.insert(segment, cached);
        }
    }

    /// Durably removes the index of a segment that is about to be truncated to `kept`, and returns
    /// the entries that still hold. Nothing is saved while the lock is held.
    pub async fn withdraw(&self, kept: Segment) -> Result<(IndexLock<'_>, Vec<IndexEntry>)> {
        let lock = self.lock().await;
        let (mut entries, _) = self.load(self.segments.key(&kept)).await;
        entries.retain(|entry| entry.position < kept.end);
        self.remove(kept.base).await?;
        Ok((lock, entries))
    }

    pub async fn remove(&self, base: Offset) -> Result<()> {
        file::remove(&index_path(&self.context.directory, base)).await?;
        Ok(file::sync_directory(&self.context.directory).await?)
    }

    /// Replaces the file. The caller has the lock.
    async fn rewrite(&self, segment: SegmentKey, entries: &[IndexEntry]) {
        let path = index_path(&self.context.directory, segment.base);
        if let Err(error) = file::remove(&path).await {
            return tracing::warn!("a faulty index stays: {error}");
        }
        tracing::info!("{} is damaged or incomplete, and is being rebuilt", path.display());
        self.context.resources.metrics.index_rebuilds.add(1);
        self.cache().remove(segment);
        self.append(segment, entries).await;
    }

    /// Makes the file agree with the entries that a scrub `found` before `end`. Unless the segment
    /// `is_whole`, the file knows more than the scrub, and only gains entries.
    pub async fn reconcile(
        &self,
        segment: SegmentKey,
        end: FilePosition,
        mut found: Vec<IndexEntry>,
        is_whole: bool,
    ) {
        let _lock = self.lock().await;
        let (stored, is_clean) = self.load(segment).await;
        let (limit, unsaved) = match self.is_active(segment) {
            true => {
                (self.segments.active().end, self.recent.borrow().first().map(|it| it.position))
            }
            false => (self.segments.holding(segment.base).end, None),
        };
        let is_stored = |at| stored.binary_search_by_key(&at, |entry| entry.position).is_ok();
        found.retain(|it| unsaved.is_none_or(|from| it.position < from) || is_stored(it.position));
        let stands =
            |entry: &&IndexEntry| entry.position < limit && (entry.position >= end || !is_whole);
        let mut wanted: Vec<_> = stored.iter().filter(stands).copied().collect();
        merge_entries(&mut wanted, &found);
        if (wanted != stored || !is_clean) && self.segments.check_holds(segment).is_ok() {
            self.rewrite(segment, &wanted).await;
        }
    }

    /// Fills a gap that a search has walked over, unless the segment has changed or gone.
    pub async fn fill_gap(&self, segment: SegmentKey, entries: &[IndexEntry]) {
        let _lock = self.lock().await;
        if self.segments.check_holds(segment).is_ok() {
            self.append(segment, entries).await;
        }
    }
}

//! A segment's sparse index, by offset and by time.
//!
//! The index file is only a cache: it is never synced, each entry has its own checksum, and entries
//! may be missing or in any order. A search that walks over a gap adds what belongs there, and
//! the scrub rewrites a file that is wrong in any way. Each entry names its segment, so another
//! segment's entries count as damaged.

use std::rc::Rc;

use bytes::BufMut;
use hashlink::LruCache;

use super::check::Boundary;
use super::codec::Fields;
use super::index_path;
use super::partition::{Inner, Partition};
use super::state::Segment;
use super::store::{Hasher, SegmentKey};
use crate::base::record::BatchHeader;
use crate::base::types::{DiskError, FilePosition, Offset, PartitionId, Result, Timestamp};
use crate::runtime::io::{self, Access, Buffer, File, file};

/// A batch has an entry if it crosses a multiple of this position.
pub const INTERVAL: usize = 32 << 10;
const VERSION: u32 = 2;
pub const ENTRY_LEN: usize = 32;
/// The entries that the active segment gathers before they are saved.
const UNSAVED: usize = 128;
/// More of a file is not read. It is the index of a segment of 16 GiB.
const MAX_FILE: usize = 16 << 20;

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub offset: Offset,
    pub position: FilePosition,
    /// The latest timestamp in the segment before the batch.
    pub earlier_max: Timestamp,
}

impl IndexEntry {
    pub fn start_of(base: Offset) -> IndexEntry {
        IndexEntry { offset: base, position: FilePosition(0), earlier_max: Timestamp::NONE }
    }

    pub fn boundary(&self) -> Boundary {
        Boundary { position: self.position, offset: self.offset }
    }

    fn encode(&self, seal: Seal, out: &mut Buffer) {
        let mut entry = [0; ENTRY_LEN - 4];
        let mut fields = &mut entry[..];
        fields.put_u32(seal.0);
        fields.put_i64(self.offset.0);
        fields.put_u64(self.position.0);
        fields.put_i64(self.earlier_max.0);
        out.extend(&entry);
        out.extend(&crc_fast::crc32_iscsi(&entry).to_be_bytes());
    }

    /// An entry that matches its checksum, whichever segment it is of.
    pub fn decode(bytes: &[u8]) -> Option<IndexEntry> {
        let mut fields = Fields(bytes);
        let (_seal, offset) = (fields.u32()?, fields.offset()?);
        let entry =
            IndexEntry { offset, position: fields.position()?, earlier_max: fields.timestamp()? };
        let whole = fields.u32()? == crc_fast::crc32_iscsi(&bytes[..ENTRY_LEN - 4]);
        whole.then_some(entry)
    }
}

/// The first field of an entry, which ties it to this format and to one version of one segment.
#[derive(Clone, Copy)]
struct Seal(u32);

impl Seal {
    fn new(partition: PartitionId, base: Offset, rewrites: u32) -> Seal {
        let mut identity = partition.topic.0.as_bytes().to_vec();
        identity.put_u32(partition.index);
        identity.put_i64(base.0);
        identity.put_u32(rewrites);
        identity.put_u32(VERSION);
        Seal(crc_fast::crc32_iscsi(&identity))
    }
}

/// The good entries of an index file, in order, and whether it has nothing else.
fn decode_file(contents: &[u8], seal: Seal) -> (Vec<IndexEntry>, bool) {
    let own = contents.chunks_exact(ENTRY_LEN).filter(|it| it.starts_with(&seal.0.to_be_bytes()));
    let good: Vec<_> = own.filter_map(IndexEntry::decode).collect();
    let mut entries = Vec::new();
    merge(&mut entries, &good);
    (entries, good.len() * ENTRY_LEN == contents.len())
}

/// The entry for a batch at `position`, if it is to have one.
pub fn entry_for(
    header: &BatchHeader,
    position: FilePosition,
    earlier_max: Timestamp,
) -> Option<IndexEntry> {
    let crosses = position.0 as usize % INTERVAL + header.size() >= INTERVAL;
    let offset = header.base_offset();
    (crosses && position.0 > 0).then_some(IndexEntry { offset, position, earlier_max })
}

pub(super) fn merge(entries: &mut Vec<IndexEntry>, more: &[IndexEntry]) {
    entries.extend_from_slice(more);
    if !entries[entries.len() - more.len() - usize::from(entries.len() > more.len())..]
        .is_sorted_by(|a, b| a.position < b.position)
    {
        entries.sort_by_key(|entry| entry.position);
        entries.dedup_by_key(|entry| entry.position);
    }
}

/// The index files that were used last, up to a size.
pub struct IndexCache {
    indexes: LruCache<SegmentKey, Vec<IndexEntry>, Hasher>,
    bytes: usize,
    max_bytes: usize,
}

impl IndexCache {
    pub fn new(max_bytes: usize) -> IndexCache {
        IndexCache {
            indexes: LruCache::with_hasher(usize::MAX, Hasher::default()),
            bytes: 0,
            max_bytes,
        }
    }

    fn cost(entries: &[IndexEntry]) -> usize {
        128 + size_of_val(entries)
    }

    fn insert(&mut self, segment: SegmentKey, entries: Vec<IndexEntry>) {
        self.bytes += IndexCache::cost(&entries);
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.indexes.remove_lru()
        {
            self.bytes -= IndexCache::cost(&oldest);
        }
        self.indexes.insert(segment, entries);
    }

    pub fn remove(&mut self, segment: SegmentKey) -> Option<Vec<IndexEntry>> {
        self.indexes.remove(&segment).inspect(|entries| self.bytes -= IndexCache::cost(entries))
    }
}

/// The right to use a partition's index files, which one task has at a time.
pub(super) struct IndexLock<'a>(&'a Partition);

impl Drop for IndexLock<'_> {
    fn drop(&mut self) {
        self.0.inner.borrow_mut().index_busy = false;
        self.0.progress.notify();
    }
}

impl Partition {
    pub(super) async fn lock_index(&self) -> IndexLock<'_> {
        self.progress
            .until(|| !std::mem::replace(&mut self.inner.borrow_mut().index_busy, true))
            .await;
        IndexLock(self)
    }

    /// The last entry that is `before` the place sought, or the segment's start.
    pub(super) async fn look_up(
        &self,
        segment: SegmentKey,
        before: impl Fn(&IndexEntry) -> bool,
    ) -> IndexEntry {
        // Entries rebuilt after damage overstate their time, so the times may be out of order.
        let last = |entries: &[IndexEntry]| {
            entries[..entries.partition_point(&before)].last().copied().filter(&before)
        };
        let recent = || {
            let inner = self.inner.borrow();
            last(&inner.recent_index).filter(|_| inner.active_key() == segment)
        };
        let cached = || self.store().indexes.borrow_mut().indexes.get(&segment).map(|e| last(e));
        let found = match recent().map(Some).or_else(cached) {
            Some(found) => found,
            None => {
                let _lock = self.lock_index().await;
                if cached().is_none() {
                    let (entries, is_clean) = self.load_index(segment).await;
                    if !is_clean && self.check_holds(segment).is_ok() {
                        self.rewrite_index(segment, &entries).await;
                    }
                    self.store().indexes.borrow_mut().insert(segment, entries);
                }
                cached().flatten()
            }
        };
        found.unwrap_or(IndexEntry::start_of(segment.base))
    }

    /// The first entry after `offset`, as far as the index is in memory.
    pub(super) fn entry_after(&self, segment: SegmentKey, offset: Offset) -> Option<IndexEntry> {
        let first = |entries: &[IndexEntry]| {
            entries.get(entries.partition_point(|it| it.offset <= offset)).copied()
        };
        let inner = self.inner.borrow();
        let cached =
            self.store().indexes.borrow_mut().indexes.get(&segment).and_then(|it| first(it));
        cached.or_else(|| first(&inner.recent_index).filter(|_| inner.active_key() == segment))
    }

    fn seal(&self, segment: SegmentKey) -> Seal {
        Seal::new(self.id, segment.base, segment.rewrites)
    }

    /// As [`decode_file`].
    pub(super) async fn load_index(&self, segment: SegmentKey) -> (Vec<IndexEntry>, bool) {
        let _slot = self.store().read_slot().await;
        let read = async {
            let path = index_path(&self.directory, segment.base);
            let file = File::open(&path, Access::Buffered).await?;
            file.read(0, MAX_FILE.min(file.size().await? as usize)).await
        };
        match read.await {
            Ok(contents) => decode_file(&contents, self.seal(segment)),
            Err(error) => (Vec::new(), error.kind() == std::io::ErrorKind::NotFound),
        }
    }

    pub(super) fn save_index_if_due(self: &Rc<Self>, inner: &mut Inner) {
        if inner.recent_index.len() >= UNSAVED && !inner.index_busy {
            let partition = self.clone();
            io::spawn(async move { partition.save_index().await });
        }
    }

    /// Moves the recent entries to the index file: those of committed batches, as others may
    /// never exist.
    pub(super) async fn save_index(&self) {
        let _lock = self.lock_index().await;
        let (segment, entries) = {
            let inner = self.inner.borrow();
            let end = inner.durable.active.end;
            let count = inner.recent_index.partition_point(|entry| entry.position < end);
            (inner.key(&inner.durable.active), inner.recent_index[..count].to_vec())
        };
        self.append_index(segment, &entries).await;
        let inner = &mut *self.inner.borrow_mut();
        if inner.active_key() == segment {
            inner.recent_index = inner.recent_index.split_off(entries.len());
        }
    }

    pub(super) async fn append_index(&self, segment: SegmentKey, entries: &[IndexEntry]) {
        if entries.is_empty() {
            return;
        }
        let written: Result<(), DiskError> = async {
            let _slot = self.store().read_slot().await;
            let mut encoded = Buffer::new(entries.len() * ENTRY_LEN);
            let seal = self.seal(segment);
            entries.iter().for_each(|entry| entry.encode(seal, &mut encoded));
            let file =
                File::create(&index_path(&self.directory, segment.base), Access::Buffered).await?;
            let end = file.size().await? / ENTRY_LEN as u64 * ENTRY_LEN as u64;
            file.write(end, vec![encoded.freeze()]).await
        }
        .await;
        if let Err(error) = written {
            tracing::debug!("an index will be rebuilt: {error}");
        }
        let mut cache = self.store().indexes.borrow_mut();
        if let Some(mut cached) = cache.remove(segment) {
            merge(&mut cached, entries);
            cache.insert(segment, cached);
        }
    }

    /// Durably removes the index of a segment that is about to be cut to `kept`, and returns the
    /// entries that still hold. Nothing is saved while the lock is held.
    pub(super) async fn withdraw_index(
        &self,
        kept: Segment,
    ) -> Result<(IndexLock<'_>, Vec<IndexEntry>)> {
        let lock = self.lock_index().await;
        let key = self.inner.borrow().key(&kept);
        let (mut entries, _) = self.load_index(key).await;
        entries.retain(|entry| entry.position < kept.end);
        self.remove_index(kept.base).await?;
        Ok((lock, entries))
    }

    pub(super) async fn remove_index(&self, base: Offset) -> Result<()> {
        file::remove(&index_path(&self.directory, base)).await?;
        Ok(file::sync_directory(&self.directory).await?)
    }
}

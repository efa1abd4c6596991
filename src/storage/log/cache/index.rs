//! The entries of a segment's sparse index, and the cache of whole indexes.

use bytes::BufMut;
use hashlink::LruCache;

use crate::base::record::BatchHeader;
use crate::base::types::{FilePosition, Offset, PartitionId, Timestamp};
use crate::runtime::io::Buffer;
use crate::storage::log::integrity::check::Boundary;
use crate::storage::log::limits::Hasher;
use crate::storage::log::state::{Fields, SegmentKey};

/// A batch has an entry if it crosses a multiple of this position.
pub const INDEX_INTERVAL: usize = 32 << 10;
const VERSION: u32 = 2;
pub const INDEX_ENTRY_LEN: usize = 32;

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

    /// The entry for a batch at `position`, if it is to have one.
    pub fn for_batch(
        header: &BatchHeader,
        position: FilePosition,
        earlier_max: Timestamp,
    ) -> Option<IndexEntry> {
        let crosses = position.0 as usize % INDEX_INTERVAL + header.size() >= INDEX_INTERVAL;
        let offset = header.base_offset();
        (crosses && position.0 > 0).then_some(IndexEntry { offset, position, earlier_max })
    }

    pub fn boundary(&self) -> Boundary {
        Boundary { position: self.position, offset: self.offset }
    }

    pub fn encode(&self, seal: Seal, out: &mut Buffer) {
        let mut entry = [0; INDEX_ENTRY_LEN - 4];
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
        let whole = fields.u32()? == crc_fast::crc32_iscsi(&bytes[..INDEX_ENTRY_LEN - 4]);
        whole.then_some(entry)
    }
}

/// The first field of an entry, which ties it to this format and to one version of one segment.
#[derive(Clone, Copy)]
pub struct Seal(u32);

impl Seal {
    pub fn new(partition: PartitionId, base: Offset, rewrites: u32) -> Seal {
        let mut identity = partition.topic.0.as_bytes().to_vec();
        identity.put_u32(partition.index);
        identity.put_i64(base.0);
        identity.put_u32(rewrites);
        identity.put_u32(VERSION);
        Seal(crc_fast::crc32_iscsi(&identity))
    }

    /// The good entries of an index file, in order, and whether it has nothing else.
    pub fn decode_file(self, contents: &[u8]) -> (Vec<IndexEntry>, bool) {
        let own = contents
            .chunks_exact(INDEX_ENTRY_LEN)
            .filter(|it| it.starts_with(&self.0.to_be_bytes()));
        let good: Vec<_> = own.filter_map(IndexEntry::decode).collect();
        let mut entries = Vec::new();
        merge_entries(&mut entries, &good);
        (entries, good.len() * INDEX_ENTRY_LEN == contents.len())
    }
}

pub fn merge_entries(entries: &mut Vec<IndexEntry>, more: &[IndexEntry]) {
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

    pub fn get(&mut self, segment: SegmentKey) -> Option<&[IndexEntry]> {
        self.indexes.get(&segment).map(Vec::as_slice)
    }

    pub fn insert(&mut self, segment: SegmentKey, entries: Vec<IndexEntry>) {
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

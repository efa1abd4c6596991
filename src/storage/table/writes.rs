//! The records of an edit, and the latest of them for a key.

use bytes::Bytes;
use foldhash::HashMap;

use crate::base::record::Record;
use crate::base::record::reserved::Space;

/// A search among no more than this many records needs no map.
const FEW: usize = 16;

#[derive(Default)]
pub(super) struct Writes {
    pub records: Vec<Record>,
    /// The size of their keys and values.
    pub bytes: usize,
    /// The reserved spaces that they may be in.
    pub spaces: u64,
    /// The last place of each key among the first `mapped`. Writes that are never read skip it.
    places: HashMap<Bytes, usize>,
    mapped: usize,
}

fn len(record: &Record) -> usize {
    record.key.iter().chain(&record.value).map(Bytes::len).sum()
}

impl Writes {
    pub fn push(&mut self, record: Record) {
        self.spaces |= record.key.as_deref().and_then(Space::of).map_or(0, Space::bit);
        self.bytes += len(&record);
        self.records.push(record);
    }

    pub fn truncate(&mut self, count: usize) {
        self.bytes -= self.records.drain(count..).map(|it| len(&it)).sum::<usize>();
        (self.places, self.mapped) = Default::default();
    }

    pub fn place_of(&mut self, key: &[u8]) -> Option<usize> {
        if self.records.len() <= FEW {
            return self.records.iter().rposition(|it| it.key.as_deref() == Some(key));
        }
        for (place, record) in self.records.iter().enumerate().skip(self.mapped) {
            self.places.extend(record.key.clone().map(|key| (key, place)));
        }
        self.mapped = self.records.len();
        self.places.get(key).copied()
    }

    /// Each key once.
    pub fn keys(&self, is_chosen: impl Fn(&Bytes) -> bool) -> std::collections::BTreeSet<Bytes> {
        self.records.iter().flat_map(|it| &it.key).filter(|it| is_chosen(it)).cloned().collect()
    }
}

//! Reading a topic's messages a page at a time, in the order of their times.
//!
//! A search advances only within a request, for a short time, so leaving it is all that stops it.

mod newest;
mod oldest;
mod reader;

use std::collections::BTreeMap;
use std::ops::Range;

use hashlink::LinkedHashMap;
use maud::Markup;
use memchr::memmem;

pub use self::newest::Newest;
pub use self::oldest::Oldest;
pub use self::reader::Reader;
use crate::base::record::StoredRecord;
use crate::base::types::{Offset, Timestamp};

pub const PAGE: usize = 50;
/// The oldest searches are forgotten when there are more, or when they take more memory.
const MOST_SEARCHES: usize = 4096;
const MOST_BYTES: usize = 16 << 20;
const BYTES_PER_PARTITION: usize = 128;

/// The offsets to read, by partition.
pub type Spans = BTreeMap<i32, Range<Offset>>;
pub type Page = BTreeMap<Place, Markup>;

/// A message's place in the order of the pages.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// A partition's order holds even where its times go back, so this never does.
    time: Timestamp,
    partition: i32,
    offset: Offset,
}

/// Text that must occur in a message. Empty text occurs in all.
pub struct Filter<'a> {
    pub key: &'a str,
    pub value: &'a str,
    /// It is sought in `NAME=VALUE`.
    pub header: &'a str,
}

#[derive(Clone)]
pub enum Search {
    Oldest(Oldest),
    Newest(Newest),
}

#[derive(Default)]
pub struct Searches {
    all: LinkedHashMap<u64, Search>,
    bytes: usize,
}

impl Filter<'_> {
    pub fn is_empty(&self) -> bool {
        [self.key, self.value, self.header].iter().all(|it| it.is_empty())
    }

    pub fn matches(&self, record: &StoredRecord) -> bool {
        let has = |bytes: Option<&[u8]>, text: &str| {
            memmem::find(bytes.unwrap_or_default(), text.as_bytes()).is_some()
        };
        let mut headers = record
            .headers
            .iter()
            .map(|it| [it.name.as_bytes(), b"=", it.value.as_deref().unwrap_or_default()].concat());
        has(record.key.as_deref(), self.key)
            && has(record.value.as_deref(), self.value)
            && (self.header.is_empty() || headers.any(|it| has(Some(&it), self.header)))
    }
}

impl Search {
    fn bytes(&self) -> usize {
        let (partitions, page) = match self {
            Search::Oldest(it) => (it.partitions(), &it.page),
            Search::Newest(it) => (it.partitions(), &it.page),
        };
        partitions * BYTES_PER_PARTITION + page.values().map(|it| it.0.len()).sum::<usize>()
    }
}

impl Searches {
    pub fn get(&self, id: u64) -> Option<Search> {
        self.all.get(&id).cloned()
    }

    pub fn add(&mut self, search: Search) -> u64 {
        self.bytes += search.bytes();
        while (self.all.len() >= MOST_SEARCHES || self.bytes > MOST_BYTES)
            && let Some((_, oldest)) = self.all.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
        let id = fastrand::u64(..);
        self.all.insert(id, search);
        id
    }
}

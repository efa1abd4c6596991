//! What an edit knows of its keys, and how it finds that out.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::packed::Hashed;
use super::snapshot::Snapshot;
use super::version::{EXPIRY_HEADER, Version, indexed, parse_expiry, shortened};
use crate::base::record::Record;
use crate::base::types::units::format_size;
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::runtime::io::{self, pace};

const CONCURRENCY: usize = 16;

/// Cache lookups do not yield to other tasks, so an edit makes at most this many.
const MOST_CACHE_LOOKUPS: usize = 4096;

/// What an edit must know of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Whether it has a value, where, and until when.
    Version,
    Value,
}

/// A key that an edit asks for. They are sorted by hash, which is quick to compare.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wanted<'a> {
    hash: u64,
    pub key: &'a Bytes,
    need: Reverse<Need>,
}

fn hash(key: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(key)
}

impl<'a> Wanted<'a> {
    /// Each key once, with the most that is needed of it.
    pub fn all(keys: impl Iterator<Item = (&'a Bytes, Need)>) -> Vec<Wanted<'a>> {
        let mut all = Vec::with_capacity(keys.size_hint().1.unwrap_or(0));
        all.extend(keys.map(|(key, need)| Wanted { hash: hash(key), key, need: Reverse(need) }));
        all.sort_unstable();
        all.dedup_by_key(|it| (it.hash, it.key));
        all
    }
}

/// A key that has a value.
#[cfg(feature = "broker")]
#[derive(Clone, Debug)]
pub struct Held {
    pub expires: Option<Timestamp>,
    /// It may be empty unless it was needed.
    pub value: Bytes,
}

#[derive(Clone, Default)]
struct Known {
    /// The visible version, which may be a tombstone or have expired.
    version: Option<Version>,
    value: Bytes,
    /// Whether an open transaction has written the key.
    is_contended: bool,
}

impl Known {
    async fn look_up(snapshot: &Snapshot<'_>, wanted: Wanted<'_>, now: Timestamp) -> Result<Known> {
        let Wanted { key, need: Reverse(need), .. } = wanted;
        let (version, is_contended) = snapshot.latest(&indexed(key), snapshot.end).await?;
        let value = match version.filter(|version| need == Need::Value && version.is_live(now)) {
            Some(version) => snapshot.live_record(version).await?.value.clone().unwrap_or_default(),
            None => Bytes::new(),
        };
        Ok(Known { version, value, is_contended })
    }
}

/// The keys that were asked for, as they are with all that has been written so far.
pub struct Edit<'a> {
    pub now: Timestamp,
    wanted: &'a [Wanted<'a>],
    /// In the same order.
    known: Vec<Known>,
    pub(super) end: Offset,
    pub(super) records: Vec<Record>,
    /// The size of the records' keys and values.
    pub written_bytes: usize,
    /// Whether the records keep their timestamps, whatever the topic's settings say.
    pub(super) keeps_times: bool,
}

impl<'a> Edit<'a> {
    pub(super) fn new(wanted: &'a [Wanted<'a>], end: Offset) -> Edit<'a> {
        let (known, records, written_bytes, keeps_times) = Default::default();
        Edit { now: io::wall_time(), wanted, known, end, records, written_bytes, keeps_times }
    }

    /// The offset after the latest version that it knows.
    pub(super) fn seen(&self) -> Offset {
        let ends = self.known.iter().filter_map(|known| Some(known.version?.offset + 1));
        ends.max().unwrap_or_default()
    }

    fn known(&self, key: &[u8]) -> Option<usize> {
        let hash = hash(key);
        self.wanted.binary_search_by(|it| it.hash.cmp(&hash).then_with(|| it.key[..].cmp(key))).ok()
    }

    fn expect(&self, key: &[u8]) -> &Known {
        &self.known[self.known(key).expect("the edit has asked for the key")]
    }

    /// The offset of the key's value, if it has one.
    pub(super) fn offset_of(&self, key: &[u8]) -> Option<Offset> {
        self.expect(key).version.filter(|it| it.is_live(self.now)).map(|it| it.offset)
    }

    #[cfg(feature = "broker")]
    pub fn get(&self, key: &[u8]) -> Option<Held> {
        let Known { version, value, .. } = self.expect(key);
        let version = version.filter(|version| version.is_live(self.now))?;
        Some(Held { expires: version.expires, value: value.clone() })
    }

    /// Whether its value has expired, and has not been deleted yet.
    pub(super) fn has_expired(&self, key: &[u8]) -> bool {
        self.expect(key).version.is_some_and(|it| !it.is_tombstone && !it.is_live(self.now))
    }

    /// A write that depends on such a key would undo a transaction that commits later.
    pub fn is_contended(&self, key: &[u8]) -> bool {
        self.expect(key).is_contended
    }

    pub fn write(&mut self, record: Record) {
        let offset = self.end + self.records.len() as i64;
        if let Some(at) = record.key.as_ref().and_then(|key| self.known(key)) {
            let header = record.headers.iter().rfind(|header| header.name == EXPIRY_HEADER);
            let expires = parse_expiry(header.and_then(|header| header.value.as_deref()));
            let is_tombstone = record.value.is_none();
            let value = record.value.clone().unwrap_or_default();
            let version = Some(Version { offset, is_tombstone, expires, transaction: None });
            self.known[at] = Known { version, value, is_contended: false };
        }
        self.written_bytes += record.key.iter().chain(&record.value).map(Bytes::len).sum::<usize>();
        self.records.push(record);
    }

    /// Discards the writes, and returns the error for values that exceed `max_bytes`.
    pub fn give_up(&mut self, max_bytes: usize) -> Error {
        self.records.clear();
        let most = format_size(max_bytes as u64);
        Error::invalid_records(format!(
            "the values are over {most}; ask for fewer, or raise --memory"
        ))
    }

    /// Fills in the cached values, and returns the positions of the other keys.
    pub(super) fn load_cached(&mut self, snapshot: &Snapshot) -> Vec<usize> {
        let (start, mut missing) = (snapshot.log.partition.segments.stored().start, Vec::new());
        let (values, generation) = (&snapshot.log.caches.values, snapshot.generation());
        let load = |(at, Wanted { key, .. }): (usize, &Wanted)| {
            let short = shortened(key);
            let key = Hashed::new(short.as_deref().unwrap_or(key));
            let cached = (at < MOST_CACHE_LOOKUPS).then(|| values.get(generation, key));
            match cached.flatten().filter(|(version, _)| version.offset >= start) {
                Some((version, value)) => {
                    Known { version: Some(version), value, is_contended: false }
                }
                None => {
                    missing.push(at);
                    Known::default()
                }
            }
        };
        self.known = self.wanted.iter().enumerate().map(load).collect();
        missing
    }

    pub(super) async fn look_up_all(
        &mut self,
        snapshot: &Snapshot<'_>,
        missing: &[usize],
        max_bytes: usize,
    ) -> Result<()> {
        let (wanted, now) = (self.wanted, self.now);
        let lookups = stream::iter(missing).map(|at| Known::look_up(snapshot, wanted[*at], now));
        let mut found = lookups.buffered(CONCURRENCY);
        let mut bytes: usize = self.known.iter().map(|known| known.value.len()).sum();
        for (step, at) in missing.iter().enumerate() {
            self.known[*at] = found.try_next().await?.expect("there is one for each");
            bytes += self.known[*at].value.len();
            if bytes > max_bytes {
                return Err(self.give_up(max_bytes));
            }
            pace(step).await;
        }
        Ok(())
    }

    /// Caches the values that were looked up. Their keys must not have been written since.
    pub(super) fn cache_values(&self, snapshot: &Snapshot, missing: &[usize]) {
        for at in missing.iter().take(MOST_CACHE_LOOKUPS) {
            let (Wanted { key, need: Reverse(need), .. }, known) =
                (self.wanted[*at], &self.known[*at]);
            if let Known { version: Some(version), value, is_contended: false } = known
                && need == Need::Value
                && version.is_live(self.now)
            {
                let values = &snapshot.log.caches.values;
                values.set(snapshot.generation(), Hashed::new(&indexed(key)), version, Some(value));
            }
        }
    }
}

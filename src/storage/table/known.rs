//! What an edit knows of its keys, and how it finds that out.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::packed::Hashed;
use super::snapshot::{Snapshot, pace};
use super::version::{EXPIRY_HEADER, Version, indexed, parse_expiry, shortened};
use crate::base::record::Record;
use crate::base::types::units::format_size;
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::runtime::io;

const CONCURRENCY: usize = 16;

/// Of an edit's keys, only so many are looked for in the cache, which does not give way.
const MOST_RECALLED: usize = 4096;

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
#[derive(Clone, Debug)]
pub struct Held {
    pub offset: Offset,
    pub expires: Option<Timestamp>,
    /// It may be empty unless it was needed.
    pub value: Bytes,
}

#[derive(Clone, Default)]
struct Known {
    /// The version that counts, which may be a tombstone or have expired.
    version: Option<Version>,
    value: Bytes,
    /// Whether an open transaction has written the key.
    is_contended: bool,
}

/// The keys that were asked for, as they are with all that has been written so far.
pub struct Edit<'a> {
    pub now: Timestamp,
    wanted: &'a [Wanted<'a>],
    /// In the same order.
    known: Vec<Known>,
    pub(super) end: Offset,
    pub(super) records: Vec<Record>,
    /// Of their keys and values.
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

    pub fn get(&self, key: &[u8]) -> Option<Held> {
        let Known { version, value, .. } = self.expect(key);
        let version = version.filter(|version| version.is_live(self.now))?;
        Some(Held { offset: version.offset, expires: version.expires, value: value.clone() })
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
            let version = Some(Version {
                offset,
                is_tombstone: record.value.is_none(),
                expires,
                transaction: None,
            });
            self.known[at] = Known {
                version,
                value: record.value.clone().unwrap_or_default(),
                is_contended: false,
            };
        }
        self.written_bytes += record.key.iter().chain(&record.value).map(Bytes::len).sum::<usize>();
        self.records.push(record);
    }

    /// Writes nothing after all, as the values are more than `max_bytes`.
    pub fn give_up(&mut self, max_bytes: usize) -> Error {
        self.records.clear();
        let most = format_size(max_bytes as u64);
        Error::invalid_records(format!(
            "the values are over {most}; ask for fewer, or raise --memory"
        ))
    }
}

impl Snapshot<'_> {
    /// Tells a new edit what is cached, and returns the places of its other keys.
    pub fn recall(&self, edit: &mut Edit) -> Vec<usize> {
        let (start, mut missing) = (self.table.partition.stored().start, Vec::new());
        let recall = |(at, Wanted { key, .. }): (usize, &Wanted)| {
            let short = shortened(key);
            let key = Hashed::new(short.as_deref().unwrap_or(key));
            let cached = (at < MOST_RECALLED).then(|| self.table.caches.values.get(self.life, key));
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
        edit.known = edit.wanted.iter().enumerate().map(recall).collect();
        missing
    }

    pub async fn look_up_all(
        &self,
        edit: &mut Edit<'_>,
        missing: &[usize],
        max_bytes: usize,
    ) -> Result<()> {
        let (wanted, now) = (edit.wanted, edit.now);
        let lookups = stream::iter(missing).map(|at| self.look_up(wanted[*at], now));
        let mut found = lookups.buffered(CONCURRENCY);
        let mut bytes: usize = edit.known.iter().map(|known| known.value.len()).sum();
        for (step, at) in missing.iter().enumerate() {
            edit.known[*at] = found.try_next().await?.expect("there is one for each");
            bytes += edit.known[*at].value.len();
            if bytes > max_bytes {
                return Err(edit.give_up(max_bytes));
            }
            pace(step).await;
        }
        Ok(())
    }

    async fn look_up(&self, wanted: Wanted<'_>, now: Timestamp) -> Result<Known> {
        let Wanted { key, need: Reverse(need), .. } = wanted;
        let (version, is_contended) = self.latest(&indexed(key), self.end).await?;
        let value = match version.filter(|version| need == Need::Value && version.is_live(now)) {
            Some(version) => self.live_record(version).await?.value.clone().unwrap_or_default(),
            None => Bytes::new(),
        };
        Ok(Known { version, value, is_contended })
    }

    /// Caches the values that were looked up. Their keys must not have been written since.
    pub fn remember(&self, edit: &Edit, missing: &[usize]) {
        for at in missing.iter().take(MOST_RECALLED) {
            let (Wanted { key, need: Reverse(need), .. }, known) =
                (edit.wanted[*at], &edit.known[*at]);
            if let Known { version: Some(version), value, is_contended: false } = known
                && need == Need::Value
                && version.is_live(edit.now)
            {
                let values = &self.table.caches.values;
                values.set(self.life, Hashed::new(&indexed(key)), version, Some(value));
            }
        }
    }
}

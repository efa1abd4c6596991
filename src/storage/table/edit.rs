//! One run of an edit: the table as it is, with the edit's own writes.
//!
//! A run never waits. What is not in memory reads as absent, and is noted. Such a run is discarded,
//! and is repeated when the missing parts have been loaded.

use bytes::Bytes;

use super::indexed_log::IndexedLog;
use super::loaded::{KeyRange, Loaded, MOST_KEYS, Missing, Need};
use super::packed::Hashed;
use super::tally::counted_in;
use super::values::Known;
use super::version::{EXPIRY_HEADER, Transaction, Version, parse_expiry, shortened};
use super::writes::Writes;
use crate::base::record::Record;
use crate::base::record::reserved::{Kind, Space};
use crate::base::types::{Offset, Timestamp};
use crate::runtime::io;

/// A key that has a value.
#[derive(Clone, Debug)]
pub struct Held {
    pub offset: Offset,
    pub expires: Option<Timestamp>,
    /// It may be empty unless it was needed.
    pub value: Bytes,
}

#[derive(Default)]
pub struct Listed {
    pub keys: Vec<(Bytes, Held)>,
    /// If the range goes on: the last key that was looked at, and the offset of a record of it.
    pub last: Option<(Bytes, Offset)>,
}

pub struct Edit<'a> {
    pub now: Timestamp,
    /// Whether it has got a key that an open transaction has written. A write that depends on
    /// such a key would undo the transaction if that commits later.
    pub met_contention: bool,
    log: &'a IndexedLog,
    loaded: Option<&'a Loaded<'a>>,
    generation: u64,
    spaces: u64,
    /// The offsets of the cached versions that it can use.
    cached: std::ops::Range<Offset>,
    pub(super) end: Offset,
    pub(super) writes: Writes,
    pub(super) missing: Missing,
    /// The offset after the latest record that it depends on, if it has read at all.
    pub(super) seen: Option<Offset>,
    /// Whether the records keep their timestamps, whatever the topic's settings say.
    pub(super) keeps_times: bool,
}

impl<'a> Edit<'a> {
    /// The index must be at the end of the log.
    pub(super) fn new(log: &'a IndexedLog, loaded: Option<&'a Loaded<'a>>) -> Edit<'a> {
        let index = log.index.borrow();
        let end = loaded.map_or(index.next(), |it| it.snapshot.end);
        let decided = loaded.map_or(end, |it| it.snapshot.decided_end());
        Edit {
            now: io::wall_time(),
            met_contention: false,
            log,
            loaded,
            generation: index.generation(),
            spaces: index.spaces(),
            cached: log.partition.segments.stored().start..if end < index.next() {
                decided
            } else {
                end
            },
            end,
            writes: Writes::default(),
            missing: Missing::default(),
            seen: None,
            keeps_times: false,
        }
    }

    /// How often it has asked for something that was not in memory.
    pub fn misses(&self) -> usize {
        self.missing.count
    }

    /// The offset of its first write.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// Whether it depends on a stored record at `offset` or later.
    pub fn has_read_from(&self, offset: Offset) -> bool {
        self.seen.is_some_and(|it| it.min(self.end) > offset)
    }

    fn depend_on(&mut self, end: Offset) {
        self.seen = self.seen.max(Some(end));
    }

    /// Whether the space has ever had a key.
    pub fn may_have(&mut self, space: Space) -> bool {
        self.depend_on(Offset(0));
        (self.spaces | self.writes.spaces) & space.bit() != 0
    }

    /// Lets the processor wait for the cached entries of several keys at once.
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        self.log.caches.values.prefetch(keys.map(Hashed::new));
    }

    /// The key without the edit's writes.
    fn stored(&mut self, key: &[u8], need: Need) -> Known {
        let (short, now) = (shortened(key), self.now);
        let key = short.as_deref().unwrap_or(key);
        let is_enough = |it: &Known| {
            need != Need::Value
                || it.value.is_some()
                || !it.version.is_some_and(|it| it.is_live(now))
        };
        let loaded = self.loaded.and_then(|it| it.keys.get(key)).filter(|it| is_enough(it));
        let known = loaded.cloned().or_else(|| {
            let cached = self.log.caches.values.get(self.generation, Hashed::new(key))?;
            let is_usable = cached.version.is_none_or(|it| self.cached.contains(&it.offset));
            (is_usable && is_enough(&cached)).then_some(cached)
        });
        let known = known.unwrap_or_else(|| {
            self.missing.count += 1;
            if self.missing.keys.len() < MOST_KEYS {
                self.missing.keys.push((Bytes::copy_from_slice(key), need));
            }
            Known::default()
        });
        self.depend_on(known.version.map_or(Offset(0), |it| it.offset + 1));
        known
    }

    /// The key, whatever markers say.
    fn look_up(&mut self, key: &[u8], need: Need) -> Known {
        if Space::of(key).is_some_and(|space| !self.may_have(space)) {
            return Known::default();
        }
        let Some(place) = self.writes.place_of(key) else { return self.stored(key, need) };
        let Record { value, headers, .. } = &self.writes.records[place];
        let header = headers.iter().rfind(|header| header.name == EXPIRY_HEADER);
        let version = Version {
            offset: self.end + place as i64,
            is_tombstone: value.is_none(),
            expires: parse_expiry(header.and_then(|header| header.value.as_deref())),
            transaction: Transaction::None,
        };
        Known { version: Some(version), value: value.clone(), is_contended: false }
    }

    /// The offset before which markers have deleted the key, or the keys with this prefix.
    fn deleted_before(&mut self, key: &[u8]) -> Offset {
        let space = Space::holding(key);
        let markers = Kind::Marker.of(space.database);
        if !self.may_have(markers) {
            return Offset(0);
        }
        let of_hash = (space.kind == Kind::Field).then(|| space.marker_of(key)).flatten();
        let flushed = self.offset_of(&markers.prefix());
        flushed.max(of_hash.and_then(|it| self.offset_of(&it))).unwrap_or_default()
    }

    /// The offset of the key's value, if it has one, whatever markers say.
    pub(super) fn offset_of(&mut self, key: &[u8]) -> Option<Offset> {
        self.version_of(key).filter(|it| it.is_live(self.now)).map(|it| it.offset)
    }

    /// The key's latest visible version, which may be a tombstone or have expired.
    pub fn version_of(&mut self, key: &[u8]) -> Option<Version> {
        self.look_up(key, Need::Version).version
    }

    /// Whether its value has expired, and has not been deleted yet.
    pub fn has_expired(&mut self, key: &[u8]) -> bool {
        self.version_of(key).is_some_and(|it| !it.is_tombstone && !it.is_live(self.now))
    }

    pub(super) fn is_contended(&mut self, key: &[u8]) -> bool {
        self.look_up(key, Need::Version).is_contended
    }

    fn held(&self, Known { version, value, .. }: Known, from: Offset) -> Option<Held> {
        let Version { offset, expires, .. } =
            version.filter(|it| it.is_live(self.now) && it.offset >= from)?;
        Some(Held { offset, expires, value: value.unwrap_or_default() })
    }

    pub fn get(&mut self, key: &[u8], need: Need) -> Option<Held> {
        let (known, from) = (self.look_up(key, need), self.deleted_before(key));
        self.met_contention |= known.is_contended;
        self.held(known, from)
    }

    pub fn list(&mut self, range: KeyRange) -> Listed {
        if Space::of(&range.prefix).is_some_and(|space| !self.may_have(space)) {
            return Listed::default();
        }
        let (misses, from) = (self.misses(), self.deleted_before(&range.prefix));
        let (mut listed, mut changed) = (Listed::default(), self.writes.keys(|key| range.has(key)));
        let need = if range.with_values { Need::Value } else { Need::Version };
        self.depend_on(self.end);
        let wanted = (range, from);
        if let Some(listing) = self.loaded.and_then(|it| it.listings.get(&wanted)) {
            let last = listing.entries.last().filter(|_| listing.has_more);
            listed.last = last.and_then(|(key, known)| Some((key.clone(), known.version?.offset)));
            changed.extend(listing.changed.iter().cloned());
            changed.retain(|key| last.is_none_or(|last| *key <= last.0));
            let same = listing.entries.iter().filter(|(key, _)| !changed.contains(key));
            listed
                .keys
                .extend(same.filter_map(|it| Some((it.0.clone(), self.held(it.1.clone(), from)?))));
        } else if from < self.end && self.misses() == misses {
            self.missing.count += 1;
            self.missing.ranges.push(wanted);
        }
        let is_sorted = changed.is_empty();
        listed
            .keys
            .extend(changed.into_iter().filter_map(|key| self.get(&key, need).map(|it| (key, it))));
        if !is_sorted {
            listed.keys.sort_by(|a, b| a.0.cmp(&b.0));
        }
        listed
    }

    /// The key of a record, unless that has been removed.
    pub fn key_at(&mut self, offset: Offset) -> Option<Bytes> {
        if offset >= self.end {
            return self.writes.records.get((offset - self.end) as usize)?.key.clone();
        }
        self.loaded.and_then(|it| it.keys_at.get(&offset).cloned()).unwrap_or_else(|| {
            self.missing.count += 1;
            self.missing.offsets.push(offset);
            None
        })
    }

    /// The number of strings and hashes. It may include some that have just expired.
    pub fn count(&mut self, database: u8) -> i64 {
        let from = self.deleted_before(&Kind::String.of(database).prefix());
        let database = usize::from(database);
        self.depend_on(self.end);
        // After its own flush, only its own writes count.
        let tally = self.loaded.and_then(|it| it.tally.as_ref()).filter(|_| from < self.end);
        if tally.is_none() && from < self.end {
            (self.missing.count, self.missing.tally) = (self.misses() + 1, true);
        }
        let mut count = tally.map_or(0, |it| it.keys_at(database, self.now));
        for key in self.writes.keys(|key| counted_in(key) == Some(database)) {
            let stored = tally.zip(self.stored(&key, Need::Version).version);
            count += i64::from(self.get(&key, Need::Version).is_some());
            count -= i64::from(
                stored.is_some_and(|(tally, it)| tally.includes(database, &it, self.now)),
            );
        }
        count
    }

    pub fn write(&mut self, record: Record) {
        self.writes.push(record);
    }

    /// Writes a marker, which deletes many keys at once.
    pub fn mark(&mut self, marker: Bytes) {
        self.write(Record::new(Bytes::new()).with_key(marker));
    }

    /// Whether the record is one of this edit's.
    pub fn has_written(&self, offset: Offset) -> bool {
        offset >= self.end
    }

    /// The number of its records, and the size of their keys and values.
    pub fn written(&self) -> (usize, usize) {
        (self.writes.records.len(), self.writes.bytes)
    }

    /// Discards all but its first `count` records.
    pub fn roll_back(&mut self, count: usize) {
        self.writes.truncate(count);
    }
}

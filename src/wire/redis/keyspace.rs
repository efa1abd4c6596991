//! Redis's keys on one partition during one edit: where each is stored, and what may stop a step.
//!
//! A key has a string or a hash, and never both unless a Kafka producer has written it. The string
//! then hides the hash.

use bytes::Bytes;

use super::reply::Reply;
use crate::base::record::Record;
use crate::base::record::reserved::{Kind, Space};
use crate::base::types::{Timestamp, partition_for_key};
use crate::storage::table::{EXPIRY_HEADER, Edit, Held, KeyRange, Need};

/// A hash gets its tombstones in the batch that deletes it if it has at most this many fields,
/// while the batch has deleted few hashes and is short. Otherwise it gets a marker.
const FEW_FIELDS: i64 = 32;
const FEW_HASHES: usize = 16;
const SHORT_BATCH: usize = 64 << 10;

pub(super) enum Entry {
    String(Held),
    /// Its head.
    Hash(Held),
}

/// Why a step must have no effect.
pub(super) enum Stop {
    Refused(Reply),
    /// The edit has used up its memory.
    TooMuch,
}

/// Which of how many partitions.
#[derive(Clone, Copy)]
pub struct Partition {
    pub index: u32,
    pub count: u32,
}

pub(super) struct Keyspace<'e, 'a> {
    pub edit: &'e mut Edit<'a>,
    pub database: u8,
    pub partition: Partition,
    pub stop: Option<Stop>,
    /// The most that the edit's keys and values may take, and its replies.
    pub max_written_bytes: usize,
    pub max_reply_bytes: usize,
    listed_hashes: usize,
}

pub(super) fn field_count(head: &Held) -> i64 {
    str::from_utf8(&head.value).ok().and_then(|it| it.parse().ok()).unwrap_or(0)
}

impl<'e, 'a> Keyspace<'e, 'a> {
    pub fn new(edit: &'e mut Edit<'a>, partition: Partition, max_bytes: usize) -> Self {
        let (database, stop, listed_hashes) = Default::default();
        let (max_written_bytes, max_reply_bytes) = (max_bytes, max_bytes);
        Keyspace {
            edit,
            database,
            partition,
            stop,
            max_written_bytes,
            max_reply_bytes,
            listed_hashes,
        }
    }

    pub fn within<T>(&mut self, database: u8, run: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.database, database);
        let outcome = run(self);
        self.database = own;
        outcome
    }

    pub fn refuse(&mut self, reply: Reply) {
        self.stop.get_or_insert(Stop::Refused(reply));
    }

    pub fn refuse_as_spanning(&mut self) {
        let problem = format!(
            "the topic has {} partitions, and this needs keys of several, so nothing was done; use \
             a topic with one partition",
            self.partition.count
        );
        self.refuse(Reply::failure("CROSSSLOT", problem));
    }

    pub fn check_own(&mut self, name: &[u8]) {
        let Partition { index, count } = self.partition;
        if count > 1 && partition_for_key(name, count) != index {
            self.refuse_as_spanning();
        }
    }

    /// If there is none, the edit stops.
    pub fn has_room_for(&mut self, bytes: usize) -> bool {
        if self.edit.written().1.saturating_add(bytes) > self.max_written_bytes {
            self.stop = Some(Stop::TooMuch);
        }
        self.stop.is_none()
    }

    /// Counts a reply's bytes.
    pub fn reply_with(&mut self, bytes: usize) {
        match self.max_reply_bytes.checked_sub(bytes) {
            Some(left) => self.max_reply_bytes = left,
            None => self.stop = Some(Stop::TooMuch),
        }
    }

    /// `None` for a string that is stored under its own name.
    fn reserved_key(&self, name: &[u8]) -> Option<Bytes> {
        let is_plain = self.database == 0 && Space::of(name).is_none();
        (!is_plain).then(|| Kind::String.of(self.database).key(name))
    }

    pub fn string_key(&self, name: &Bytes) -> Bytes {
        self.reserved_key(name).unwrap_or_else(|| name.clone())
    }

    /// `None` while the database has never had a hash.
    pub fn head_key(&mut self, name: &[u8]) -> Option<Bytes> {
        let heads = Kind::Head.of(self.database);
        self.edit.may_have(heads).then(|| heads.key(name))
    }

    pub fn field_prefix(&self, name: &[u8]) -> Bytes {
        Kind::Field.of(self.database).owner(name)
    }

    fn head(&mut self, name: &[u8]) -> Option<Held> {
        self.head_key(name).and_then(|key| self.edit.get(&key, Need::Value))
    }

    pub fn entry(&mut self, name: &[u8], need: Need) -> Option<Entry> {
        self.check_own(name);
        let string = self.edit.get(self.reserved_key(name).as_deref().unwrap_or(name), need);
        string.map(Entry::String).or_else(|| self.head(name).map(Entry::Hash))
    }

    pub fn put(&mut self, key: Bytes, value: Option<Bytes>, expires: Option<Timestamp>) {
        let mut record = Record { key: Some(key), value, ..Record::default() };
        if let Some(time) = expires {
            record = record.with_header(EXPIRY_HEADER, time.0.to_string());
        }
        self.edit.write(record);
        self.has_room_for(0);
    }

    pub fn put_string(&mut self, name: &Bytes, value: Bytes, expires: Option<Timestamp>) {
        self.check_own(name);
        self.remove_hash(name);
        self.put(self.string_key(name), Some(value), expires);
    }

    /// Unlike [`Self::remove`], it writes even if the key is absent, so that WATCH sees a change.
    pub fn put_tombstone(&mut self, name: &Bytes) {
        self.check_own(name);
        self.remove_hash(name);
        self.put(self.string_key(name), None, None);
    }

    pub fn put_head(&mut self, name: &[u8], count: Bytes, expires: Option<Timestamp>) {
        self.put(Kind::Head.of(self.database).key(name), Some(count), expires);
    }

    pub fn remove(&mut self, name: &Bytes) {
        let key = self.string_key(name);
        if self.edit.get(&key, Need::Version).is_some() {
            self.put(key, None, None);
        }
        self.remove_hash(name);
    }

    fn remove_hash(&mut self, name: &[u8]) {
        let Some(head) = self.head(name) else { return };
        let is_small = field_count(&head) <= FEW_FIELDS && self.listed_hashes < FEW_HASHES;
        self.listed_hashes += usize::from(is_small);
        let fields = is_small.then(|| self.fields(name, false)).filter(|all| {
            self.edit.written().1 + all.iter().map(|it| it.0.len()).sum::<usize>() <= SHORT_BATCH
        });
        match fields {
            Some(fields) => fields.into_iter().for_each(|(key, _)| self.put(key, None, None)),
            None => self.edit.mark(Kind::Marker.of(self.database).owner(name)),
        }
        self.put(Kind::Head.of(self.database).key(name), None, None);
    }

    pub fn write_due_tombstones(&mut self, name: &Bytes) {
        for key in [Some(self.string_key(name)), self.head_key(name)].into_iter().flatten() {
            let is_stored = self.edit.version_of(&key).is_some_and(|it| !it.is_tombstone);
            if is_stored
                && self.edit.get(&key, Need::Version).is_none()
                && !self.edit.met_contention
            {
                if Space::holding(&key).kind == Kind::Head {
                    self.clear_expired_hash(name);
                }
                self.put(key, None, None);
            }
        }
    }

    /// Before a new hash: deletes the fields that an expired one has left.
    pub fn clear_expired_hash(&mut self, name: &[u8]) {
        if self.head_key(name).is_some_and(|key| self.edit.has_expired(&key)) {
            self.edit.mark(Kind::Marker.of(self.database).owner(name));
        }
    }

    /// Each with its whole key.
    pub fn fields(&mut self, name: &[u8], with_values: bool) -> Vec<(Bytes, Held)> {
        let range =
            KeyRange { prefix: self.field_prefix(name), with_values, ..KeyRange::default() };
        self.edit.list(range).keys
    }
}

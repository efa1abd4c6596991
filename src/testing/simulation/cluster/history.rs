//! All that any client has been told about one partition. No two answers may contradict each other.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::base::record::{Record, StoredRecord};
use crate::base::types::{LeaderEpoch, NodeId, Offset};

const KEYS: u32 = 12;
/// Only keys from this one on get tombstones.
const FIRST_DELETABLE_KEY: u32 = 8;

/// A record's identity, from which all of it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub producer: u32,
    pub sequence: u32,
}

impl Tag {
    fn random(self) -> fastrand::Rng {
        fastrand::Rng::with_seed(u64::from(self.producer) << 32 | u64::from(self.sequence))
    }

    pub fn key(self) -> u32 {
        self.random().u32(..KEYS)
    }

    pub fn value(self) -> Option<Bytes> {
        let mut random = self.random();
        let is_tombstone = random.u32(..KEYS) >= FIRST_DELETABLE_KEY && random.bool();
        let longest = if random.u8(..40) == 0 { 20_000 } else { 400 };
        (!is_tombstone).then(|| vec![random.u8(..); random.usize(..longest)].into())
    }

    pub fn record(self) -> Record {
        let record = Record::new("").with_key(self.key().to_string());
        let tag = [self.producer.to_be_bytes(), self.sequence.to_be_bytes()].concat();
        Record { value: self.value(), ..record.with_header("tag", tag) }
    }

    pub fn of(record: &StoredRecord) -> Tag {
        let bytes = record.headers[0].value.as_deref().expect("it has a tag");
        let number = |at: usize| u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
        let tag = Tag { producer: number(0), sequence: number(4) };
        assert!(record.value == tag.value(), "the value at {} has changed", record.offset);
        tag
    }
}

#[derive(Default)]
pub struct History {
    pub name: String,
    pub is_compacted: bool,
    /// Records before this may have been dropped, and those before the next must have been.
    pub may_start_at: Offset,
    pub trimmed_to: Offset,
    committed: BTreeMap<Offset, Tag>,
    places: BTreeMap<Tag, Offset>,
    /// Each epoch's leader, the run of its process, and the furthest end that it has shown.
    epochs: BTreeMap<LeaderEpoch, (NodeId, u64, Offset)>,
}

impl History {
    pub fn new(topic: &str, index: u32) -> History {
        History {
            name: format!("{topic}-{index}"),
            is_compacted: topic == "compacted",
            may_start_at: Offset(if topic == "expiring" { i64::MAX } else { 0 }),
            ..History::default()
        }
    }

    /// Notes a record that was acknowledged or read.
    pub fn on_committed(&mut self, offset: Offset, tag: Tag) {
        let (name, known) = (&self.name, *self.committed.entry(offset).or_insert(tag));
        assert_eq!(known, tag, "{name} has had two records at {offset}");
        let place = *self.places.entry(tag).or_insert(offset);
        // As in Kafka, a replica knows nothing of records that were dropped before it got them.
        let is_excused = place.min(offset) < self.may_start_at;
        assert!(place == offset || is_excused, "{name} has {tag:?} at {place} and at {offset}");
    }

    /// Notes records that were read from `from` on.
    pub fn on_read(&mut self, from: Offset, records: &[(Offset, Tag)]) {
        for (expected, &(offset, tag)) in (from.0..).map(Offset).zip(records) {
            assert!(self.is_compacted || offset == expected, "{} lacks {expected}", self.name);
            self.on_committed(offset, tag);
        }
        assert!(records.is_sorted_by(|a, b| a.0 < b.0), "{} is out of order", self.name);
    }

    /// Notes that a leader has shown all before `end` as committed.
    pub fn on_end(&mut self, epoch: LeaderEpoch, node: NodeId, run: u64, end: Offset) {
        let known = self.epochs.entry(epoch).or_insert((node, run, end));
        assert_eq!((known.0, known.1), (node, run), "{} has two leaders in {epoch:?}", self.name);
        known.2 = known.2.max(end);
    }

    /// The end that each epoch's leader has shown so far.
    pub fn ends(&self) -> Vec<(LeaderEpoch, Offset)> {
        self.epochs.iter().map(|(epoch, (.., end))| (*epoch, *end)).collect()
    }

    pub fn end(&self) -> Offset {
        self.committed.last_key_value().map_or(Offset(0), |(last, _)| *last + 1)
    }

    /// Every replica in sync starts no earlier than this, and ends no earlier.
    pub fn promised(&self) -> std::ops::Range<Offset> {
        self.trimmed_to..self.end()
    }

    /// Checks a copy of the log as it was when it had these `offsets`.
    pub fn check_prefix(&mut self, offsets: std::ops::Range<Offset>, records: &[(Offset, Tag)]) {
        self.on_read(offsets.start, records);
        assert!(offsets.start <= self.may_start_at, "a copy of {} lacks its start", self.name);
        let latest = BTreeMap::from_iter(records.iter().map(|(offset, tag)| (tag.key(), *offset)));
        for (offset, tag) in self.committed.range(offsets).filter(|_| self.is_compacted) {
            let is_kept =
                latest.get(&tag.key()).map_or(tag.key() >= FIRST_DELETABLE_KEY, |it| it >= offset);
            assert!(is_kept, "a copy of {} lacks {tag:?} at {offset}", self.name);
        }
    }

    /// Checks a whole replica, and returns the latest record of each key that has not been deleted.
    pub fn check_whole(&mut self, start: Offset, records: &[(Offset, Tag)]) -> BTreeMap<u32, Tag> {
        self.on_read(start, records);
        let (name, found) = (&self.name, BTreeMap::from_iter(records.iter().copied()));
        assert!(start <= self.may_start_at, "{name} has lost the records before {start}");
        assert!(start >= self.trimmed_to, "{name} starts at {start} again");
        let mut latest: BTreeMap<_, _> = records.iter().map(|it| (it.1.key(), *it)).collect();
        let mut sequences = BTreeMap::new();
        for (offset, tag) in self.committed.range(start..) {
            let is_deletable = tag.key() >= FIRST_DELETABLE_KEY;
            let is_replaced = latest.get(&tag.key()).map_or(is_deletable, |it| it.0 > *offset);
            let is_there = found.contains_key(offset) || (self.is_compacted && is_replaced);
            assert!(is_there, "{name} has lost {tag:?} at {offset}");
            let before = sequences.insert(tag.producer, tag.sequence);
            assert!(before < Some(tag.sequence), "{name} has {tag:?} out of order at {offset}");
        }
        latest.retain(|_, (_, tag)| self.is_compacted && tag.value().is_some());
        // After the last offset that nobody has seen, the history is a whole model of the table.
        let (known, mut keys) = (self.committed.iter().rev(), BTreeSet::new());
        let unbroken =
            (0..self.end().0).rev().zip(known).take_while(|(at, (offset, _))| *at == offset.0);
        for (_, (offset, tag)) in
            unbroken.filter(|(_, (_, tag))| self.is_compacted && keys.insert(tag.key()))
        {
            let expected = tag.value().map(|_| (*offset, *tag));
            assert_eq!(latest.get(&tag.key()).copied(), expected, "key {} of {name}", tag.key());
        }
        latest.into_iter().map(|(key, (_, tag))| (key, tag)).collect()
    }
}

//! The index as it is now, and how the log's batches come into it.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use super::PartitionTable;
use super::run::Run;
use super::version::{EXPIRY_HEADER, Entry, Place, Version, parse_expiry, shortened};
use crate::io;
use crate::log::Rewrites;
use crate::record::Batch;
use crate::types::{Offset, Timestamp};

/// What an entry takes in a tree whose nodes are two thirds full, apart from its key.
const ENTRY_BYTES: usize = 168;
/// The records that are taken in before the core turns to other things.
const RECORDS_PER_TURN: i64 = 4096;

/// A key's first 16 bytes, in the same order. Most comparisons end here, without following a pointer.
type Head = (u64, u64);

fn head(key: &[u8]) -> Head {
    let (mut bytes, len) = ([0; 16], key.len().min(16));
    bytes[..len].copy_from_slice(&key[..len]);
    let head = u128::from_be_bytes(bytes);
    ((head >> 64) as u64, head as u64)
}

/// Entries that are in memory only.
#[derive(Default)]
pub(super) struct Recent {
    entries: RefCell<BTreeMap<(Head, Place), Version>>,
    pub bytes: Cell<usize>,
}

impl Recent {
    /// Goes through the entries from `place` on, until `visit` has a result.
    pub fn search<T>(
        &self,
        place: &Place,
        mut visit: impl FnMut(&Bytes, Version) -> Option<T>,
    ) -> Option<T> {
        let entries = self.entries.borrow();
        let mut rest = entries.range((head(&place.0), place.clone())..);
        rest.find_map(|((_, Place(key, _)), version)| visit(key, *version))
    }

    pub fn first_from(&self, place: &Place) -> Option<Entry> {
        self.search(place, |key, version| Some((key.clone(), version)))
    }

    /// The first version of the key of `place`, from there on.
    pub fn find(&self, place: &Place) -> Option<Version> {
        self.search(place, |key, version| Some((*key == place.0).then_some(version)))?
    }
}

/// All entries, from the latest to the oldest. Only `recent` grows, so a copy is a snapshot.
#[derive(Clone, Default)]
pub(super) struct Layers {
    pub recent: Rc<Recent>,
    /// On its way to a run, with the offset after it.
    pub frozen: Option<(Rc<Recent>, Offset)>,
    pub runs: Rc<[Rc<Run>]>,
}

#[derive(Default)]
pub(super) struct Index {
    /// Changes whenever entries are taken back.
    pub life: u64,
    pub layers: Layers,
    /// The offsets after all entries, and after those of the runs.
    pub next: Offset,
    pub stored: Offset,
    /// Those of the log's that have been allowed for.
    pub rewrites: Rewrites,
    /// No key expires before this.
    pub soonest: Option<Timestamp>,
    /// The same for the entries that have come since a sweep began, while one runs.
    pub sweeping: Option<Option<Timestamp>>,
    /// Whether the manifest is out of date, and the runs to delete once it is not.
    pub is_changed: bool,
    pub obsolete: Vec<Rc<Run>>,
}

impl Index {
    /// Takes back the entries from `end` on, and perhaps more.
    pub fn cut(&mut self, end: Offset) {
        if end < self.stored {
            self.obsolete.extend(self.layers.runs.iter().cloned());
            (self.layers.runs, self.stored) = Default::default();
        }
        (self.layers.recent, self.layers.frozen) = Default::default();
        (self.life, self.next, self.is_changed) = (io::random(), self.stored, true);
    }

    /// Allows for what has happened to the log.
    pub fn reconcile(&mut self, now: Rewrites) {
        let before = std::mem::replace(&mut self.rewrites, now);
        if before == now {
            return;
        }
        self.is_changed = true;
        let cuts = now.cuts.wrapping_sub(before.cuts);
        // A tombstone that has gone unseen would leave its key in the index for good.
        if cuts > 1 || (now.swept != before.swept && now.swept > self.next) {
            self.cut(Offset(0));
        } else if cuts == 1 && now.last_cut < self.next {
            self.cut(now.last_cut);
        }
    }

    pub fn freeze(&mut self) {
        self.layers.frozen = Some((std::mem::take(&mut self.layers.recent), self.next));
    }

    pub fn add(&mut self, batch: &Batch) {
        let (header, recent, from) = (&batch.header, &self.layers.recent, self.next);
        self.next = from.max(header.next_offset());
        if header.is_control() {
            return;
        }
        let transaction = header.producer().filter(|_| header.is_transactional()).map(|it| it.id);
        let entries = &mut *recent.entries.borrow_mut();
        // The log has checked that the batch can be read.
        let _ = batch.each_key(|record| {
            let Some(key) = record.key.filter(|_| record.offset >= from) else { return };
            let key = shortened(key).unwrap_or_else(|| Bytes::copy_from_slice(key));
            let (offset, is_tombstone) = (record.offset, record.is_tombstone);
            let expires = parse_expiry(record.header(EXPIRY_HEADER)).filter(|_| !is_tombstone);
            for soonest in [&mut self.soonest].into_iter().chain(&mut self.sweeping) {
                *soonest = soonest.iter().copied().chain(expires).min();
            }
            recent.bytes.set(recent.bytes.get() + ENTRY_BYTES + key.len());
            entries.insert(
                (head(&key), Place(key, Reverse(offset))),
                Version { offset, is_tombstone, expires, transaction },
            );
        });
    }
}

impl PartitionTable {
    /// Whether the index may take in another batch.
    pub(super) fn has_room(&self) -> bool {
        self.index.borrow().layers.recent.bytes.get() < self.caches.recent_bytes()
    }

    /// Takes in what the partition has staged, as far as that can be done at once. Returns whether
    /// the index has reached the end of the log.
    pub(super) fn absorb(&self) -> bool {
        let (partition, before) = (&self.partition, self.index.borrow().next);
        let had_expiry = self.index.borrow().soonest.is_some();
        self.index.borrow_mut().reconcile(partition.rewrites());
        loop {
            let index = &mut *self.index.borrow_mut();
            index.next = index.next.max(partition.stored().start);
            let is_full = index.layers.recent.bytes.get() >= self.caches.recent_bytes();
            if is_full && index.layers.frozen.is_none() {
                index.freeze();
            }
            if is_full || index.is_changed || (index.soonest.is_some() && !had_expiry) {
                self.chores.notify();
            }
            let may_go_on = index.layers.recent.bytes.get() < self.caches.recent_bytes()
                && index.next - before < RECORDS_PER_TURN;
            match may_go_on.then(|| partition.take_fed(index.next)).flatten() {
                Some(batch) => index.add(&batch),
                None => return index.next == partition.staged_end(),
            }
        }
    }
}

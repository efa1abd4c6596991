//! The index as it is now, and how the log's batches come into it.

use std::rc::Rc;

use super::PartitionTable;
use super::merge::Removed;
use super::packed::Hashed;
use super::recent::Recent;
use super::run::Run;
use super::values::Values;
use super::version::{EXPIRY_HEADER, Version, parse_expiry, shortened};
use crate::base::record::Batch;
use crate::base::types::{Offset, Timestamp};
use crate::runtime::io;
use crate::storage::log::Rewrites;

/// The records that are taken in before the core turns to other things.
const RECORDS_PER_TURN: i64 = 4096;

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
    /// Whether [`Values`] is told of each record.
    pub caches_values: bool,
    /// The offsets after all entries, and after those of the runs.
    pub next: Offset,
    pub stored: Offset,
    /// Those of the log's that have been allowed for.
    pub rewrites: Rewrites,
    /// The runs have no entry that these removals have made needless.
    pub erased: Removed,
    /// No tombstone is at this offset, or after it.
    pub tombstones_end: Offset,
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
        if end < self.stored || !self.can_be_replayed() {
            self.obsolete.extend(self.layers.runs.iter().cloned());
            (self.layers.runs, self.stored, self.erased) = Default::default();
        }
        (self.layers.recent, self.layers.frozen) = Default::default();
        (self.life, self.next, self.is_changed) = (io::random(), self.stored, true);
    }

    /// Whether the log still has every tombstone that the runs lack.
    pub fn can_be_replayed(&self) -> bool {
        self.rewrites.swept <= self.stored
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

    pub fn add(&mut self, batch: &Batch, values: &Values) {
        let (header, recent, from) = (&batch.header, &self.layers.recent, self.next);
        self.next = from.max(header.next_offset());
        if header.is_control() {
            return;
        }
        let transaction = header.producer().filter(|_| header.is_transactional()).map(|it| it.id);
        // The log has checked that the batch can be read.
        let _ = batch.each_key(|record| {
            let Some(key) = record.key.filter(|_| record.offset >= from) else { return };
            let short = shortened(key);
            let key = Hashed::new(short.as_deref().unwrap_or(key));
            let (offset, is_tombstone) = (record.offset, record.value.is_none());
            let expires = parse_expiry(record.header(EXPIRY_HEADER)).filter(|_| !is_tombstone);
            if let Some(time) = expires {
                for soonest in [&mut self.soonest].into_iter().chain(&mut self.sweeping) {
                    *soonest = Some(soonest.map_or(time, |soonest| soonest.min(time)));
                }
            }
            if is_tombstone {
                self.tombstones_end = self.tombstones_end.max(offset + 1);
            }
            let version = Version { offset, is_tombstone, expires, transaction };
            recent.add(key, version);
            if self.caches_values {
                values.set(
                    self.life,
                    key,
                    &version,
                    record.value.filter(|_| transaction.is_none()),
                );
            }
        });
    }
}

impl PartitionTable {
    /// Whether the index may take in another batch.
    pub(super) fn has_room(&self) -> bool {
        self.index.borrow().layers.recent.bytes() < self.caches.recent_bytes()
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
            let is_full = index.layers.recent.bytes() >= self.caches.recent_bytes();
            if is_full && index.layers.frozen.is_none() {
                index.freeze();
            }
            if is_full || index.is_changed || (index.soonest.is_some() && !had_expiry) {
                self.chores.notify();
            }
            let may_go_on = index.layers.recent.bytes() < self.caches.recent_bytes()
                && index.next - before < RECORDS_PER_TURN;
            match may_go_on.then(|| partition.take_fed(index.next)).flatten() {
                Some(batch) => index.add(&batch, &self.caches.values),
                None => return index.next == partition.staged_end(),
            }
        }
    }
}

//! The state of one partition's index, and each change that can happen to it. It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use super::cursor::Layers;
use super::manifest::{Manifest, Removed};
use super::packed::Hashed;
use super::run::Run;
use super::tally::Tally;
use super::values::Values;
use super::version::{EXPIRY_HEADER, Transaction, Version, parse_expiry, shortened};
use crate::base::record::Batch;
use crate::base::record::reserved::{Kind, Space};
use crate::base::types::{Offset, PartitionId, ProducerId, Timestamp};
use crate::runtime::io;
use crate::storage::log::Rewrites;

#[derive(Default)]
pub(super) struct Index {
    /// Changes whenever entries are discarded, which invalidates snapshots and cached values.
    generation: u64,
    layers: Layers,
    /// Whether each added record updates [`Values`].
    caches_values: bool,
    /// The offset after all entries.
    next: Offset,
    /// The offset after the entries of the runs. It is never past `next`.
    stored: Offset,
    /// The log's truncations and tombstone removals that the index has accounted for.
    rewrites: Rewrites,
    /// The runs have no entry for a record that the log had removed by these offsets.
    erased: Removed,
    /// No tombstone is at this offset, or after it.
    tombstones_end: Offset,
    /// No key expires before this.
    soonest: Option<Timestamp>,
    /// While an expiry sweep runs: the same for the entries that were added since it began.
    sweeping: Option<Option<Timestamp>>,
    /// The reserved spaces that have had a key.
    spaces: u64,
    /// Each marker that is still in force is among these.
    markers: Range<Offset>,
    tally: Option<Tally>,
    /// The first offset that it has seen of each producer's unfinished transaction.
    transactions: BTreeMap<ProducerId, Offset>,
    /// Whether the manifest is out of date.
    is_changed: bool,
    /// Runs to delete, once the manifest does not list them and no snapshot reads them.
    obsolete: Vec<Rc<Run>>,
}

impl Index {
    /// The index that `manifest` describes, unless the log has since changed too much to use it.
    pub fn restore(manifest: &Manifest, runs: Vec<Rc<Run>>, log: Rewrites) -> Option<Index> {
        let &Manifest { end, truncations, swept, erased, .. } = manifest;
        let mut index = Index {
            layers: Layers::of(runs.into()),
            next: end,
            stored: end,
            rewrites: Rewrites { truncations, swept, last_truncation: Offset(0) },
            soonest: manifest.soonest_expiry,
            erased,
            tombstones_end: manifest.tombstones_end.unwrap_or(end),
            spaces: manifest.spaces,
            markers: manifest.markers.clone(),
            tally: manifest.tally.clone(),
            ..Index::default()
        };
        index.reconcile(log);
        (index.stored == end && index.can_be_replayed()).then_some(index)
    }

    /// Begins a generation with a restored index, or else with an empty one.
    pub fn open(restored: Option<Index>, rewrites: Rewrites) -> Index {
        let index = restored.unwrap_or_else(|| Index { rewrites, ..Index::default() });
        Index { generation: io::random(), ..index }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    pub fn next(&self) -> Offset {
        self.next
    }

    pub fn stored(&self) -> Offset {
        self.stored
    }

    pub fn rewrites(&self) -> Rewrites {
        self.rewrites
    }

    pub fn tombstones_end(&self) -> Offset {
        self.tombstones_end
    }

    pub fn soonest_expiry(&self) -> Option<Timestamp> {
        self.soonest
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    pub fn spaces(&self) -> u64 {
        self.spaces
    }

    pub fn markers(&self) -> Option<Range<Offset>> {
        Some(self.markers.clone()).filter(|it| !it.is_empty())
    }

    pub fn on_markers_swept(&mut self, end: Offset) {
        self.markers.start = self.markers.start.max(end);
    }

    pub fn tally(&self) -> Option<&Tally> {
        self.tally.as_ref()
    }

    pub fn set_tally(&mut self, tally: Tally) {
        self.tally = Some(tally);
    }

    pub fn start_caching_values(&mut self) {
        self.caches_values = true;
    }

    /// Skips the records that retention has deleted.
    pub fn skip_to(&mut self, start: Offset) {
        self.next = self.next.max(start);
    }

    pub fn add(&mut self, batch: &Batch, values: &Values) {
        let (header, recent, from) = (&batch.header, &self.layers.recent, self.next);
        self.next = from.max(header.next_offset());
        let producer = header.producer().filter(|_| header.is_transactional()).map(|it| it.id);
        if header.is_control() {
            return self.transactions.retain(|it, _| Some(*it) != producer);
        }
        let since = producer.map_or(from, |it| *self.transactions.entry(it).or_insert(from));
        let transaction = producer.map_or(Transaction::None, Transaction::Of);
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
            if let Some(space) = Space::of(key.bytes) {
                self.spaces |= space.bit();
                if space.kind == Kind::Marker && !is_tombstone {
                    let Range { start, end } = self.markers;
                    self.markers = if start < end { start.min(offset) } else { offset }..offset + 1;
                    self.markers.end = self.markers.end.max(end);
                }
            }
            let version = Version { offset, is_tombstone, expires, transaction };
            recent.add(key, version, since);
            match producer {
                _ if !self.caches_values => {}
                Some(_) => values.forget(key),
                None => values.set(self.generation, key, Some(&version), record.value),
            }
        });
    }

    /// Accounts for the truncations and tombstone removals that the log has had.
    pub fn reconcile(&mut self, now: Rewrites) {
        let before = std::mem::replace(&mut self.rewrites, now);
        if before == now {
            return;
        }
        self.is_changed = true;
        let truncations = now.truncations.wrapping_sub(before.truncations);
        self.tally.take_if(|it| {
            truncations > 1 || (truncations == 1 && now.last_truncation < it.offsets.end)
        });
        // A truncation may take away the tombstone of a marker.
        self.markers.start = if truncations > 0 { Offset(0) } else { self.markers.start };
        // If the log removes a tombstone that the index has not seen, its key would stay forever.
        if truncations > 1 || (now.swept != before.swept && now.swept > self.next) {
            self.truncate(Offset(0));
        } else if truncations == 1 && now.last_truncation < self.next {
            self.truncate(now.last_truncation);
        }
    }

    /// Discards the entries from `end` on, and perhaps earlier ones. The log supplies them again.
    fn truncate(&mut self, end: Offset) {
        if end < self.stored || !self.can_be_replayed() {
            self.obsolete.extend(self.layers.runs.iter().cloned());
            (self.layers.runs, self.stored, self.erased) = Default::default();
        }
        (self.layers.recent, self.layers.frozen, self.transactions) = Default::default();
        (self.generation, self.next, self.is_changed) = (io::random(), self.stored, true);
    }

    /// Whether the log still has every tombstone that the runs lack.
    fn can_be_replayed(&self) -> bool {
        self.rewrites.swept <= self.stored
    }

    /// Discards all entries if `path` is one of the runs. Returns whether it did.
    pub fn discard_if_uses(&mut self, path: &Path) -> bool {
        let mut runs = self.layers.runs.iter().chain(&self.obsolete);
        let is_used = runs.any(|run| run.path == path) && self.stored > Offset(0);
        if is_used {
            self.truncate(Offset(0));
        }
        is_used
    }

    /// Sets the recent entries aside for a checkpoint. Returns false if one is under way already.
    pub fn freeze(&mut self) -> bool {
        let can_freeze = self.layers.frozen.is_none();
        if can_freeze {
            self.layers.frozen = Some((std::mem::take(&mut self.layers.recent), self.next));
        }
        can_freeze
    }

    /// Replaces the frozen entries by their run, or discards the run if it `is_stale`.
    pub fn finish_checkpoint(&mut self, run: Rc<Run>, is_stale: bool) {
        if is_stale {
            return self.obsolete.push(run);
        }
        (self.layers.frozen, self.stored, self.is_changed) = (None, run.info.offsets.end, true);
        self.layers.runs = [run].into_iter().chain(self.layers.runs.iter().cloned()).collect();
    }

    /// Replaces `inputs` by `merged`, unless they were discarded during the merge. A merge of all
    /// runs says what it has `erased`.
    pub fn finish_merge(&mut self, inputs: &[Rc<Run>], merged: Rc<Run>, erased: Option<Removed>) {
        let mut runs = self.layers.runs.to_vec();
        match runs.iter().position(|run| Rc::ptr_eq(run, &inputs[0])) {
            Some(at) => {
                self.obsolete.extend(runs.splice(at..at + inputs.len(), [merged]));
                self.erased = erased.unwrap_or(self.erased);
            }
            None => self.obsolete.push(merged),
        }
        (self.layers.runs, self.is_changed) = (runs.into(), true);
    }

    /// Whether the index may still have the keys of records that the log has `removed`.
    pub fn may_have(&self, removed: Removed) -> bool {
        removed.into_iter().zip(self.erased).any(|(log, runs)| log.min(self.next) > runs)
    }

    pub fn begin_expiry_sweep(&mut self) {
        self.sweeping = Some(None);
    }

    /// A sweep that succeeded has found when the next of its keys expires, if any does.
    pub fn end_expiry_sweep(&mut self, found: Option<Option<Timestamp>>) {
        let added = self.sweeping.take().flatten();
        self.soonest = found.map_or(self.soonest, |left| left.into_iter().chain(added).min());
    }

    pub fn has_deletable_runs(&self) -> bool {
        self.obsolete.iter().any(|run| Rc::strong_count(run) == 1)
    }

    /// The manifest to write if it is out of date, and the runs that it does not list.
    pub fn begin_save(&mut self, partition: PartitionId) -> (Option<Manifest>, Vec<Rc<Run>>) {
        let manifest = std::mem::take(&mut self.is_changed).then(|| Manifest {
            partition,
            end: self.stored,
            truncations: self.rewrites.truncations,
            swept: self.rewrites.swept,
            soonest_expiry: self.soonest,
            erased: self.erased,
            tombstones_end: Some(self.tombstones_end),
            spaces: self.spaces,
            markers: self.markers.clone(),
            tally: self.tally.clone(),
            runs: self.layers.runs.iter().map(|run| run.info.clone()).collect(),
        });
        (manifest, std::mem::take(&mut self.obsolete))
    }

    pub fn end_save(&mut self, undeleted: Vec<Rc<Run>>, has_failed: bool) {
        self.obsolete.extend(undeleted);
        self.is_changed |= has_failed;
    }
}

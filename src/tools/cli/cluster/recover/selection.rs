//! Choosing the candidates to produce: those that the cluster neither has, nor has removed.
//!
//! Records are compared by a hash of their contents, with all that the cluster has written since
//! the divergence. Equal records are counted, so one that was produced twice is recovered twice.
//! The hashes of the shorter side are kept in memory. If they are too many, they are divided into
//! rounds, each of which reads both logs. The offsets that are chosen take a bit each.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use serde::Serialize;
use twox_hash::XxHash3_128;

use super::candidates::{Candidates, transaction_of};
use super::divergence::{Divergence, Logs};
use crate::base::record::{Outcome, StoredRecord};
use crate::base::types::{Offset, ProducerId, Timestamp, TopicConfig};

/// The records of one round, whose hashes take up to 100 MB. All records of one key of a compacted
/// topic share a round.
const ROUND_RECORDS: u64 = 200_000;

/// What becomes of a partition's records. `--json` prints these names.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    /// The cluster lacks them.
    pub missing: u64,
    /// The cluster has them.
    pub present: u64,
    /// The cluster has a later record of their key.
    pub superseded: u64,
    /// Their transaction was aborted, or had not ended.
    pub uncommitted: u64,
    /// The cluster's log does not tell whether they are missing.
    pub doubtful: u64,
}

#[derive(Default)]
pub struct Selection {
    pub tally: Tally,
    pub chosen: OffsetSet,
}

#[derive(Clone, Copy)]
struct Hashed {
    offset: Offset,
    time: Timestamp,
    contents: u128,
    /// Set if a later record of the key replaces this one.
    key: Option<u128>,
}

/// The records whose hashes leave the remainder `number`.
#[derive(Clone, Copy)]
struct Round {
    number: u64,
    of: u64,
}

/// What the cluster has written since the divergence, of the records of one round.
#[derive(Default)]
struct ClusterWrites {
    /// Whether to ignore the records that have no entry in the maps yet.
    is_narrowed: bool,
    copies: HashMap<u128, u32>,
    /// The offset, the time and the contents of each key's last record.
    latest: HashMap<u128, Option<(Offset, Timestamp, u128)>>,
    /// The keys and the contents of the records in open transactions.
    undecided: HashSet<u128>,
    /// Whether compaction has removed any record.
    has_gaps: bool,
}

/// What the cluster has done with a candidate's key.
#[derive(PartialEq)]
enum KeyState {
    Unwritten,
    /// Its last record is an earlier candidate.
    Begun,
    Superseded,
    /// Its last record may be an older one: from before the divergence, or from another recovery.
    Unclear,
}

impl Selection {
    pub fn make(candidates: &Candidates, logs: &mut Logs) -> Result<Selection> {
        let Logs { ref remote, divergence, force, .. } = *logs;
        let (config, start, now) = (remote.config.clone(), remote.bounds.start, Timestamp::now());
        let mut selection = Selection::default();
        selection.tally.uncommitted = candidates.uncommitted_records;
        selection.tally.doubtful = candidates.doubtful_records;
        let first = candidates.first().min(divergence.remote);
        let written = (remote.bounds.end.0 - first.max(start).0).max(0) as u64;
        let rounds = candidates.count.min(written).div_ceil(ROUND_RECORDS).max(1);
        for round in (0..rounds).map(|number| Round { number, of: rounds }) {
            let each = |logs: &mut Logs, visit: &mut dyn FnMut(Hashed)| {
                candidates.read(logs, |record| {
                    let hashed = Hashed::of(&record, &config);
                    if round.has(&hashed) {
                        visit(hashed);
                    }
                    Ok(())
                })
            };
            let mut seen = ClusterWrites::default();
            if candidates.count < written {
                seen.is_narrowed = true;
                each(logs, &mut |record| seen.look_for(record))?;
            }
            if !(seen.is_narrowed && seen.copies.is_empty()) {
                seen.read(logs, first, round)?;
            }
            // Where a key's last record in the cluster is a candidate, an earlier run got so far,
            // and the key's later records are still to come.
            let mut reached = HashMap::new();
            if !seen.latest.is_empty() {
                each(logs, &mut |record| {
                    if seen.latest_of(record).is_some_and(|(.., it)| it == record.contents) {
                        reached.insert(record.key, record.offset);
                    }
                })?;
            }
            let mut is_decided = true;
            each(logs, &mut |record| {
                // A tombstone is later than the record, and stays for this long at least.
                let is_old = now.since(record.time) > config.delete_retention_ms;
                let may_be_deleted = start > divergence.remote || (seen.has_gaps && is_old);
                let state = seen.state_of(record, reached.get(&record.key).copied(), divergence);
                let is_key_doubtful =
                    state == KeyState::Unclear || (state == KeyState::Unwritten && may_be_deleted);
                let is_doubtful =
                    record.offset < start || (record.key.is_some() && is_key_doubtful);
                if let Some(copies @ 1..) = seen.copies.get_mut(&record.contents) {
                    *copies -= 1;
                    selection.tally.present += 1;
                } else if state == KeyState::Superseded {
                    selection.tally.superseded += 1;
                } else if is_doubtful && !force {
                    selection.tally.doubtful += 1;
                } else {
                    is_decided &= !seen.undecided.contains(&record.key.unwrap_or(record.contents));
                    selection.tally.missing += 1;
                    selection.chosen.insert(record.offset);
                }
            })?;
            ensure!(
                is_decided,
                "a transaction that is still open in the cluster has written some of these \
                 records or their keys; wait until it has ended or timed out"
            );
        }
        Ok(selection)
    }
}

impl Round {
    fn has(self, record: &Hashed) -> bool {
        record.key.unwrap_or(record.contents) as u64 % self.of == self.number
    }
}

impl ClusterWrites {
    fn look_for(&mut self, record: Hashed) {
        self.copies.entry(record.contents).or_default();
        if let Some(key) = record.key {
            self.latest.entry(key).or_default();
        }
    }

    /// Notes keys from `first` on, and copies from the divergence on. Only committed records count.
    fn read(&mut self, logs: &mut Logs, first: Offset, round: Round) -> Result<()> {
        let (config, since) = (logs.remote.config.clone(), logs.divergence.remote);
        let mut open = HashMap::<ProducerId, Vec<Hashed>>::new();
        logs.remote.read(first..logs.remote.bounds.end, |batch| {
            let header = &batch.header;
            self.has_gaps |=
                header.next_offset() > since && header.record_count() <= header.last_offset_delta();
            if let Some(marker) = header.marker() {
                let ended = open.remove(&marker.producer.id);
                let committed = ended.filter(|_| marker.outcome == Outcome::Commit);
                committed.into_iter().flatten().for_each(|record| self.note(record, since));
                return Ok(());
            }
            for record in batch.records()?.iter().map(|record| Hashed::of(record, &config)) {
                match transaction_of(header) {
                    _ if !(round.has(&record) && self.concerns(&record)) => {}
                    Some(id) => open.entry(id).or_default().push(record),
                    None => self.note(record, since),
                }
            }
            Ok(())
        })?;
        self.undecided.extend(open.values().flatten().map(|it| it.key.unwrap_or(it.contents)));
        Ok(())
    }

    fn concerns(&self, record: &Hashed) -> bool {
        !self.is_narrowed
            || self.copies.contains_key(&record.contents)
            || record.key.is_some_and(|key| self.latest.contains_key(&key))
    }

    fn note(&mut self, record: Hashed, since: Offset) {
        if !self.is_narrowed {
            self.look_for(record);
        }
        if record.offset >= since
            && let Some(copies) = self.copies.get_mut(&record.contents)
        {
            *copies = copies.saturating_add(1);
        }
        if let Some(latest) = record.key.and_then(|key| self.latest.get_mut(&key)) {
            *latest = (*latest).max(Some((record.offset, record.time, record.contents)));
        }
    }

    /// `reached` is the candidate that is the key's last record in the cluster, if one is.
    fn state_of(
        &self,
        record: Hashed,
        reached: Option<Offset>,
        divergence: Divergence,
    ) -> KeyState {
        let is_after = |at, limit| at >= limit || at > record.offset;
        let written = self.latest_of(record).filter(|(at, ..)| is_after(*at, divergence.remote));
        let Some((at, time, _)) = written else { return KeyState::Unwritten };
        match reached {
            Some(reached) if record.offset > reached => KeyState::Begun,
            None if !is_after(at, divergence.diverged) || time < record.time => KeyState::Unclear,
            Some(_) | None => KeyState::Superseded,
        }
    }

    fn latest_of(&self, record: Hashed) -> Option<(Offset, Timestamp, u128)> {
        *self.latest.get(&record.key?)?
    }
}

impl Hashed {
    fn of(record: &StoredRecord, config: &TopicConfig) -> Hashed {
        let mut bytes = Vec::new();
        // Such a topic gives a recovered record a new time.
        if !config.log_append_time {
            bytes.extend(record.timestamp.0.to_le_bytes());
        }
        let headers = record.headers.iter();
        let headers = headers.flat_map(|it| [Some(it.name.as_bytes()), it.value.as_deref()]);
        for field in [record.key.as_deref(), record.value.as_deref()].into_iter().chain(headers) {
            bytes.extend(field.map_or(-1, |field| field.len() as i64).to_le_bytes());
            bytes.extend_from_slice(field.unwrap_or_default());
        }
        let key = record.key.as_deref().filter(|_| config.compact || config.table);
        Hashed {
            offset: record.offset,
            time: record.timestamp,
            contents: XxHash3_128::oneshot(&bytes),
            key: key.map(XxHash3_128::oneshot),
        }
    }
}

/// A set of offsets, at about a bit each. The keys are the offsets divided by 128.
#[derive(Default)]
pub struct OffsetSet(BTreeMap<i64, u128>);

impl OffsetSet {
    pub fn insert(&mut self, Offset(offset): Offset) {
        *self.0.entry(offset / 128).or_default() |= 1 << (offset % 128);
    }

    pub fn contains(&self, Offset(offset): Offset) -> bool {
        self.0.get(&(offset / 128)).is_some_and(|bits| bits >> (offset % 128) & 1 == 1)
    }
}

//! Finding keys that the cluster still has, and that a node has deleted and compacted away.
//!
//! The cluster's last record of such a key lies in a gap of the node's log, and the node has no
//! other record of the key. Compaction leaves that only after a tombstone.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use bytes::Bytes;

use super::candidates::transaction_of;
use super::divergence::Logs;
use super::selection::OffsetSet;
use crate::base::record::{Outcome, StoredRecord};
use crate::base::types::{Offset, ProducerId, Timestamp};
use crate::tools::offline::{LocalLog, NO_END, Piece};

#[derive(Default)]
pub struct Deletions {
    /// The keys that need a tombstone.
    pub keys: Vec<Bytes>,
    /// The number of keys that the cluster may have written since the divergence, which are kept.
    pub doubtful: u64,
}

impl Deletions {
    pub fn find(logs: &mut Logs) -> Result<Deletions> {
        let Logs { local, remote, divergence, force } = logs;
        let shared = local.start.max(remote.bounds.start)..divergence.diverged;
        if !(remote.config.compact || remote.config.table) || shared.is_empty() {
            return Ok(Deletions::default());
        }
        let (mut kept, mut last_write) = (OffsetSet::default(), Timestamp::NONE);
        let is_whole = each_record(local, shared.start, |record| {
            kept.insert(record.offset);
            last_write = last_write.max(record.timestamp);
        })?;
        let is_shared = |offset| is_whole && divergence.is_certain && offset < divergence.remote;

        let (mut gone, mut open) = (HashMap::new(), HashMap::<ProducerId, Vec<_>>::new());
        let mut note = |StoredRecord { offset, timestamp, key, value, .. }| {
            let Some(key) = key else { return };
            let may_be_shared =
                shared.contains(&offset) && (is_shared(offset) || timestamp <= last_write);
            match value.is_some() && may_be_shared && !kept.contains(offset) {
                // A copy, so that the whole batch does not stay in memory.
                true => gone.insert(Bytes::copy_from_slice(&key), offset),
                false => gone.remove(&key),
            };
        };
        remote.read(shared.start..remote.bounds.end, |batch| {
            match (batch.header.marker(), transaction_of(&batch.header)) {
                (Some(marker), _) => {
                    let records = open.remove(&marker.producer.id);
                    let committed = records.filter(|_| marker.outcome == Outcome::Commit);
                    committed.into_iter().flatten().for_each(&mut note);
                }
                (None, Some(id)) => open.entry(id).or_default().extend(batch.records()?),
                (None, None) => batch.records()?.into_iter().for_each(&mut note),
            }
            Ok(())
        })?;
        if !gone.is_empty() {
            each_record(local, local.start, |record| _ = record.key.map(|it| gone.remove(&it)))?;
        }

        let undecided: HashSet<_> = open.into_values().flatten().filter_map(|it| it.key).collect();
        let mut deletions = Deletions::default();
        for (key, offset) in gone {
            match (is_shared(offset) || *force) && !undecided.contains(&key) {
                true => deletions.keys.push(key),
                false => deletions.doubtful += 1,
            }
        }
        Ok(deletions)
    }
}

/// Returns whether all could be read. Damage leaves gaps too.
fn each_record(
    local: &LocalLog,
    from: Offset,
    mut visit: impl FnMut(StoredRecord),
) -> Result<bool> {
    let mut is_whole = true;
    local.read(from..NO_END, |piece| {
        match piece {
            Piece::Batch(batch) if batch.header.is_control() => {}
            Piece::Batch(batch) => batch.records()?.into_iter().for_each(&mut visit),
            Piece::Damaged(_) => is_whole = false,
        }
        anyhow::Ok(())
    })?;
    Ok(is_whole)
}

//! Telling the log which tombstones it may remove.
//!
//! If a key is in several partitions, its latest record wins, so a tombstone here hides older
//! values elsewhere. The leader deletes those values in their own partitions before it lets the
//! log remove the tombstone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::sweep::sweep_keys;
use crate::base::record::reserved::Space;
use crate::base::types::{Offset, Result, Timestamp};
use crate::runtime::io;
use crate::storage::table::cursor::Cursor;
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::siblings::{Deletion, OtherPartitions, SiblingRequest};
use crate::storage::table::snapshot::{Snapshot, overtaken};
use crate::storage::table::version::{Entry, Version};

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// A search reads the index, so it is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 4;

pub(super) async fn run(log: &IndexedLog, others: &OtherPartitions) {
    let (IndexedLog { partition, lifecycle, .. }, mut checked) = (log, None);
    while lifecycle.keep_running() {
        let (began, epoch) = (io::now(), partition.replica.leader_epoch());
        let known = checked.filter(|(then, _)| Some(*then) == epoch).map(|(_, until)| until);
        let is_holding_back = || partition.replica.wanted_removal() > known.unwrap_or_default();
        let mut pause = INTERVAL;
        if let Some(epoch) = epoch {
            match release(log, others, known).await {
                Ok(until) => {
                    checked = Some((epoch, until));
                    partition.replica.release_tombstones(epoch, until);
                }
                Err(error) if lifecycle.keep_running() && is_holding_back() => {
                    tracing::warn!("a table keeps its old records for now: {error}");
                    pause = RETRY_DELAY;
                }
                Err(_) => {}
            }
        }
        lifecycle.pause(pause.max((io::now() - began) * PAUSE_FACTOR).min(60 * RETRY_DELAY)).await;
    }
}

/// Returns the offset before which no tombstone hides anything. `known` is the previous result.
async fn release(
    log: &IndexedLog,
    others: &OtherPartitions,
    known: Option<Offset>,
) -> Result<Offset> {
    let partition = &log.partition;
    if others.topic_partitions() == 1 {
        return Ok(partition.replica.stable_end());
    }
    log.lifecycle.until_ready(|| log.catch_up()).await?;
    let (end, wanted) = (partition.replica.stable_end(), partition.replica.wanted_removal());
    let from = known
        .unwrap_or(partition.segments.state().history.rewrites.swept)
        .max(partition.segments.stored().start);
    if log.index.borrow().tombstones_end() <= from {
        return Ok(end);
    }
    // Followers compact by themselves, so they must learn how far they may go.
    if wanted <= from && (known.is_some() || !partition.context.is_replicated()) {
        return Ok(from);
    }
    delete_hidden(&Snapshot::new(log, end), others, from..wanted).await
}

/// Deletes the values that the tombstones in `offsets` hide. Returns the offset of the next
/// tombstone, or else the snapshot's end.
async fn delete_hidden(
    snapshot: &Snapshot<'_>,
    others: &OtherPartitions,
    offsets: Range<Offset>,
) -> Result<Offset> {
    let later = snapshot.without_runs_before(offsets.start);
    let (cursor, mut next) = (Cursor::new(later.layers(), true).await, snapshot.end);
    let is_due = |it: &Version| {
        if it.is_tombstone && it.offset >= offsets.start.max(offsets.end) {
            next = next.min(it.offset);
        }
        it.is_tombstone && offsets.contains(&it.offset)
    };
    let delete = async |mut tombstones: Vec<Entry>| {
        // Each partition has its own markers, under the same keys.
        tombstones.retain(|(key, _)| Space::of(key).is_none());
        let latest = delete_committed(snapshot, others, tombstones).await?;
        // No read shows an open transaction's value, but a deletion fails if there is one. So
        // each key is probed with a deletion that matches no offset.
        let (offset, timestamp) = (Offset(-1), Timestamp::NONE);
        let probe = |(key, _): &Entry| Deletion { key: key.clone(), offset, timestamp };
        for index in others.indexes().filter(|_| !latest.is_empty()) {
            others.ask(index, SiblingRequest::Delete(latest.iter().map(probe).collect())).await?;
        }
        delete_committed(snapshot, others, latest).await.map(drop)
    };
    sweep_keys(snapshot, cursor, is_due, delete).await?;
    snapshot.is_valid().then_some(next).ok_or_else(overtaken)
}

/// Returns the tombstones that are their keys' latest records in the whole table.
async fn delete_committed(
    snapshot: &Snapshot<'_>,
    others: &OtherPartitions,
    tombstones: Vec<Entry>,
) -> Result<Vec<Entry>> {
    let found = others.rows_of(&tombstones).await?;
    let (mut deletions, mut latest) = (BTreeMap::new(), Vec::new());
    for (key, version) in tombstones {
        if let Some(rows) = found.get(&key) {
            let Some(own) = snapshot.record(version.offset).await? else { continue };
            // A later record hides the same values, and its own tombstone will delete them.
            if others.has_later(rows, own.timestamp) {
                continue;
            }
            for row in rows.iter().filter(|row| row.value.is_some()) {
                let (key, offset, timestamp) = (key.clone(), row.offset, own.timestamp);
                let deletion = Deletion { key, offset, timestamp };
                deletions.entry(row.partition).or_insert_with(Vec::new).push(deletion);
            }
        }
        latest.push((key, version));
    }
    for (index, deletions) in deletions {
        others.ask(index, SiblingRequest::Delete(deletions)).await?;
    }
    Ok(latest)
}

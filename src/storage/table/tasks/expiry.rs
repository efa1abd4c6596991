//! Deleting expired keys, so that consumers see a tombstone and compaction frees them.
//!
//! Readers do not wait for this: they compare each key's expiry time with the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use super::sweep::sweep_keys;
use crate::base::record::Record;
use crate::base::record::reserved::{Kind, Space};
use crate::base::types::{Result, Timestamp};
use crate::runtime::io;
use crate::storage::table::cursor::Cursor;
use crate::storage::table::editor::{Editor, Intent};
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::siblings::OtherPartitions;
use crate::storage::table::snapshot::Snapshot;
use crate::storage::table::version::{Entry, Version};

const INTERVAL: Duration = Duration::from_secs(1);
/// A sweep reads the whole index, so it is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 20;

pub(super) async fn run(log: &IndexedLog, editor: &Editor, others: &OtherPartitions) {
    let IndexedLog { partition, lifecycle, index, .. } = log;
    let mut pause = INTERVAL;
    while lifecycle.keep_running() {
        lifecycle.until_work(|| index.borrow().soonest_expiry().is_some()).await;
        lifecycle.pause(pause).await;
        let (began, is_due) = (io::now(), index.borrow().soonest_expiry() <= Some(io::wall_time()));
        if lifecycle.keep_running() && is_due && partition.replica.leader_epoch().is_some() {
            index.borrow_mut().begin_expiry_sweep();
            let found = sweep(log, editor, others).await;
            index.borrow_mut().end_expiry_sweep(found.ok());
        }
        pause = INTERVAL.max((io::now() - began) * PAUSE_FACTOR);
    }
}

/// Returns the time at which the next of the keys that it has seen expires.
async fn sweep(
    log: &IndexedLog,
    editor: &Editor,
    others: &OtherPartitions,
) -> Result<Option<Timestamp>> {
    log.lifecycle.until_ready(|| log.catch_up()).await?;
    let (snapshot, now) =
        (Snapshot::new(log, log.partition.segments.staged_end()), io::wall_time());
    let cursor = Cursor::new(snapshot.layers(), true).await;
    // The writes of an open transaction are not visible, so another sweep must follow.
    let mut soonest =
        (!log.partition.segments.state().transactions.undecided().is_empty()).then_some(now);
    let has_expired = |it: &Version| {
        if it.is_live(now) {
            soonest = soonest.into_iter().chain(it.expires).min();
        }
        it.expires.is_some() && !it.is_live(now)
    };
    let delete = async |expired| delete(&snapshot, editor, others, expired).await;
    sweep_keys(&snapshot, cursor, has_expired, delete).await?;
    Ok(soonest)
}

async fn delete(
    snapshot: &Snapshot<'_>,
    editor: &Editor,
    others: &OtherPartitions,
    keys: Vec<Entry>,
) -> Result<()> {
    // A tombstone with the present time would hide a later value in another partition.
    let mut times = BTreeMap::new();
    if !snapshot.log.partition.config().fixed_partitions {
        let found = others.rows_of(&keys).await?;
        for (key, version) in &keys {
            let Some(rows) = found.get(key) else { continue };
            let own = snapshot.live_record(*version).await?.timestamp;
            if others.has_later(rows, own) {
                times.insert(key, own);
            }
        }
    }
    let deleted = editor.edit(Intent::WRITE, |edit| {
        edit.keeps_times = !times.is_empty();
        for (key, _) in &keys {
            if edit.has_expired(key) && !edit.is_contended(key) {
                let (timestamp, space) = (times.get(key).copied(), Space::holding(key));
                if space.kind == Kind::Head && snapshot.log.partition.config().fixed_partitions {
                    edit.mark(Kind::Marker.of(space.database).owner(&Space::name(key)));
                }
                edit.write(Record { timestamp, ..Record::default().with_key(key.clone()) });
            }
        }
    });
    deleted.await
}

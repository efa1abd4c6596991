//! Keeping the tally of the Redis port's table close to the log's end, so that DBSIZE is quick.

use std::time::Duration;

use crate::runtime::io;
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::recount;
use crate::storage::table::snapshot::Snapshot;

const INTERVAL: Duration = Duration::from_millis(250);
/// While writes go on, a count is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 50;

pub(super) async fn run(log: &IndexedLog) {
    let IndexedLog { partition, lifecycle, index, .. } = log;
    let counted = || index.borrow().tally().map(|it| it.offsets.clone());
    let stable = || partition.segments.stored().start..partition.replica.stable_end();
    let is_behind = || partition.config().fixed_partitions && counted() != Some(stable());
    let mut due = io::now();
    while lifecycle.keep_running() {
        partition.context.wait(|| !lifecycle.keep_running() || is_behind()).await;
        let end = partition.segments.staged_end();
        lifecycle.pause(INTERVAL).await;
        let is_due = partition.segments.staged_end() == end || io::now() >= due;
        if is_due && lifecycle.keep_running() && log.catch_up() {
            let began = io::now();
            // The next turn tries again.
            let _ = recount::update(&Snapshot::new(log, partition.segments.staged_end())).await;
            due = io::now() + (io::now() - began) * PAUSE_FACTOR;
        }
    }
}

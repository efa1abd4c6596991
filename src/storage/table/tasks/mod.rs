//! The background tasks that maintain an index while its partition is on this shard and is a table.
//!
//! They start together when the index has been loaded, and all have ended before it is loaded
//! again. None holds a borrow of the index across an `await`.

mod checkpoint;
mod counting;
mod expiry;
mod files;
mod mapping;
mod markers;
mod merge;
mod sweep;
mod tombstones;

use std::time::Duration;

use futures_util::future::join5;

use super::editor::Editor;
use super::indexed_log::IndexedLog;
use super::siblings::OtherPartitions;
use crate::runtime::io;
use files::IndexFiles;

const MEMORY_CHECK: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 256 << 10;

/// Opens the index each time that the topic becomes a table. Returns when the partition has left.
pub(super) async fn run(log: &IndexedLog, editor: &Editor, others: &OtherPartitions) {
    let IndexedLog { partition, caches, lifecycle, index, .. } = log;
    let (files, is_here) = (IndexFiles::new(log), || partition.context.check_in_service().is_ok());
    loop {
        let is_table = || partition.config().table && !partition.context.is_arriving();
        partition.context.wait(|| !is_here() || is_table()).await;
        if !is_here() {
            return;
        }
        let _files = partition.context.use_files();
        match files.load(others).await {
            Ok(loaded) => index.replace(loaded),
            Err(error) => {
                lifecycle.fail(error).await;
                continue;
            }
        };
        caches.tables.set(caches.tables.get() + 1);
        lifecycle.set_open(true);
        join5(
            follow(log),
            checkpoint::run(log, &files),
            merge::run(log, &files),
            expiry::run(log, editor, others),
            join5(
                tombstones::run(log, others),
                markers::run(log, editor),
                counting::run(log),
                mapping::run(log),
                report_cache_use(log),
            ),
        )
        .await;
        caches.tables.set(caches.tables.get() - 1);
        lifecycle.set_open(false);
        index.take();
        if is_here() && !partition.config().table {
            lifecycle.on_write(files.remove_all_but(Default::default()).await).await;
        }
    }
}

/// The log's read cache shrinks by as much as the tables' caches use.
async fn report_cache_use(log: &IndexedLog) {
    while log.lifecycle.keep_running() {
        log.partition.context.resources.limits.tables_percent.set(log.caches.fullness());
        log.lifecycle.pause(MEMORY_CHECK).await;
    }
}

/// Keeps the index at the end of the log, and reads from the log the batches that its feed lacks.
async fn follow(log: &IndexedLog) {
    let IndexedLog { partition, lifecycle, index, .. } = log;
    let position = || (index.borrow().generation(), index.borrow().next());
    let is_behind = || index.borrow().next() < partition.segments.stored().end && log.has_budget();
    let is_rewritten = || index.borrow().rewrites() != partition.segments.state().history.rewrites;
    let can_freeze = || !log.has_budget() && index.borrow().layers().frozen.is_none();
    while lifecycle.keep_running() {
        let before = index.borrow().next();
        let (is_at_end, (generation, next)) = (log.catch_up(), position());
        if next != before {
            partition.context.notify();
            io::yield_now().await;
        } else if is_at_end || !is_behind() {
            let has_work = || is_behind() || is_rewritten() || can_freeze();
            partition.context.wait(|| !lifecycle.keep_running() || has_work()).await;
        } else {
            let read = partition.reader.read_durable(next, READ_BYTES).await;
            log.catch_up();
            match read {
                _ if position() != (generation, next) => {}
                Ok(fetched) => {
                    fetched.batches().for_each(|it| index.borrow_mut().add(&it, &log.caches.values))
                }
                Err(error) => lifecycle.fail(error).await,
            }
            partition.context.notify();
            lifecycle.notify_tasks();
            io::yield_now().await;
        }
    }
}

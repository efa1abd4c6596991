//! Writing the index's in-memory entries as a run, once they are committed.

use std::time::Duration;

use super::files::IndexFiles;
use crate::base::types::Result;
use crate::runtime::io;
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::writer::Writer;

/// Start-up reads the log from the last checkpoint on.
const INTERVAL: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 30 });

pub(super) async fn run(log: &IndexedLog, files: &IndexFiles<'_>) {
    let IndexedLog { lifecycle, index, .. } = log;
    let has_work = || index.borrow().layers().frozen.is_some() || index.borrow().is_changed();
    let mut due = io::now() + INTERVAL;
    while lifecycle.keep_running() {
        if io::timeout_at(due, lifecycle.until_work(has_work)).await.is_none() {
            if index.borrow().next() > index.borrow().stored() {
                index.borrow_mut().freeze();
            }
            due = io::now() + INTERVAL;
        }
        if lifecycle.keep_running() {
            let checkpoint = async {
                write_frozen(log).await?;
                files.save().await
            };
            lifecycle.on_write(checkpoint.await).await;
        }
    }
}

async fn write_frozen(log: &IndexedLog) -> Result<()> {
    let IndexedLog { partition, lifecycle, index, .. } = log;
    let (generation, start) = (index.borrow().generation(), index.borrow().stored());
    let Some((frozen, end)) = index.borrow().layers().frozen.clone() else { return Ok(()) };
    let is_discarded = || index.borrow().generation() != generation;
    let is_committed = || partition.bounds().end >= end;
    partition.context.wait(|| !lifecycle.keep_running() || is_discarded() || is_committed()).await;
    let fill = async |writer: &mut Writer| {
        frozen.sort().await;
        let first = frozen.key_after(None);
        for key in std::iter::successors(first, |key| frozen.key_after(Some(key))) {
            for version in frozen.versions(&key) {
                if writer.add(&key, version) {
                    writer.flush().await?;
                }
            }
        }
        Ok(())
    };
    let run = Writer::write(log, start..end, fill).await?;
    index.borrow_mut().reconcile(partition.segments.state().history.rewrites);
    let is_stale = is_discarded() || !lifecycle.is_open();
    index.borrow_mut().finish_checkpoint(run, is_stale);
    partition.context.notify();
    lifecycle.notify_tasks();
    Ok(())
}

//! Merging runs, so that a key is in few of them, and dropping entries whose records are gone.

use std::rc::Rc;
use std::time::Duration;

use super::files::IndexFiles;
use crate::base::types::Result;
use crate::runtime::io;
use crate::storage::log::{Partition, Span};
use crate::storage::table::cursor::{Cursor, Layers};
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::manifest::Removed;
use crate::storage::table::run::Run;
use crate::storage::table::version::{Place, Transaction};
use crate::storage::table::writer::Writer;

const ERASURE_CHECK: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(30);
const FEWEST: usize = 4;
/// With more pages of aborted transactions than this, a merge leaves readers to skip them.
const MAX_ABORTED_PAGES: usize = 256;
const ENTRIES_PER_TURN: usize = 1024;

pub(super) async fn run(log: &IndexedLog, files: &IndexFiles<'_>) {
    let IndexedLog { partition, lifecycle, index, .. } = log;
    let is_due = || due(&index.borrow().layers().runs) > 0;
    // When to erase the entries of the records that the log has removed.
    let mut erasure = None;
    while lifecycle.keep_running() {
        io::timeout_at(io::now() + ERASURE_CHECK, lifecycle.until_work(is_due)).await;
        let delay = partition.config().delete_delay.min(Duration::from_secs(86_400));
        let has_removed = index.borrow().may_have(removed(partition));
        erasure = has_removed.then(|| erasure.unwrap_or(io::now() + delay / 3));
        let erases = erasure.is_some_and(|due| io::now() >= due) && store_removed(log);
        let has_work = erases || is_due() || index.borrow().has_deletable_runs();
        if !lifecycle.keep_running() || !has_work {
            continue;
        }
        erasure.take_if(|_| erases);
        if let Err(error) = merge(log, erases).await.and(files.save().await)
            && lifecycle.keep_running()
        {
            tracing::warn!("a table's index stays in many files for now: {error}");
            lifecycle.pause(RETRY_DELAY).await;
        }
    }
}

/// How many of the latest runs to merge. An entry is rewritten about once each time that the index
/// triples.
fn due(runs: &[Rc<Run>]) -> usize {
    let mut total = 0;
    let is_small = |run: &&Rc<Run>| {
        let is_small = total == 0 || run.bytes() <= total + total / 4;
        total += run.bytes();
        is_small
    };
    let count = runs.iter().take_while(is_small).count();
    match count {
        FEWEST.. => count,
        // Checkpoints of a quiet table make runs of any size.
        _ if runs.len() > 4 * FEWEST => 2 * FEWEST,
        _ => 0,
    }
}

fn removed(partition: &Partition) -> Removed {
    [
        partition.segments.stored().start,
        partition.segments.state().history.rewrites.swept,
        partition.segments.state().horizon().offset,
    ]
}

/// Whether the entries of all removed records are in runs. If not, it starts a checkpoint.
fn store_removed(log: &IndexedLog) -> bool {
    let (index, ends) = (&mut *log.index.borrow_mut(), removed(&log.partition));
    let is_stored = ends.into_iter().all(|end| end.min(index.next()) <= index.stored());
    if !is_stored && index.freeze() {
        log.lifecycle.notify_tasks();
    }
    is_stored
}

/// Merges the runs that are due, or with `erases` all of them.
async fn merge(log: &IndexedLog, erases: bool) -> Result<()> {
    let _merging = log.caches.merges.acquire().await;
    let all = log.index.borrow().layers().runs.clone();
    let runs: Rc<[_]> = all[..if erases { all.len() } else { due(&all) }].into();
    let (Some(latest), Some(oldest)) = (runs.first(), runs.last()) else { return Ok(()) };
    let (offsets, is_last) =
        (oldest.info.offsets.start..latest.info.offsets.end, runs.len() == all.len());
    drop(all);
    let removed @ [start, swept, horizon] = removed(&log.partition);
    let mut decided = offsets.start..offsets.end.min(log.partition.replica.stable_end());
    if log.partition.segments.state().transactions.pages.len() > MAX_ABORTED_PAGES {
        decided.end = decided.start;
    }
    let mut aborted = log.partition.reader.aborted_in(decided.clone()).await?;
    Span::sort(&mut aborted);

    let mut cursor = Cursor::new(&Layers::of(runs.clone()), true).await;
    let fill = async |writer: &mut Writer| {
        let (mut place, mut count) = (Place::FIRST, 0);
        while let Some((key, mut version)) =
            cursor.first_from(&place).await.map_err(|it| log.on_read_error(it))?
        {
            let offset = version.offset;
            let producer = version.producer().filter(|_| decided.contains(&offset));
            version.transaction = producer.map_or(version.transaction, |_| Transaction::None);
            let is_aborted = producer.is_some_and(|it| Span::find(&aborted, it, offset).is_some());
            // No query can ask for a point at which the older versions are visible.
            let is_first = !is_aborted && version.producer().is_none() && offset < horizon;
            let is_needed = !(is_aborted
                || offset < start
                || (is_first && is_last && version.is_tombstone && offset < swept));
            if is_needed && writer.add(&key, version) {
                writer.flush().await?;
            }
            place = if is_first { Place::after(key) } else { Place::before(key, offset) };
            count += 1;
            if count % ENTRIES_PER_TURN == 0 {
                io::yield_now().await;
                log.lifecycle.check_table()?;
            }
        }
        Ok(())
    };
    let merged = Writer::write(log, offsets.clone(), fill).await?;
    drop(cursor);

    let erased = is_last.then(|| removed.map(|end| end.min(offsets.end)));
    log.index.borrow_mut().finish_merge(&runs, merged, erased);
    Ok(())
}

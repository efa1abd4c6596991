//! Merging runs, so that a key is in few of them, and leaving out what the log no longer has.

use std::rc::Rc;

use bytes::Bytes;

use super::PartitionTable;
use super::cursor::Cursor;
use super::index::Layers;
use super::run::Run;
use super::version::Place;
use super::writer::Writer;
use crate::base::types::{Offset, Result};
use crate::runtime::io;
use crate::storage::log::Span;

const FEWEST: usize = 4;
/// With more pages of aborted transactions than this, a merge leaves them to the readers.
const MAX_ABORTED_PAGES: usize = 256;
const ENTRIES_PER_TURN: usize = 1024;

/// How many of the latest runs are to become one. An entry is rewritten about once each time that
/// the index triples.
pub(super) fn due(runs: &[Rc<Run>]) -> usize {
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

/// How far a log has removed records: all of them, tombstones, and those that were replaced or
/// aborted.
pub(super) type Removed = [Offset; 3];

impl PartitionTable {
    fn removed(&self) -> Removed {
        let partition = &self.partition;
        [partition.stored().start, partition.rewrites().swept, partition.horizon().offset]
    }

    /// Whether the index may have the keys of records that the log has removed.
    pub(super) fn has_residue(&self) -> bool {
        let index = self.index.borrow();
        self.removed().into_iter().zip(index.erased).any(|(log, runs)| log.min(index.next) > runs)
    }

    /// Sends the entries of removed records on their way to a run. Returns whether all are there.
    pub(super) fn store_removed(&self) -> bool {
        let index = &mut *self.index.borrow_mut();
        let is_stored = self.removed().into_iter().all(|end| end.min(index.next) <= index.stored);
        if !is_stored && index.layers.frozen.is_none() {
            index.freeze();
            self.chores.notify();
        }
        is_stored
    }

    /// Merges the runs that are due, or with `erases` all of them.
    pub(super) async fn merge(&self, erases: bool) -> Result<()> {
        let _merging = self.caches.merges.acquire().await;
        let all = self.index.borrow().layers.runs.clone();
        let runs: Rc<[_]> = all[..if erases { all.len() } else { due(&all) }].into();
        let (Some(latest), Some(oldest)) = (runs.first(), runs.last()) else { return Ok(()) };
        let (offsets, is_last) =
            (oldest.label.offsets.start..latest.label.offsets.end, runs.len() == all.len());
        drop(all);
        let removed @ [start, swept, horizon] = self.removed();
        let mut decided = offsets.start..offsets.end.min(self.partition.stable_end());
        if self.partition.aborted_pages() > MAX_ABORTED_PAGES {
            decided.end = decided.start;
        }
        let mut aborted = self.partition.aborted_in(decided.clone()).await?;
        Span::sort(&mut aborted);

        let mut cursor =
            Cursor::new(&Layers { runs: runs.clone(), ..Layers::default() }, true).await;
        let fill = async |writer: &mut Writer| {
            let (mut place, mut count) = (Place::before(Bytes::new(), Offset(i64::MAX)), 0);
            while let Some((key, mut version)) =
                cursor.first_from(&place).await.map_err(|it| self.on_bad_run(it))?
            {
                let offset = version.offset;
                let producer = version.transaction.take_if(|_| decided.contains(&offset));
                let is_aborted =
                    producer.is_some_and(|it| Span::find(&aborted, it, offset).is_some());
                // No point that can be asked for shows what this has replaced.
                let is_first = !is_aborted && version.transaction.is_none() && offset < horizon;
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
                    self.check_kept()?;
                }
            }
            Ok(())
        };
        let merged = Writer::write(self, offsets.clone(), fill).await?;
        drop(cursor);

        let index = &mut *self.index.borrow_mut();
        let mut now = index.layers.runs.to_vec();
        match now.iter().position(|run| Rc::ptr_eq(run, latest)) {
            Some(at) => {
                index.obsolete.extend(now.splice(at..at + runs.len(), [merged]));
                if is_last {
                    index.erased = removed.map(|end| end.min(offsets.end));
                }
            }
            None => index.obsolete.push(merged),
        }
        (index.layers.runs, index.is_changed) = (now.into(), true);
        Ok(())
    }
}

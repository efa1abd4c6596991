//! A partition's log together with its index. Reads, edits and background tasks all work on this.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;

use super::cache::Caches;
use super::index::Index;
use super::lifecycle::Lifecycle;
use super::maps::Maps;
use crate::base::types::{Error, PartitionId};
use crate::storage::log::Partition;

/// The most records that are indexed before other tasks get a turn.
const RECORDS_PER_TURN: i64 = 4096;

pub(super) struct IndexedLog {
    pub id: PartitionId,
    pub partition: Rc<Partition>,
    pub caches: Rc<Caches>,
    pub lifecycle: Lifecycle,
    pub index: RefCell<Index>,
    pub maps: Maps,
    /// Held while the tally is brought up to date.
    pub counting: tokio::sync::Mutex<()>,
}

impl IndexedLog {
    /// Whether the recent entries are within their memory budget, so that more can be added.
    pub fn has_budget(&self) -> bool {
        self.index.borrow().layers().recent.bytes() < self.caches.recent_bytes()
    }

    /// Indexes the partition's staged batches, as far as that is possible without waiting.
    /// Returns whether the index has reached the end of the log.
    pub fn catch_up(&self) -> bool {
        let (partition, index) = (&self.partition, &mut *self.index.borrow_mut());
        let work = |index: &Index| (index.soonest_expiry().is_some(), index.markers().is_some());
        let (before, old_work) = (index.next(), work(index));
        let is_full = |index: &Index| index.layers().recent.bytes() >= self.caches.recent_bytes();
        index.reconcile(partition.segments.state().history.rewrites);
        loop {
            index.skip_to(partition.segments.stored().start);
            let was_full = is_full(index);
            if was_full {
                index.freeze();
            }
            if was_full || index.is_changed() || work(index) != old_work {
                self.lifecycle.notify_tasks();
            }
            let can_add = !is_full(index) && index.next() - before < RECORDS_PER_TURN;
            match can_add.then(|| partition.feed.take(index.next())).flatten() {
                Some(batch) => index.add(&batch, &self.caches.values),
                None => return index.next() == partition.segments.staged_end(),
            }
        }
    }

    /// Rebuilds the index if `error` shows a run to be unreadable. Readers see that the generation
    /// has changed, and retry.
    pub fn on_read_error(&self, error: Error) -> Error {
        let path = match &error {
            Error::Damaged { path, .. } => path,
            Error::Disk(it) if it.is_unreadable() || it.kind() == ErrorKind::NotFound => it.path(),
            _ => return error,
        };
        if self.index.borrow_mut().discard_if_uses(path) {
            tracing::warn!("a table's index is built again, as {} cannot be read", path.display());
            self.partition.context.notify();
        }
        error
    }
}

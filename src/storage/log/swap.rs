//! Putting a compacted segment in the place of those that it replaces.
//!
//! The draft is durable first. A state that names it is the commit point: before it, recovery
//! deletes the draft, and after it, recovery finishes the rename. A second state then frees the
//! draft's name.

use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;

use super::draft::draft_path;
use super::index::IndexEntry;
use super::partition::Partition;
use super::policy::Compacted;
use super::segment_path;
use super::state::Segment;
use crate::base::types::{Error, Offset, Result};
use crate::runtime::io::file;

pub(super) struct Swap {
    /// The shape of the log that the draft was made from.
    pub shape: u64,
    pub segment: Segment,
    /// How many segments it replaces, from the one with its own base.
    pub replaces: usize,
    pub index: Vec<IndexEntry>,
    /// Set by the last swap of a pass.
    pub compacted: Option<Compacted>,
    /// Any record before the first of these may be gone, and any tombstone before the second.
    pub passed: Offset,
    pub swept: Offset,
    /// Whether it is this replica's own compaction that drops those tombstones.
    pub is_sweep: bool,
}

/// Renames the draft to the segment at `base`, unless that has been done.
pub(super) async fn finish_swap(directory: &Path, base: Offset) -> Result<()> {
    match file::rename(&draft_path(directory), &segment_path(directory, base)).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        Ok(()) | Err(_) => Ok(file::sync_directory(directory).await?),
    }
}

impl Partition {
    /// Appends go on meanwhile, and reads of sealed segments wait for the rename.
    pub(super) async fn swap_now(self: &Rc<Self>, swap: Swap) -> Result<()> {
        let Swap { shape, segment, replaces, index, compacted, passed, swept, is_sweep } = swap;
        self.inner.borrow_mut().exclusive = false;
        self.lane.check()?;
        let lock = self.lock_index().await;
        // This syncs the directory, and so the draft's name too.
        self.remove_index(segment.base).await?;
        // A replica may have joined, or come back from a backup, while the draft was written.
        let is_early = is_sweep && swept > self.inner.borrow().settled();
        if self.inner.borrow().shape != shape || is_early {
            self.inner.borrow_mut().shape += u64::from(is_early);
            file::remove(&draft_path(&self.directory)).await?;
            return Err(Error::Closed);
        }
        {
            let inner = &mut *self.inner.borrow_mut();
            inner.state.pass(passed);
            inner.state.past.rewrites.swept = swept.max(inner.state.past.rewrites.swept);
            for old in inner.state.swap_in(segment, replaces) {
                self.store().forget(inner.key(&old));
            }
            compacted.into_iter().for_each(|compacted| inner.state.compacted = compacted);
            inner.change_shape();
        }
        drop(lock);
        let committed = async {
            self.save_state().await?;
            finish_swap(&self.directory, segment.base).await?;
            self.inner.borrow_mut().state.swapping = None;
            self.progress.notify();
            let key = self.inner.borrow().key(&segment);
            self.mend_index(key, &index).await;
            self.collect_garbage().await?;
            self.save_state().await
        };
        self.lane.guard(committed.await)
    }

    /// Waits until the sealed segments' files are those that the state describes.
    pub(super) async fn swapped(&self) -> Result<()> {
        if self.inner.borrow().state.swapping.is_none() {
            return Ok(());
        }
        self.until(|inner| inner.state.swapping.is_none()).await
    }
}

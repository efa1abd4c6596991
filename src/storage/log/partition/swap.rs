//! Putting a rewritten segment in the place of those that it replaces.
//!
//! The temporary segment is durable first. The swap takes effect when the journal has a state that
//! names it: before that, recovery deletes it, and after that, recovery finishes the rename. A
//! second state then frees the temporary name.

use std::rc::Rc;

use super::Partition;
use crate::base::types::{Error, Offset, Result};
use crate::runtime::io::{Access, File, file};
use crate::storage::log::cache::IndexEntry;
use crate::storage::log::files::{finish_swap, segment_path, temp_segment_path};
use crate::storage::log::state::{Compacted, Segment};

pub struct Swap {
    /// The shape of the log that the segment was made from.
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

impl Partition {
    /// Appends go on meanwhile, and reads of sealed segments wait for the rename.
    pub async fn swap(self: &Rc<Self>, swap: Swap) -> Result<()> {
        self.request(async |it| it.swap_now(swap).await).await
    }

    async fn swap_now(&self, swap: Swap) -> Result<()> {
        let Swap { shape, segment, replaces, index, compacted, passed, swept, is_sweep } = swap;
        self.queue.let_appends_pass();
        self.context.journal.check()?;
        let lock = self.index.lock().await;
        // This syncs the directory, and so the temporary segment's name too.
        self.index.remove(segment.base).await?;
        // A replica may have joined, or come back from a backup, while the segment was written.
        if is_sweep && swept > self.replica.settled() {
            self.segments.change_shape();
        }
        if self.segments.shape() != shape {
            file::remove(&temp_segment_path(&self.context.directory)).await?;
            return Err(Error::Closed);
        }
        self.segments.swap_in(segment, replaces, passed, swept);
        compacted.into_iter().for_each(|compacted| self.segments.set_compacted(compacted));
        self.reader.cursors.forget(Some(self.segments.active().base));
        drop(lock);
        let committed = async {
            self.writer.save_state().await?;
            let path = segment_path(&self.context.directory, segment.base);
            let replaced = File::open(&path, Access::Direct).await;
            finish_swap(&self.context.directory, segment.base).await?;
            self.segments.on_swapped();
            if let Ok(replaced) = replaced {
                self.context.journal.volume.free(replaced).await;
            }
            self.index.fill_gap(self.segments.key(&segment), &index).await;
            self.collect_garbage().await?;
            self.writer.save_state().await
        };
        self.context.journal.guard(committed.await)
    }

    /// Seals the active segment, so that it can be replaced.
    #[cfg(feature = "broker")]
    pub async fn seal(self: &Rc<Self>) -> Result<()> {
        self.request(async |it| {
            it.context.journal.check()?;
            it.context.journal.guard(it.writer.seal().await)
        })
        .await
    }
}

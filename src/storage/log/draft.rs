//! A segment that is being written beside the log, to take the place of some that are in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::block_start;
use super::epochs::Epochs;
use super::index::{self, IndexEntry};
use super::partition::Partition;
use super::state::Segment;
use super::tail::Tail;
use crate::base::record::Batch;
use crate::base::types::{FilePosition, Offset, Result, Timestamp};
use crate::runtime::io::{Access, File};
use crate::storage::volume::Volume;

/// What is read, worked through or written before the core turns to other things.
pub(super) const STEP: usize = 128 << 10;

pub fn draft_path(directory: &Path) -> PathBuf {
    directory.join("compacting.tmp")
}

/// A segment being written.
pub(super) struct Draft {
    volume: Arc<Volume>,
    file: File,
    tail: Tail,
    written: FilePosition,
    pub next: Offset,
    max_timestamp: Timestamp,
    index: Vec<IndexEntry>,
}

impl Draft {
    pub async fn create(partition: &Partition, path: &Path, base: Offset) -> Result<Draft> {
        let (tail, written, index) = Default::default();
        let file = File::create(path, Access::Direct).await?;
        let volume = partition.lane.volume.clone();
        Ok(Draft { volume, file, tail, written, next: base, max_timestamp: Timestamp::NONE, index })
    }

    /// Makes it durable, and describes it as the successor of `old`.
    pub async fn finish(self, old: Segment) -> Result<(Segment, Vec<IndexEntry>)> {
        let Draft { file, tail, written, max_timestamp, index, .. } = self;
        file.write(written.0, tail.padded(written)).await?;
        file.truncate(tail.end().0).await?;
        file.sync().await?;
        Ok((Segment { end: tail.end(), max_timestamp, rewrites: old.rewrites + 1, ..old }, index))
    }

    pub async fn fill_to(&mut self, end: Offset, epochs: &Epochs) -> Result<()> {
        if self.next >= end {
            return Ok(());
        }
        for filler in epochs.fillers(self.next..end) {
            self.push(&filler).await?;
        }
        Ok(())
    }

    pub async fn push(&mut self, batch: &Batch) -> Result<()> {
        self.next = batch.header.next_offset();
        self.index.extend(index::entry_for(&batch.header, self.tail.end(), self.max_timestamp));
        self.max_timestamp = self.max_timestamp.max(batch.header.max_timestamp());
        self.tail.push(batch.header.as_bytes());
        self.tail.push(&batch.body);
        let end = block_start(self.tail.end());
        if end - self.written >= STEP {
            self.volume.take_briefly((end - self.written) as u64)?;
            self.file.write(self.written.0, self.tail.slices(self.written..end)).await?;
            self.written = end;
            self.tail.discard(end);
        }
        Ok(())
    }
}

/// Keeps a move or a deletion waiting while files are being written.
pub struct Drafting<'a>(&'a Partition);

impl Drafting<'_> {
    pub fn begin(partition: &Partition) -> Drafting<'_> {
        partition.inner.borrow_mut().drafting += 1;
        Drafting(partition)
    }
}

impl Drop for Drafting<'_> {
    fn drop(&mut self) {
        self.0.inner.borrow_mut().drafting -= 1;
        self.0.progress.notify();
    }
}

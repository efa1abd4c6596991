//! A segment that is being written beside the log, to take the place of some that are in it.

use std::path::Path;
use std::sync::Arc;

use crate::base::record::Batch;
use crate::base::types::{FilePosition, Offset, Result, Timestamp};
use crate::runtime::io::{Access, File};
use crate::storage::log::cache::{IndexEntry, Tail};
use crate::storage::log::context::Context;
use crate::storage::log::files::block_start;
use crate::storage::log::state::{Epochs, Segment};
use crate::storage::volume::Volume;

/// What is read, worked through or written before the core turns to other things.
pub const STEP: usize = 128 << 10;

pub struct TempSegment {
    volume: Arc<Volume>,
    file: File,
    tail: Tail,
    written: FilePosition,
    /// What is gathered before it is written.
    pub write_bytes: usize,
    pub next: Offset,
    max_timestamp: Timestamp,
    index: Vec<IndexEntry>,
}

impl TempSegment {
    pub async fn create(context: &Context, path: &Path, base: Offset) -> Result<TempSegment> {
        let (tail, written, index) = Default::default();
        let file = File::create(path, Access::Direct).await?;
        let volume = context.journal.volume.clone();
        Ok(TempSegment {
            volume,
            file,
            tail,
            written,
            write_bytes: STEP,
            next: base,
            max_timestamp: Timestamp::NONE,
            index,
        })
    }

    /// Makes it durable, and describes it as the successor of `old`.
    pub async fn finish(self, old: Segment) -> Result<(Segment, Vec<IndexEntry>)> {
        let TempSegment { file, tail, written, max_timestamp, index, .. } = self;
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
        self.index.extend(IndexEntry::for_batch(
            &batch.header,
            self.tail.end(),
            self.max_timestamp,
        ));
        self.max_timestamp = self.max_timestamp.max(batch.header.max_timestamp());
        self.tail.push(batch.header.as_bytes());
        self.tail.push(&batch.body);
        let end = block_start(self.tail.end());
        if end - self.written >= self.write_bytes {
            self.volume.take_briefly((end - self.written) as u64)?;
            self.file.write(self.written.0, self.tail.slices(self.written..end)).await?;
            self.written = end;
            self.tail.discard(end);
        }
        Ok(())
    }
}

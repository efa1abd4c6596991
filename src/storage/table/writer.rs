//! Writing a run, a section at a time.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::block::{self, Fence, KeyHash, Summary};
use super::indexed_log::IndexedLog;
use super::run::{FORMAT, Run, RunInfo};
use super::version::{Place, Version};
use crate::base::types::{Offset, Result};
use crate::runtime::io::{self, Access, BLOCK, Buffer, File, file};

/// A block ends with the entry that takes it past this.
const BLOCK_BYTES: usize = if cfg!(test) { 64 } else { 3000 };
const BLOCKS_PER_SECTION: usize = if cfg!(test) { 3 } else { 16 };

pub(super) struct Writer<'a> {
    log: &'a IndexedLog,
    run: Run,
    file: File,
    /// The bytes from `written` on, and where the present block begins among them.
    pending: Vec<u8>,
    written: u64,
    block_start: usize,
    last: Option<(Bytes, Offset)>,
    /// The blocks and the keys of the current section.
    blocks: Vec<Fence>,
    keys: Vec<KeyHash>,
}

impl<'a> Writer<'a> {
    /// Writes a run with what `fill` adds, and leaves no file behind if that fails.
    pub async fn write(
        log: &'a IndexedLog,
        offsets: Range<Offset>,
        fill: impl AsyncFnOnce(&mut Writer<'a>) -> Result<()>,
    ) -> Result<Rc<Run>> {
        let info = RunInfo { id: io::random(), offsets, sections: 0..0 };
        let run = Run::new(&log.partition, log.caches.clone(), info);
        file::create_directory(&log.partition.context.directory).await?;
        let (file, path) = (File::create(&run.path, Access::Direct).await?, run.path.clone());
        let (pending, written, block_start, last, blocks, keys) = Default::default();
        let mut writer =
            Writer { log, run, file, pending, written, block_start, last, blocks, keys };
        let written = async move {
            fill(&mut writer).await?;
            writer.finish().await
        };
        let written = written.await;
        if written.is_err() {
            file::remove(&path).await?;
        }
        written
    }

    /// Entries must come in order. Returns whether it is time to [`Writer::flush`].
    pub fn add(&mut self, key: &Bytes, version: Version) -> bool {
        let previous = self.last.as_ref().filter(|_| self.pending.len() > self.block_start);
        block::put_entry(previous.map_or(&[], |(key, _)| key), key, version, &mut self.pending);
        match &mut self.last {
            Some((last, offset)) if last == key && !self.keys.is_empty() => {
                *offset = version.offset
            }
            last => {
                self.keys.push(KeyHash::of(key));
                *last = Some((key.clone(), version.offset));
            }
        }
        if self.pending.len() - self.block_start >= BLOCK_BYTES {
            self.end_block();
        }
        self.blocks.len() >= BLOCKS_PER_SECTION
    }

    fn end_part(&mut self) -> Fence {
        let start = self.block_start;
        block::seal(&mut self.pending, start);
        self.block_start = self.pending.len();
        let (key, offset) = self.last.as_ref().expect("it has an entry");
        let bytes = self.written + start as u64..self.written + self.pending.len() as u64;
        Fence { last: Place(Bytes::copy_from_slice(key), Reverse(*offset)), bytes }
    }

    fn end_block(&mut self) {
        if self.pending.len() > self.block_start {
            let fence = self.end_part();
            self.blocks.push(fence);
        }
    }

    /// Ends the section, and writes the pending bytes that fill whole disk blocks.
    pub async fn flush(&mut self) -> Result<()> {
        self.end_block();
        if !self.blocks.is_empty() {
            let summary =
                Summary::new(std::mem::take(&mut self.blocks), &std::mem::take(&mut self.keys));
            block::encode(&summary, &mut self.pending);
            let fence = self.end_part();
            self.run.caches.put_summary((self.run.info.id, fence.bytes.start), summary.into());
            self.run.sections.push(fence);
        }
        self.write_out(self.pending.len() - self.pending.len() % BLOCK).await
    }

    async fn write_out(&mut self, len: usize) -> Result<()> {
        self.log.lifecycle.check_table()?;
        if len > 0 {
            self.log.partition.context.volume().take_briefly(len as u64)?;
            let bytes = Buffer::copy_of(&self.pending[..len]).freeze();
            self.file.write(self.written, vec![bytes]).await?;
        }
        self.pending.drain(..len);
        (self.written, self.block_start) = (self.written + len as u64, self.pending.len());
        Ok(())
    }

    async fn finish(mut self) -> Result<Rc<Run>> {
        self.flush().await?;
        let (start, mut list) = (self.written + self.pending.len() as u64, Vec::new());
        block::encode(&self.run.sections, &mut list);
        self.pending.extend(FORMAT.seal(&list));
        self.run.info.sections = start..self.written + self.pending.len() as u64;
        self.pending.resize(self.pending.len().next_multiple_of(BLOCK), 0);
        self.write_out(self.pending.len()).await?;
        self.file.sync().await?;
        self.run.charge();
        Ok(Rc::new(self.run))
    }
}

//! Reading a run: a file of sorted entries, which never changes.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::{self, Entries, Fence, KeyHash, Summary};
use super::cache::Caches;
use super::charge::Charge;
use super::version::{Place, Version, is_from};
use crate::base::types::{Document, Error, Offset, Result};
use crate::runtime::io::{Access, BLOCK, File, Slice};
use crate::storage::log::Partition;

pub(super) const FORMAT: Document = Document { kind: "keys", oldest: 2, version: 3 };
pub(super) const SUFFIX: &str = ".keys";

/// What the manifest says of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RunInfo {
    pub id: u64,
    /// The offsets of its entries are among these.
    pub offsets: Range<Offset>,
    /// Where the list of its sections is, which ends the file.
    pub sections: Range<u64>,
}

pub(super) fn file_name(id: u64) -> String {
    format!("{id:016x}{SUFFIX}")
}

pub(super) struct Run {
    pub info: RunInfo,
    pub path: PathBuf,
    /// Each section's summary. Its blocks begin where the summary before it ends.
    pub sections: Vec<Fence>,
    pub caches: Rc<Caches>,
    charge: Charge,
}

impl Run {
    /// One without sections.
    pub fn new(partition: &Partition, caches: Rc<Caches>, info: RunInfo) -> Run {
        let context = &partition.context;
        let (path, charge) =
            (context.directory.join(file_name(info.id)), Charge::new(&context.journal.volume));
        Run { info, path, sections: Vec::new(), caches, charge }
    }

    /// Counts the file against the cap twice, so that its merge has room too.
    pub fn charge(&mut self) {
        self.charge.set(2 * self.bytes().next_multiple_of(BLOCK as u64));
    }

    pub async fn open(partition: &Partition, caches: Rc<Caches>, info: RunInfo) -> Result<Run> {
        let mut run = Run::new(partition, caches, info);
        run.charge();
        let list = run.read(run.info.sections.clone()).await?;
        run.sections =
            postcard::from_bytes(FORMAT.open(&run.path, &list)?).map_err(|_| run.damaged())?;
        Ok(run)
    }

    pub fn bytes(&self) -> u64 {
        self.info.sections.end
    }

    fn damaged(&self) -> Error {
        Error::damaged(&self.path, "a part of it is missing, or does not match its checksum")
    }

    async fn read(&self, bytes: Range<u64>) -> Result<Slice> {
        let file = match self.caches.files.get(&self.info.id) {
            Some(file) => file,
            None => File::open(&self.path, Access::Direct).await?,
        };
        self.caches.put_file(self.info.id, file.clone());
        let Range { start, end } = file.aligned(&bytes);
        let wanted = (bytes.start - start) as usize..bytes.end.saturating_sub(start) as usize;
        self.caches.metrics.table_reads.add(1);
        let read = file.read(start, (end - start) as usize).await?;
        read.get(wanted.clone()).map(|_| read.slice(wanted)).ok_or_else(|| self.damaged())
    }

    fn parse_summary(&self, part: Option<&[u8]>) -> Result<Summary> {
        let parsed = part.and_then(block::unseal).and_then(|body| postcard::from_bytes(body).ok());
        parsed.ok_or_else(|| self.damaged())
    }

    async fn summary(&self, section: usize) -> Result<Rc<Summary>> {
        let bytes = self.sections[section].bytes.clone();
        let part = (self.info.id, bytes.start);
        if let Some(summary) = self.caches.summaries.get(&part) {
            return Ok(summary);
        }
        let summary = Rc::new(self.parse_summary(Some(&Box::pin(self.read(bytes)).await?))?);
        self.caches.put_summary(part, summary.clone());
        Ok(summary)
    }

    /// The block with the first entry from `place` on, unless its section is known to lack `key`.
    async fn block(&self, place: &Place, key: Option<KeyHash>) -> Result<Option<Bytes>> {
        let Some(section) = Fence::search(&self.sections, place) else { return Ok(None) };
        let summary = self.summary(section).await?;
        if key.is_some_and(|key| !summary.may_have(key)) {
            return Ok(None);
        }
        let found = Fence::search(&summary.blocks, place).ok_or_else(|| self.damaged())?;
        let bytes = summary.blocks[found].bytes.clone();
        let part = (self.info.id, bytes.start);
        if let Some(block) = self.caches.blocks.get(&part) {
            return Ok(Some(block));
        }
        let read = Box::pin(self.read(bytes)).await?;
        let block = Bytes::copy_from_slice(block::unseal(&read).ok_or_else(|| self.damaged())?);
        self.caches.put_block(part, block.clone());
        Ok(Some(block))
    }

    /// The first version of the key of `place`, from there on.
    pub async fn find(&self, place: &Place, key: KeyHash) -> Result<Option<Version>> {
        let block = self.block(place, Some(key)).await?.unwrap_or_default();
        let (mut rest, mut key) = (&block[..], Vec::new());
        while !rest.is_empty() {
            let version = block::take_entry(&mut rest, &mut key).ok_or_else(|| self.damaged())?;
            if is_from(&key, &version, place) {
                return Ok((key == place.0).then_some(version));
            }
        }
        Ok(None)
    }

    /// The entries of the block that has the first from `place` on. `in_bulk`, those of its whole
    /// section, which bypass the caches.
    pub async fn entries_near(&self, place: &Place, in_bulk: bool) -> Result<Entries> {
        let mut entries = Entries::default();
        let mut add = |block: Option<&[u8]>| {
            block.and_then(|it| entries.add_block(it)).ok_or_else(|| self.damaged())
        };
        if !in_bulk {
            add(Some(&self.block(place, None).await?.unwrap_or_default()))?;
        } else if let Some(section) = Fence::search(&self.sections, place) {
            let start = section.checked_sub(1).map_or(0, |before| self.sections[before].bytes.end);
            let read = self.read(start..self.sections[section].bytes.end).await?;
            let part = |bytes: &Range<u64>| {
                read.get(
                    bytes.start.checked_sub(start)? as usize
                        ..bytes.end.checked_sub(start)? as usize,
                )
            };
            for fence in self.parse_summary(part(&self.sections[section].bytes))?.blocks {
                add(part(&fence.bytes).and_then(block::unseal))?;
            }
        }
        Ok(entries)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.caches.files.remove(&self.info.id);
        for section in &self.sections {
            self.caches.summaries.remove(&(self.info.id, section.bytes.start));
        }
    }
}

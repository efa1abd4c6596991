//! A journal's files, `journal/<shard>-<slot>.journal`, and its stock of pre-written ones.
//!
//! A durable write to blocks that were written before changes no file-system metadata, and so
//! takes about half the time of one that grows the file.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::DIRECTORY;
use crate::io::{self, Access, BLOCK, Buffer, File, file};
use crate::metrics::Metrics;
use crate::types::{Result, ShardId};
use crate::volume::Volume;

/// Small enough that a commit does not wait long behind one.
const PRE_WRITE: usize = 256 << 10;
/// How long pre-writing stops after it has failed.
const PAUSE: Duration = Duration::from_secs(60);

/// The size and number of one journal's files.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub file_bytes: u64,
    pub max_files: usize,
}

impl Shape {
    /// The files that a journal cycles through when few partitions are active.
    pub const MIN_FILES: usize = 4;

    /// Divides a drive's `max_bytes` among its shards. Under light load they use at most 256 MiB.
    pub fn new(max_bytes: u64, shards: usize) -> Shape {
        let light = (max_bytes / 2).min(256 << 20) / (shards * Shape::MIN_FILES) as u64;
        let file_bytes = light.clamp(32 << 10, 32 << 20) / BLOCK as u64 * BLOCK as u64;
        let max_files = (max_bytes / shards as u64 / file_bytes) as usize;
        Shape { file_bytes, max_files: max_files.max(2 * Shape::MIN_FILES) }
    }

    pub fn max_bytes(&self) -> u64 {
        self.file_bytes * self.max_files as u64
    }
}

/// The shard and the slot of a journal file.
pub fn parse_name(name: &str) -> Option<(ShardId, usize)> {
    let (shard, slot) = name.strip_suffix(".journal")?.split_once('-')?;
    Some((ShardId(shard.parse().ok()?), slot.parse().ok()?))
}

pub(super) fn path(drive: &Path, shard: ShardId, slot: usize) -> PathBuf {
    drive.join(DIRECTORY).join(format!("{}-{slot}.journal", shard.0))
}

/// Readies a drive whose journals are all dead. Keeps the files that the new shards can use, and
/// returns each shard's slots.
pub async fn prepare_directory(
    drive: &Path,
    shards: usize,
    shape: Shape,
) -> Result<Vec<Vec<usize>>> {
    let mut kept = vec![Vec::new(); shards];
    let names = file::list(&drive.join(DIRECTORY)).await?.unwrap_or_default();
    for (shard, slot) in names.iter().filter_map(|name| parse_name(name)) {
        let path = path(drive, shard, slot);
        let kept_file = File::open(&path, Access::Direct).await?;
        let size = kept_file.size().await?;
        let fits = (shape.file_bytes..shape.file_bytes * 2).contains(&size);
        match kept.get_mut(shard.0).filter(|slots| fits && slots.len() < shape.max_files) {
            Some(slots) => {
                // A killed run may have left a write unsynced, which must not land on a new frame.
                kept_file.sync().await?;
                slots.push(slot);
            }
            None => file::remove(&path).await?,
        }
    }
    file::create_directory(&drive.join(DIRECTORY)).await?;
    file::sync_directory(drive).await?;
    Ok(kept)
}

/// A file that a journal can start writing.
pub(super) struct Taken {
    pub slot: usize,
    pub file: File,
    pub pre_written: bool,
}

pub(super) struct Stock {
    pub volume: Arc<Volume>,
    shard: ShardId,
    shape: Shape,
    metrics: Arc<Metrics>,
    existing: RefCell<BTreeSet<usize>>,
    free: RefCell<Vec<usize>>,
    pre_writing: Cell<bool>,
}

impl Stock {
    pub fn new(
        volume: Arc<Volume>,
        shard: ShardId,
        shape: Shape,
        slots: Vec<usize>,
        metrics: Arc<Metrics>,
    ) -> Rc<Stock> {
        let existing = RefCell::new(slots.iter().copied().collect());
        let (free, pre_writing) = (RefCell::new(slots), Cell::new(false));
        Rc::new(Stock { volume, shard, shape, metrics, existing, free, pre_writing })
    }

    pub fn has_free(&self) -> bool {
        !self.free.borrow().is_empty()
    }

    /// A free file, or else a new and empty one: a commit never waits for pre-writing.
    pub async fn take(&self) -> Result<Taken> {
        let free = self.free.borrow_mut().pop();
        let Some(slot) = free else {
            let slot = self.new_slot();
            let file = self.volume.patiently(async || self.create(slot).await).await?;
            return Ok(Taken { slot, file, pre_written: false });
        };
        let file = File::open(&path(&self.volume.path, self.shard, slot), Access::Direct).await?;
        Ok(Taken { slot, file, pre_written: true })
    }

    /// Takes back a file whose frames are dead. One that is short, or past the bound, is removed.
    pub fn give_back(self: &Rc<Self>, slot: usize, whole: bool) {
        if whole && self.existing.borrow().len() <= self.shape.max_files {
            self.metrics.journal_recycles.add(1);
            return self.free.borrow_mut().push(slot);
        }
        let stock = self.clone();
        io::spawn(async move {
            match file::remove(&path(&stock.volume.path, stock.shard, slot)).await {
                Ok(()) => drop(stock.existing.borrow_mut().remove(&slot)),
                Err(error) => tracing::warn!("{error}"),
            }
        });
    }

    /// Pre-writes a file in the background, unless one is free, or there is no room for another.
    pub fn replenish(self: &Rc<Self>) {
        let enough = self.has_free() || self.existing.borrow().len() >= self.shape.max_files;
        if enough || !self.volume.can_spare(self.shape.file_bytes) || self.pre_writing.replace(true)
        {
            return;
        }
        let (stock, slot) = (self.clone(), self.new_slot());
        io::spawn(async move {
            match stock.pre_write(slot).await {
                Ok(()) => stock.free.borrow_mut().push(slot),
                Err(error) => {
                    tracing::warn!("a journal file was not pre-written: {error}");
                    stock.give_back(slot, false);
                    io::sleep(PAUSE).await;
                }
            }
            stock.pre_writing.set(false);
        });
    }

    fn new_slot(&self) -> usize {
        (0..).find(|slot| self.existing.borrow_mut().insert(*slot)).expect("one is free")
    }

    async fn create(&self, slot: usize) -> Result<File> {
        let file = File::create(&path(&self.volume.path, self.shard, slot), Access::Direct).await?;
        file::sync_directory(&self.volume.path.join(DIRECTORY)).await?;
        Ok(file)
    }

    async fn pre_write(&self, slot: usize) -> Result<()> {
        let file = self.create(slot).await?;
        let mut zeros = Buffer::new(PRE_WRITE);
        zeros.spare().fill(0);
        zeros.advance(PRE_WRITE);
        for position in (0..self.shape.file_bytes).step_by(PRE_WRITE) {
            let len = PRE_WRITE.min((self.shape.file_bytes - position) as usize);
            file.write(position, vec![zeros.slice(0..len)]).await?;
            self.metrics.journal_written_bytes.add(len);
        }
        Ok(file.sync().await?)
    }
}

//! A journal's files, `journal/<shard>-<slot>.journal`, and its stock of pre-written ones.
//!
//! A durable write to blocks that were written before changes no file-system metadata, and so
//! takes about half the time of one that grows the file.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;

use super::DIRECTORY;
use super::listing::{self, Listing};
use super::residue::Residue;
use crate::base::metrics::Metrics;
use crate::base::types::{Result, ShardId};
use crate::runtime::io::{self, Access, BLOCK, Buffer, File, file};
use crate::storage::volume::Volume;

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

/// The slot and the size of each file that a shard has from an earlier run.
pub type Kept = Listing;

/// Readies a drive whose journals are all dead. Keeps the files that the new shards can use.
pub async fn prepare_directory(drive: &Path, shards: usize, shape: Shape) -> Result<Vec<Kept>> {
    let mut kept = vec![Kept::new(); shards];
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
                slots.insert(slot, size);
            }
            None => file::remove(&path).await?,
        }
    }
    file::create_directory(&drive.join(DIRECTORY)).await?;
    file::sync_directory(drive).await?;
    // A killed run may have left names unsynced too, which the lists are about to rely on.
    file::sync_directory(&drive.join(DIRECTORY)).await?;
    let lists = kept.iter().enumerate().map(|(shard, it)| listing::save(drive, ShardId(shard), it));
    try_join_all(lists).await?;
    Ok(kept)
}

/// Removes the files of a drive whose journals are all dead.
pub async fn remove_files(drive: &Path) -> Result<()> {
    let names = file::list(&drive.join(DIRECTORY)).await?.unwrap_or_default();
    for (shard, slot) in names.iter().filter_map(|name| parse_name(name)) {
        file::remove(&path(drive, shard, slot)).await?;
    }
    Ok(file::sync_directory(&drive.join(DIRECTORY)).await?)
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
    listed: Mutex<Listing>,
    pub residue: RefCell<Residue>,
    /// Whether what is stale can no longer wait to be written over.
    pub is_erasure_due: Cell<bool>,
}

impl Stock {
    pub fn new(
        volume: Arc<Volume>,
        shard: ShardId,
        shape: Shape,
        kept: Kept,
        metrics: Arc<Metrics>,
    ) -> Rc<Stock> {
        let existing = RefCell::new(kept.keys().copied().collect());
        let (free, pre_writing) = (RefCell::new(kept.keys().copied().collect()), Cell::new(false));
        let mut residue = Residue::default();
        for (slot, size) in &kept {
            residue.on_written(*slot, 0..size.next_multiple_of(BLOCK as u64));
        }
        let (listed, residue) = (kept.into(), residue.into());
        Rc::new(Stock {
            volume,
            shard,
            shape,
            metrics,
            existing,
            free,
            pre_writing,
            listed,
            residue,
            is_erasure_due: Cell::new(false),
        })
    }

    /// Lists a file with its least size, or takes it off the list.
    async fn list(&self, slot: usize, least: Option<u64>) -> Result<()> {
        let listed = &mut *self.listed.lock().await;
        match least {
            Some(least) => listed.insert(slot, least),
            None => listed.remove(&slot),
        };
        let save = async || listing::save(&self.volume.path, self.shard, listed).await;
        self.volume.retry_while_full(save).await
    }

    /// The free files that hold something stale.
    pub fn erasable(&self) -> Vec<usize> {
        let is_stale = |slot: &usize| self.residue.borrow().stale(*slot).is_some();
        self.free.borrow().iter().copied().filter(is_stale).collect()
    }

    /// Zeroes the stale part of a file, unless the journal has taken the file meanwhile.
    pub async fn erase(&self, slot: usize) -> Result<()> {
        let place = self.free.borrow().iter().position(|free| *free == slot);
        let Some(place) = place else { return Ok(()) };
        self.free.borrow_mut().remove(place);
        self.open_erased(slot).await?;
        self.free.borrow_mut().push(slot);
        Ok(())
    }

    async fn open(&self, slot: usize) -> Result<File> {
        Ok(File::open(&path(&self.volume.path, self.shard, slot), Access::Direct).await?)
    }

    async fn open_erased(&self, slot: usize) -> Result<File> {
        let file = self.open(slot).await?;
        let stale = self.residue.borrow().stale(slot);
        if let Some(stale) = stale {
            self.volume
                .retry_while_full(async || self.write_zeros(&file, stale.clone()).await)
                .await?;
            self.residue.borrow_mut().on_erased(slot);
        }
        Ok(file)
    }

    pub fn has_free(&self) -> bool {
        !self.free.borrow().is_empty()
    }

    /// A free file, or else a new and empty one: a commit never waits for pre-writing.
    pub async fn take(&self) -> Result<Taken> {
        let free = self.free.borrow_mut().pop();
        let Some(slot) = free else {
            let slot = self.new_slot();
            let file = self.volume.retry_while_full(async || self.create(slot).await).await?;
            self.list(slot, Some(0)).await?;
            return Ok(Taken { slot, file, pre_written: false });
        };
        // A busy journal takes each file as soon as it is free, and frames never reach its end.
        let file = match self.is_erasure_due.get() {
            true => self.open_erased(slot).await?,
            false => self.open(slot).await?,
        };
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
            let removed: Result<()> = async {
                stock.list(slot, None).await?;
                Ok(file::remove(&path(&stock.volume.path, stock.shard, slot)).await?)
            }
            .await;
            stock.residue.borrow_mut().on_removed(slot);
            match removed {
                Ok(()) => drop(stock.existing.borrow_mut().remove(&slot)),
                Err(error) => tracing::warn!("{error}"),
            }
        });
    }

    /// Pre-writes a file in the background, unless one is free, or there is no space for another.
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
        self.write_zeros(&self.create(slot).await?, 0..self.shape.file_bytes).await?;
        self.list(slot, Some(self.shape.file_bytes)).await
    }

    async fn write_zeros(&self, file: &File, range: Range<u64>) -> Result<()> {
        let mut zeros = Buffer::new(PRE_WRITE);
        zeros.spare().fill(0);
        zeros.advance(PRE_WRITE);
        for position in range.clone().step_by(PRE_WRITE) {
            let len = PRE_WRITE.min((range.end - position) as usize);
            file.write(position, vec![zeros.slice(0..len)]).await?;
            self.metrics.journal_written_bytes.add(len);
        }
        Ok(file.sync().await?)
    }
}

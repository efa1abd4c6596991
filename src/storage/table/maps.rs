//! A *map* for each segment, with which a lookup reads a few KiB and not the record's whole batch.
//!
//! A map is a file of slots. Each lists the pieces of the batches that start in one span of the
//! segment. It is only a cache, and is never synced: what it cannot answer, the log does. Its name
//! changes whenever bytes of its segment may have been replaced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::block;
use super::charge::Charge;
use super::indexed_log::IndexedLog;
use crate::base::record::{Piece, StoredRecord};
use crate::base::types::{Error, FilePosition, Offset, Result};
use crate::runtime::io::{self, Access, BLOCK, Buffer, File};
use crate::storage::log::{Partition, Pieces};

pub(super) const SUFFIX: &str = ".map";
const VERSION: u32 = 1;
pub(super) const SPAN: u64 = if cfg!(test) { 16 << 10 } else { 512 << 10 };
pub(super) const SLOT: usize = BLOCK;
/// A slot has this much besides its list.
const FRAME: usize = 32;
/// Longer pieces are read as batches, which copies less.
const LONGEST_PIECE: usize = 512 << 10;
/// The search for a slot starts up to a batch too early.
const MOST_SLOTS_TRIED: u64 = 4;

/// A segment's base, its count of rewrites, and the log's count of truncations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity(pub Offset, u32, u32);

impl Identity {
    /// Of the segment that holds `offset`, with its length.
    pub fn at(partition: &Partition, offset: Offset) -> (Identity, FilePosition) {
        let segment = partition.reader.scan(offset).segment;
        let truncations = partition.segments.state().history.rewrites.truncations;
        (Identity(segment.base, segment.rewrites, truncations), segment.end)
    }

    pub fn file_name(self) -> String {
        format!("{:020}-{}-{}-v{VERSION}{SUFFIX}", self.0.0, self.1, self.2)
    }
}

pub(super) struct Map {
    /// Its name in the caches.
    id: u64,
    identity: Identity,
    /// The batches that start before this are in it.
    pub end: Cell<FilePosition>,
    charge: RefCell<Charge>,
}

pub(super) type Maps = RefCell<BTreeMap<Identity, Rc<Map>>>;

pub(super) fn parse_slot(slot: &[u8]) -> Option<Pieces> {
    postcard::from_bytes(block::unseal(slot).filter(|_| slot.len() == SLOT)?).ok()
}

impl Map {
    /// It keeps what the file has, except for the last slot, which may be partial.
    pub async fn open(log: &IndexedLog, identity: Identity) -> Result<Map> {
        let charge = Charge::new(&log.partition.context.journal.volume).into();
        let map = Map { id: io::random(), identity, end: Cell::default(), charge };
        let size = map.file(log, true).await?.size().await?;
        map.end.set(FilePosition((size / SLOT as u64).saturating_sub(1) * SPAN));
        map.charge.borrow_mut().set(size);
        Ok(map)
    }

    async fn file(&self, log: &IndexedLog, creates: bool) -> Result<File> {
        if let Some(file) = log.caches.files.get(&self.id) {
            return Ok(file);
        }
        let path = log.partition.context.directory.join(self.identity.file_name());
        let file = match creates {
            true => File::create(&path, Access::Direct).await?,
            false => File::open(&path, Access::Direct).await?,
        };
        log.caches.put_file(self.id, file.clone());
        Ok(file)
    }

    pub fn close(&self, log: &IndexedLog) {
        log.caches.files.remove(&self.id);
    }

    /// Writes the slot in which the map ends, for a segment that has at least `len` bytes.
    pub async fn extend(&self, log: &IndexedLog, len: FilePosition) -> Result<()> {
        let (partition, before) = (&log.partition, self.end.get());
        let number = before.0 / SPAN;
        let span = FilePosition(number * SPAN)..len.min(FilePosition((number + 1) * SPAN));
        let (shape, end) = (partition.segments.shape(), span.end);
        let listed = partition.reader.list_pieces(self.identity.0, span, SLOT - FRAME).await;
        if shape != partition.segments.shape() {
            return Ok(());
        }
        // Lookups meet damage in the log by themselves, and report it.
        let pieces = match listed {
            Err(Error::Damaged { .. }) => Pieces::default(),
            listed => listed?,
        };
        let mut slot = Vec::new();
        block::encode(&pieces, &mut slot);
        slot.resize(SLOT - size_of::<u32>(), 0);
        block::seal(&mut slot, 0);
        partition.context.volume().take_briefly(SLOT as u64)?;
        let slot = vec![Buffer::copy_of(&slot).freeze()];
        self.file(log, false).await?.write(number * SLOT as u64, slot).await?;
        log.caches.put_slot((self.id, number), pieces.into());
        self.charge.borrow_mut().set((number + 1) * SLOT as u64);
        if self.end.get() == before {
            self.end.set(end);
        }
        Ok(())
    }

    /// Has the map written again from slot `number` on.
    fn distrust(&self, number: u64) {
        self.end.set(self.end.get().min(FilePosition(number * SPAN)));
    }

    async fn slot(&self, log: &IndexedLog, number: u64) -> Option<Rc<Pieces>> {
        if let Some(pieces) = log.caches.slots.get(&(self.id, number)) {
            return Some(pieces);
        }
        log.caches.metrics.table_reads.add(1);
        let read = self.file(log, false).await.ok()?.read(number * SLOT as u64, SLOT).await;
        let pieces = Rc::new(parse_slot(&read.ok()?)?);
        log.caches.put_slot((self.id, number), pieces.clone());
        Some(pieces)
    }

    /// The number of the slot that has the record's batch, and its contents.
    async fn slot_of(&self, log: &IndexedLog, offset: Offset) -> Option<(u64, Rc<Pieces>)> {
        let first = log.partition.reader.position_before(offset).await.0 / SPAN;
        for number in
            (first..first + MOST_SLOTS_TRIED).take_while(|it| it * SPAN < self.end.get().0)
        {
            match self.slot(log, number).await {
                Some(pieces) if pieces.next > offset => return Some((number, pieces)),
                Some(_) => {}
                None => self.distrust(number),
            }
        }
        None
    }
}

/// The durable record at `offset`, if a map leads to it.
pub(super) async fn read_record(log: &IndexedLog, offset: Offset) -> Option<StoredRecord> {
    let (reader, segments) = (&log.partition.reader, &log.partition.segments);
    segments.swapped().await.ok()?;
    let is_local = (segments.local_start()..segments.stored().end).contains(&offset);
    let (identity, shape) =
        (is_local.then(|| Identity::at(&log.partition, offset).0)?, segments.shape());
    let map = log.maps.borrow().get(&identity)?.clone();
    let (number, pieces) = map.slot_of(log, offset).await.filter(|_| segments.shape() == shape)?;
    let piece = Piece::find(&pieces.list, offset).filter(|it| it.bytes.len() <= LONGEST_PIECE)?;
    match reader.record_in((pieces.position, &piece), offset).await {
        _ if segments.shape() != shape => None,
        read => read.inspect_err(|_| map.distrust(number)).ok()?,
    }
}

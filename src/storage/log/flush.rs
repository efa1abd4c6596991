//! Writing a tail to its segment: durably, in whole blocks, and several writes at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use super::partition::{Inner, Partition};
use super::store::{IDLE, SegmentKey};
use super::{block_start, segment_path};
use crate::base::types::{DiskError, FilePosition, Result};
use crate::runtime::io::{self, Access, File, file};

const MAX_WRITES: usize = 4;
const MAX_WRITE: usize = 2 << 20;
/// A busy segment reserves half its size ahead, within these bounds.
const RESERVATION: Range<u64> = (1 << 20)..(128 << 20);

pub(super) struct Flusher {
    /// The segment is durable up to here.
    pub flushed: FilePosition,
    /// Writes have been started up to here.
    pub issued: FilePosition,
    /// Whole blocks up to here are to be written, however few they are.
    pub goal: FilePosition,
    /// The end of each write in flight, in order, and whether it has completed.
    writes: VecDeque<(FilePosition, bool)>,
    /// Whether a task is getting ready to start a write.
    starting: bool,
    reserved: FilePosition,
    /// The volume has been paid for the segment up to here.
    pub paid: FilePosition,
}

impl Flusher {
    pub fn at(flushed: FilePosition) -> Flusher {
        let writes = VecDeque::new();
        Flusher {
            flushed,
            issued: flushed,
            goal: flushed,
            writes,
            starting: false,
            reserved: flushed,
            paid: flushed,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.writes.is_empty() && !self.starting
    }
}

/// Creates a segment and its directory, if they are missing, and makes their names durable.
pub(super) async fn create_segment(path: &Path) -> Result<File, DiskError> {
    let directory = path.parent().expect("a segment is in a directory");
    file::create_directory(directory).await?;
    let segment = File::create(path, Access::Direct).await?;
    file::sync_directory(directory).await?;
    file::sync_directory(directory.parent().expect("a partition is on a drive")).await?;
    Ok(segment)
}

impl Partition {
    pub(super) fn flush_if_due(self: &Rc<Self>, inner: &mut Inner) {
        let (end, flusher) = (inner.state.active.end, &mut inner.flusher);
        let run = end - flusher.issued.max(inner.journaled.active.end);
        let due = run >= self.store().limits.bypass_bytes
            || self.lane.sharing.is_worth_writing(end - flusher.issued)
            || flusher.issued < flusher.goal;
        if due
            && !flusher.starting
            && flusher.writes.len() < MAX_WRITES
            && self.lane.check().is_ok()
        {
            flusher.starting = true;
            self.lane.sharing.on_write_began();
            let partition = self.clone();
            io::spawn(async move {
                drop(partition.lane.guard(partition.write_blocks().await));
                partition.lane.sharing.on_written();
            });
        }
    }

    /// A segment's descriptor. `create` is for the first write to it.
    pub(super) async fn segment_file(&self, key: SegmentKey, create: bool) -> Result<File> {
        if let Some(file) = self.store().cached_file(key).filter(|_| !create) {
            return Ok(file);
        }
        let path = segment_path(&self.directory, key.base);
        let file = match create {
            true => create_segment(&path).await?,
            false => File::open(&path, Access::Direct).await?,
        };
        self.store().cache_file(key, file.clone());
        Ok(file)
    }

    pub(super) async fn active_file(&self) -> Result<File> {
        let (key, untouched) = {
            let inner = self.inner.borrow();
            (inner.active_key(), inner.flusher.issued == FilePosition(0))
        };
        self.segment_file(key, untouched).await
    }

    /// Writes the whole blocks that are in the tail by the time the file is ready for them.
    async fn write_blocks(self: &Rc<Self>) -> Result<()> {
        let _slot = self.lane.write_slot().await;
        let file = self.lane.volume.patiently(async || self.active_file().await).await?;
        self.reserve(&file).await;
        let (range, slices) = {
            let inner = &mut *self.inner.borrow_mut();
            let from = inner.flusher.issued;
            let to = block_start(inner.end()).min(from + MAX_WRITE);
            let slices = inner.tail.as_ref().expect("the partition is awake").slices(from..to);
            (inner.flusher.issued, inner.flusher.starting) = (to, false);
            inner.flusher.writes.push_back((to, false));
            self.flush_if_due(inner);
            (from..to, slices)
        };
        let write = async || Ok(file.write_durably(range.start.0, slices.clone()).await?);
        self.lane.volume.patiently(write).await?;
        self.store().metrics.segment_writes.add(1);
        self.store().metrics.segment_written_bytes.add(range.end - range.start);
        self.on_written(range.end);
        Ok(())
    }

    /// Writes that grow a file run one at a time, on a kernel thread. Those within it do neither.
    async fn reserve(&self, file: &File) {
        let target = {
            let inner = &mut *self.inner.borrow_mut();
            let (end, ahead) = (inner.end().0, (inner.end().0 / 2).min(RESERVATION.end));
            if end <= inner.flusher.reserved.0 || ahead < RESERVATION.start {
                return;
            }
            let target = FilePosition((end + ahead).min(inner.segment_bytes().max(end)));
            if !self.lane.volume.has_plenty_for(ahead) || self.pay_until(inner, target).is_err() {
                return;
            }
            inner.flusher.reserved = target;
            target
        };
        // Without the reservation the write is only slower, and it reports any real trouble.
        let _ = file.allocate(super::block_end(target).0).await;
    }

    fn on_written(self: &Rc<Self>, end: FilePosition) {
        let cached = {
            let inner = &mut *self.inner.borrow_mut();
            let flusher = &mut inner.flusher;
            flusher
                .writes
                .iter_mut()
                .filter(|write| write.0 == end)
                .for_each(|write| write.1 = true);
            while let Some(&(end, true)) = flusher.writes.front() {
                // A discarded partition has given up all of its bytes already.
                if inner.retired.is_none() {
                    self.store().metrics.unflushed_bytes.subtract(end - flusher.flushed);
                }
                flusher.flushed = end;
                flusher.writes.pop_front();
            }
            let tail = inner.tail.as_mut().expect("the partition is awake");
            let cleaned: usize = std::iter::from_fn(|| tail.clean_next(flusher.flushed)).sum();
            self.lane.release(cleaned);
            let clean_end = tail.clean_end();
            // Memory that nobody is reading is better used again while the CPU still caches it.
            let followed = inner.last_tail_read.is_some_and(|read| io::now() - read < IDLE);
            if !followed {
                tail.evict(clean_end);
            }
            self.flush_if_due(inner);
            self.offer(inner);
            (followed && cleaned > 0).then(|| (inner.active_key(), clean_end, cleaned))
        };
        if let Some((segment, end, bytes)) = cached {
            self.store().cache_tail(self, segment, end, bytes);
        }
        self.progress.notify();
        self.lane.pace();
    }

    pub(super) fn evict_tail(&self, segment: SegmentKey, end: FilePosition) {
        let inner = &mut *self.inner.borrow_mut();
        if inner.active_key() == segment
            && let Some(tail) = &mut inner.tail
        {
            tail.evict(end);
        }
    }
}

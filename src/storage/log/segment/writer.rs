//! Writing a partition's active segment: first to its tail in memory and the journal, then to disk.
//!
//! An *active* writer has a tail, and takes batches. An *inactive* one holds no memory, and every
//! byte is in the segment. The tail goes to the segment durably, in whole blocks, and several
//! writes at a time. The caller keeps appends waiting while it activates, deactivates or rolls.

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use super::flush::Flush;
use super::space::SpaceAccount;
use super::staging::{Source, Staged, Staging};
use super::{SegmentIndex, SegmentSet};
use crate::base::metrics::Wait;
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{FilePosition, Offset, Result};
use crate::runtime::io::{self, File, Slice, file};
use crate::storage::journal::Frame;
use crate::storage::log::cache::{Evict, IndexEntry, Tail};
use crate::storage::log::commit::{Maintenance, Participant, Pin};
use crate::storage::log::context::Context;
use crate::storage::log::files::{block_end, block_start, remove_segments};
use crate::storage::log::limits::IDLE;
use crate::storage::log::state::{Mark, Segment, SegmentKey, Watermark};

/// A busy segment preallocates half its size ahead, within these bounds.
const PREALLOCATION: Range<u64> = (1 << 20)..(128 << 20);

/// Which writes to the segment may start.
#[derive(PartialEq)]
enum Urgency {
    /// Only those that an append or a checkpoint waits for.
    Needed,
    /// Those too that are long enough to be cheap.
    Worthwhile,
}

pub struct SegmentWriter {
    context: Rc<Context>,
    segments: Rc<SegmentSet>,
    index: Rc<SegmentIndex>,
    participant: Weak<dyn Participant>,
    pub pin: Pin,
    pub space: SpaceAccount,
    tail: RefCell<Option<Box<Tail>>>,
    flush: RefCell<Flush>,
    staging: RefCell<Staging>,
    /// The offset after the last empty batch that has been added to the tail.
    gaps_end: Cell<Offset>,
    /// Since when staged batches have waited for a write to the segment.
    bypassing_since: Cell<Option<Instant>>,
    last_append: Cell<Instant>,
    last_tail_read: Cell<Option<Instant>>,
}

impl SegmentWriter {
    /// An inactive writer.
    pub fn new(
        context: &Rc<Context>,
        segments: &Rc<SegmentSet>,
        index: &Rc<SegmentIndex>,
        participant: Weak<dyn Participant>,
        is_internal: bool,
    ) -> SegmentWriter {
        let staging = Staging::new(context.id, segments.durable(), segments.state().watermark);
        SegmentWriter {
            space: SpaceAccount::new(context.clone(), segments.clone(), is_internal),
            flush: Flush::at(segments.active().end).into(),
            staging: staging.into(),
            context: context.clone(),
            segments: segments.clone(),
            index: index.clone(),
            participant,
            pin: Pin::default(),
            tail: RefCell::default(),
            gaps_end: Cell::default(),
            bypassing_since: Cell::default(),
            last_append: io::now().into(),
            last_tail_read: Cell::default(),
        }
    }

    pub fn tail(&self) -> Ref<'_, Option<Box<Tail>>> {
        self.tail.borrow()
    }

    pub fn is_active(&self) -> bool {
        self.tail().is_some()
    }

    pub fn flushed(&self) -> FilePosition {
        self.flush.borrow().flushed()
    }

    pub fn gaps_end(&self) -> Offset {
        self.gaps_end.get()
    }

    pub fn since_last_append(&self) -> Duration {
        io::now() - self.last_append.get()
    }

    /// Keeps the tail in the cache for a while after it is written.
    pub fn on_tail_read(&self) {
        self.last_tail_read.set(Some(io::now()));
    }

    /// Adds a batch that has its offsets to the tail, the index and the state.
    pub fn push(&self, Batch { header, body }: &Batch) {
        let Segment { end, max_timestamp, .. } = self.segments.active();
        IndexEntry::for_batch(header, end, max_timestamp).inspect(|entry| self.index.push(*entry));
        self.segments.append(header);
        self.last_append.set(io::now());
        if header.record_count() == 0 {
            self.gaps_end.set(self.gaps_end().max(header.next_offset()));
        }
        let mut tail = self.tail.borrow_mut();
        let tail = tail.as_mut().expect("the writer is active");
        let before = tail.dirty_bytes();
        tail.push(header.as_bytes());
        tail.push(body);
        self.context.journal.checkpointer.hold_memory(tail.dirty_bytes() - before);
        self.context.resources.metrics.unflushed_bytes.add(header.size());
    }

    /// Starts to make the batch durable that was pushed last.
    pub fn commit(self: &Rc<Self>, header: BatchHeader) {
        self.staging.borrow_mut().push(Staged::Batch(header));
        self.context.journal.linger.on_append();
        self.flush_if_due(Urgency::Needed);
        self.offer();
    }

    /// Follows each commit. The drive is then most likely to be free until the next one.
    pub fn flush_if_worthwhile(self: &Rc<Self>) {
        self.flush_if_due(Urgency::Worthwhile);
    }

    /// Journals the state, and waits until it is durable.
    pub async fn save_state(&self) -> Result<()> {
        self.space.recount();
        self.staging.borrow_mut().push(Staged::State(self.segments.encode_next_version()));
        self.offer();
        let version = self.segments.state().version;
        self.context.until(|| self.segments.durable().version >= version).await
    }

    pub fn save_watermark(&self, watermark: Watermark) {
        if self.staging.borrow().lacks(watermark) {
            self.staging.borrow_mut().push(Staged::Watermark);
            self.offer();
        }
    }

    fn offer(&self) {
        if self.staging.borrow_mut().offer()
            && let Some(participant) = self.participant.upgrade()
        {
            self.context.journal.offer(participant);
        }
    }

    /// As [`Participant::contribute`].
    pub fn contribute(
        self: &Rc<Self>,
        frame: &mut Frame,
        watermark: Option<Watermark>,
    ) -> Option<Mark> {
        let (tail, flushed, mut staging) = (self.tail(), self.flushed(), self.staging.borrow_mut());
        let run = self.segments.active().end - flushed.max(staging.journaled.active.end);
        let is_bypassing = run >= self.context.journal.bypass.threshold();
        let source = Source { tail: tail.as_deref(), flushed, is_bypassing, watermark };
        let (mark, state_size) = staging.fill(frame, &source);
        if let Some(size) = state_size {
            let participant = self.participant.upgrade().expect("it is being asked");
            let checkpointer = &self.context.journal.checkpointer;
            checkpointer.pin(participant, frame.generation(), size, tail.is_some());
        }
        if let Some(since) = mark.and_then(|_| self.bypassing_since.take()) {
            let waits = &self.context.resources.metrics.append_wait_seconds;
            waits.record(Wait::Segment, io::now() - since);
        }
        if staging.is_waiting() {
            self.bypassing_since.set(self.bypassing_since.get().or(Some(io::now())));
            drop((tail, staging));
            // The threshold may have fallen since the run was staged.
            self.flush_if_due(Urgency::Needed);
        }
        mark
    }

    fn flush_if_due(self: &Rc<Self>, urgency: Urgency) {
        let (end, mut flush) = (self.segments.active().end, self.flush.borrow_mut());
        let journal = &self.context.journal;
        let run = end - flush.issued().max(self.staging.borrow().journaled.active.end);
        let is_due = run >= journal.bypass.threshold()
            || (urgency == Urgency::Worthwhile
                && journal.scheduler.is_worth_writing(end - flush.issued()))
            || flush.issued() < flush.goal;
        if is_due && journal.check().is_ok() && flush.try_start() {
            journal.scheduler.on_write_began();
            let (writer, journal) = (self.clone(), journal.clone());
            io::spawn(async move {
                drop(journal.guard(writer.write_blocks().await));
                journal.scheduler.on_written();
            });
        }
    }

    async fn active_file(&self) -> Result<File> {
        let is_untouched = self.flush.borrow().issued() == FilePosition(0);
        self.segments.file(self.segments.active_key(), is_untouched).await
    }

    /// Writes the whole blocks that are in the tail by the time the file is ready for them.
    async fn write_blocks(self: &Rc<Self>) -> Result<()> {
        let (volume, _slot) = (self.context.volume(), self.context.journal.write_slot().await);
        let file = volume.retry_while_full(async || self.active_file().await).await?;
        self.preallocate(&file).await;
        let range = self.flush.borrow_mut().issue(self.segments.active().end);
        let slices = self.tail().as_ref().expect("the writer is active").slices(range.clone());
        self.flush_if_worthwhile();
        let write = async || Ok(file.write_durably(range.start.0, slices.clone()).await?);
        volume.retry_while_full(write).await?;
        self.count_write(range.end - range.start);
        self.on_written(range.end);
        Ok(())
    }

    fn count_write(&self, bytes: usize) {
        self.context.resources.metrics.segment_writes.add(1);
        self.context.resources.metrics.segment_written_bytes.add(bytes);
    }

    /// Writes that grow a file run one at a time, on a kernel thread. Those within it do neither.
    async fn preallocate(&self, file: &File) {
        let end = self.segments.active().end.0;
        let ahead = (end / 2).min(PREALLOCATION.end);
        let target = FilePosition((end + ahead).min(self.context.segment_bytes().max(end)));
        if end > self.flush.borrow().allocated.0
            && ahead >= PREALLOCATION.start
            && self.context.volume().has_plenty_for(ahead)
            && self.space.reserve_until(target).is_ok()
        {
            self.flush.borrow_mut().allocated = target;
            // Without it the write is only slower, and reports any real trouble.
            let _ = file.allocate(block_end(target).0).await;
        }
    }

    fn on_written(self: &Rc<Self>, end: FilePosition) {
        let Context { journal, resources, .. } = &*self.context;
        let bytes = self.flush.borrow_mut().complete(end);
        // A discarded partition has given up all of its bytes already.
        if !self.context.is_retired() {
            resources.metrics.unflushed_bytes.subtract(bytes);
        }
        let (cleaned, clean_end) = {
            let (mut tail, flushed) = (self.tail.borrow_mut(), self.flushed());
            let tail = tail.as_mut().expect("the writer is active");
            (std::iter::from_fn(|| tail.clean_next(flushed)).sum(), tail.clean_end())
        };
        journal.checkpointer.release_memory(cleaned);
        let key = self.segments.active_key();
        // Memory that nobody is reading is better used again while the CPU still caches it.
        if self.last_tail_read.get().is_none_or(|read| io::now() - read >= IDLE) {
            self.evict(key, clean_end);
        } else if cleaned > 0 {
            let owner: Weak<SegmentWriter> = Rc::downgrade(self);
            resources.cache_tail(owner, (key, clean_end), cleaned);
        }
        self.flush_if_worthwhile();
        self.offer();
        self.context.notify();
        journal.checkpointer.pace();
    }

    pub async fn maintain(self: &Rc<Self>, maintenance: Maintenance) -> Result<()> {
        match maintenance {
            Maintenance::Checkpoint => {
                let goal = block_start(self.segments.active().end);
                self.flush.borrow_mut().goal = goal;
                self.flush_if_due(Urgency::Needed);
                self.context.until(|| self.flushed() >= goal).await?;
            }
            Maintenance::Deactivate => self.deactivate().await?,
        }
        self.save_state().await
    }

    /// Readies the writer for appends. The last, partial block will be written again, so its bytes
    /// go back in the journal first.
    pub async fn activate(&self) -> Result<()> {
        if self.is_active() {
            return Ok(());
        }
        match self.partial_block(self.segments.active()).await {
            Ok(partial) => self.start_tail(partial),
            Err(error) => {
                tracing::warn!("{error}; appends go to a new segment");
                self.start_segment();
            }
        }
        self.save_state().await
    }

    pub async fn partial_block(&self, segment: Segment) -> Result<Option<Slice>> {
        if segment.is_empty() {
            return Ok(None);
        }
        // A last block that is full is read too, to see that the file reaches that far.
        let last = block_start(FilePosition(segment.end.0 - 1));
        let block = self.segments.read(self.segments.key(&segment), last..segment.end).await?;
        Ok((block_start(segment.end) == last).then_some(block))
    }

    pub fn start_tail(&self, partial_block: Option<Slice>) {
        let start = block_start(self.segments.active().end);
        let mut tail = Box::new(Tail::at(start));
        partial_block.inspect(|block| tail.push(block));
        tail.read_back = tail.end();
        self.context.journal.checkpointer.hold_memory(tail.dirty_bytes());
        self.context.resources.metrics.unflushed_bytes.add(tail.end() - start);
        self.tail.replace(Some(tail));
        self.reset_flush(start);
        self.last_append.set(io::now());
    }

    /// Takes the active segment to be durable up to `end`, with no write in flight.
    pub fn reset_flush(&self, end: FilePosition) {
        self.flush.replace(Flush::at(end));
        self.space.reserved.set(end);
    }

    /// Takes the state, whose active segment has just been replaced, for journaled and durable.
    pub fn reset_marks(&self) {
        self.staging.borrow_mut().journaled = self.segments.reset_durable();
    }

    /// Waits until every batch is durable, and no write is in flight.
    pub async fn drain(&self) -> Result<()> {
        let is_durable = || self.segments.durable().next == self.segments.staged_end();
        self.context.until(|| is_durable() && self.flush.borrow().is_idle()).await
    }

    /// Writes the whole tail, leaves the segment at its exact size, and frees the memory.
    pub async fn deactivate(&self) -> Result<()> {
        self.drain().await?;
        let flushed = self.flushed();
        let Some((end, slices)) = self.tail().as_ref().map(|it| (it.end(), it.padded(flushed)))
        else {
            return Ok(());
        };
        if end > FilePosition(0) {
            let _slot = self.context.journal.write_slot().await;
            let write = async || {
                let file = self.active_file().await?;
                file.write(flushed.0, slices.clone()).await?;
                file.truncate(end.0).await?;
                Ok(file.sync().await?)
            };
            self.context.volume().retry_while_full(write).await?;
            self.count_write(block_end(end) - flushed);
            self.context.resources.metrics.unflushed_bytes.subtract(end - flushed);
        } else {
            self.remove_empty_segment().await?;
        }
        self.index.save().await;
        self.free_tail();
        self.reset_flush(end);
        self.staging.borrow_mut().free();
        Ok(())
    }

    /// Frees the tail, unless a write in flight still needs it.
    pub fn free_tail(&self) {
        if self.flush.borrow().is_idle() {
            let dirty = self.tail.take().map_or(0, |tail| tail.dirty_bytes());
            self.context.journal.checkpointer.release_memory(dirty);
        }
    }

    /// Frees the space of an active segment that was truncated to nothing, or written in vain.
    async fn remove_empty_segment(&self) -> Result<()> {
        let key = self.segments.active_key();
        if self.segments.file(key, false).await.is_err() {
            return Ok(());
        }
        self.context.resources.forget(key);
        remove_segments(&self.context.directory, &[key.base], file::remove).await
    }

    /// Seals the active segment of an active writer, and starts an empty one.
    pub async fn roll(&self) -> Result<()> {
        if self.segments.active().is_empty() {
            return Ok(());
        }
        self.deactivate().await?;
        self.start_segment();
        self.save_state().await
    }

    /// As [`SegmentWriter::roll`], whether or not the writer is active.
    pub async fn seal(&self) -> Result<()> {
        self.activate().await?;
        self.context.journal.guard(self.roll().await)
    }

    fn start_segment(&self) {
        self.segments.roll();
        self.index.reset(Vec::new());
        self.start_tail(None);
        self.reset_marks();
    }

    /// Leaves the journal. An empty frame then tells it which files are no longer needed, since no
    /// state will.
    pub fn unpin(&self) {
        self.context.journal.checkpointer.unpin(&self.pin);
        self.context.journal.request_frame();
    }
}

impl Evict for SegmentWriter {
    fn evict(&self, segment: SegmentKey, end: FilePosition) {
        if self.segments.active_key() == segment {
            self.tail.borrow_mut().iter_mut().for_each(|tail| tail.evict(end));
        }
    }
}

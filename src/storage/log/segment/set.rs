//! The segments of one partition, and the [`LogState`] that lists them.
//!
//! The state includes what is staged, and is therefore ahead of the durable mark. Whatever drops,
//! replaces or truncates a segment also changes the `shape`, by which reads notice it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::fmt::Display;
use std::io::ErrorKind;
use std::ops::Range;
use std::rc::Rc;

use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{Error, FilePosition, Offset, Producer, Result};
use crate::runtime::io::{self, Access, File, Slice};
use crate::storage::log::context::Context;
use crate::storage::log::files::{block_end, block_start, create_segment, segment_path};
use crate::storage::log::integrity::check::Cause;
use crate::storage::log::state::{
    Compacted, LogState, Mark, Pages, Producers, Segment, SegmentKey, Transactions,
};

pub struct SegmentSet {
    pub context: Rc<Context>,
    state: RefCell<LogState>,
    /// What is durable on this node. In a cluster it may not be committed yet.
    durable: Cell<Mark>,
    /// Counts the changes that a read or a compaction under way must notice.
    shape: Cell<u64>,
    /// Changes when cached bytes become wrong; see [`SegmentKey`].
    layout: Cell<u64>,
    /// Held from the start of a temporary segment until its swap, as all of them have one name.
    pub temp_name: tokio::sync::Mutex<()>,
}

impl SegmentSet {
    pub fn new(context: Rc<Context>, state: LogState) -> SegmentSet {
        let (durable, layout) = (state.mark().into(), context.resources.new_layout().into());
        let (shape, temp_name) = Default::default();
        SegmentSet { context, state: state.into(), durable, shape, layout, temp_name }
    }

    pub fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    pub fn durable(&self) -> Mark {
        self.durable.get()
    }

    /// The active segment, with what is staged.
    pub fn active(&self) -> Segment {
        self.state().active
    }

    /// The offset after the last record, durable or not.
    pub fn staged_end(&self) -> Offset {
        self.state().next
    }

    /// The first offset, and the offset after the last record that is durable here.
    pub fn stored(&self) -> Range<Offset> {
        self.state().start..self.durable().next
    }

    #[inline]
    pub fn local_start(&self) -> Offset {
        self.state().local_start()
    }

    /// The durable segments, as they are now.
    pub fn all(&self) -> impl Iterator<Item = Segment> + use<> {
        self.state().sealed.clone().into_iter().chain([self.durable().active])
    }

    pub fn holding(&self, offset: Offset) -> Segment {
        self.state().sealed_holding(offset).unwrap_or(self.durable().active)
    }

    pub fn key(&self, segment: &Segment) -> SegmentKey {
        SegmentKey { layout: self.layout.get(), base: segment.base, rewrites: segment.rewrites }
    }

    pub fn active_key(&self) -> SegmentKey {
        self.key(&self.state().active)
    }

    /// Fails unless the segment is in the log, and its file is the one that `key` names.
    pub fn check_holds(&self, key: SegmentKey) -> Result<()> {
        let state = self.state();
        let segment = state.sealed_holding(key.base).unwrap_or(state.active);
        let holds = self.key(&segment) == key && state.swapping != Some(key.base);
        if holds && !self.context.is_retired() { Ok(()) } else { Err(Error::Closed) }
    }

    pub fn must_roll_for(&self, batch: &Batch) -> bool {
        let state = self.state();
        let overfull = (state.active.end + batch.header.size()).0 > self.context.segment_bytes();
        (overfull && !state.active.is_empty())
            || state.is_due_to_roll(&self.context.config(), io::wall_time())
    }

    pub fn shape(&self) -> u64 {
        self.shape.get()
    }

    /// Makes the reads under way start again, and a compaction under way give up.
    pub fn change_shape(&self) {
        self.shape.set(self.shape.get() + 1);
    }

    /// Repeats a read during which segments were dropped, replaced or truncated.
    pub async fn consistently<T>(&self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        loop {
            let shape = self.shape();
            let result = read().await;
            if shape == self.shape() {
                return result;
            }
        }
    }

    /// Waits until the sealed segments' files are those that the state describes.
    pub async fn swapped(&self) -> Result<()> {
        let is_swapped = || self.state().swapping.is_none();
        if is_swapped() { Ok(()) } else { self.context.until(is_swapped).await }
    }

    pub fn damaged(&self, base: Offset, detail: impl Display) -> Error {
        Error::damaged(&segment_path(&self.context.directory, base), detail)
    }

    /// The first offset of each segment that is known to be damaged, and of its first damage.
    #[cfg(feature = "broker")]
    pub fn known_damage(&self) -> Vec<(Offset, Offset)> {
        self.context.resources.damage.borrow().of_layout(self.layout.get())
    }

    /// Notes whether every other replica has been heard to lack what a damaged segment needs.
    #[cfg(feature = "broker")]
    pub fn set_irreparable(&self, base: Offset, is: bool) {
        let key = self.key(&self.holding(base));
        self.context.resources.damage.borrow_mut().set_irreparable(key, is);
    }

    /// A segment's descriptor. `create` is for the first write to it.
    pub(super) async fn file(&self, key: SegmentKey, create: bool) -> Result<File> {
        if let Some(file) = self.context.resources.cached_file(key).filter(|_| !create) {
            return Ok(file);
        }
        let path = segment_path(&self.context.directory, key.base);
        let file = match create {
            true => create_segment(&path).await?,
            false => File::open(&path, Access::Direct).await?,
        };
        self.context.resources.cache_file(key, file.clone());
        Ok(file)
    }

    /// Reads `range` of a segment from the disk. Every consumer's read that misses the caches gets
    /// its bytes here.
    pub async fn read(&self, key: SegmentKey, range: Range<FilePosition>) -> Result<Slice> {
        let resources = &self.context.resources;
        let blocks = block_end(range.end) - block_start(range.start);
        let turn = self.context.journal.scheduler.read_turn(blocks).await;
        let _slot = resources.read_slot().await;
        resources.metrics.segment_reads.add(1);
        let read = async {
            let file = self.file(key, false).await?;
            let Range { start, end } = file.aligned(&(range.start.0..range.end.0));
            let len = (end - start) as usize;
            let step = async || if let Some(turn) = &turn { turn.step().await } else { len };
            Ok((FilePosition(start), file.read_in_steps(start, len, step).await?))
        };
        let cause =
            match read.await.inspect(|it| resources.metrics.segment_read_bytes.add(it.1.len())) {
                Ok((first, bytes)) if bytes.len() >= range.end - first => {
                    return Ok(bytes.slice(range.start - first..range.end - first));
                }
                Ok(_) => Cause::Missing,
                Err(Error::Disk(error)) if error.kind() == ErrorKind::NotFound => Cause::Missing,
                Err(Error::Disk(error)) if error.is_unreadable() => Cause::Unreadable,
                Err(error) => return Err(error),
            };
        Err(self
            .damaged(key.base, format!("bytes {} to {}: {cause}", range.start.0, range.end.0 - 1)))
    }

    /// The producers in memory, and the list of the files that hold the others.
    pub fn producers_mut(&self) -> (RefMut<'_, Producers>, RefMut<'_, Pages>) {
        RefMut::map_split(self.state.borrow_mut(), |it| (&mut it.producers, &mut it.cold_producers))
    }

    pub fn transactions_mut(&self) -> RefMut<'_, Transactions> {
        RefMut::map(self.state.borrow_mut(), |state| &mut state.transactions)
    }

    #[cfg(feature = "broker")]
    pub fn history_mut(&self) -> RefMut<'_, crate::storage::log::state::History> {
        RefMut::map(self.state.borrow_mut(), |state| &mut state.history)
    }

    pub fn expire_producers(&self) {
        let LogState { producers, transactions, .. } = &mut *self.state.borrow_mut();
        producers.expire(self.context.resources.limits.producer_horizon(), transactions);
    }

    pub fn set_compacted(&self, compacted: Compacted) {
        self.state.borrow_mut().compacted = compacted;
    }

    #[cfg(feature = "broker")]
    pub fn on_elected(&self) {
        self.state.borrow_mut().on_elected();
    }

    pub(super) fn append(&self, header: &BatchHeader) {
        let state = &mut *self.state.borrow_mut();
        let producers = state.producers.count();
        state.apply(header, io::wall_time());
        if state.producers.count() > producers {
            self.context.resources.on_producer_added();
        }
    }

    /// Gives the state its next version, and encodes it for the journal.
    pub(super) fn encode_next_version(&self) -> Vec<u8> {
        self.expire_producers();
        let (state, mut encoded) = (&mut *self.state.borrow_mut(), Vec::new());
        state.version += 1;
        state.encode(&mut encoded);
        if !state.cold_producers.is_empty() {
            state.cold_producers.encode(&mut encoded);
        }
        encoded
    }

    /// Takes in that everything up to `mark` is durable, and returns how many bytes that adds.
    pub fn on_durable(&self, mark: Mark) -> usize {
        let (state, before) = (self.state(), self.durable.replace(mark));
        assert!(mark.version >= before.version, "frames become durable in their order");
        assert!(mark.next <= state.next, "what becomes durable is still in the log");
        assert_eq!(mark.active.base, state.active.base, "and in its active segment");
        mark.active.end - before.active.end
    }

    /// Takes the state, whose active segment has just been replaced, for all that is durable.
    pub(super) fn reset_durable(&self) -> Mark {
        self.durable.set(self.state().mark());
        self.durable()
    }

    pub(super) fn roll(&self) {
        self.state.borrow_mut().roll();
    }

    pub fn trim(&self, start: Offset) {
        let dropped = self.state.borrow_mut().trim(start);
        self.forget(&dropped);
    }

    #[cfg(feature = "broker")]
    pub fn drop_segments(&self, end: Offset) {
        let dropped = self.state.borrow_mut().drop_segments(end);
        self.forget(&dropped);
    }

    /// As [`LogState::truncate`]. The log will end at `end`, once a batch that spans it is
    /// shortened.
    pub fn truncate(&self, kept: Segment, kept_end: Offset, end: Offset) -> Vec<(Producer, i32)> {
        let state = &mut *self.state.borrow_mut();
        state.compacted.truncate(end);
        state.truncate(kept, kept_end)
    }

    #[cfg(feature = "broker")]
    pub fn restart_at(&self, offsets: Range<Offset>, open: &[(Producer, Offset)]) {
        self.state.borrow_mut().restart_at(offsets, open);
    }

    /// Takes over the state that another shard has sent.
    #[cfg(feature = "broker")]
    pub fn adopt(&self, state: LogState) {
        self.state.replace(state);
    }

    /// As [`LogState::swap_in`]. Any record before `passed`, and any tombstone before `swept`, may
    /// be missing from the new segment.
    pub fn swap_in(&self, segment: Segment, count: usize, passed: Offset, swept: Offset) {
        let state = &mut *self.state.borrow_mut();
        state.pass(passed);
        state.history.rewrites.swept = swept.max(state.history.rewrites.swept);
        self.forget(&state.swap_in(segment, count));
    }

    pub fn on_swapped(&self) {
        self.state.borrow_mut().swapping = None;
        self.context.notify();
    }

    pub fn take_garbage(&self) -> Vec<Offset> {
        std::mem::take(&mut self.state.borrow_mut().garbage)
    }

    fn forget<'a>(&self, segments: impl IntoIterator<Item = &'a Segment>) {
        segments.into_iter().for_each(|segment| self.context.resources.forget(self.key(segment)));
        self.change_shape();
    }

    /// Drops all that is cached of any segment.
    pub fn forget_all(&self) {
        self.forget(self.state().spans().map(|(segment, _)| segment));
        self.layout.set(self.context.resources.new_layout());
    }
}

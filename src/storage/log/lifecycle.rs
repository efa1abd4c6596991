//! The steps that change a partition's shape: waking, resting, rolling, trimming and cutting.
//!
//! Appends wait while one changes the active segment. Each ends by journaling the state, and
//! deletes files only after that state is durable.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::checkpoint::Maintenance;
use super::flush::Flusher;
use super::partition::{Inner, Partition};
use super::queue::Operation;
use super::replica::Role;
use super::state::Segment;
use super::tail::Tail;
use super::{block_start, index_path, segment_path};
use crate::base::types::{Error, FilePosition, Offset, Result, Timestamp};
use crate::runtime::io::{Slice, file};

impl Inner {
    /// Where retention moves the start. A follower's start follows its leader's.
    fn retained_from(&self, now: Timestamp) -> Option<Offset> {
        Some(self.expired_until(now)?.min(self.removable())).filter(|it| *it > self.state.start)
    }

    pub(super) fn expired_until(&self, now: Timestamp) -> Option<Offset> {
        let leads = matches!(self.replica.role, Role::Leader { .. });
        let start = self.state.retained_from(&self.config, now).filter(|_| leads)?;
        Some(start.min(self.replica.watermark)).filter(|start| *start > self.state.start)
    }
}

impl Partition {
    pub(super) async fn maintain(self: &Rc<Self>, maintenance: Maintenance) -> Result<()> {
        match maintenance {
            Maintenance::Checkpoint => {
                let goal = {
                    let inner = &mut *self.inner.borrow_mut();
                    inner.flusher.goal = block_start(inner.end());
                    self.flush_if_due(inner);
                    inner.flusher.goal
                };
                self.until(|inner| inner.flusher.flushed >= goal).await?;
            }
            Maintenance::Rest => self.rest().await?,
        }
        self.save_state().await
    }

    /// Readies a resting partition for appends. The last, partial block will be written again, so
    /// its bytes go back in the journal first.
    pub(super) async fn wake(self: &Rc<Self>) -> Result<()> {
        if self.inner.borrow().tail.is_some() {
            return Ok(());
        }
        let active = self.inner.borrow().state.active;
        match self.partial_block(active).await {
            Ok(partial) => self.start_tail(&mut self.inner.borrow_mut(), &partial),
            Err(error) => {
                tracing::warn!("{error}; appends go to a new segment");
                self.start_segment(&mut self.inner.borrow_mut());
            }
        }
        self.save_state().await
    }

    async fn partial_block(&self, segment: Segment) -> Result<Vec<Slice>> {
        let key = self.inner.borrow().key(&segment);
        if segment.is_empty() {
            return Ok(Vec::new());
        }
        // A last block that is full is read too, to see that the file reaches that far.
        let last = block_start(FilePosition(segment.end.0 - 1));
        let block = self.read_blocks(key, last..segment.end).await?;
        Ok(if block_start(segment.end) == last { vec![block] } else { Vec::new() })
    }

    fn start_tail(&self, inner: &mut Inner, partial: &[Slice]) {
        let start = block_start(inner.end());
        let mut tail = Tail::at(start);
        partial.iter().for_each(|slice| tail.push(slice));
        tail.read_back = tail.end();
        self.lane.hold(tail.dirty_bytes());
        self.store().metrics.unflushed_bytes.add(tail.end() - start);
        inner.tail = Some(tail);
        inner.flusher = Flusher::at(start);
        inner.last_append = crate::runtime::io::now();
    }

    pub(super) async fn drain(&self) -> Result<()> {
        self.until(|inner| inner.durable.next == inner.state.next && inner.flusher.is_idle()).await
    }

    /// Writes the whole tail, leaves the segment at its exact size, and frees the memory.
    pub(super) async fn rest(&self) -> Result<()> {
        self.drain().await?;
        let (flushed, end, slices) = {
            let inner = self.inner.borrow();
            let Some(tail) = &inner.tail else { return Ok(()) };
            (inner.flusher.flushed, tail.end(), tail.padded(inner.flusher.flushed))
        };
        if end > FilePosition(0) {
            let _slot = self.lane.write_slot().await;
            let write = async || {
                let file = self.active_file().await?;
                file.write(flushed.0, slices.clone()).await?;
                file.truncate(end.0).await?;
                Ok(file.sync().await?)
            };
            self.lane.volume.patiently(write).await?;
            self.store().metrics.segment_writes.add(1);
            self.store().metrics.segment_written_bytes.add(super::block_end(end) - flushed);
            self.store().metrics.unflushed_bytes.subtract(end - flushed);
        } else {
            self.remove_empty_segment().await?;
        }
        self.save_index().await;

        let inner = &mut *self.inner.borrow_mut();
        self.lane.release(inner.tail.take().map_or(0, |tail| tail.dirty_bytes()));
        inner.flusher = Flusher::at(end);
        inner.staged = Default::default();
        inner.waiters.shrink_to_fit();
        Ok(())
    }

    /// Frees the space of an active segment that was cut to nothing, or whose writes were in vain.
    async fn remove_empty_segment(&self) -> Result<()> {
        let key = self.inner.borrow().active_key();
        if self.segment_file(key, false).await.is_err() {
            return Ok(());
        }
        self.store().forget(key);
        remove_segments(&self.directory, &[key.base]).await
    }

    /// Seals the active segment of an awake partition, and starts an empty one.
    pub(super) async fn roll(self: &Rc<Self>) -> Result<()> {
        if self.inner.borrow().state.active.is_empty() {
            return Ok(());
        }
        self.rest().await?;
        self.start_segment(&mut self.inner.borrow_mut());
        self.save_state().await
    }

    /// Seals the active segment of a resting partition, and wakes it on an empty one.
    fn start_segment(&self, inner: &mut Inner) {
        inner.state.roll();
        inner.recent_index.clear();
        self.start_tail(inner, &[]);
        inner.reset_marks();
    }

    /// Closes an old active segment and drops what retention no longer keeps, if either is due.
    pub async fn expire(self: &Rc<Self>) -> Result<()> {
        let due =
            |inner: &Inner, now| self.is_due_to_roll(inner) || inner.retained_from(now).is_some();
        let is_asked =
            |inner: &Inner| inner.queue.iter().any(|it| matches!(it, Operation::Expire(_)));
        if !self.is_in_service()
            || !due(&self.inner.borrow(), crate::runtime::io::wall_time())
            || is_asked(&self.inner.borrow())
        {
            return Ok(());
        }
        self.request(Operation::Expire).await
    }

    /// On a full drive, an active segment is closed early so that it can be compacted. A table's
    /// may hold only a few tombstones, which free much more.
    fn is_due_to_roll(&self, inner: &Inner) -> bool {
        let is_quiet = crate::runtime::io::now() - inner.last_append >= Duration::from_secs(1);
        let least =
            if inner.config.table && is_quiet { 1 } else { 4 * crate::runtime::io::BLOCK as u64 };
        let is_worth_it = inner.config.compact && inner.end().0 >= least;
        inner.state.is_due_to_roll(&inner.config, crate::runtime::io::wall_time())
            || (is_worth_it && self.lane.volume.check_room(false).is_err())
    }

    pub(super) async fn expire_now(self: &Rc<Self>) -> Result<()> {
        let now = crate::runtime::io::wall_time();
        if self.is_due_to_roll(&self.inner.borrow()) {
            self.wake().await?;
            self.lane.guard(self.roll().await)?;
        }
        let start = self.inner.borrow().retained_from(now);
        self.trim_now(start.unwrap_or_default()).await
    }

    pub(super) async fn trim_now(self: &Rc<Self>, start: Offset) -> Result<()> {
        // After a failure, the start in memory may be one that was never made durable.
        self.lane.check()?;
        if start >= self.stored().end {
            self.drain().await?;
        }
        let bounds = self.stored();
        if start > bounds.end {
            return Err(self.out_of_range(start));
        }
        if start <= bounds.start {
            return Ok(());
        }
        if start == bounds.end && !self.inner.borrow().state.active.is_empty() {
            self.wake().await?;
            self.lane.guard(self.roll().await)?;
        }
        {
            let inner = &mut *self.inner.borrow_mut();
            for dropped in inner.state.trim(start) {
                self.store().forget(inner.key(&dropped));
            }
            inner.change_shape();
            inner.announce();
            // Deleting files can take long, and appends need not wait for it.
            inner.exclusive = false;
        }
        let trimmed = async {
            self.save_state().await?;
            self.collect_garbage().await
        };
        self.lane.guard(trimmed.await)
    }

    /// Lets go of a partition whose topic is deleted, so that its files can be removed.
    pub async fn discard(self: &Rc<Self>) -> Result<()> {
        self.request(Operation::Discard).await
    }

    pub(super) async fn discard_now(&self) {
        // On a failed lane nothing more is written either.
        let _ = self.drain().await;
        if self.inner.borrow().retired.is_none() {
            let inner = self.inner.borrow();
            self.store().metrics.unflushed_bytes.subtract(inner.end() - inner.flusher.flushed);
        }
        self.retire(Error::UnknownTopic { topic: self.id.topic.0.to_string() }).await;
        let _index = self.lock_index().await;
        let inner = &mut *self.inner.borrow_mut();
        if inner.flusher.is_idle() {
            self.lane.release(inner.tail.take().map_or(0, |tail| tail.dirty_bytes()));
        }
        inner.recent_index.clear();
        self.lane.let_go(inner);
        self.lane.volume.on_deleted(inner.config.delete_delay);
    }

    /// Refuses all later changes, and waits until compaction has left the files alone.
    pub(super) async fn retire(&self, reason: Error) {
        {
            let inner = &mut *self.inner.borrow_mut();
            inner.fail_waiters(&reason);
            inner.retired = Some(reason);
            inner.announce();
            self.recount(inner);
            self.forget_layout(inner);
        }
        self.progress.notify();
        self.progress.until(|| self.inner.borrow().drafting == 0).await;
    }

    /// Drops all that is cached, and makes every reader look again.
    pub(super) fn forget_layout(&self, inner: &mut Inner) {
        inner.state.spans().for_each(|(segment, _)| self.store().forget(inner.key(segment)));
        inner.layout = self.store().new_layout();
        inner.shape += 1;
        inner.cursors.clear();
        inner.empty_feed();
        inner.fire_watches();
    }

    pub(super) async fn truncate_now(self: &Rc<Self>, end: Offset) -> Result<()> {
        self.drain().await?;
        let bounds = self.stored();
        if end < bounds.start {
            return Err(self.out_of_range(end));
        }
        if end >= bounds.end {
            return Ok(());
        }
        if !self.inner.borrow().state.transactions.can_cut(end) {
            let message = format!("a transaction has ended after offset {end}; keep its marker");
            return Err(Error::invalid_records(message));
        }
        self.lane.guard(self.rest().await)?;
        let (kept, kept_end, batch) = self.split_at(end).await?;
        let remnant = (kept_end < end).then(|| batch.ending_at(end)).transpose();
        let remnant = remnant.map_err(Error::invalid_records)?;
        let partial = self.partial_block(kept).await?;
        let cut = async {
            {
                let (_lock, index) = self.withdraw_index(kept).await?;
                let inner = &mut *self.inner.borrow_mut();
                self.forget_layout(inner);
                inner.recent_index = index;
                for (producer, sequence) in inner.state.cut(kept, kept_end) {
                    inner.replica.refusals.note(producer, sequence, &Error::not_leader());
                }
                inner.state.compacted.cut(end);
                inner.replica.on_cut(end);
                self.start_tail(inner, &partial);
                remnant.iter().for_each(|remnant| self.push(inner, remnant));
                inner.reset_marks();
            }
            self.save_state().await?;
            self.collect_garbage().await
        };
        self.lane.guard(cut.await)
    }

    /// Follows each durable change that has removed records.
    pub(super) async fn collect_garbage(&self) -> Result<()> {
        self.lane.volume.on_deleted(self.config().delete_delay);
        let garbage = std::mem::take(&mut self.inner.borrow_mut().state.garbage);
        let _index = self.lock_index().await;
        if !garbage.is_empty() && self.inner.borrow().state.transactions.may_have_pages() {
            self.remove_old_pages().await?;
        }
        remove_segments(&self.directory, &garbage).await
    }
}

pub(super) async fn remove_segments(directory: &Path, bases: &[Offset]) -> Result<()> {
    for base in bases {
        file::remove(&segment_path(directory, *base)).await?;
        file::remove(&index_path(directory, *base)).await?;
    }
    if bases.is_empty() {
        return Ok(());
    }
    match file::sync_directory(directory).await.map_err(Error::from) {
        // A replica that starts afresh may never have written a segment.
        Err(Error::Disk(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        synced => synced,
    }
}

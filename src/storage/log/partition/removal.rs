//! Removing records from either end of a log, and retiring a partition.
//!
//! Each removal ends by journaling the state, and deletes files only after that state is durable.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::{Done, Partition, awaited};
use crate::base::types::{Error, Offset, Refusal, Result};
use crate::runtime::io;
use crate::storage::log::context::Lifecycle;
use crate::storage::log::files::remove_segments;
use crate::storage::log::state::{LogState, Segment};

/// How long a deletion waits for a table to delete the same keys in its other partitions.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(25);

impl Partition {
    /// Durably drops the records before `start`, after the appends made so far.
    pub fn trim(self: &Rc<Self>, start: Offset, done: Done<()>) {
        self.change(async move |it| it.trim_now(start).await, done);
    }

    /// As [`Partition::trim`], once no tombstone before `start` hides another partition's value.
    pub fn delete_records(self: &Rc<Self>, start: Offset, done: Done<()>) {
        let open =
            self.segments.state().transactions.undecided().into_iter().map(|(_, first)| first);
        let goal = open.fold(start.min(self.segments.staged_end()), Offset::min);
        if self.replica.removable() >= goal {
            return self.trim(start, done);
        }
        self.replica.want_start(goal);
        let it = self.clone();
        io::spawn(async move {
            let is_over =
                || it.replica.removable() >= goal || it.context.check_in_service().is_err();
            match io::timeout_at(io::now() + RELEASE_TIMEOUT, it.context.wait(is_over)).await {
                Some(()) => it.trim(start, done),
                None => done(Err(Refusal::TimedOut
                    .because("the keys are not deleted in the other partitions yet; try again")
                    .into())),
            }
        });
    }

    pub(super) async fn trim_now(&self, start: Offset) -> Result<()> {
        // After a failure, the start in memory may be one that was never made durable.
        self.context.journal.check()?;
        if start >= self.segments.stored().end {
            self.writer.drain().await?;
        }
        let bounds = self.segments.stored();
        if start > bounds.end {
            return Err(self.reader.out_of_range(start));
        }
        if start <= bounds.start {
            return Ok(());
        }
        if start == bounds.end && !self.segments.active().is_empty() {
            self.writer.seal().await?;
        }
        self.segments.trim(start);
        self.finish_removal().await
    }

    /// Makes the removal of a log's oldest records durable, and deletes their files.
    pub(super) async fn finish_removal(&self) -> Result<()> {
        self.reader.cursors.forget(Some(self.segments.active().base));
        self.replica.announce();
        // Deleting files can take long, and appends need not wait for it.
        self.queue.let_appends_pass();
        let trimmed = async {
            self.writer.save_state().await?;
            self.collect_garbage().await
        };
        self.context.journal.guard(trimmed.await)
    }

    /// Durably drops the records from `end` on, after the appends made so far.
    pub fn truncate(self: &Rc<Self>, end: Offset, done: Done<()>) {
        self.change(async move |it| it.truncate_now(end).await, done);
    }

    pub(super) async fn truncate_now(&self, end: Offset) -> Result<()> {
        self.writer.drain().await?;
        let bounds = self.segments.stored();
        if end < self.segments.local_start() {
            return Err(self.reader.out_of_range(end));
        }
        if end >= bounds.end {
            return Ok(());
        }
        if !self.segments.state().transactions.can_truncate(end) {
            let message = format!("a transaction has ended after offset {end}; keep its marker");
            return Err(Error::invalid_records(message));
        }
        self.context.journal.guard(self.writer.deactivate().await)?;
        let mut scan = self.reader.scan(end);
        let (at, batch) = self.reader.batch_holding(&mut scan, end).await?;
        // The scan's copy of the active segment lacks the times of its appends.
        let whole = self.segments.state().sealed_holding(end).unwrap_or(self.segments.active());
        let kept = Segment { end: at.position, max_timestamp: at.earlier_max, ..whole };
        drop(scan);
        let remnant = (at.offset < end).then(|| batch.ending_at(end)).transpose();
        let remnant = remnant.map_err(Error::invalid_records)?;
        let partial = self.writer.partial_block(kept).await?;
        let truncated = async {
            let (lock, index) = self.index.withdraw(kept).await?;
            self.invalidate_reads();
            self.index.reset(index);
            for (producer, sequence) in self.segments.truncate(kept, at.offset, end) {
                self.sequences.refusals.borrow_mut().note(producer, sequence, &Error::not_leader());
            }
            self.replica.on_truncated(end);
            self.writer.start_tail(partial);
            remnant.inspect(|remnant| self.push(remnant));
            self.writer.reset_marks();
            drop(lock);
            self.writer.save_state().await?;
            self.collect_garbage().await
        };
        self.context.journal.guard(truncated.await)
    }

    /// Drops all that is cached, and makes every reader look again.
    pub(super) fn invalidate_reads(&self) {
        self.segments.forget_all();
        self.reader.cursors.forget(None);
        self.feed.clear();
        self.replica.fire_watches();
    }

    /// Follows each durable change that has removed records.
    pub(super) async fn collect_garbage(&self) -> Result<()> {
        self.context.volume().on_deleted(self.config().delete_delay);
        let (garbage, _index) = (self.segments.take_garbage(), self.index.lock().await);
        if !garbage.is_empty() && self.segments.state().transactions.may_have_pages() {
            self.reader.aborted.remove_unlisted().await?;
        }
        let remove = async |path: &Path| self.context.journal.volume.remove(path).await;
        remove_segments(&self.context.directory, &garbage, remove).await
    }

    /// Puts everything appended so far in the segments, and returns the state that describes them.
    /// The partition takes nothing more after that.
    pub fn close(self: &Rc<Self>, done: Done<LogState>) {
        let close = async |it: Rc<Partition>| {
            let written = it.context.journal.guard(it.writer.deactivate().await);
            it.retire(Error::Closed).await;
            let watermark = it.replica.stored_watermark().unwrap_or_default();
            written.map(|()| LogState { watermark, ..it.segments.state().clone() })
        };
        self.enqueue(close, done);
    }

    /// Lets go of a partition whose topic is deleted, so that its files can be removed.
    pub async fn discard(self: &Rc<Self>) -> Result<()> {
        let discard = async |it: Rc<Partition>| {
            // After a failed write nothing more is written either.
            let _ = it.writer.drain().await;
            if !it.context.is_retired() {
                let unflushed = it.segments.active().end - it.writer.flushed();
                it.context.resources.metrics.unflushed_bytes.subtract(unflushed);
            }
            it.retire(Error::UnknownTopic { topic: it.context.id.topic.0.to_string() }).await;
            let _index = it.index.lock().await;
            it.writer.free_tail();
            it.index.reset(Vec::new());
            it.writer.unpin();
            it.context.volume().on_deleted(it.config().delete_delay);
            Ok(())
        };
        let (done, discarded) = awaited();
        self.enqueue(discard, done);
        discarded.await
    }

    /// Refuses all later changes, and waits until no other task writes the partition's files.
    pub(super) async fn retire(&self, reason: Error) {
        self.replica.fail_waiters(&reason);
        // One that never arrived must not look like an empty log. Its journal writer has failed.
        if !self.context.is_arriving() {
            self.context.enter(Lifecycle::Retired(reason.into()));
        }
        self.replica.announce();
        self.writer.space.recount();
        self.invalidate_reads();
        self.context.notify();
        self.context.until_files_unused().await;
    }
}

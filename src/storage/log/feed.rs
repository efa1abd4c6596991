//! What a partition offers its table: each batch as it is staged, single records, and appends on
//! the condition that nothing else came first.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::append::{Ack, Append};
use super::partition::{Inner, Partition};
use super::read::Reach;
use super::replica::Origin;
use super::scan::Scan;
use super::{Done, Fetched};
use crate::base::record::{Batch, HEADER_LEN, StoredRecord};
use crate::base::types::{LeaderEpoch, Offset, Refusal, Result};
use crate::runtime::io;

/// Past this, the batches that can be read from the log are dropped.
const MAX_FED_BYTES: usize = 512 << 10;
/// The most that is read in the hope of getting a record with one read.
const LONGEST_GUESS: usize = 2 << 20;
const RELEASE_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default)]
pub(super) struct Feed {
    batches: VecDeque<Batch>,
    bytes: usize,
}

impl Feed {
    pub fn push(&mut self, batch: &Batch, durable: Offset) {
        while self.bytes > MAX_FED_BYTES
            && self.pop_if(|it| it.header.next_offset() <= durable).is_some()
        {}
        self.bytes += batch.header.size();
        self.batches.push_back(batch.clone());
    }

    fn pop_if(&mut self, wanted: impl Fn(&Batch) -> bool) -> Option<Batch> {
        self.batches.front().filter(|batch| wanted(batch))?;
        self.batches.pop_front().inspect(|batch| self.bytes -= batch.header.size())
    }
}

impl Inner {
    /// What was fed may have been cut off.
    pub(super) fn empty_feed(&mut self) {
        self.feed.iter_mut().for_each(|feed| *feed = Feed::default());
    }
}

impl Partition {
    /// As [`Partition::trim`], once no tombstone before `start` hides another partition's value.
    pub fn delete_records(self: &Rc<Self>, start: Offset, done: Done<()>) {
        let open = self.undecided().into_iter().map(|(_, first)| first);
        let goal = open.fold(start.min(self.staged_end()), Offset::min);
        if self.inner.borrow().removable() >= goal {
            return self.trim(start, done);
        }
        let (partition, wanted) = (self.clone(), &mut self.inner.borrow_mut().replica.wanted_start);
        *wanted = goal.max(*wanted);
        io::spawn(async move {
            let is_over = || {
                partition.inner.borrow().removable() >= goal
                    || partition.check_in_service().is_err()
            };
            match io::timeout_at(io::now() + RELEASE_PATIENCE, partition.wait(is_over)).await {
                Some(()) => partition.trim(start, done),
                None => done(Err(Refusal::TimedOut
                    .because("the keys are not deleted in the other partitions yet; try again")
                    .into())),
            }
        });
    }

    /// The offset before which retention, compaction or a user would now remove tombstones.
    pub fn wanted_removal(&self) -> Offset {
        let (inner, now) = (self.inner.borrow(), io::wall_time());
        let swept =
            inner.state.compacted.tombstone_horizon(&inner.config, inner.replica.settled, now);
        swept.max(inner.expired_until(now).unwrap_or_default()).max(inner.replica.wanted_start)
    }

    /// Lets them remove those before `end`, for as long as it leads in `epoch`.
    pub fn release_tombstones(&self, epoch: LeaderEpoch, end: Offset) {
        if self.leader_epoch() == Some(epoch) {
            let inner = &mut *self.inner.borrow_mut();
            if std::mem::replace(&mut inner.replica.released, end) != end {
                inner.announce();
                self.nudge();
            }
        }
    }

    /// Says how full the caches of the shard's tables are, from 0 to 100.
    pub fn lend_to_tables(&self, percent: usize) {
        self.store().tables_percent.set(percent.min(100));
    }

    pub fn set_feeding(&self, feeds: bool) {
        self.inner.borrow_mut().feed = feeds.then(Feed::default);
    }

    /// The batch that holds `next`, if it is in the feed.
    pub fn take_fed(&self, next: Offset) -> Option<Batch> {
        let inner = &mut *self.inner.borrow_mut();
        let feed = inner.feed.as_mut()?;
        while feed.pop_if(|it| it.header.next_offset() <= next).is_some() {}
        feed.pop_if(|it| it.header.base_offset() <= next)
    }

    /// Batches from `from` on, committed or not.
    pub async fn read_durable(self: &Rc<Self>, from: Offset, limit: usize) -> Result<Fetched> {
        self.read_within(Reach::Durable, from, limit, true)
            .await
            .map_err(|error| self.for_reader(error))
    }

    /// The durable record at `offset`, unless it has been removed. It takes one read of the device.
    pub async fn record_at(self: &Rc<Self>, offset: Offset) -> Result<Option<StoredRecord>> {
        let read = self.consistently(async || {
            if offset < self.inner.borrow().state.active.base {
                self.swapped().await?;
            }
            if !self.stored().contains(&offset) {
                return Ok(None);
            }
            let mut scan = Scan::new(self, offset);
            let from = self.look_up(scan.key, |entry| entry.offset <= offset).await.position;
            let to = self.entry_after(scan.key, offset).map_or(scan.end.position, |it| it.position);
            let _memory = self.store().lookup_memory(to - from).await;
            // Any trouble is met again, and looked into.
            let _ = scan.cover(from, HEADER_LEN, (to - from).min(LONGEST_GUESS)).await;
            let (at, batch) = self.batch_holding(&mut scan, offset).await?;
            batch.record_at(offset).map_err(|error| scan.damaged(at.position, error))
        });
        read.await.map_err(|error| self.for_reader(error))
    }

    /// Appends a batch, if `at` is then the end of the log or is `None`. Returns whether it has
    /// been dealt with at once, and has not had to wait its turn.
    pub fn append_at(self: &Rc<Self>, at: Option<Offset>, batch: Batch, ack: Ack) -> bool {
        let origin = Origin::Producer { all: true, transaction: None, after_refusal: false };
        self.submit(Append { origin, at, batch, ack })
    }
}

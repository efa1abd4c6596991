//! Opening a queue's records as they are needed: those that are due, and the next ones in the log.

use std::time::{Duration, Instant};

use super::due_index::DueIndex;
use super::running::Queue;
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::broker::coordinator::Budget;
use crate::runtime::io;

const READ_BYTES: usize = 256 << 10;
/// No more of the log is opened while about this much is ready.
const AHEAD_BYTES: usize = 2 << 20;
/// The most that a queue keeps of the batches that it has read.
const CACHE_BYTES: usize = 4 * AHEAD_BYTES;
/// The memory of an idle queue.
const QUEUE_BYTES: usize = 8 << 10;
const DUE_PER_STEP: usize = 1024;
const RETRY: Duration = Duration::from_secs(1);

pub struct Feeder<'a> {
    queue: &'a Queue,
    index: DueIndex,
    budget: Budget,
    /// What the budget has been told.
    bytes: usize,
    /// Set after a read of the log or a write of the index has failed.
    paused_until: Option<Instant>,
}

impl<'a> Feeder<'a> {
    pub fn new(queue: &'a Queue, budget: Budget) -> Feeder<'a> {
        let index = DueIndex::new(queue.partition.clone());
        Feeder { queue, index, budget, bytes: 0, paused_until: None }
    }

    pub async fn close(self) {
        self.index.close().await
    }

    /// Cached batches are the first to go when memory is short, so that leaves room for the rest.
    fn has_memory(&self) -> bool {
        self.budget.available() > 0
    }

    fn account(&mut self) {
        let (batches, state) = (&self.queue.batches, self.queue.state());
        let spare = (self.budget.available_long_term() + batches.bytes()).min(CACHE_BYTES);
        let spare = if self.budget.available_long_term() == 0 { spare / 2 } else { spare };
        let first_open = state.runs.from(Offset(0)).next().map(|run| run.offsets.start);
        let needed_from = first_open.filter(|_| self.queue.is_active());
        batches.trim(spare, needed_from.unwrap_or(Offset(i64::MAX)));
        let bytes = QUEUE_BYTES + state.bytes() + batches.bytes() + self.index.bytes();
        self.budget.change(std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    /// When the next delayed record is to be opened, unless something else must happen first.
    pub fn next_due(&self) -> Option<Timestamp> {
        let (first, state) = (self.index.first()?, self.queue.state());
        // Under key order it has its memory already, and may be what all the others wait for.
        let has_room = state.settings.key_order || state.has_room(self.has_memory());
        let is_wanted = state.runs.totals().ready < state.settings.window as i64;
        (has_room && is_wanted && state.next_unchecked().is_none() && self.queue.is_active())
            .then_some(first.time)
    }

    /// Where the log is to be read on, as soon as it reaches past there.
    pub fn next_read(&self) -> Option<Offset> {
        let state = self.queue.state();
        let ready = state.runs.totals().ready;
        let is_wanted = ready < state.settings.window as i64
            && self.queue.batches.estimate(ready) < AHEAD_BYTES;
        // The keys must be taken in the log's order.
        let may_go_on = !state.settings.key_order || state.next_unchecked().is_none();
        let is_possible =
            may_go_on && self.paused_until.is_none() && state.has_room(self.has_memory());
        (is_wanted && is_possible && self.queue.is_active()).then_some(state.position.next)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    /// Does a little work, and says whether there was any. An error ends the queue.
    pub async fn step(&mut self) -> Result<bool> {
        let mut worked = false;
        for _ in 0..DUE_PER_STEP {
            let Some(due) =
                self.next_due().filter(|due| *due <= io::wall_time()).and(self.index.first())
            else {
                break;
            };
            self.index.remove_first().await?;
            self.queue.state().on_due(due);
            worked = true;
        }
        self.queue.state().pass_removed(self.queue.partition.bounds().start);
        if self.paused_until.is_none_or(|until| until <= io::now()) {
            self.paused_until = None;
            let fed = self.feed().await;
            worked |= self.note_trouble(fed);
            worked |= self.paused_until.is_none() && self.index.reclaim().await?;
        }
        self.account();
        Ok(worked)
    }

    fn note_trouble(&mut self, fed: Result<bool>) -> bool {
        let (worked, trouble) = match fed {
            Ok(worked) => (worked, None),
            // The log's start has moved meanwhile.
            Err(Error::OffsetOutOfRange { offset, start, .. }) if offset < start => (true, None),
            Err(error) => (false, Some(error)),
        };
        self.paused_until = trouble.as_ref().map(|_| io::now() + RETRY);
        self.queue.trouble.replace(trouble);
        worked
    }

    async fn feed(&mut self) -> Result<bool> {
        if self.index.is_full(self.has_memory()) {
            self.index.spill().await?;
        }
        let has_read = match self.next_read() {
            Some(next) => self.read(next, false).await?,
            None => false,
        };
        let unchecked = self.queue.state().next_unchecked().filter(|_| self.queue.is_active());
        Ok(match unchecked {
            Some(next) => self.read(next, true).await? || has_read,
            None => has_read,
        })
    }

    /// Takes in the log from `next` on, for the first time or `again`. Returns whether it had more.
    async fn read(&mut self, next: Offset, again: bool) -> Result<bool> {
        let (queue, isolation) = (self.queue, self.queue.isolation());
        let start = queue.partition.bounds().start;
        if again && next < start {
            queue.state().pass_checked(start);
            return Ok(true);
        } else if next >= queue.partition.replica.end_for(isolation) {
            return Ok(false);
        }
        let fetched = queue.partition.reader.read_as(isolation, next, READ_BYTES, true).await?;
        let (visible, mut state) = (Vec::from_iter(fetched.visible_batches()), queue.state());
        queue.batches.measure(&fetched, &visible);
        for batch in visible {
            let mut delayed = Vec::new();
            let taken = match again {
                true => state.recheck(&batch, &mut delayed),
                false => state.take_in(&batch, io::wall_time(), &mut delayed),
            };
            taken.map_err(Error::invalid_records)?;
            if !again && delayed.len() < batch.header.record_count() as usize {
                queue.batches.keep(batch);
            }
            self.index.extend(delayed);
        }
        match again {
            true => state.pass_checked(fetched.next),
            false => state.position.next = fetched.next,
        }
        Ok(fetched.next > next)
    }
}

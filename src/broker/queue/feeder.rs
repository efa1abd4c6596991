//! Opening a queue's records as they are needed: those that are due, and the next ones in the log.

use std::time::{Duration, Instant};

use super::due_index::DueIndex;
use super::running::Queue;
use super::state::State;
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::broker::coordinator::Budget;
use crate::runtime::io;

const READ_BYTES: usize = 256 << 10;
/// No more of the log is opened while about this much is ready.
const AHEAD_BYTES: usize = 2 << 20;
/// The memory of an idle queue.
const QUEUE_BYTES: usize = 8 << 10;
const DUE_PER_STEP: usize = 1024;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);

pub struct Feeder<'a> {
    queue: &'a Queue,
    index: DueIndex,
    budget: Budget,
    /// What the budget has been told.
    bytes: usize,
    /// By [`Job`]: when one that has failed is tried again, and why it failed.
    failures: [Option<(Instant, Error)>; 3],
    /// Until then, it does not say again that it is full.
    quiet_until: Instant,
}

/// Each can fail without holding up the others.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    Read,
    ReadAgain,
    Spill,
}

impl<'a> Feeder<'a> {
    pub fn new(queue: &'a Queue, budget: Budget) -> Feeder<'a> {
        let (index, failures) = (DueIndex::new(queue.partition.clone()), Default::default());
        Feeder { queue, index, budget, bytes: 0, failures, quiet_until: io::now() }
    }

    pub async fn close(self) {
        self.index.close().await
    }

    /// A queue grows to a third of what the others leave, so none can take all.
    fn has_memory(&self) -> bool {
        self.budget.available() > 2 * self.bytes.saturating_sub(self.queue.batches.bytes())
    }

    /// Batches may not use the last quarter of the budget, and give way while others use it.
    fn account(&mut self) {
        let (batches, state) = (&self.queue.batches, self.queue.state());
        let allowed = match self.budget.available_long_term() {
            0 => batches.bytes() / 2,
            spare => batches.bytes() + spare,
        };
        let first_open = state.runs().from(Offset(0)).next().map(|run| run.offsets.start);
        let needed_from = first_open.filter(|_| self.queue.is_active());
        batches.trim(allowed, needed_from.unwrap_or(Offset(i64::MAX)));
        let bytes = QUEUE_BYTES + state.open.bytes() + batches.bytes() + self.index.bytes();
        self.budget.change(std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    fn has_room(&self, state: &State) -> bool {
        state.open.has_room(self.has_memory(), state.settings.window)
    }

    /// Whether the index can take more. While it cannot spill, it grows in memory.
    fn can_index(&self) -> bool {
        self.failures[Job::Spill as usize].is_none() || self.has_memory()
    }

    /// When the next delayed record is to be opened, unless something else must happen first.
    pub fn next_due(&self) -> Option<Timestamp> {
        let (first, state) = (self.index.first()?, self.queue.state());
        // Under key order, the records that fill the queue may all be waiting for this one.
        let has_room = state.open.is_ordered() || self.has_room(&state);
        let is_wanted = state.runs().totals().ready < state.settings.window as i64;
        (has_room && is_wanted && state.open.unread().is_empty()).then_some(first.time)
    }

    /// Where the log is to be read on, as soon as it reaches past there.
    pub fn next_read(&self) -> Option<Offset> {
        let state = self.queue.state();
        let ready = state.runs().totals().ready;
        let is_wanted = ready < state.settings.window as i64
            && self.queue.batches.estimate(ready) < AHEAD_BYTES;
        // The keys must be taken in the log's order.
        let is_in_turn = !state.open.is_ordered() || state.open.unread().is_empty();
        let is_possible = self.may_try(Job::Read) && self.can_index() && self.has_room(&state);
        (is_wanted && is_in_turn && is_possible).then_some(state.position.next)
    }

    fn may_try(&self, job: Job) -> bool {
        self.failures[job as usize].as_ref().is_none_or(|(retry, _)| *retry <= io::now())
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.failures.iter().flatten().map(|(retry, _)| *retry).filter(|it| *it > io::now()).min()
    }

    /// Does a little work, and says whether there was any. An error ends the queue.
    pub async fn step(&mut self) -> Result<bool> {
        let mut worked = false;
        for _ in 0..DUE_PER_STEP {
            let is_due = self.next_due().is_some_and(|due| due <= io::wall_time());
            let Some(due) = self.index.first().filter(|_| is_due) else { break };
            self.index.remove_first().await?;
            self.queue.state().intake().on_due(due);
            worked = true;
        }
        let start = self.queue.partition.bounds().start;
        worked |= self.queue.state().on_log_start(start);
        self.queue.state().intake().pass_removed(start);
        if !self.index.is_full(self.has_memory()) {
            self.failures[Job::Spill as usize] = None;
            worked |= self.index.reclaim().await?;
        } else if self.may_try(Job::Spill) {
            let spilled = self.index.spill().await;
            worked |= self.note(Job::Spill, spilled.map(|()| true));
        }
        if let Some(next) = self.next_read() {
            let read = self.read(next, Job::Read).await;
            worked |= self.note(Job::Read, read);
        }
        let unread = self.queue.state().open.unread();
        if !unread.is_empty() && self.may_try(Job::ReadAgain) && self.can_index() {
            let read = self.read(unread.start, Job::ReadAgain).await;
            worked |= self.note(Job::ReadAgain, read);
        }
        self.account();
        self.warn_if_full();
        Ok(worked)
    }

    /// Returns whether the job has done anything.
    fn note(&mut self, job: Job, outcome: Result<bool>) -> bool {
        let outcome = match outcome {
            // The log's start has moved meanwhile.
            Err(Error::OffsetOutOfRange { offset, start, .. }) if offset < start => Ok(true),
            outcome => outcome,
        };
        let worked = matches!(outcome, Ok(true));
        self.failures[job as usize] = outcome.err().map(|error| (io::now() + RETRY, error));
        let mut of_reads = self.failures[..Job::Spill as usize].iter().flatten();
        self.queue.set_trouble(of_reads.next().map(|(_, error)| error.clone()));
        worked
    }

    fn warn_if_full(&mut self) {
        let remedy = match &self.failures[Job::Spill as usize] {
            Some((_, error)) if !self.has_memory() => error.to_string(),
            _ if self.has_room(&self.queue.state()) => return,
            _ => {
                "too many of them wait or are dead; see `corelog group describe`, or raise --memory"
                    .into()
            }
        };
        if io::now() >= self.quiet_until {
            tracing::warn!("{} takes in no more records for now: {remedy}", self.queue.name);
            self.quiet_until = io::now() + WARNING_INTERVAL;
        }
    }

    /// Takes in the log from `next` on, and returns whether it had more.
    async fn read(&mut self, next: Offset, job: Job) -> Result<bool> {
        let (queue, isolation) = (self.queue, self.queue.isolation());
        let start = queue.partition.bounds().start;
        if job == Job::ReadAgain && next < start {
            queue.state().intake().pass_again(start);
            return Ok(true);
        } else if next >= queue.partition.replica.end_for(isolation) {
            return Ok(false);
        }
        let fetched = queue.partition.reader.read_as(isolation, next, READ_BYTES, true).await?;
        let (visible, mut state) = (Vec::from_iter(fetched.visible_batches()), queue.state());
        queue.batches.measure(&fetched, &visible);
        let (mut intake, mut opened) = (state.intake(), Vec::new());
        for batch in visible {
            let delayed = match job {
                Job::Read => intake.take_in(&batch, io::wall_time()),
                _ => intake.take_in_again(&batch),
            };
            let delayed = delayed.map_err(Error::invalid_records)?;
            opened.extend((delayed.len() < batch.header.record_count() as usize).then_some(batch));
            self.index.extend(delayed);
        }
        if job == Job::Read {
            intake.pass_hidden(fetched.next);
            queue.batches.keep(opened, fetched.len);
        } else {
            intake.pass_again(fetched.next);
        }
        Ok(fetched.next > next)
    }
}

//! Whatever a partition cannot do at once, done in order by one task.

use std::ops::Range;
use std::rc::Rc;

use futures_util::FutureExt;

use super::append::Append;
use super::checkpoint::Maintenance;
use super::following::Reshape;
use super::partition::{Inner, Partition};
use super::state::LogState;
use super::swap::Swap;
use super::tail::SMALLEST_CHUNK;
use super::transfer::{Arrival, Departure};
use crate::base::types::{Error, Offset, ProducerId, Result, Timestamp};
use crate::runtime::io;

pub type Done<T> = Box<dyn FnOnce(Result<T>)>;

/// A callback, and what it is called with: [`Error::Closed`] if it is dropped instead.
pub fn awaited<T: 'static>() -> (Done<T>, impl Future<Output = Result<T>>) {
    let (done, outcome) = tokio::sync::oneshot::channel();
    let outcome = outcome.map(|outcome| outcome.unwrap_or(Err(Error::Closed)));
    (Box::new(|result| drop(done.send(result))), outcome)
}

/// The senders' memory budgets bound how many of these wait.
pub(super) enum Operation {
    Append(Append),
    Reshape(Reshape, Done<Range<Offset>>),
    Trim(Offset, Done<()>),
    Truncate(Offset, Done<()>),
    Close(Done<LogState>),
    Expire(Done<()>),
    Seal(Done<()>),
    Swap(Box<Swap>, Done<()>),
    /// Moves aborted transactions from the state to files.
    Page,
    /// Moves the producers that last wrote before then to files.
    PageOut(Timestamp, Done<()>),
    Discard(Done<()>),
    Arrive(Arrival),
    Depart(Departure, Done<()>),
}

enum Step {
    Maintain(Maintenance),
    /// Memory for the tail is held from when the step is chosen.
    Wake,
    Roll,
    /// Reads the page of the first append's producer.
    Load(ProducerId),
    /// Any operation but an append.
    Perform(Operation),
}

impl Inner {
    fn take_first_append(&mut self) -> Append {
        match self.queue.pop_front() {
            Some(Operation::Append(append)) => append,
            _ => unreachable!("the append is still first"),
        }
    }
}

impl Partition {
    /// Durably drops the records before `start`, after the appends made so far.
    pub fn trim(self: &Rc<Self>, start: Offset, done: Done<()>) {
        self.enqueue(&mut self.inner.borrow_mut(), Operation::Trim(start, done));
    }

    /// Durably drops the records from `end` on, after the appends made so far.
    pub fn truncate(self: &Rc<Self>, end: Offset, done: Done<()>) {
        self.enqueue(&mut self.inner.borrow_mut(), Operation::Truncate(end, done));
    }

    /// Puts everything appended so far in the segments, and returns the state that describes them.
    /// The partition takes nothing more after that.
    pub fn close(self: &Rc<Self>, done: Done<LogState>) {
        self.enqueue(&mut self.inner.borrow_mut(), Operation::Close(done));
    }

    /// Queues an operation, and waits for it.
    pub(super) async fn request(
        self: &Rc<Self>,
        operation: impl FnOnce(Done<()>) -> Operation,
    ) -> Result<()> {
        let (done, outcome) = awaited();
        self.enqueue(&mut self.inner.borrow_mut(), operation(done));
        outcome.await
    }

    pub(super) fn enqueue(self: &Rc<Self>, inner: &mut Inner, operation: Operation) {
        inner.queue.push_back(operation);
        self.drive(inner);
    }

    pub(super) fn drive(self: &Rc<Self>, inner: &mut Inner) {
        if std::mem::replace(&mut inner.driven, true) {
            return;
        }
        let partition = self.clone();
        io::spawn(async move {
            while let Some(step) = partition.next_step() {
                partition.take(step).await;
            }
        });
    }

    /// Stages the appends at the front of the queue, up to something that takes time.
    fn next_step(self: &Rc<Self>) -> Option<Step> {
        let inner = &mut *self.inner.borrow_mut();
        inner.exclusive = true;
        if let Some(maintenance) = inner.maintenance {
            inner.exclusive = maintenance == Maintenance::Rest;
            return Some(Step::Maintain(maintenance));
        }
        while let Some(operation) = inner.queue.pop_front() {
            let Operation::Append(append) = operation else {
                return Some(Step::Perform(operation));
            };
            let obstacle = if let Err(error) = inner.retired.clone().map_or(self.lane.check(), Err)
            {
                (append.ack)(Err(error));
                continue;
            } else if inner.admit(append.origin).is_err() {
                // It is refused there, and the partition need not wake for that.
                self.stage(inner, append);
                continue;
            } else if let Some(producer) = inner.unloaded_producer(&append) {
                Some(Step::Load(producer))
            } else if let Err(full) = self.check_room(inner, &append.batch) {
                self.refuse_for_room(inner, append, full);
                continue;
            } else if !self.lane.has_room() {
                self.lane.wait_for_room(self.clone());
                None
            } else if inner.tail.is_none() {
                self.lane.hold(SMALLEST_CHUNK);
                Some(Step::Wake)
            } else if inner.must_roll_for(&append.batch) {
                Some(Step::Roll)
            } else {
                self.stage(inner, append);
                continue;
            };
            inner.queue.push_front(Operation::Append(append));
            if obstacle.is_some() {
                return obstacle;
            }
            break;
        }
        (inner.driven, inner.exclusive) = (false, false);
        None
    }

    async fn take(self: &Rc<Self>, step: Step) {
        let result = match step {
            Step::Maintain(maintenance) => {
                let result = self.maintain(maintenance).await;
                self.inner.borrow_mut().maintenance = None;
                self.lane.on_maintained();
                result
            }
            Step::Wake => {
                let woken = self.wake_and_stage().await;
                self.lane.release(SMALLEST_CHUNK);
                self.lane.pace();
                woken
            }
            Step::Roll => self.roll().await,
            Step::Load(producer) => {
                let Err(error) = self.load_producer(producer).await else { return };
                let inner = &mut *self.inner.borrow_mut();
                let Append { batch, ack, .. } = inner.take_first_append();
                return ack(Err(inner.note_refused(&batch.header, error)));
            }
            Step::Perform(operation) => return self.perform(operation).await,
        };
        // The queued appends get the error from the lane.
        let _ = self.lane.guard(result);
    }

    /// Stages the append that the partition wakes for. Were that left to the next step, a lane
    /// short of memory could put the partition back to rest first, again and again.
    async fn wake_and_stage(self: &Rc<Self>) -> Result<()> {
        self.wake().await?;
        let must_roll = |inner: &Inner| match inner.queue.front() {
            Some(Operation::Append(append)) => inner.must_roll_for(&append.batch),
            _ => false,
        };
        if must_roll(&self.inner.borrow()) {
            self.roll().await?;
        }
        let inner = &mut *self.inner.borrow_mut();
        let append = inner.take_first_append();
        self.stage(inner, append);
        Ok(())
    }

    async fn perform(self: &Rc<Self>, operation: Operation) {
        let retired = self.inner.borrow().retired.clone();
        match operation {
            Operation::Trim(_, done)
            | Operation::Truncate(_, done)
            | Operation::Expire(done)
            | Operation::Seal(done)
            | Operation::PageOut(_, done)
            | Operation::Swap(_, done)
                if retired.is_some() =>
            {
                done(retired.map_or(Ok(()), Err))
            }
            Operation::Reshape(reshape, done) => match retired {
                Some(reason) => done(Err(reason)),
                None => done(self.reshape_now(reshape).await),
            },
            Operation::Expire(done) => done(self.expire_now().await),
            Operation::Seal(done) => done(self.seal_now().await),
            Operation::Swap(swap, done) => done(self.swap_now(*swap).await),
            Operation::Page => self.page_now().await,
            Operation::PageOut(time, done) => done(self.page_out_now(time).await),
            Operation::Discard(done) => {
                self.discard_now().await;
                done(Ok(()));
            }
            Operation::Append(..) => unreachable!("appends are staged"),
            Operation::Trim(start, done) => done(self.trim_now(start).await),
            Operation::Truncate(end, done) => done(self.truncate_now(end).await),
            Operation::Close(done) => {
                let rested = self.lane.guard(self.rest().await);
                self.retire(Error::Closed).await;
                let state = self.inner.borrow().final_state(self.store().limits.replicated);
                done(rested.map(|()| state));
            }
            Operation::Arrive(arrival) => self.arrive_now(arrival).await,
            Operation::Depart(departure, done) => {
                done(self.lane.guard(self.depart_now(departure).await))
            }
        }
    }
}

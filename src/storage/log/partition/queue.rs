//! Whatever a partition cannot do at once, done in order by one task.
//!
//! The senders' memory budgets bound how many appends wait here.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::Partition;
use super::append::Append;
use crate::base::types::{Error, ProducerId, Result};
use crate::runtime::io;
use crate::storage::log::cache::SMALLEST_CHUNK;
use crate::storage::log::commit::Maintenance;

pub type Done<T> = Box<dyn FnOnce(Result<T>)>;

/// A callback, and what it is called with: [`Error::Closed`] if it is dropped instead.
pub fn awaited<T: 'static>() -> (Done<T>, impl Future<Output = Result<T>>) {
    let (done, outcome) = tokio::sync::oneshot::channel();
    let outcome = outcome.map(|outcome| outcome.unwrap_or(Err(Error::Closed)));
    (Box::new(|result| drop(done.send(result))), outcome)
}

type Change = Box<dyn FnOnce(Rc<Partition>) -> LocalBoxFuture<'static, ()>>;

enum Operation {
    Append(Append),
    Change(Change),
}

/// The changes that the partition asks for by itself, of which only one each need wait.
pub(super) enum OwnChange {
    Retention,
    PageAborted,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// No task is working through the queue.
    #[default]
    Idle,
    /// The task is in a step that appends may overtake.
    Shared,
    Exclusive,
}

#[derive(Default)]
pub(super) struct Queue {
    operations: RefCell<VecDeque<Operation>>,
    phase: Cell<Phase>,
    /// By [`OwnChange`].
    waiting: [Cell<bool>; 2],
}

impl Queue {
    /// Whether an append would overtake nothing that it must follow.
    pub fn is_clear(&self) -> bool {
        self.operations.borrow().is_empty() && self.phase.get() != Phase::Exclusive
    }

    /// For the rest of the current step.
    pub fn let_appends_pass(&self) {
        self.phase.set(Phase::Shared);
    }

    /// Returns whether the caller should queue the change, and then release it when it starts.
    pub fn claim(&self, change: OwnChange) -> bool {
        !self.waiting[change as usize].replace(true)
    }

    pub fn release(&self, change: OwnChange) {
        self.waiting[change as usize].set(false);
    }

    fn pop(&self) -> Option<Operation> {
        self.operations.borrow_mut().pop_front()
    }

    fn pop_append(&self) -> Append {
        match self.pop() {
            Some(Operation::Append(append)) => append,
            _ => unreachable!("the append is still first"),
        }
    }
}

enum Step {
    Maintain(Maintenance),
    /// Memory for the tail is held from when the step is chosen.
    Activate,
    Roll,
    /// Reads the page of the first append's producer.
    Load(ProducerId),
    Change(Change),
}

impl Partition {
    pub(super) fn enqueue_append(self: &Rc<Self>, append: Append) {
        self.queue.operations.borrow_mut().push_back(Operation::Append(append));
        self.run_queue();
    }

    /// Gives the queued appends to `other`, in their order.
    #[cfg(feature = "broker")]
    pub(super) fn pass_appends_to(&self, other: &Rc<Partition>) {
        for operation in self.queue.operations.take() {
            match operation {
                Operation::Append(append) => other.enqueue_append(append),
                change => self.queue.operations.borrow_mut().push_back(change),
            }
        }
    }

    /// Runs `step` after all that is queued now. Appends wait for it, until it lets them pass.
    pub(super) fn enqueue<T: 'static>(
        self: &Rc<Self>,
        step: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + 'static,
        done: Done<T>,
    ) {
        let change = |partition| async { done(step(partition).await) }.boxed_local();
        self.queue.operations.borrow_mut().push_back(Operation::Change(Box::new(change)));
        self.run_queue();
    }

    /// As [`Partition::enqueue`], for a step that fails if the partition has been retired by then.
    pub(super) fn change<T: 'static>(
        self: &Rc<Self>,
        step: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + 'static,
        done: Done<T>,
    ) {
        let checked = async |partition: Rc<Partition>| {
            partition.context.check_not_retired()?;
            step(partition).await
        };
        self.enqueue(checked, done);
    }

    /// Queues a [change](Partition::change), and waits for it.
    pub(super) async fn request(
        self: &Rc<Self>,
        step: impl AsyncFnOnce(Rc<Partition>) -> Result<()> + 'static,
    ) -> Result<()> {
        let (done, outcome) = awaited();
        self.change(step, done);
        outcome.await
    }

    pub(super) fn run_queue(self: &Rc<Self>) {
        if self.queue.phase.get() != Phase::Idle {
            return;
        }
        self.queue.phase.set(Phase::Shared);
        let partition = self.clone();
        io::spawn(async move {
            while let Some(step) = partition.next_step() {
                // The queued appends get any error from the journal writer.
                let _ = partition.context.journal.guard(partition.take(step).await);
            }
        });
    }

    /// Stages the appends at the front of the queue, up to something that takes time.
    fn next_step(self: &Rc<Self>) -> Option<Step> {
        let checkpointer = &self.context.journal.checkpointer;
        self.queue.phase.set(Phase::Exclusive);
        if let Some(maintenance) = self.writer.pin.due() {
            if maintenance == Maintenance::Checkpoint {
                self.queue.let_appends_pass();
            }
            return Some(Step::Maintain(maintenance));
        }
        while let Some(operation) = self.queue.pop() {
            let append = match operation {
                Operation::Append(append) => append,
                Operation::Change(change) => return Some(Step::Change(change)),
            };
            let obstacle = if let Err(error) = self.context.check_in_service() {
                (append.ack)(Err(error));
                continue;
            } else if self.replica.admit(append.origin).is_err() {
                // It is refused there, and the writer need not be activated for that.
                self.stage(append);
                continue;
            } else if let Some(producer) = self.unloaded_producer(&append) {
                Some(Step::Load(producer))
            } else if let Err(full) = self.writer.space.check(&append.batch) {
                self.refuse_for_space(append, full);
                continue;
            } else if !checkpointer.has_capacity() {
                checkpointer.wait_for_capacity(self.clone());
                None
            } else if !self.writer.is_active() {
                checkpointer.hold_memory(SMALLEST_CHUNK);
                Some(Step::Activate)
            } else if self.segments.must_roll_for(&append.batch) {
                Some(Step::Roll)
            } else {
                self.stage(append);
                continue;
            };
            self.queue.operations.borrow_mut().push_front(Operation::Append(append));
            if obstacle.is_some() {
                return obstacle;
            }
            break;
        }
        self.queue.phase.set(Phase::Idle);
        None
    }

    /// An error means that a write has failed.
    async fn take(self: &Rc<Self>, step: Step) -> Result<()> {
        let checkpointer = &self.context.journal.checkpointer;
        match step {
            Step::Maintain(maintenance) => {
                let result = self.writer.maintain(maintenance).await;
                if maintenance == Maintenance::Deactivate {
                    self.replica.shrink();
                }
                checkpointer.on_maintained(&self.writer.pin);
                result?
            }
            Step::Activate => {
                let result = self.activate_and_stage().await;
                checkpointer.release_memory(SMALLEST_CHUNK);
                checkpointer.pace();
                result?
            }
            Step::Roll => self.writer.roll().await?,
            Step::Load(producer) => {
                if let Err(error) = self.producer_files.load(producer).await {
                    let Append { batch, ack, .. } = self.queue.pop_append();
                    ack(Err(self.sequences.on_refused(&batch.header, error)));
                }
            }
            Step::Change(change) => change(self.clone()).await,
        }
        Ok(())
    }

    /// Stages the append that the writer is activated for. Were that left to the next step, a shard
    /// that is short of memory could deactivate the writer first, again and again.
    async fn activate_and_stage(self: &Rc<Self>) -> Result<()> {
        self.writer.activate().await?;
        let must_roll = match self.queue.operations.borrow().front() {
            Some(Operation::Append(append)) => self.segments.must_roll_for(&append.batch),
            _ => false,
        };
        if must_roll {
            self.writer.roll().await?;
        }
        self.stage(self.queue.pop_append());
        Ok(())
    }
}

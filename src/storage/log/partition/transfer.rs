//! Handing a partition from one shard to another.
//!
//! The new owner queues appends from the start. The old owner writes everything to the segments
//! and sends the state. It keeps its pin, and journals nothing, until the new owner's state is
//! durable, so at every moment the journal with the latest state is the right one to replay.

use std::rc::Rc;

use tokio::sync::oneshot;

use super::{Done, Partition};
use crate::base::types::{Error, Result};
use crate::storage::log::context::Lifecycle;
use crate::storage::log::producer::Refusals;
use crate::storage::log::replica::Progress;
use crate::storage::log::state::LogState;

pub(super) type Handover = (LogState, Progress, Refusals);

/// The old owner's end of a transfer.
pub struct Departure {
    state: oneshot::Sender<Result<Handover>>,
    adopted: oneshot::Receiver<Result<()>>,
}

/// The new owner's end.
pub struct Arrival {
    state: oneshot::Receiver<Result<Handover>>,
    adopted: oneshot::Sender<Result<()>>,
}

pub fn transfer() -> (Departure, Arrival) {
    let (state, adopted) = (oneshot::channel(), oneshot::channel());
    (
        Departure { state: state.0, adopted: adopted.1 },
        Arrival { state: state.1, adopted: adopted.0 },
    )
}

impl Partition {
    /// Makes a new, empty partition wait for its state.
    pub fn expect(self: &Rc<Self>, Arrival { state, adopted }: Arrival) {
        self.context.enter(Lifecycle::Arriving);
        let adopt = async |it: Rc<Partition>| {
            let outcome =
                it.context.journal.guard(it.adopt(state.await.unwrap_or(Err(Error::Closed))).await);
            it.context.notify();
            outcome
        };
        self.enqueue(adopt, Box::new(|outcome| drop(adopted.send(outcome))));
    }

    async fn adopt(&self, handover: Result<Handover>) -> Result<()> {
        self.take_over(handover?);
        self.start_serving();
        self.writer.save_state().await
    }

    pub(super) fn take_over(&self, (state, progress, refusals): Handover) {
        self.writer.reset_flush(state.active.end);
        self.segments.adopt(state);
        self.writer.reset_marks();
        self.replica.adopt(progress);
        self.sequences.refusals.borrow_mut().add_earlier(refusals);
    }

    pub(super) fn start_serving(&self) {
        self.context.enter(Lifecycle::Serving);
        self.context.notify();
    }

    /// Gives the partition up, after the appends made so far. It must not be used again.
    pub fn depart(self: &Rc<Self>, departure: Departure, done: Done<()>) {
        self.enqueue(async |it| it.context.journal.guard(it.depart_now(departure).await), done);
    }

    /// Writes everything to the segments, and answers every append.
    pub(super) async fn write_out(&self) -> Result<Handover> {
        let progress = self.writer.deactivate().await.and(self.replica.hand_over().await)?;
        Ok((self.segments.state().clone(), progress, self.sequences.refusals.borrow().clone()))
    }

    async fn depart_now(&self, departure: Departure) -> Result<()> {
        let handover = self.write_out().await;
        self.retire(Error::Closed).await;
        let _ = departure.state.send(handover);
        departure.adopted.await.unwrap_or(Err(Error::Closed))?;
        self.writer.unpin();
        Ok(())
    }
}

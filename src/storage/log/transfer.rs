//! Handing a partition from one shard to another.
//!
//! The new owner queues appends from the start. The old owner writes everything to the segments
//! and sends the state. It keeps its pin, and journals nothing, until the new owner's state is
//! durable, so at every moment the journal with the latest state is the right one to replay.

use std::rc::Rc;

use tokio::sync::oneshot;

use super::flush::Flusher;
use super::partition::{Mark, Partition};
use super::queue::Operation;
use super::replica::Replica;
use super::state::LogState;
use crate::base::types::{Error, Result};

/// The old owner's end of a transfer.
pub struct Departure {
    state: oneshot::Sender<Result<(LogState, Replica)>>,
    adopted: oneshot::Receiver<Result<()>>,
}

/// The new owner's end.
pub struct Arrival {
    state: oneshot::Receiver<Result<(LogState, Replica)>>,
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
    pub fn expect(self: &Rc<Self>, arrival: Arrival) {
        let inner = &mut *self.inner.borrow_mut();
        inner.arriving = true;
        self.enqueue(inner, Operation::Arrive(arrival));
    }

    pub fn is_arriving(&self) -> bool {
        self.inner.borrow().arriving
    }

    /// Waits until the partition can be read.
    pub async fn arrived(&self) -> Result<()> {
        self.progress.until(|| !self.is_arriving() || self.lane.check().is_err()).await;
        if self.is_arriving() { self.lane.check() } else { Ok(()) }
    }

    /// Gives the partition up, after the appends made so far. It must not be used again.
    pub fn depart(self: &Rc<Self>, departure: Departure, done: Box<dyn FnOnce(Result<()>)>) {
        self.enqueue(&mut self.inner.borrow_mut(), Operation::Depart(departure, done));
    }

    pub(super) async fn arrive_now(self: &Rc<Self>, arrival: Arrival) {
        let adopt = async {
            let (state, replica) = arrival.state.await.unwrap_or(Err(Error::Closed))?;
            {
                let inner = &mut *self.inner.borrow_mut();
                (inner.durable, inner.journaled) = (Mark::of(&state), Mark::of(&state));
                inner.flusher = Flusher::at(state.active.end);
                (inner.state, inner.replica, inner.arriving) = (state, replica, false);
            }
            self.progress.notify();
            self.save_state().await
        };
        let adopted = self.lane.guard(adopt.await);
        self.progress.notify();
        let _ = arrival.adopted.send(adopted);
    }

    pub(super) async fn depart_now(self: &Rc<Self>, departure: Departure) -> Result<()> {
        let rested = self.rest().await.and(self.until(|inner| inner.waiters.is_empty()).await);
        let rested = rested
            .map(|()| (self.inner.borrow().state.clone(), self.inner.borrow().replica.clone()));
        self.retire(Error::Closed).await;
        let _ = departure.state.send(rested);
        departure.adopted.await.unwrap_or(Err(Error::Closed))?;
        self.lane.let_go(&mut self.inner.borrow_mut());
        Ok(())
    }
}

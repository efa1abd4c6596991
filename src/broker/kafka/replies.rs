//! Sending a connection's replies in the order of its requests, as many at a time as are ready.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use crate::base::metrics::Stage;
use crate::broker::connection::{CloseReason, Connection, send};
use crate::broker::state::{ALLOWANCE, Core, Reservation};
use crate::runtime::io::Signal;

/// The most that a connection has in flight. A request costs 1, and each of its partitions 1 more.
const MAX_COST: usize = 8192;
/// The memory that one unit of cost takes while it waits to be sent.
const BYTES_PER_COST: usize = 256;

/// A whole frame. It has no slices if the request gets no response.
#[derive(Default)]
pub struct Response {
    pub slices: SmallVec<[Bytes; 1]>,
    pub memory: Option<Reservation>,
}

impl From<Bytes> for Response {
    fn from(frame: Bytes) -> Response {
        Response { slices: smallvec![frame], memory: None }
    }
}

/// Builds a response whose size is not known in advance. If the budget cannot take it, it is
/// dropped, and built again once the memory is reserved.
pub async fn within_memory(
    core: &Core,
    build: impl AsyncFn() -> Result<Vec<Bytes>, CloseReason>,
) -> Result<Response, CloseReason> {
    let (slices, pool) = (SmallVec::from(build().await?), &core.memory.responses);
    let len = slices.iter().map(Bytes::len).sum();
    if len <= ALLOWANCE {
        return Ok(Response { slices, memory: None });
    }
    if let Some(memory) = pool.try_reserve(len) {
        return Ok(Response { slices, memory: Some(memory) });
    }
    drop(slices);
    let memory = Some(pool.reserve(len).await);
    Ok(Response { slices: build().await?.into(), memory })
}

/// A response that may not be ready yet.
pub struct Reply {
    pub response: Pin<Box<dyn Future<Output = Result<Response, CloseReason>>>>,
    pub cost: usize,
}

impl From<Response> for Reply {
    fn from(response: Response) -> Reply {
        Reply { response: Box::pin(std::future::ready(Ok(response))), cost: 1 }
    }
}

#[derive(Default)]
pub struct Replies {
    queue: RefCell<VecDeque<Reply>>,
    /// Of the replies that are queued or being sent.
    cost: Cell<usize>,
    finished: Cell<bool>,
    /// Once set, replies are dropped. Appends that have arrived are still stored.
    broken: Cell<bool>,
    sent: Signal,
}

impl Replies {
    pub fn push(&self, reply: Reply) {
        if !self.broken.get() {
            self.cost.set(self.cost.get() + reply.cost);
            self.queue.borrow_mut().push_back(reply);
        }
    }

    /// Says that no more replies will come.
    pub fn finish(&self) {
        self.finished.set(true);
    }

    pub async fn until_not_full(&self) {
        self.sent.until(|| self.cost.get() < MAX_COST).await
    }

    pub async fn all_sent(&self) -> Result<(), CloseReason> {
        self.sent.until(|| self.cost.get() == 0).await;
        if self.broken.get() { Err(CloseReason::Ended) } else { Ok(()) }
    }

    /// The task that pushes replies must poll this afterwards, as a push wakes nobody.
    pub async fn send_all(&self, connection: &Connection) -> Result<(), CloseReason> {
        let result = self.send_until_finished(connection).await;
        self.broken.set(true);
        self.queue.take();
        self.cost.set(0);
        self.sent.notify();
        if result.is_err() {
            connection.stream.shut_down();
        }
        result
    }

    async fn send_until_finished(&self, connection: &Connection) -> Result<(), CloseReason> {
        let (mut slices, mut memory) = (VecDeque::new(), Vec::new());
        let stages = &connection.core.metrics().request_stage_seconds;
        loop {
            let has_work = || self.finished.get() || !self.queue.borrow().is_empty();
            std::future::poll_fn(|_| if has_work() { Poll::Ready(()) } else { Poll::Pending })
                .await;
            if self.queue.borrow().is_empty() {
                return Ok(());
            }
            let take =
                |context: &mut Context<'_>| self.take_ready(context, &mut slices, &mut memory);
            let (cost, outcome) = std::future::poll_fn(take).await;
            let reserved = memory.iter().map(Reservation::bytes).sum();
            let backlog = || (self.cost.get() - cost) * BYTES_PER_COST;
            let mut stopwatch = stages.start(Stage::Send);
            send(&connection.core, &connection.stream, &mut slices, reserved, backlog).await?;
            stages.lap(Stage::Send, &mut stopwatch);
            outcome?;
            memory.clear();
            self.cost.set(self.cost.get() - cost);
            self.sent.notify();
        }
    }

    /// Takes the ready replies at the front, up to one that ends the connection.
    fn take_ready(
        &self,
        context: &mut Context,
        slices: &mut VecDeque<Bytes>,
        memory: &mut Vec<Reservation>,
    ) -> Poll<(usize, Result<(), CloseReason>)> {
        let (mut queue, mut cost) = (self.queue.borrow_mut(), 0);
        while let Some(reply) = queue.front_mut()
            && let Poll::Ready(response) = reply.response.as_mut().poll(context)
        {
            cost += reply.cost;
            queue.pop_front();
            match response {
                Ok(response) => {
                    slices.extend(response.slices);
                    memory.extend(response.memory);
                }
                Err(reason) => return Poll::Ready((cost, Err(reason))),
            }
        }
        if cost == 0 { Poll::Pending } else { Poll::Ready((cost, Ok(()))) }
    }
}

//! Sending a connection's replies in the order of its requests, as many at a time as are ready.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::connection::{Connection, Hangup};
use super::memory::Held;
use super::sending::send;
use crate::base::metrics::Stage;
use crate::runtime::io::Signal;

/// The partitions, counted once more for each request, that a connection has in flight.
const MAX_WEIGHT: usize = 8192;
/// What a unit of that weight takes while it waits to be sent.
const BYTES_PER_WEIGHT: usize = 256;

/// A whole frame, or with no slices the lack of one.
#[derive(Default)]
pub struct Response {
    pub slices: Vec<Bytes>,
    pub memory: Option<Held>,
}

impl From<Bytes> for Response {
    fn from(frame: Bytes) -> Response {
        Response { slices: vec![frame], memory: None }
    }
}

/// A response that may not be ready yet.
pub struct Reply {
    pub response: Pin<Box<dyn Future<Output = Result<Response, Hangup>>>>,
    pub weight: usize,
}

impl From<Response> for Reply {
    fn from(response: Response) -> Reply {
        Reply { response: Box::pin(std::future::ready(Ok(response))), weight: 1 }
    }
}

#[derive(Default)]
pub struct Replies {
    queue: RefCell<VecDeque<Reply>>,
    /// Of the replies that are queued or being sent.
    weight: Cell<usize>,
    finished: Cell<bool>,
    /// Once set, replies are dropped. Appends that have arrived are still stored.
    broken: Cell<bool>,
    added: Signal,
    sent: Signal,
}

impl Replies {
    pub fn push(&self, reply: Reply) {
        if !self.broken.get() {
            self.weight.set(self.weight.get() + reply.weight);
            self.queue.borrow_mut().push_back(reply);
            self.added.notify();
        }
    }

    /// Says that no more replies will come.
    pub fn finish(&self) {
        self.finished.set(true);
        self.added.notify();
    }

    pub async fn room(&self) {
        self.sent.until(|| self.weight.get() < MAX_WEIGHT).await
    }

    pub async fn all_sent(&self) -> Result<(), Hangup> {
        self.sent.until(|| self.weight.get() == 0).await;
        if self.broken.get() { Err(Hangup::Ended) } else { Ok(()) }
    }

    pub async fn send_all(&self, connection: &Connection) -> Result<(), Hangup> {
        let result = self.send_until_finished(connection).await;
        self.broken.set(true);
        self.queue.take();
        self.weight.set(0);
        self.sent.notify();
        if result.is_err() {
            connection.stream.shut_down();
        }
        result
    }

    async fn send_until_finished(&self, connection: &Connection) -> Result<(), Hangup> {
        let (mut slices, mut memory) = (VecDeque::new(), Vec::new());
        let stages = &connection.core.metrics().request_stage_seconds;
        loop {
            self.added.until(|| self.finished.get() || !self.queue.borrow().is_empty()).await;
            if self.queue.borrow().is_empty() {
                return Ok(());
            }
            let take =
                |context: &mut Context<'_>| self.take_ready(context, &mut slices, &mut memory);
            let (weight, outcome) = std::future::poll_fn(take).await;
            let reserved = memory.iter().map(Held::bytes).sum();
            let backlog = || (self.weight.get() - weight) * BYTES_PER_WEIGHT;
            let mut stopwatch = stages.start(Stage::Send);
            send(connection, &mut slices, reserved, backlog).await?;
            stages.lap(Stage::Send, &mut stopwatch);
            outcome?;
            memory.clear();
            self.weight.set(self.weight.get() - weight);
            self.sent.notify();
        }
    }

    /// Takes the ready replies at the front, up to one that ends the connection.
    fn take_ready(
        &self,
        context: &mut Context,
        slices: &mut VecDeque<Bytes>,
        memory: &mut Vec<Held>,
    ) -> Poll<(usize, Result<(), Hangup>)> {
        let (mut queue, mut weight) = (self.queue.borrow_mut(), 0);
        while let Some(reply) = queue.front_mut()
            && let Poll::Ready(response) = reply.response.as_mut().poll(context)
        {
            weight += reply.weight;
            queue.pop_front();
            match response {
                Ok(response) => {
                    slices.extend(response.slices);
                    memory.extend(response.memory);
                }
                Err(hangup) => return Poll::Ready((weight, Err(hangup))),
            }
        }
        if weight == 0 { Poll::Pending } else { Poll::Ready((weight, Ok(()))) }
    }
}

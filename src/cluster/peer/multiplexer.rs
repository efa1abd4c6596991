//! Many requests at once on one connection to each node, answered in any order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{Error, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_lite::future;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use super::handshake::{Dialer, Purpose, accept};
use super::transport::Link;
use crate::runtime::io;

const MAX_FRAME: usize = 256 << 20;
/// The requests of one connection that wait to be sent, and those that are worked on.
const MAX_IN_FLIGHT: usize = 4096;
/// A frame takes no further message once it is this long.
const FULL_FRAME: usize = 256 << 10;

type Numbered = (u64, Bytes);

/// Why a request got no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lost {
    Unsent,
    /// It may or may not have been carried out.
    Unanswered,
}

struct Channel {
    requests: mpsc::Sender<Numbered>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Bytes>>>,
    /// Counts the answers, to tell a slow request from a dead connection.
    answers: Cell<u64>,
    was_open: Cell<bool>,
    abort: Notify,
}

pub struct Multiplexer {
    dialer: Dialer,
    channels: RefCell<BTreeMap<String, Rc<Channel>>>,
    calls: Cell<u64>,
}

impl Multiplexer {
    pub fn new(dialer: Dialer) -> Multiplexer {
        Multiplexer { dialer, channels: RefCell::default(), calls: Cell::new(0) }
    }

    pub async fn call(
        &self,
        address: &str,
        request: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, Lost> {
        let (channel, number) = (self.channel(address), self.calls.replace(self.calls.get() + 1));
        let ((reply, answer), answers) = (oneshot::channel(), channel.answers.get());
        channel.waiting.borrow_mut().insert(number, reply);
        let call = async {
            channel.requests.send((number, request)).await.ok()?;
            answer.await.ok()
        };
        let answer = io::timeout_at(io::now() + timeout, call).await;
        channel.waiting.borrow_mut().remove(&number);
        if answer.is_none() && channel.answers.get() == answers {
            channel.abort.notify_one();
        }
        let is_unsent = channel.requests.is_closed() && !channel.was_open.get();
        answer.flatten().ok_or(if is_unsent { Lost::Unsent } else { Lost::Unanswered })
    }

    fn channel(&self, address: &str) -> Rc<Channel> {
        let channels = &mut *self.channels.borrow_mut();
        if let Some(channel) = channels.get(address).filter(|it| !it.requests.is_closed()) {
            return channel.clone();
        }
        let (requests, mut queue) = mpsc::channel(MAX_IN_FLIGHT);
        let (waiting, answers, was_open, abort) = Default::default();
        let channel = Rc::new(Channel { requests, waiting, answers, was_open, abort });
        channels.insert(address.into(), channel.clone());
        let (dialer, address, shared) = (self.dialer.clone(), address.to_owned(), channel.clone());
        io::spawn(async move {
            let talk = async {
                let Ok(link) = dialer.dial(&address, Purpose::Relay).await else { return };
                shared.was_open.set(true);
                let _ = future::or(send_all(&link, &mut queue), shared.take_answers(&link)).await;
            };
            future::or(talk, shared.abort.notified()).await;
            drop(queue);
            shared.waiting.take();
        });
        channel
    }
}

impl Channel {
    async fn take_answers(&self, link: &Link) -> Result<(), Error> {
        loop {
            for (number, answer) in split(link.receive(MAX_FRAME).await?)? {
                self.answers.set(self.answers.get() + 1);
                let reply = self.waiting.borrow_mut().remove(&number);
                reply.map(|reply| reply.send(answer));
            }
        }
    }
}

/// Accepts a connection, and answers each request on it in a task of its own, until it ends.
pub async fn answer_multiplexed<F: Future<Output = Bytes> + 'static>(
    link: &Link,
    answer: impl Fn(Bytes) -> F,
) -> Result<(), Error> {
    accept(link).await?;
    let (answers, mut queue) = mpsc::channel(MAX_IN_FLIGHT);
    let permits = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
    let take_requests = async {
        loop {
            for (number, request) in split(link.receive(MAX_FRAME).await?)? {
                let permit = permits.clone().acquire_owned().await;
                let (answer, answers) = (answer(request), answers.clone());
                io::spawn(async move {
                    let _ = answers.send((number, answer.await)).await;
                    drop(permit);
                });
            }
        }
    };
    future::or(send_all(link, &mut queue), take_requests).await
}

async fn send_all(link: &Link, queue: &mut mpsc::Receiver<Numbered>) -> Result<(), Error> {
    while let Some(first) = queue.recv().await {
        let (mut frame, mut next) = (Vec::new(), Some(first));
        while let Some((number, message)) = next {
            frame.put_u64(number);
            frame.put_u32(message.len() as u32);
            frame.put_slice(&message);
            next = (frame.len() < FULL_FRAME).then(|| queue.try_recv().ok()).flatten();
        }
        link.send(vec![frame.into()]).await?;
    }
    Ok(())
}

fn split(mut frame: Bytes) -> Result<Vec<Numbered>, Error> {
    let mut messages = Vec::new();
    while !frame.is_empty() {
        let (number, len) = (frame.try_get_u64()?, frame.try_get_u32()? as usize);
        if len > frame.len() {
            return Err(ErrorKind::InvalidData.into());
        }
        messages.push((number, frame.split_to(len)));
    }
    Ok(messages)
}

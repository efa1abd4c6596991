//! Many requests at once on one connection to each node, answered in any order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{Error, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_lite::future;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{Dialer, Link, Purpose};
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

struct Line {
    requests: mpsc::Sender<Numbered>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Bytes>>>,
    /// Counts the answers, to tell a slow request from a dead connection.
    heard: Cell<u64>,
    was_open: Cell<bool>,
    cut: tokio::sync::Notify,
}

pub struct Lines {
    dialer: Dialer,
    lines: RefCell<BTreeMap<String, Rc<Line>>>,
    calls: Cell<u64>,
}

impl Lines {
    pub fn new(dialer: Dialer) -> Lines {
        Lines { dialer, lines: RefCell::default(), calls: Cell::new(0) }
    }

    pub async fn call(
        &self,
        address: &str,
        request: Bytes,
        patience: Duration,
    ) -> Result<Bytes, Lost> {
        let (line, number) = (self.line(address), self.calls.replace(self.calls.get() + 1));
        let ((reply, answer), heard) = (oneshot::channel(), line.heard.get());
        line.waiting.borrow_mut().insert(number, reply);
        let call = async {
            line.requests.send((number, request)).await.ok()?;
            answer.await.ok()
        };
        let answer = io::timeout_at(io::now() + patience, call).await;
        line.waiting.borrow_mut().remove(&number);
        if answer.is_none() && line.heard.get() == heard {
            line.cut.notify_one();
        }
        let is_unsent = line.requests.is_closed() && !line.was_open.get();
        answer.flatten().ok_or(if is_unsent { Lost::Unsent } else { Lost::Unanswered })
    }

    fn line(&self, address: &str) -> Rc<Line> {
        let lines = &mut *self.lines.borrow_mut();
        if let Some(line) = lines.get(address).filter(|line| !line.requests.is_closed()) {
            return line.clone();
        }
        let ((requests, mut queue), (waiting, heard, was_open, cut)) =
            (mpsc::channel(MAX_IN_FLIGHT), Default::default());
        let line = Rc::new(Line { requests, waiting, heard, was_open, cut });
        lines.insert(address.into(), line.clone());
        let (dialer, address, run) = (self.dialer.clone(), address.to_owned(), line.clone());
        io::spawn(async move {
            let talk = async {
                let Ok(link) = dialer.dial(&address, Purpose::Relay).await else { return };
                run.was_open.set(true);
                let _ = future::or(send_all(&link, &mut queue), run.take_answers(&link)).await;
            };
            future::or(talk, run.cut.notified()).await;
            drop(queue);
            run.waiting.take();
        });
        line
    }
}

impl Line {
    async fn take_answers(&self, link: &Link) -> Result<(), Error> {
        loop {
            for (number, answer) in split(link.receive(MAX_FRAME).await?)? {
                self.heard.set(self.heard.get() + 1);
                let reply = self.waiting.borrow_mut().remove(&number);
                reply.map(|reply| reply.send(answer));
            }
        }
    }
}

/// Answers the requests on a connection, each in a task of its own, until it ends.
pub async fn answer_line<F: Future<Output = Bytes> + 'static>(
    link: &Link,
    answer: impl Fn(Bytes) -> F,
) -> Result<(), Error> {
    let ((answers, mut queue), places) =
        (mpsc::channel(MAX_IN_FLIGHT), Arc::new(Semaphore::new(MAX_IN_FLIGHT)));
    let take_requests = async {
        loop {
            for (number, request) in split(link.receive(MAX_FRAME).await?)? {
                let place = places.clone().acquire_owned().await;
                let (answer, answers) = (answer(request), answers.clone());
                io::spawn(async move {
                    let _ = answers.send((number, answer.await)).await;
                    drop(place);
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

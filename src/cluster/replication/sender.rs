//! One shard's connection to one follower node, which all the partitions that it leads there share.
//!
//! Records that are still in a partition's tail go out from there, without a copy. Older ones are
//! read by tasks of their own, so a follower that catches up holds up none that is in sync.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::follower::Step;
use super::leader::Standing;
use super::message::{Body, Frame, Message, Reply, Session};
use super::roles::Led;
use super::{CATCH_UP_READS, Replicator, View};
use crate::base::types::{NodeId, Offset};
use crate::cluster::controller::Incarnation;
use crate::cluster::peer::{Failure, Link, Purpose};
use crate::runtime::io::{self, Signal};
use crate::storage::log::{Cursor, Fetched};

/// A frame takes no further partition past this size, and a partition about as much at a time.
const FULL_FRAME: usize = 1 << 20;
const MAX_REPLIES: usize = 1 << 20;
/// A connection that owes an answer for this long is given up.
const SILENCE: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_millis(100);
const AFTER_A_FAILED_READ: Duration = Duration::from_secs(1);

/// One partition's place with one sender.
pub(super) struct Ticket {
    sender: Rc<Sender>,
    led: Weak<Led>,
    queued: Cell<bool>,
    /// Whether changed marks are to be sent even without records.
    news: Cell<bool>,
    cursor: Cell<Option<Cursor>>,
}

impl Ticket {
    pub fn new(sender: Rc<Sender>, led: &Rc<Led>) -> Rc<Ticket> {
        Rc::new(Ticket {
            sender,
            led: Rc::downgrade(led),
            queued: Cell::new(false),
            news: Cell::new(false),
            cursor: Cell::new(None),
        })
    }

    pub fn node(&self) -> NodeId {
        self.sender.node
    }

    pub fn queue(self: &Rc<Self>, news: bool) {
        self.news.set(self.news.get() || news);
        if self.sender.connected.get().is_some() && !self.queued.replace(true) {
            self.sender.queue.borrow_mut().push_back(self.clone());
            self.sender.work.notify();
        }
    }
}

pub(super) struct Sender {
    replicator: Weak<Replicator>,
    node: NodeId,
    /// The run and the address of the node, while it is live.
    target: RefCell<Option<(Incarnation, String)>>,
    retargeted: Signal,
    connected: Cell<Option<Incarnation>>,
    queue: RefCell<VecDeque<Rc<Ticket>>>,
    /// Messages whose records have been read.
    read: RefCell<VecDeque<(Message, [OwnedSemaphorePermit; 2])>>,
    /// Its part of the shard's reads, so that a follower that is stuck leaves some for the others.
    reads: Arc<Semaphore>,
    work: Signal,
    owed_since: Cell<Option<Instant>>,
}

impl Sender {
    pub fn start(replicator: Rc<Replicator>, node: NodeId) -> Rc<Sender> {
        let weak = Rc::downgrade(&replicator);
        let sender = Rc::new(Sender {
            replicator: weak,
            node,
            target: RefCell::new(None),
            retargeted: Signal::default(),
            connected: Cell::new(None),
            queue: RefCell::default(),
            read: RefCell::default(),
            reads: Arc::new(Semaphore::new(CATCH_UP_READS / 2)),
            work: Signal::default(),
            owed_since: Cell::new(None),
        });
        io::spawn(sender.clone().run(replicator));
        sender
    }

    pub fn connected_to(&self) -> Option<Incarnation> {
        self.connected.get()
    }

    pub fn on_view(&self, view: &View) {
        let member = view.image.members.get(&self.node).filter(|member| member.live);
        let target =
            member.and_then(|it| Some((it.incarnation, it.registration.as_ref()?.address.clone())));
        self.target.replace(target);
        self.retargeted.notify();
    }

    async fn run(self: Rc<Self>, replicator: Rc<Replicator>) {
        let mut last_refusal = String::new();
        loop {
            self.retargeted.until(|| self.target.borrow().is_some()).await;
            let target = self.target.borrow().clone();
            let Some((incarnation, address)) = &target else { continue };
            let talk = async {
                let purpose = Purpose::Replication {
                    shard: replicator.shard.id.0,
                    to: self.node,
                    incarnation: incarnation.0,
                };
                let link = replicator.context.dialer.dial(address, purpose).await?;
                self.on_link(&replicator, Some(*incarnation));
                let both = future::or(
                    self.read_replies(&replicator, &link),
                    self.write(&replicator, &link),
                );
                future::or(both, self.watch_silence()).await
            };
            let retargeted = async {
                self.retargeted.until(|| *self.target.borrow() != target).await;
                Ok(())
            };
            let ended: Result<(), Failure> = future::or(retargeted, talk).await;
            if self.connected.get().is_some() {
                self.on_link(&replicator, None);
            }
            match ended {
                Ok(()) => continue,
                Err(Failure::Refused(reason)) if reason != last_refusal => {
                    tracing::warn!("node {} takes no records: {reason}", self.node);
                    last_refusal = reason;
                }
                Err(failure) => tracing::debug!("no connection to node {}: {failure}", self.node),
            }
            io::sleep(REDIAL).await;
        }
    }

    fn on_link(&self, replicator: &Replicator, connected: Option<Incarnation>) {
        self.connected.set(connected);
        self.owed_since.take();
        self.read.take();
        self.queue.take().iter().for_each(|ticket| ticket.queued.set(false));
        for led in replicator.led.borrow().values() {
            if let Some(follower) = led.leader.borrow_mut().follower(self.node) {
                follower.on_link(connected, io::now());
                self.ticket(led).inspect(|ticket| ticket.queue(true));
                led.activate();
            }
        }
    }

    fn ticket(&self, led: &Led) -> Option<Rc<Ticket>> {
        led.tickets.borrow().iter().find(|ticket| ticket.node() == self.node).cloned()
    }

    async fn watch_silence(&self) -> Result<(), Failure> {
        while self.owed_since.get().is_none_or(|since| io::now() - since < SILENCE) {
            io::sleep(SILENCE / 4).await;
        }
        Err(Failure::Unreachable(std::io::ErrorKind::TimedOut.into()))
    }

    async fn read_replies(&self, replicator: &Replicator, link: &Link) -> Result<(), Failure> {
        loop {
            let mut frame = link.receive(MAX_REPLIES).await?;
            self.owed_since.take();
            while !frame.is_empty() {
                let reply = Reply::decode(&mut frame)
                    .ok_or_else(|| std::io::Error::other("a reply is malformed"))?;
                let Some(led) = replicator.led.borrow().get(&reply.partition).cloned() else {
                    continue;
                };
                led.leader.borrow_mut().on_answer(
                    self.node,
                    reply.session,
                    reply.answer,
                    io::now(),
                );
                led.publish();
                led.activate();
                let (marks, end) = led.partition.marks();
                let more = |follower: &mut super::follower::Follower| {
                    follower.next_step(marks, end, false, io::now())
                };
                if led.leader.borrow_mut().follower(self.node).and_then(more).is_some() {
                    self.ticket(&led).inspect(|ticket| ticket.queue(false));
                }
            }
        }
    }

    async fn write(self: &Rc<Self>, replicator: &Replicator, link: &Link) -> Result<(), Failure> {
        loop {
            self.work
                .until(|| !self.queue.borrow().is_empty() || !self.read.borrow().is_empty())
                .await;
            io::settle().await;
            let (mut frame, mut permits) = (Frame::new(), Vec::new());
            // A partition whose records have been read gets no more until they are in a frame.
            for (message, permit) in self.read.take() {
                frame.put(message);
                permits.push(permit);
            }
            let most = frame.len + FULL_FRAME;
            while frame.len < most {
                let Some(ticket) = self.queue.borrow_mut().pop_front() else { break };
                ticket.queued.set(false);
                self.next_message(replicator, &ticket)
                    .into_iter()
                    .for_each(|message| frame.put(message));
            }
            if frame.len > 0 {
                replicator.shard.metrics().replicated_bytes.add(frame.len);
                let deadline = io::now() + SILENCE * (1 + frame.len / (8 * FULL_FRAME)) as u32;
                let sent = io::timeout_at(deadline, link.send(frame.into_pieces())).await;
                sent.unwrap_or(Err(std::io::ErrorKind::TimedOut.into()))?;
            }
        }
    }

    fn next_message(
        self: &Rc<Self>,
        replicator: &Replicator,
        ticket: &Rc<Ticket>,
    ) -> Option<Message> {
        let (led, now) = (ticket.led.upgrade()?, io::now());
        let (marks, end) = led.partition.marks();
        let leader = &mut *led.leader.borrow_mut();
        let (epoch, forced, throttled) =
            (leader.assignment.epoch, leader.assignment.forced, leader.is_throttled(self.node));
        let follower =
            (leader.standing == Standing::Leading).then(|| leader.follower(self.node))??;
        let message = |session, body| Message { partition: led.id, session, epoch, body };
        let (session, from) = match follower.next_step(marks, end, ticket.news.take(), now)? {
            Step::Send(session, from) => (session, from),
            Step::Probe => {
                let session =
                    Session(replicator.next_session.replace(replicator.next_session.get() + 1));
                follower.on_probe(session, now);
                self.expect_answer();
                let mut claim = led.partition.claim(forced);
                if !replicator.context.view.borrow().image.is_guarded() {
                    claim.swept = Offset(0);
                }
                return Some(message(session, Body::Probe(claim)));
            }
        };
        let (mut batches, mut next) = (Vec::new(), from);
        if from < end {
            let staged = (!throttled)
                .then(|| led.partition.staged_from(from, ticket.cursor.get(), FULL_FRAME));
            let Some((pieces, cursor)) = staged.flatten() else {
                follower.on_reading();
                io::spawn(self.clone().read_for(ticket.clone(), session, from, throttled));
                return None;
            };
            (batches, next) = (pieces, cursor.offset);
            ticket.cursor.set(Some(cursor));
            self.expect_answer();
        }
        follower.on_sent(next, batches.iter().map(|piece| piece.len()).sum(), marks, now);
        if next < end {
            ticket.queue(false);
        }
        Some(message(
            session,
            Body::Records { marks: follower.news(marks), skip_to: None, batches },
        ))
    }

    fn expect_answer(&self) {
        self.owed_since.set(self.owed_since.get().or(Some(io::now())));
    }

    /// Reads records that have left the tail, and hands them to the writer.
    async fn read_for(
        self: Rc<Self>,
        ticket: Rc<Ticket>,
        session: Session,
        from: Offset,
        throttled: bool,
    ) {
        let (Some(replicator), Some(led)) = (self.replicator.upgrade(), ticket.led.upgrade())
        else {
            return;
        };
        let is_wanted =
            || led.leader.borrow_mut().follower(self.node).is_some_and(|it| it.is_in(session));
        let throttle = &replicator.context.throttle;
        let permit = loop {
            let own = self.reads.clone().acquire_owned().await.expect("it stays open");
            let permit =
                [own, replicator.reads.clone().acquire_owned().await.expect("it stays open")];
            if !is_wanted() || led.leader.borrow().standing != Standing::Leading {
                return;
            } else if !throttled || throttle.is_open(io::now()) {
                break permit;
            }
            drop(permit);
            io::sleep(Duration::from_millis(50)).await;
        };
        let limit =
            if throttled { FULL_FRAME.min(throttle.rate() as usize / 64) } else { FULL_FRAME };
        let read = led.partition.read_for_follower(from, limit).await;
        if !is_wanted() {
            return;
        }
        let ((marks, _), now) = (led.partition.marks(), io::now());
        let leader = &mut *led.leader.borrow_mut();
        let (epoch, follower) =
            (leader.assignment.epoch, leader.follower(self.node).expect("it is wanted"));
        let (skip_to, Fetched { pieces, len, next, .. }) = match read {
            Ok(read) => read,
            Err(error) => {
                tracing::debug!("node {} is sent nothing for now: {error}", self.node);
                return follower.close(now + AFTER_A_FAILED_READ);
            }
        };
        follower.start = skip_to.map_or(follower.start, |to| to.min(follower.start));
        follower.on_sent(next, len, marks, now);
        // A read of nothing may have found the place in the tail. If not,
        // the next tick tries again.
        if next == from && !throttled && led.partition.staged_from(from, None, 1).is_some() {
            ticket.queue(false);
        } else if next > from {
            if throttled {
                throttle.charge(len, now);
            }
            ticket.queue(false);
            self.expect_answer();
        }
        let body = Body::Records { marks: follower.news(marks), skip_to, batches: pieces };
        self.read
            .borrow_mut()
            .push_back((Message { partition: led.id, session, epoch, body }, permit));
        self.work.notify();
    }
}

//! One shard's connection to one follower node, which all the partitions that it leads there share.
//!
//! Records that are still in a partition's tail go out from there, without a copy. Older ones are
//! read by tasks of their own, so a follower that catches up holds up none that is in sync.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::context::{Context, View};
use super::follower::{Follower, Step};
use super::leader::Status;
use super::led::{LedPartitions, SendQueue, SendSlot};
use super::message::{Body, Frame, Message, Reply, Session};
use crate::base::types::{NodeId, Offset};
use crate::cluster::controller::{Assignment, Incarnation};
use crate::cluster::peer::{Failure, Link, Purpose};
use crate::runtime::io::{self, Signal};
use crate::storage::engine::Shard;
use crate::storage::log::Fetched;

/// A frame takes no further partition past this size, and a partition about as much at a time.
const FULL_FRAME: usize = 1 << 20;
const MAX_REPLIES: usize = 1 << 20;
/// The reads for followers that are catching up, which a shard has in flight or unsent.
const CATCH_UP_READS: usize = 8;
/// A connection is closed if an answer is overdue by this long.
const SILENCE: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_millis(100);
const AFTER_A_FAILED_READ: Duration = Duration::from_secs(1);

/// A shard's senders. Each starts when its node first follows a partition here, and never ends.
pub struct Senders {
    by_node: RefCell<BTreeMap<NodeId, Rc<Sender>>>,
    shared: Rc<Shared>,
}

struct Shared {
    shard: Rc<Shard>,
    context: Context,
    led: Rc<LedPartitions>,
    next_session: Cell<u64>,
    reads: Arc<Semaphore>,
}

impl Senders {
    pub fn new(shard: Rc<Shard>, context: Context, led: Rc<LedPartitions>) -> Senders {
        let next_session = Cell::new(io::random() >> 1);
        let reads = Arc::new(Semaphore::new(CATCH_UP_READS));
        let shared = Rc::new(Shared { shard, context, led, next_session, reads });
        Senders { by_node: RefCell::default(), shared }
    }

    pub fn queue(&self, node: NodeId) -> Rc<SendQueue> {
        let start = || Sender::start(self.shared.clone(), node);
        self.by_node.borrow_mut().entry(node).or_insert_with(start).queue.clone()
    }

    pub fn on_view(&self, view: &View) {
        for (node, sender) in self.by_node.borrow().iter() {
            let live = view.image.members.get(node).filter(|member| member.live);
            let address = live.and_then(|it| Some(it.registration.as_ref()?.address.clone()));
            sender.target.replace(live.map(|it| it.incarnation).zip(address));
            sender.retargeted.notify();
        }
    }
}

struct Sender {
    shared: Rc<Shared>,
    node: NodeId,
    /// The incarnation and the address of the node, while it is live.
    target: RefCell<Option<(Incarnation, String)>>,
    retargeted: Signal,
    queue: Rc<SendQueue>,
    /// Messages whose records have been read.
    read: RefCell<VecDeque<(Message, [OwnedSemaphorePermit; 2])>>,
    /// Its part of the shard's reads, so that a follower that is stuck leaves some for the others.
    reads: Arc<Semaphore>,
    waiting_since: Cell<Option<Instant>>,
}

impl Sender {
    fn start(shared: Rc<Shared>, node: NodeId) -> Rc<Sender> {
        let (target, retargeted, queue, read, waiting_since) = Default::default();
        let reads = Arc::new(Semaphore::new(CATCH_UP_READS / 2));
        let sender =
            Rc::new(Sender { shared, node, target, retargeted, queue, read, reads, waiting_since });
        io::spawn(sender.clone().run());
        sender
    }

    async fn run(self: Rc<Self>) {
        let mut last_refusal = String::new();
        loop {
            self.retargeted.until(|| self.target.borrow().is_some()).await;
            let target = self.target.borrow().clone();
            let Some((incarnation, address)) = &target else { continue };
            let talk = async {
                let (shard, to) = (self.shared.shard.id.0, self.node);
                let purpose = Purpose::Replication { shard, to, incarnation: incarnation.0 };
                let link = self.shared.context.dialer.dial(address, purpose).await?;
                self.on_link(Some(*incarnation));
                let both = future::or(self.read_replies(&link), self.write(&link));
                future::or(both, self.watch_silence()).await
            };
            let retargeted = async {
                self.retargeted.until(|| *self.target.borrow() != target).await;
                Ok(())
            };
            let ended: Result<(), Failure> = future::or(retargeted, talk).await;
            if self.queue.connected_to().is_some() {
                self.on_link(None);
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

    fn on_link(&self, connected: Option<Incarnation>) {
        self.queue.reset(connected);
        self.waiting_since.take();
        self.read.take();
        for led in self.shared.led.all().values() {
            if let Some(follower) = led.leader.borrow_mut().follower(self.node) {
                follower.on_link(connected, io::now());
                led.enqueue_for(self.node, true);
                led.schedule_review();
            }
        }
    }

    async fn watch_silence(&self) -> Result<(), Failure> {
        while self.waiting_since.get().is_none_or(|since| io::now() - since < SILENCE) {
            io::sleep(SILENCE / 4).await;
        }
        Err(Failure::timed_out())
    }

    async fn read_replies(&self, link: &Link) -> Result<(), Failure> {
        loop {
            let mut frame = link.receive(MAX_REPLIES).await?;
            self.waiting_since.take();
            while !frame.is_empty() {
                let Reply { partition, session, answer } = Reply::decode(&mut frame)
                    .ok_or_else(|| std::io::Error::other("a reply is malformed"))?;
                let Some(led) = self.shared.led.all().get(&partition).cloned() else { continue };
                led.leader.borrow_mut().on_answer(self.node, session, answer, io::now());
                led.publish();
                led.schedule_review();
                let (marks, end) = led.partition.replica.marks();
                let more = |it: &mut Follower| it.next_step(marks, end, false, io::now());
                if led.leader.borrow_mut().follower(self.node).and_then(more).is_some() {
                    led.enqueue_for(self.node, false);
                }
            }
        }
    }

    async fn write(self: &Rc<Self>, link: &Link) -> Result<(), Failure> {
        loop {
            let has_work = || !self.queue.is_empty() || !self.read.borrow().is_empty();
            self.queue.work.until(has_work).await;
            io::settle().await;
            let (mut frame, mut permits) = (Frame::new(), Vec::new());
            // A partition whose records have been read gets no more until they are in a frame.
            for (message, permit) in self.read.take() {
                frame.put(message);
                permits.push(permit);
            }
            let most = frame.len + FULL_FRAME;
            while frame.len < most {
                let Some(slot) = self.queue.pop() else { break };
                self.next_message(&slot).into_iter().for_each(|message| frame.put(message));
            }
            if frame.len > 0 {
                self.shared.shard.metrics().replicated_bytes.add(frame.len);
                let deadline = io::now() + SILENCE * (1 + frame.len / (8 * FULL_FRAME)) as u32;
                let sent = io::timeout_at(deadline, link.send(frame.into_pieces())).await;
                sent.unwrap_or(Err(std::io::ErrorKind::TimedOut.into()))?;
            }
        }
    }

    fn next_message(self: &Rc<Self>, slot: &Rc<SendSlot>) -> Option<Message> {
        let (led, now) = (slot.led.upgrade()?, io::now());
        let (marks, end) = led.partition.replica.marks();
        let leader = &mut *led.leader.borrow_mut();
        let Assignment { epoch, forced, .. } = leader.assignment;
        let throttled = leader.is_throttled(self.node);
        let follower = (leader.status == Status::Leading).then(|| leader.follower(self.node))??;
        let message = |session, body| Message { partition: led.id, session, epoch, body };
        let (session, from) = match follower.next_step(marks, end, slot.flush.take(), now)? {
            Step::Send(session, from) => (session, from),
            Step::Probe => {
                let next = &self.shared.next_session;
                let session = Session(next.replace(next.get() + 1));
                follower.on_probe(session, now);
                self.expect_answer();
                let mut log = led.partition.describe_log(forced);
                if !self.shared.context.view.borrow().image.is_guarded() {
                    log.swept = Offset(0);
                }
                return Some(message(session, Body::Probe(log)));
            }
        };
        let (mut batches, mut next) = (Vec::new(), from);
        if from < end {
            let staged = (!throttled)
                .then(|| led.partition.reader.staged_from(from, slot.cursor.get(), FULL_FRAME));
            let Some((pieces, cursor)) = staged.flatten() else {
                follower.on_reading();
                io::spawn(self.clone().read_for(slot.clone(), session, from, throttled));
                return None;
            };
            (batches, next) = (pieces, cursor.offset);
            slot.cursor.set(Some(cursor));
            self.expect_answer();
        }
        follower.on_sent(next, batches.iter().map(|piece| piece.len()).sum(), marks, now);
        if next < end {
            slot.enqueue(false);
        }
        let marks = follower.marks_to_send(marks);
        Some(message(session, Body::Records { marks, skip_to: None, batches }))
    }

    fn expect_answer(&self) {
        self.waiting_since.set(self.waiting_since.get().or(Some(io::now())));
    }

    /// Reads records that have left the tail, and hands them to the writer.
    async fn read_for(
        self: Rc<Self>,
        slot: Rc<SendSlot>,
        session: Session,
        from: Offset,
        throttled: bool,
    ) {
        let Some(led) = slot.led.upgrade() else { return };
        let is_wanted =
            || led.leader.borrow_mut().follower(self.node).is_some_and(|it| it.is_in(session));
        let throttle = &self.shared.context.throttle;
        let permit = loop {
            let own = self.reads.clone().acquire_owned().await.expect("it stays open");
            let permit =
                [own, self.shared.reads.clone().acquire_owned().await.expect("it stays open")];
            if !is_wanted() || led.leader.borrow().status != Status::Leading {
                return;
            } else if !throttled || throttle.is_open(io::now()) {
                break permit;
            }
            drop(permit);
            io::sleep(Duration::from_millis(50)).await;
        };
        let limit =
            if throttled { FULL_FRAME.min(throttle.rate() as usize / 64) } else { FULL_FRAME };
        let read = led.partition.reader.read_for_follower(from, limit).await;
        if !is_wanted() {
            return;
        }
        let ((marks, _), now) = (led.partition.replica.marks(), io::now());
        let leader = &mut *led.leader.borrow_mut();
        let epoch = leader.assignment.epoch;
        let follower = leader.follower(self.node).expect("it is wanted");
        let (skip_to, Fetched { pieces, len, next, .. }) = match read {
            Ok(read) => read,
            Err(error) => {
                tracing::debug!("node {} is sent nothing for now: {error}", self.node);
                return follower.close(now + AFTER_A_FAILED_READ);
            }
        };
        follower.start = skip_to.map_or(follower.start, |to| to.min(follower.start));
        follower.on_sent(next, len, marks, now);
        // After an empty read, the records may be in the tail. If not, the next tick tries again.
        if next == from && !throttled && led.partition.reader.staged_from(from, None, 1).is_some() {
            slot.enqueue(false);
        } else if next > from {
            if throttled {
                throttle.charge(len, now);
            }
            slot.enqueue(false);
            self.expect_answer();
        }
        let body = Body::Records { marks: follower.marks_to_send(marks), skip_to, batches: pieces };
        let message = Message { partition: led.id, session, epoch, body };
        self.read.borrow_mut().push_back((message, permit));
        self.queue.work.notify();
    }
}

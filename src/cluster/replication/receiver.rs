//! A follower's end of a connection: messages go to their partitions' shards, and answers back.

use std::cell::Cell;
use std::io::{Error as IoError, Result as IoResult};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::message::{Answer, Body, Frame, Message, Reply};
use crate::base::record::Batch;
use crate::base::types::{Error, Refusal, Result};
use crate::cluster::peer::{self, Detached, Link};
use crate::runtime::io;
use crate::storage::engine::{Options, Shard};
use crate::storage::log::{Appended, Origin, Partition};

/// A frame has at least one batch, and a request bounds a batch.
const MAX_FRAME: usize = i32::MAX as usize;
/// What a message costs in memory beyond its bytes, roughly.
const MESSAGE_OVERHEAD: usize = 256;
const REPLIES_PER_FRAME: usize = 4096;
/// How long a connection waits for one drive.
const DRIVE_TIMEOUT: Duration = Duration::from_secs(2);

type Replies = mpsc::UnboundedSender<(Reply, Arc<OwnedSemaphorePermit>)>;

/// Answers for one frame. The frame's memory stays reserved until the last of them has been sent,
/// which bounds their queue.
#[derive(Clone)]
struct Outbox {
    replies: Replies,
    reserved: Arc<OwnedSemaphorePermit>,
}

/// Takes the connections from leaders that are handed to one shard.
pub struct Receiver {
    shard: Rc<Shard>,
    /// One for each drive, because a drive that hangs never releases its bytes.
    budgets: Vec<WriteBudget>,
}

impl Receiver {
    pub fn new(shard: Rc<Shard>) -> Receiver {
        let options = &shard.node.options;
        let free = || Semaphore::new(budget_bytes(options)).into();
        let budget = |_| WriteBudget { free: free(), stuck: Cell::new(false) };
        let budgets = options.data_dirs.iter().map(budget).collect();
        Receiver { shard, budgets }
    }

    pub async fn serve(self: Rc<Self>, detached: Detached) {
        let (replies, mut outgoing) = mpsc::unbounded_channel();
        let serve = async {
            let link = detached()?;
            peer::accept(&link).await?;
            let answer = async {
                let mut burst: Vec<(Reply, _)> = Vec::new();
                while outgoing.recv_many(&mut burst, REPLIES_PER_FRAME).await > 0 {
                    let mut frame = Vec::with_capacity(40 * burst.len());
                    burst.drain(..).for_each(|(reply, _)| reply.encode(&mut frame));
                    link.send(vec![frame.into()]).await?;
                }
                Ok(())
            };
            future::or(answer, self.take_frames(&link, replies)).await
        };
        if let Err(error) = serve.await {
            tracing::debug!("a leader's connection has ended: {error}");
        }
    }

    async fn take_frames(&self, link: &Link, replies: Replies) -> IoResult<()> {
        let (node, here) = (&self.shard.node, self.shard.id);
        loop {
            let frame = link.receive(MAX_FRAME).await?;
            let messages =
                Frame::decode(frame).ok_or_else(|| IoError::other("a frame is malformed"))?;
            let messages = self.reserve(messages, &replies).await;

            // Held until the jobs are sent, so that a move cannot reorder them.
            let routes = node.routes.load_full();
            let mut elsewhere: Vec<Vec<_>> = Vec::new();
            for (message, outbox) in messages {
                match routes.placement(message.partition).map_or(here, |it| it.shard) {
                    owner if owner == here => handle(&self.shard, message, outbox),
                    owner => {
                        elsewhere.resize_with(elsewhere.len().max(owner.0 + 1), Vec::new);
                        elsewhere[owner.0].push((message, outbox));
                    }
                }
            }
            for (owner, messages) in node.shards().zip(elsewhere).filter(|it| !it.1.is_empty()) {
                let job = move |shard: &Rc<Shard>| {
                    messages.into_iter().for_each(|(it, outbox)| handle(shard, it, outbox))
                };
                node.mailbox(owner).send(job).await.map_err(IoError::other)?;
            }
            drop(routes);
            io::settle().await;
        }
    }

    /// Reserves each message's bytes in its drive's budget. If that times out, the drive's messages
    /// are dropped, so that it delays no other drive. Their leaders then probe again.
    async fn reserve(&self, messages: Vec<Message>, replies: &Replies) -> Vec<(Message, Outbox)> {
        let mut costs = vec![0; self.budgets.len()];
        let drives: Vec<_> = {
            let routes = self.shard.node.routes.load();
            let drive = |message: &Message| {
                let drive = routes.placement(message.partition).map_or(0, |it| it.drive);
                costs[drive] += MESSAGE_OVERHEAD + message.body.record_bytes();
                drive
            };
            messages.iter().map(drive).collect()
        };
        let (mut outboxes, most) = (Vec::new(), budget_bytes(&self.shard.node.options));
        for (budget, cost) in self.budgets.iter().zip(costs) {
            let reserved = budget.reserve(cost.min(most) as u32).await;
            outboxes
                .push(reserved.map(|it| Outbox { replies: replies.clone(), reserved: it.into() }));
        }
        let reserved = |(message, drive): (_, usize)| Some((message, outboxes[drive].clone()?));
        messages.into_iter().zip(drives).filter_map(reserved).collect()
    }
}

fn budget_bytes(options: &Options) -> usize {
    options.replica_bytes() / options.data_dirs.len()
}

/// Bounds the bytes from leaders that are not durable yet on one drive. Producers have another
/// budget: theirs is held until other nodes answer, so sharing it could deadlock two nodes.
struct WriteBudget {
    free: Arc<Semaphore>,
    /// Whether the last wait timed out.
    stuck: Cell<bool>,
}

impl WriteBudget {
    async fn reserve(&self, bytes: u32) -> Option<OwnedSemaphorePermit> {
        let mut reserved = self.free.clone().try_acquire_many_owned(bytes).ok();
        if reserved.is_none() && !self.stuck.get() {
            let free = self.free.clone().acquire_many_owned(bytes);
            reserved = io::timeout_at(io::now() + DRIVE_TIMEOUT, free).await.and_then(Result::ok);
        }
        if bytes > 0 {
            self.stuck.set(reserved.is_none());
        }
        reserved
    }
}

fn answer_to_error(error: Error) -> Answer {
    match error {
        _ if error.refusal() == Some(Refusal::OldEpoch) => Answer::Deposed,
        _ if error.refusal() == Some(Refusal::LeaderBehind) => Answer::Ahead,
        Error::Disk(_)
        | Error::Full { .. }
        | Error::Damaged { .. }
        | Error::Stalled { .. }
        | Error::Unsupported { .. } => Answer::Failed,
        _ => Answer::Retry,
    }
}

fn handle(shard: &Shard, Message { partition: id, session, epoch, body }: Message, outbox: Outbox) {
    let reply = move |answer: Result<Answer>| {
        let answer = answer.unwrap_or_else(answer_to_error);
        // If the connection has ended, the leader probes again.
        let _ = outbox.replies.send((Reply { partition: id, session, answer }, outbox.reserved));
    };
    let partition = match shard.partition(id) {
        Ok(partition) => partition,
        Err(error) => return reply(Err(error)),
    };
    match body {
        Body::Probe(log) => {
            let aligned = |Range { start, end }| Answer::Aligned { start, end };
            partition.align(epoch, log, Box::new(move |result| reply(result.map(aligned))));
        }
        Body::Records { marks, skip_to, batches } => {
            if let Some(offset) = skip_to {
                let reply = reply.clone();
                let stored = |bounds: Range<_>| Answer::Stored(bounds.end);
                let skipped = marks.start.min(offset)..offset;
                partition.skip_to(epoch, skipped, Box::new(move |done| reply(done.map(stored))));
            }
            let only_marks = batches.iter().all(Bytes::is_empty);
            for bytes in batches {
                store(&partition, Origin::Leader(epoch), bytes, reply.clone());
            }
            let trimmed = Answer::Trimmed(marks.start);
            let learnt = partition.replica.learn(epoch, marks);
            if learnt.is_ok() && marks.leadership_check > 0 {
                reply.clone()(Ok(Answer::Confirmed(marks.leadership_check)));
            }
            match learnt {
                // A log that starts afresh begins with a whole batch, perhaps before the start.
                Ok((start, _)) if skip_to.map_or(start, |to| to.min(start)) < marks.start => {
                    partition.trim(marks.start, Box::new(move |done| reply(done.map(|()| trimmed))))
                }
                // The leader may have missed the first answer.
                Ok((start, true)) if only_marks && start.0 > 0 => reply(Ok(trimmed)),
                Ok(_) => {}
                Err(error) => reply(Err(error)),
            }
        }
    }
}

/// Answers only for the last batch. If an earlier one fails, the last fails too, for the gap.
fn store(
    partition: &Rc<Partition>,
    origin: Origin,
    mut bytes: Bytes,
    reply: impl FnOnce(Result<Answer>) + 'static,
) {
    while !bytes.is_empty() {
        let batch = match Batch::split_from(&mut bytes) {
            Ok(batch) => batch,
            Err(error) => return reply(Err(Error::invalid_records(error))),
        };
        if bytes.is_empty() {
            let ack =
                move |stored: Result<Appended>| reply(stored.map(|it| Answer::Stored(it.next)));
            return partition.append_from(origin, batch, Box::new(ack));
        }
        partition.append_from(origin, batch, Box::new(drop));
    }
}

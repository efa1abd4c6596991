//! The task that runs one partition's machine, and follows the partition from shard to shard.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_lite::future;
use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::batching::Batches;
use super::codec::{Decoder, Stored, Unreadable};
use super::machine::Release;
use super::{Context, StateMachine};
use crate::base::record::{Batch, BatchError};
use crate::base::types::{Error, LeaderEpoch, Offset, PartitionId};
use crate::runtime::io;
use crate::storage::engine::{Node, Shard};
use crate::storage::log::{Partition, awaited};

/// The requests that wait for one partition. More wait in their connections.
const QUEUE: usize = 1024;
/// The requests that share one write.
const BURST: usize = 256;
/// A write takes no further request once its records take this much.
const BURST_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 256 << 10;
/// How long requests are refused after a failure, before the partition is loaded again.
const PAUSE: Duration = Duration::from_secs(1);
/// The same after damage, which seldom goes away by itself.
const LONG_PAUSE: Duration = Duration::from_secs(10);

pub type Step<M> = Box<dyn FnOnce(&mut M, &mut Context<<M as StateMachine>::Record>) + Send>;
pub type Factory<M> = Arc<dyn Fn() -> M + Send + Sync>;

/// Why a machine is dropped.
#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("the partition has moved")]
    Moved,
    #[error(transparent)]
    Engine(#[from] Error),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the record at offset {0} cannot be read: {1}")]
    Record(Offset, Unreadable),
}

/// The sending end of a task's queue.
pub struct Queue<M: StateMachine> {
    pub steps: mpsc::Sender<Step<M>>,
    /// Whether steps are dropped because the partition is damaged.
    pub damaged: Arc<AtomicBool>,
    /// Whether they are dropped because another node leads it.
    pub elsewhere: Arc<AtomicBool>,
}

/// All that outlives a machine.
pub struct Task<M: StateMachine> {
    topic: String,
    id: PartitionId,
    factory: Factory<M>,
    queue: mpsc::Receiver<Step<M>>,
    /// Taken from the queue, and not run yet.
    burst: VecDeque<Step<M>>,
    damaged: Arc<AtomicBool>,
    elsewhere: Arc<AtomicBool>,
}

impl<M: StateMachine> Task<M> {
    pub fn new(topic: String, id: PartitionId, factory: Factory<M>) -> (Task<M>, Queue<M>) {
        let ((steps, queue), (damaged, elsewhere)) = (mpsc::channel(QUEUE), Default::default());
        let sender =
            Queue { steps, damaged: Arc::clone(&damaged), elsewhere: Arc::clone(&elsewhere) };
        (Task { topic, id, factory, queue, burst: VecDeque::new(), damaged, elsewhere }, sender)
    }

    /// Starts the task on the partition's owner. If there is none, its queue closes.
    pub async fn start(self, node: &Node) {
        let Ok(placement) = node.routes.load().placement(self.id) else { return };
        let job = |shard: &Rc<Shard>| self.spawn(shard.clone());
        // A shard stops only when the broker does.
        let _ = node.mailbox(placement.shard).send(job).await;
    }

    fn spawn(mut self, shard: Rc<Shard>) {
        io::spawn(async move {
            match self.serve(&shard).await {
                Ok(()) | Err(Stop::Engine(Error::Closed)) => return,
                Err(Stop::Moved) => {}
                // Too few replicas, or a change of leader. The failed write's requests are lost.
                Err(Stop::Engine(Error::Cluster(_))) => {
                    self.burst.clear();
                    io::sleep(PAUSE / 20).await;
                }
                Err(stop) => {
                    let (topic, index) = (&self.topic, self.id.index);
                    let damaged = matches!(stop, Stop::Engine(Error::Damaged { .. }));
                    if !(self.damaged.swap(damaged, Relaxed) && damaged) {
                        tracing::error!(
                            "the coordinator of {topic}-{index} will load again: {stop}"
                        );
                    }
                    self.burst.clear();
                    let refuse = async { while self.queue.recv().await.is_some() {} };
                    let pause = if damaged { LONG_PAUSE } else { PAUSE };
                    io::timeout_at(io::now() + pause, refuse).await;
                }
            }
            self.start(&shard.node).await;
        });
    }

    /// Loads a machine, and runs it until the queue closes or the machine must go.
    async fn serve(&mut self, shard: &Shard) -> Result<(), Stop> {
        self.check_routed_to(shard)?;
        if shard.node.options.replicated {
            self.wait_to_lead(shard).await?;
        }
        let partition = shard.readable(self.id).await?;
        let epoch = partition.replica.check_leader(LeaderEpoch::UNKNOWN)?;
        let loaded = self.load(&partition).await;
        self.check_owner(shard, &partition)?;
        let mut machine = loaded?;
        self.damaged.store(false, Relaxed);
        let mut first: Option<Step<M>> = Some(Box::new(M::on_loaded));
        loop {
            // Nothing waits between this check and the appends, so they come before any departure.
            self.check_owner(shard, &partition)?;
            partition.replica.check_leader(epoch)?;
            let (batches, replies) = self.run_burst(&mut machine, first.take(), shard)?;
            append(&partition, batches).await?;
            replies.into_iter().for_each(|release| release());
            io::yield_now().await;
            if !self.burst.is_empty() {
                continue;
            }

            let request = async {
                match machine.next_deadline() {
                    Some(deadline) => io::timeout_at(deadline, self.queue.recv()).await,
                    None => Some(self.queue.recv().await),
                }
            };
            let next =
                future::or(request, partition.replica.until_deposed(epoch).map(|()| None)).await;
            match next {
                Some(None) => return Ok(()),
                next => self.burst.extend(next.flatten()),
            }
            self.burst.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).take(BURST - 1));
        }
    }

    /// Refuses requests until this node leads the partition, and all that is in it is committed.
    async fn wait_to_lead(&mut self, shard: &Shard) -> Result<(), Stop> {
        let mut routes = shard.node.routed.subscribe();
        let partition = shard.readable(self.id).await.ok();
        if partition.as_ref().is_some_and(|partition| partition.replica.is_leading_steadily()) {
            self.elsewhere.store(false, Relaxed);
            return Ok(());
        }
        self.burst.clear();
        let refuse = async {
            while let Some(_step) = self.queue.recv().await {
                let epoch = partition.as_ref().and_then(|it| it.replica.leader_epoch());
                self.elsewhere.store(epoch.is_none(), Relaxed);
            }
            Err(Stop::Engine(Error::Closed))
        };
        let changed = async {
            match &partition {
                Some(partition) => partition.replica.until_leading().await,
                None => drop(routes.changed().await),
            }
            Err(Stop::Moved)
        };
        future::or(changed, refuse).await
    }

    fn check_routed_to(&self, shard: &Shard) -> Result<(), Stop> {
        let placement = shard.node.routes.load().placement(self.id)?;
        if placement.shard == shard.id { Ok(()) } else { Err(Stop::Moved) }
    }

    /// A partition that has moved away and back is a new object, and the old one is unusable.
    fn check_owner(&self, shard: &Shard, partition: &Rc<Partition>) -> Result<(), Stop> {
        self.check_routed_to(shard)?;
        if Rc::ptr_eq(&shard.partition(self.id)?, partition) { Ok(()) } else { Err(Stop::Moved) }
    }

    async fn load(&self, partition: &Rc<Partition>) -> Result<M, Stop> {
        let mut machine = (self.factory)();
        let mut next = partition.bounds().start;
        while next < partition.bounds().end {
            let fetched =
                partition.reader.read(next.max(partition.bounds().start), READ_BYTES, true);
            let fetched = fetched.await?;
            for batch in fetched.batches() {
                for stored in batch.records()?.into_iter().filter(|stored| stored.offset >= next) {
                    let key = Decoder(stored.key.as_deref().unwrap_or_default());
                    let record = M::Record::decode(key, stored.value.as_deref().map(Decoder));
                    machine.replay(record.map_err(|cause| Stop::Record(stored.offset, cause))?);
                }
            }
            next = fetched.next;
            io::yield_now().await;
        }
        Ok(machine)
    }

    /// Runs the steps that wait, and then the timer, so that a heartbeat that was held up counts.
    /// Steps beyond `BURST_BYTES` stay for the next write, and the timer stays behind them.
    /// Returns what to append, and the replies that must wait for that.
    fn run_burst(
        &mut self,
        machine: &mut M,
        mut first: Option<Step<M>>,
        shard: &Shard,
    ) -> Result<(Vec<Batch>, Vec<Release>), Stop> {
        let routes = shard.node.routes.load();
        let route = routes.by_id(self.id.topic).ok_or(Stop::Moved)?;
        let (mut batches, mut held) = (Batches::new(&route.config), Vec::new());
        let mut timer: Option<Step<M>> = Some(Box::new(|machine, context| {
            if machine.next_deadline().is_some_and(|deadline| deadline <= context.now) {
                machine.on_deadline(context);
            }
        }));
        while self.burst.is_empty() || batches.bytes() < BURST_BYTES {
            let next = first.take().or_else(|| self.burst.pop_front()).or_else(|| timer.take());
            let Some(step) = next else { break };
            let time = (io::now(), io::wall_time());
            let mut context = Context::new(time, &**routes, batches.limit, io::random);
            step(machine, &mut context);
            let (records, replies) = context.into_effects();
            batches.add_step(&records);
            match batches.is_empty() {
                true => replies.into_iter().for_each(|release| release()),
                false => held.extend(replies),
            }
        }
        Ok((batches.build(io::wall_time())?, held))
    }
}

/// Returns when every batch is durable, or has failed.
async fn append(partition: &Rc<Partition>, batches: Vec<Batch>) -> Result<(), Error> {
    let start = |batch| {
        let (done, outcome) = awaited();
        partition.append(batch, done);
        outcome
    };
    let mut result = Ok(());
    for outcome in batches.into_iter().map(start).collect::<Vec<_>>() {
        result = result.and(outcome.await.map(drop));
    }
    result
}

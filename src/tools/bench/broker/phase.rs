//! One phase of load, from its first request to its last acknowledgement, on one thread.
//!
//! A phase opens its own connections and leaves nothing in flight, so all the bytes that it counts,
//! and no others, reach the broker within it.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_lite::future::or;
use futures_util::future::{try_join, try_join_all};

use super::committer::Committer;
use super::consumer::Consumer;
use super::digest::Digest;
use super::group::Group;
use super::idempotence::Sequence;
use super::producer::{Limit, Producer, Production, Sending};
use super::tail;
use super::target::Target;
use super::template::Shape;
use crate::runtime::io::system::process_cpu_time;
use crate::runtime::io::{Runtime, now, sleep};
use crate::tools::bench::{Interrupt, Latency, Pacer};
use crate::tools::client::NewTopic;

/// The runtime's buffers are for files, which this never touches.
const RUNTIME_MEMORY: usize = 4 << 20;
const TICK: Duration = Duration::from_millis(100);

/// What the user asked for.
pub struct Load {
    pub topic: NewTopic,
    pub shape: Shape,
    pub sending: Sending,
    pub warm_up: Duration,
    /// The window's time, and the bytes of the warm-up and the window together.
    pub limit: Limit,
    pub consumers: usize,
    /// How often each of the consumers commits for a group of its own. `None` is never.
    pub commit_interval: Option<Duration>,
    pub replayers: usize,
    pub replay_rate: Option<u64>,
    pub backlog_bytes: u64,
    /// How many partitions to read back when there are no consumers. `None` is all.
    pub verify_partitions: Option<usize>,
}

pub struct Phase {
    pub target: Rc<Target>,
    /// Empty digests, at the partitions' ends.
    pub digests: Vec<Digest>,
    pub sending: Sending,
    pub limit: Limit,
    pub consumers: usize,
    pub commits: Option<Rc<Commits>>,
    pub replay: Option<Rc<Replay>>,
}

/// How the tailing consumers commit.
pub struct Commits {
    /// One for each consumer.
    pub groups: Vec<Group>,
    pub interval: Duration,
}

/// Consumers that each read all of a backlog, again and again.
pub struct Replay {
    pub backlog: Rc<Target>,
    pub digests: Vec<Digest>,
    pub consumers: usize,
    /// The rate of each consumer. `None` means no limit.
    pub bytes_per_second: Option<u64>,
}

/// The time that was measured, and the batches that were moved in it.
#[derive(Clone, Copy)]
pub struct Window {
    pub began: SystemTime,
    pub elapsed: Duration,
    /// The CPU time of the load generator itself.
    pub cpu: Duration,
    pub batches: u64,
}

pub struct Outcome {
    pub digests: Vec<Digest>,
    pub window: Window,
    pub replayed_bytes: u64,
    pub produce_latency: Latency,
    pub end_to_end_latency: Latency,
    pub commit_latency: Latency,
    /// The bytes sent by each of these times.
    pub timeline: Vec<(Duration, u64)>,
}

impl Phase {
    pub fn run(self, interrupt: &Interrupt) -> Result<Outcome> {
        block_on(interrupt, async move { self.drive().await })
    }

    async fn drive(&self) -> Result<Outcome> {
        let (target, sending) = (&*self.target, self.sending);
        let producers = self.open_producers()?;
        let commit_latency = RefCell::default();
        let mut committers = self.open_committers(&commit_latency)?.into_iter();
        let tailing = open_consumers(target, self.consumers, &self.digests, sending.acks != 0)?;
        let replaying = (self.replay.as_deref())
            .map(|it| open_consumers(&it.backlog, it.consumers, &it.digests, true))
            .transpose()?;

        let (began, cpu_before) = (SystemTime::now(), process_cpu_time());
        let production = Production {
            target,
            sending,
            limit: self.limit,
            started: Instant::now(),
            sent: Cell::new(0),
            acknowledged: RefCell::new(self.digests.clone()),
            latency: RefCell::default(),
            due_nanos: RefCell::default(),
        };
        let (has_ended, replayed) = (Cell::new(false), Cell::new(0));
        let end_to_end = RefCell::<Latency>::default();
        let mut timeline = vec![(Duration::ZERO, 0)];

        let producing = try_join_all(producers.iter().map(|it| it.run(&production)));
        let background = async {
            if let (Some(replay), Some(consumers)) = (&self.replay, replaying) {
                try_join_all(consumers.into_iter().map(|it| replay.run(it, &replayed))).await?;
            }
            pending().await
        };
        let sampling = async {
            loop {
                sleep(TICK.max(self.limit.duration.min(Duration::from_secs(3600)) / 500)).await;
                timeline.push((production.started.elapsed(), production.sent_bytes()));
            }
        };
        let window = async {
            or(producing, or(background, sampling)).await?;
            has_ended.set(true);
            Ok((production.started.elapsed(), process_cpu_time() - cpu_before))
        };
        let tails = tailing
            .into_iter()
            .map(|it| tail::follow(it, committers.next(), &production, &has_ended, &end_to_end));
        let ((elapsed, cpu), _) = try_join(window, try_join_all(tails)).await?;

        Ok(Outcome {
            window: Window { began, elapsed, cpu, batches: production.sent.get() },
            timeline,
            replayed_bytes: replayed.get(),
            digests: production.acknowledged.take(),
            produce_latency: production.latency.take(),
            end_to_end_latency: end_to_end.take(),
            commit_latency: commit_latency.take(),
        })
    }

    fn open_producers(&self) -> Result<Vec<Producer<'_>>> {
        let (target, sending) = (&*self.target, self.sending);
        let mut broker = sending.is_idempotent().then(|| target.connect_blocking()).transpose()?;
        let mut producers = Vec::new();
        for index in 0..sending.producers {
            let place = index as f64 / sending.producers as f64;
            let sequence = match &mut broker {
                Some(broker) => Sequence::start(broker, target.timeout)?,
                None => Sequence::NONE,
            };
            for leader in &target.leaders {
                let link = target.connect(leader)?;
                producers.push(Producer::new(link, &leader.partitions, place, sequence));
            }
        }
        Ok(producers)
    }

    /// One for each connection of a tailing consumer, in the order of `open_consumers`.
    fn open_committers<'a>(
        &'a self,
        latency: &'a RefCell<Latency>,
    ) -> Result<Vec<(Committer<'a>, Duration)>> {
        let Some(Commits { groups, interval }) = self.commits.as_deref() else {
            return Ok(Vec::new());
        };
        let groups = groups.iter().flat_map(|group| self.target.leaders.iter().map(move |_| group));
        groups.map(|it| Ok((Committer::connect(&self.target, it, latency)?, *interval))).collect()
    }
}

impl Replay {
    /// Ends only with an error.
    async fn run(&self, mut consumer: Consumer<'_>, replayed: &Cell<u64>) -> Result<()> {
        let share = consumer.partitions() as f64 / self.backlog.partitions as f64;
        let mut pacer = self.bytes_per_second.map(|rate| Pacer::new(now(), rate as f64 * share));
        loop {
            let bytes = consumer.fetch(|_| ()).await? * self.backlog.template.payload;
            replayed.set(replayed.get() + bytes);
            if bytes == 0 || consumer.has_reached(&self.digests) {
                consumer.finish(&self.digests, |_| ()).await?;
                consumer.rewind();
            }
            if let Some(pacer) = &mut pacer {
                pacer.advance(bytes);
                sleep(pacer.due().saturating_duration_since(now())).await;
            }
        }
    }
}

/// Reads `count` partitions, spread over the topic, and compares them with `digests`.
pub fn read_back(
    target: Rc<Target>,
    digests: Vec<Digest>,
    count: usize,
    acked: bool,
    interrupt: &Interrupt,
) -> Result<()> {
    /// Partitions of one connection. Small fetches stay cheap, and several overlap on the disk.
    const GROUP: usize = 16;
    const CONNECTIONS: usize = 4;
    block_on(interrupt, async move {
        let is_chosen = |&index: &i32| index as usize * count % target.partitions < count;
        for leader in &target.leaders {
            let chosen: Vec<_> = leader.partitions.iter().copied().filter(is_chosen).collect();
            for wave in chosen.chunks(GROUP * CONNECTIONS) {
                try_join_all(wave.chunks(wave.len().div_ceil(CONNECTIONS)).map(async |group| {
                    let mut consumer = Consumer::connect(&target, leader, group, &digests, acked)?;
                    consumer.finish(&digests, |_| ()).await
                }))
                .await?;
            }
        }
        Ok(())
    })
}

/// Each consumer reads every partition, so it has a connection to every leader.
fn open_consumers<'a>(
    target: &'a Target,
    count: usize,
    digests: &[Digest],
    acked: bool,
) -> Result<Vec<Consumer<'a>>> {
    let leaders = (0..count).flat_map(|_| &target.leaders);
    leaders.map(|it| Consumer::connect(target, it, &it.partitions, digests, acked)).collect()
}

pub fn block_on<T: 'static>(
    interrupt: &Interrupt,
    work: impl Future<Output = Result<T>> + 'static,
) -> Result<T> {
    let (runtime, _) = Runtime::new(RUNTIME_MEMORY, None)?;
    let interrupt = interrupt.clone();
    runtime.run(or(work, async move {
        loop {
            interrupt.check()?;
            sleep(TICK).await;
        }
    }))
}

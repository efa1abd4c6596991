//! One seed's cluster, as someone sees it who can look into every node.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::book::{self, Book};
use super::ledger::Ledger;
use super::node::{Node, Services};
use crate::base::types::{Error, NodeId, PartitionId, Refusal, Result, ShardId, is_internal};
use crate::cluster::controller::{Assignment, Image};
use crate::cluster::node::Cluster;
use crate::cluster::peer::simulated::Switch;
use crate::runtime::io;
use crate::runtime::io::simulated::{Host, Hosts, Time};
use crate::storage::log::Partition;
use crate::testing::simulation::pick;
use crate::testing::simulation::world::Tally;

/// Whatever must happen once faults have stopped has this long.
const RECOVERY: Duration = Duration::from_secs(40);
/// How long a client waits for a node.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct World {
    pub hosts: Rc<Hosts>,
    pub switch: Switch,
    pub nodes: Vec<Node>,
    /// Of each node, if that is not left to chance.
    pub shards: Option<usize>,
    pub random: RefCell<Rng>,
    pub ledgers: RefCell<BTreeMap<PartitionId, Ledger>>,
    pub book: RefCell<Book>,
    /// Set when clients are to end their work.
    pub closing: Cell<bool>,
    pub next_producer: Cell<u32>,
    /// That of the nodes that start from now on.
    pub session: Cell<Duration>,
    /// Until then, a change of the voters that an operator has asked for may still take effect.
    pub voters_settle: Cell<Option<Instant>>,
    latest: RefCell<Arc<Image>>,
    tally: RefCell<Tally>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub nodes: usize,
    pub shards: usize,
    pub drives: usize,
}

impl World {
    /// Runs `story`, which is to start the nodes.
    pub fn run(
        seed: u64,
        shape: Option<Shape>,
        story: impl AsyncFnOnce(&Rc<World>) + 'static,
    ) -> Tally {
        let (mut random, hosts) = (Rng::with_seed(seed), Rc::new(Hosts::default()));
        let count = shape.map_or(pick(&mut random, [3, 3, 4, 5]), |shape| shape.nodes);
        let node = |index| Node {
            id: NodeId(index as i32),
            drives: shape.map_or(pick(&mut random, [1, 1, 2]), |shape| shape.drives),
            host: new_host(&hosts, index, &mut random).into(),
            process: RefCell::default(),
            starts: Cell::new(0),
            broken: Cell::new(false),
            cramped: Cell::new(false),
            backups: RefCell::default(),
        };
        let (ledgers, book, closing, next_producer, latest, tally) = Default::default();
        let world = Rc::new(World {
            nodes: (0..count).map(node).collect(),
            switch: Switch::new(hosts.time.clone(), random.u64(..)),
            shards: shape.map(|shape| shape.shards),
            hosts: hosts.clone(),
            random: random.fork().into(),
            ledgers,
            book,
            closing,
            next_producer,
            latest,
            tally,
            session: Cell::new(super::node::SESSION),

            voters_settle: Cell::new(None),
        });
        let _tracing = std::env::var("TRACE").ok().map(|level| trace(&level, &hosts.time));
        let shared = world.clone();
        hosts.run(random.u64(..), async move {
            io::spawn(shared.clone().supervise());
            story(&shared).await
        });
        world.count("seeds", 1);
        world.count("frames", world.switch.state().frames);
        world.count("turns", hosts.turns.get());
        world.count("simulated seconds", hosts.time.elapsed().as_secs());
        world.tally.take()
    }

    /// Starts a process that has ended again, as a service manager would.
    async fn supervise(self: Rc<Self>) {
        loop {
            io::sleep(Duration::from_millis(200)).await;
            for node in &self.nodes {
                // A drive that had no room for the start stays offline until the next.
                let is_offline = |it: Arc<Cluster>| {
                    it.node.volumes().iter().any(|it| it.check_online().is_err())
                };
                let has_room = node.cramped.get() && !node.host().machine.is_small();
                if has_room && !node.broken.get() && node.cluster().is_some_and(is_offline) {
                    node.kill();
                    self.start(node);
                }
                let exit = node.process.borrow().as_ref().and_then(|(_, run)| run.exit.take());
                let Some(exit) = exit else { continue };
                tracing::info!("node {} has ended with {exit:?}", node.id);
                let is_excused = node.broken.get() || node.cramped.get() || node.is_leaving();
                node.kill();
                match exit {
                    Err(error) if error.refusal() == Some(Refusal::Removed) => {
                        self.count("exits of removed nodes", 1);
                        continue;
                    }
                    // An operator does as these two messages say.
                    Err(error) if error.to_string().contains("with an empty directory") => {
                        self.count("refused copies of a lone broker", 1);
                        self.wipe(node);
                    }
                    Err(error) if error.to_string().contains("an old copy; start it again") => {}
                    Err(error) => assert!(is_excused, "node {} has stopped: {error}", node.id),
                    Ok(()) => {}
                }
                self.start(node);
            }
        }
    }

    pub fn count(&self, what: &'static str, count: u64) {
        *self.tally.borrow_mut().entry(what).or_default() += count;
    }

    pub fn counted(&self, what: &str) -> u64 {
        self.tally.borrow().get(what).copied().unwrap_or(0)
    }

    pub fn choose<T: Copy, const N: usize>(&self, choices: [T; N]) -> T {
        pick(&mut self.random.borrow_mut(), choices)
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    pub fn any_node(&self) -> &Node {
        &self.nodes[self.below(self.nodes.len())]
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// Sleeps for up to `millis`.
    pub async fn rest(&self, millis: usize) {
        io::sleep(Duration::from_micros(1 + self.below(millis * 1000) as u64)).await;
    }

    /// The latest that any node has been seen to have.
    pub fn image(&self) -> Arc<Image> {
        let latest = &mut *self.latest.borrow_mut();
        for image in self.nodes.iter().filter_map(Node::cluster).map(|cluster| cluster.image()) {
            if image.revision > latest.revision {
                *latest = image;
            }
        }
        latest.clone()
    }

    /// For a cluster that goes on from an earlier state.
    pub fn forget_images(&self) {
        self.latest.take();
    }

    pub fn any_partition(&self) -> Option<(PartitionId, Assignment)> {
        let image = self.image();
        let chosen = self.below(image.assignments().count().max(1));
        image.assignments().nth(chosen).map(|(id, assignment)| (id, assignment.clone()))
    }

    /// Whether a ledger follows the partition. The others are for transactions and tables.
    pub fn has_ledger(&self, id: PartitionId) -> bool {
        let name = self.image().topics.get(&id.topic).map(|topic| topic.name.clone());
        name.is_none_or(|name| {
            !is_internal(&name)
                && name != super::counters::TOPIC
                && !book::TOPICS.contains(&name.as_str())
        })
    }

    /// Runs `task` on the node, as a client's request. It may still run after a time-out.
    pub async fn ask_node<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        node: &Node,
        task: impl FnOnce(Arc<Services>) -> F + Send + 'static,
    ) -> Option<T> {
        let (engine, services) = (node.cluster()?.node.clone(), node.services()?);
        let call =
            engine.mailbox(ShardId(0)).call(move |_| async move { Ok(task(services).await) });
        io::timeout_at(io::now() + 2 * PATIENCE, call).await?.ok()
    }

    /// Runs `task` on the shard that has the node's replica. It may still run after a time-out.
    pub async fn visit<T: Send + 'static>(
        &self,
        node: &Node,
        id: PartitionId,
        task: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = node.cluster().ok_or(Error::Closed)?.node.clone();
        let owner = engine.routes.load().placement(id)?.shard;
        let call = engine
            .mailbox(owner)
            .call(move |shard| async move { task(shard.partition(id)?).await });
        io::timeout_at(io::now() + PATIENCE, call).await.unwrap_or(Err(Error::Closed))
    }

    /// Waits until `check` has no complaint, and fails the test with the last if
    /// that takes too long.
    pub async fn until<T>(&self, mut check: impl AsyncFnMut() -> Result<T, String>) -> T {
        let deadline = io::now() + RECOVERY;
        loop {
            match check().await {
                Ok(value) => return value,
                Err(complaint) => assert!(io::now() < deadline, "{complaint}\n{}", self.describe()),
            }
            io::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until every node is ready, and every partition has a leader and all
    /// its replicas in sync.
    pub async fn until_calm(&self) {
        self.until(async || self.check_calm()).await;
    }

    pub fn check_calm(&self) -> Result<(), String> {
        let image = self.image();
        for node in &self.nodes {
            let cluster = node.cluster().filter(|_| !node.is_leaving());
            let cluster = cluster.ok_or_else(|| format!("node {} is not running", node.id))?;
            if let Some(problem) = cluster.problem() {
                return Err(format!("node {} is not ready: {problem}", node.id));
            }
            if cluster.image().revision < image.revision || !image.is_live(node.id) {
                return Err(format!("node {} is behind or fenced", node.id));
            }
            assert_eq!(cluster.image(), image, "node {} has another image", node.id);
        }
        let is_whole = |it: &Assignment| {
            it.leader.is_some()
                && it.in_sync.len() == it.replicas.len()
                && it.reassignment.is_none()
                && it.unproven.is_empty()
        };
        let unwell = image.assignments().find(|(_, it)| !is_whole(it));
        unwell.map_or(Ok(()), |(id, it)| Err(format!("{id:?} is not whole: {it:?}")))
    }

    fn describe(&self) -> String {
        let image = self.image();
        let nodes = self.nodes.iter().map(|node| {
            let state = node.cluster().map(|it| (it.image().revision, it.problem()));
            format!("node {}: live {}, {state:?}\n", node.id, image.is_live(node.id))
        });
        let partitions = image
            .assignments()
            .map(|(id, it)| format!("{}-{}: {it:?}\n", image.topics[&id.topic].name, id.index));
        nodes.chain(partitions).collect()
    }
}

/// With a clock that is up to 2% fast or slow, and up to a minute wrong.
pub fn new_host(hosts: &Hosts, number: usize, random: &mut Rng) -> Rc<Host> {
    let host = hosts.add(number, random.u64(..), 0.98 + 0.04 * random.f64());
    host.skew.set(random.i64(-60_000..60_000));
    host
}

struct Stamp(Time);

impl FormatTime for Stamp {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "{:9.4} host {}", self.0.elapsed().as_secs_f64(), self.0.running())
    }
}

fn trace(level: &str, time: &Time) -> tracing::subscriber::DefaultGuard {
    let level: tracing::Level = level.parse().expect("TRACE is a level, such as info");
    let logger = tracing_subscriber::fmt().with_ansi(false).with_test_writer();
    tracing::subscriber::set_default(
        logger.with_max_level(level).with_timer(Stamp(time.clone())).finish(),
    )
}

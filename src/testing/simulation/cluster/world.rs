//! One seed's cluster and its topics, with access to the inside of every node.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::history::History;
use super::node::{Node, SESSION, Services};
use super::transaction_history::TransactionHistory;
use crate::base::types::{Error, NodeId, Offset, PartitionId, Result, ShardId, is_internal};
use crate::broker::tier::store::simulated::SimulatedStore;
use crate::cluster::controller::{Assignment, Image};
use crate::cluster::peer::simulated::Switch;
use crate::runtime::io;
use crate::runtime::io::simulated::{Host, Hosts};
use crate::storage::log::Partition;
use crate::testing::seeds::{Tally, pick};
use crate::testing::simulation::compacted::SETTINGS;

/// The time-out for anything that must happen once faults have stopped.
const RECOVERY: Duration = Duration::from_secs(40);
/// How long a client waits for a node.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The table that holds a counter.
pub const COUNTED: &str = "counted";
/// The topics that transactions write to. The first is a table, and the second is compacted.
pub const TRANSACTIONAL: [&str; 2] = ["booked", "balances"];
/// The topic that share groups read, and the one for their dead letters.
pub const QUEUED: [&str; 2] = ["jobs", "dlq.jobs"];
const TABLE: (&str, &str) = ("corelog.table", "true");

pub type Settings = &'static [(&'static str, &'static str)];

pub const TOPICS: [(&str, u32, Settings); 9] = [
    ("plain", 2, &[("segment.bytes", "30000")]),
    ("expiring", 1, &[("segment.bytes", "8000"), ("retention.bytes", "16000")]),
    ("compacted", 1, &SETTINGS),
    ("passing", 1, &[]),
    (COUNTED, 1, &[TABLE, ("cleanup.policy", "compact"), ("segment.bytes", "2000")]),
    (TRANSACTIONAL[0], 3, &[("segment.bytes", "8000"), TABLE]),
    (TRANSACTIONAL[1], 1, &SETTINGS),
    (QUEUED[0], 1, &[("segment.bytes", "8000")]),
    (QUEUED[1], 1, &[("errors.deadletterqueue.group.enable", "true")]),
];

#[derive(Default)]
pub struct World {
    pub hosts: Rc<Hosts>,
    pub switch: Switch,
    pub nodes: Vec<Node>,
    /// Set before any node starts, if the cluster has an object tier.
    pub store: OnceCell<SimulatedStore>,
    /// Of each node, if that is not left to chance.
    pub shards: Option<usize>,
    pub random: RefCell<Rng>,
    pub histories: RefCell<BTreeMap<PartitionId, History>>,
    pub transactions: RefCell<TransactionHistory>,
    /// Set when clients are to end their work.
    pub closing: Cell<bool>,
    pub next_producer: Cell<u32>,
    /// The session time-out of the nodes that start from now on.
    pub session: Cell<Duration>,
    /// Until then, a change of the voters that an operator has asked for may still take effect.
    pub voters_settle: Cell<Option<Instant>>,
    latest: RefCell<Arc<Image>>,
    pub tally: RefCell<Tally>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub nodes: usize,
    pub shards: usize,
    pub drives: usize,
}

impl World {
    pub fn new(hosts: &Rc<Hosts>, shape: Option<Shape>, random: &mut Rng) -> World {
        let count = shape.map_or(pick(random, [3, 3, 4, 5]), |shape| shape.nodes);
        let node = |index| {
            let drives = shape.map_or(pick(random, [1, 1, 2]), |shape| shape.drives);
            Node::new(NodeId(index as i32), drives, new_host(hosts, index, random))
        };
        World {
            nodes: (0..count).map(node).collect(),
            switch: Switch::new(hosts.time.clone(), random.u64(..)),
            shards: shape.map(|shape| shape.shards),
            hosts: hosts.clone(),
            random: random.fork().into(),
            session: Cell::new(SESSION),
            ..World::default()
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

    pub fn shuffled_ids(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.nodes.iter().map(|node| node.id).collect();
        self.random.borrow_mut().shuffle(&mut nodes);
        nodes
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// Sleeps for a random time of up to `millis`.
    pub async fn idle(&self, millis: usize) {
        io::sleep(Duration::from_micros(1 + self.below(millis * 1000) as u64)).await;
    }

    /// The latest metadata image that any node has had.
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
    pub fn forget_history(&self) {
        self.histories.take();
        self.latest.take();
    }

    /// The partition must exist.
    pub fn assignment(&self, id: PartitionId) -> Assignment {
        self.image().assignment(id).unwrap().clone()
    }

    pub fn any_partition(&self) -> Option<(PartitionId, Assignment)> {
        let image = self.image();
        let chosen = self.below(image.assignments().count().max(1));
        image.assignments().nth(chosen).map(|(id, assignment)| (id, assignment.clone()))
    }

    /// Whether a history follows the partition. The others are for transactions, tables and
    /// queues.
    pub fn has_history(&self, id: PartitionId) -> bool {
        let name = self.image().topics.get(&id.topic).map(|topic| topic.name.clone());
        name.is_none_or(|it| {
            !is_internal(&it)
                && it != COUNTED
                && ![TRANSACTIONAL, QUEUED].as_flattened().contains(&&*it)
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
        io::timeout_at(io::now() + 2 * TIMEOUT, call).await?.ok()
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
        io::timeout_at(io::now() + TIMEOUT, call).await.unwrap_or(Err(Error::Closed))
    }

    /// Waits until `check` succeeds. After a time-out, fails the test with its last error.
    pub async fn until<T, E: Display>(&self, mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
        let deadline = io::now() + RECOVERY;
        loop {
            match check().await {
                Ok(value) => return value,
                Err(failure) => assert!(io::now() < deadline, "{failure}\n{}", self.describe()),
            }
            io::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn until_true(&self, what: &str, mut is_so: impl FnMut() -> bool) {
        self.until(async || is_so().then_some(()).ok_or(format!("expected that {what}"))).await
    }

    /// Waits until every node is ready, and every partition has a leader and all replicas in sync.
    pub async fn until_healthy(&self) {
        self.until(async || self.check_healthy()).await;
    }

    pub fn check_healthy(&self) -> Result<(), String> {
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
        let degraded = image.assignments().find(|(_, it)| !is_whole(it));
        degraded.map_or(Ok(()), |(id, it)| Err(format!("{id:?} is not whole: {it:?}")))
    }

    /// The node that is in control of the quorum, and its term.
    pub async fn controller(&self) -> Option<(NodeId, u64)> {
        for node in &self.nodes {
            if let Some(term) = node.inspect(|quorum| quorum.term_in_control()).await.flatten() {
                return Some((node.id, term));
            }
        }
        None
    }

    /// Waits for a controller whose node and term are as `wanted`, and returns the term.
    pub async fn until_controller(&self, wanted: impl Fn(NodeId, u64) -> bool) -> u64 {
        self.until(async || match self.controller().await {
            Some((node, term)) if wanted(node, term) => Ok(term),
            other => Err(format!("the controller and its term are {other:?}")),
        })
        .await
    }

    pub fn first_of(&self, topic: &str) -> PartitionId {
        let image = self.image();
        let topic = image.topics.values().find(|it| it.name == topic).unwrap().id;
        PartitionId { topic, index: 0 }
    }

    pub async fn look<T: Send + 'static>(
        &self,
        node: &Node,
        id: PartitionId,
        look: fn(&Partition) -> T,
    ) -> T {
        let look = async move |partition: Rc<Partition>| Ok(look(&partition));
        self.until(async || self.visit(node, id, look).await).await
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

/// The offset before which compaction has removed tombstones.
pub fn swept(partition: &Partition) -> Offset {
    partition.segments.state().history.rewrites.swept
}

/// With a clock that is up to 2% fast or slow, and up to a minute wrong.
pub fn new_host(hosts: &Hosts, number: usize, random: &mut Rng) -> Rc<Host> {
    let host = hosts.add(number, random.u64(..), 0.98 + 0.04 * random.f64());
    host.skew.set(random.i64(-60_000..60_000));
    host
}

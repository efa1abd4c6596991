//! This node as a member of a cluster.
//!
//! An [`Agent`] on a thread of its own finds the cluster, takes part in the quorum, is the
//! controller when it leads that, sends heartbeats, and keeps the engine's topics as the image has
//! them. The shards see only its [`View`], and never wait for it on the path of a record.

mod admin;
mod asking;
mod catalog;
mod desk;
mod door;
mod formation;
#[cfg(test)]
mod forms;
mod health;
mod mirror;
mod observing;
mod relay;
mod rescue;
mod session;
mod witness;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::try_join;
use tokio::sync::{SetOnce, mpsc, watch};

pub use catalog::{Catalog, Replicas};

pub use formation::Membership;
pub use relay::{Answers, Service};
pub use rescue::{Rescue, set_aside_node};

use crate::controller::{Image, Timing};
use crate::engine::{Engine, Node};
use crate::io;
use crate::peer::{Caller, Dialer, Lineage, Lines, Network, Parked, Purpose};
use crate::quorum::Quorum;
use crate::replication::{self, Throttle, View};
use crate::shard::{self, Inbox, Mailbox, Thread};
use crate::types::{Error, NodeId, Result, ShardId};

/// Reports that wait for the controller. More are dropped, and made again later.
const MAX_REPORTS: usize = 65_536;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub node: NodeId,
    /// Where other nodes reach this one.
    pub address: String,
    /// The nodes that found the cluster together, or through which a later one finds it.
    pub peers: BTreeMap<NodeId, String>,
    pub listeners: Vec<(String, String, u16)>,
    pub rack: Option<String>,
    pub timing: Timing,
    pub max_lag: Duration,
    /// In bytes a second, for replicas that a reassignment adds.
    pub reassignment_rate: u64,
}

/// The way to the cluster, from any thread.
pub struct Cluster {
    pub config: Config,
    pub node: Arc<Node>,
    view: watch::Sender<View>,
    /// The revision up to which the engine has the image's topics.
    mirrored: watch::Sender<u64>,
    lineage: OnceLock<Lineage>,
    /// Why the node is not ready to serve, if it is not.
    problem: watch::Sender<Option<String>>,
    /// Why the node cannot be a member, and must stop.
    rejection: SetOnce<Error>,
    throttle: Arc<Throttle>,
    pub observed: observing::Observed,
    services: [OnceLock<Weak<dyn Answers>>; relay::SERVICES],
    agent: Mailbox<Agent>,
}

/// The state of the agent's thread.
struct Agent {
    cluster: Arc<Cluster>,
    dialer: RefCell<Dialer>,
    /// These are set once the node has found its cluster.
    quorum: OnceCell<Quorum>,
    controller: OnceCell<Caller>,
    lines: OnceCell<Lines>,
    doors: OnceCell<Vec<mpsc::Sender<Parked>>>,
    desk: desk::Desk,
    /// Where the controller is said to be.
    hint: RefCell<Option<String>>,
}

impl Cluster {
    /// Returns at once. The node serves when it has found the others.
    pub fn start(
        config: Config,
        engine: &Engine,
        network: Arc<dyn Network>,
    ) -> Result<(Arc<Cluster>, Thread)> {
        let (cluster, inbox) = Cluster::new(config, engine);
        let (shared, id) = (cluster.clone(), ShardId(engine.node.ports.len()));
        let own_cluster = engine.cluster;
        let agent = move || Agent::start(shared, network, own_cluster);
        Ok((cluster, Thread::start(id, None, 0, Duration::ZERO, inbox, agent)?))
    }

    /// Starts a node whose agent is a task of the calling thread's simulated runtime.
    #[cfg(test)]
    pub fn simulate(config: Config, engine: &Engine, network: Arc<dyn Network>) -> Arc<Cluster> {
        let (cluster, mut inbox) = Cluster::new(config, engine);
        let agent = Agent::start(cluster.clone(), network, engine.cluster);
        io::spawn(async move { inbox.serve(&agent).await });
        cluster
    }

    /// Looks at the node's part in the quorum, if it has one.
    #[cfg(test)]
    pub async fn inspect<T: Send + 'static>(&self, look: fn(&Quorum) -> T) -> Option<T> {
        let look = async move |agent: Rc<Agent>| Ok(agent.quorum.get().map(look));
        self.agent.call(look).await.ok().flatten()
    }

    /// Whether the node answers `request` as the controller, be it with a refusal.
    #[cfg(test)]
    pub async fn serves(&self, request: crate::controller::Request) -> bool {
        let serve = async move |agent: Rc<Agent>| Ok(agent.serve_request(request).await);
        !matches!(self.agent.call(serve).await.unwrap(), desk::Answer::Elsewhere(_))
    }

    fn new(config: Config, engine: &Engine) -> (Arc<Cluster>, Inbox<Agent>) {
        let (agent, inbox) = shard::mailbox();
        let cluster = Cluster {
            throttle: Arc::new(Throttle::new(config.reassignment_rate)),
            problem: watch::Sender::new(Some("it is looking for the other nodes".into())),
            node: engine.node.clone(),
            view: watch::Sender::default(),
            mirrored: watch::Sender::new(0),
            lineage: OnceLock::new(),
            rejection: SetOnce::new(),
            observed: Default::default(),
            services: Default::default(),
            config,
            agent,
        };
        (Arc::new(cluster), inbox)
    }

    /// It is empty until the node has joined.
    pub fn image(&self) -> Arc<Image> {
        self.view.borrow().image.clone()
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.lineage.get().copied()
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().clone()
    }

    /// Waits, for `patience` at most, until this run of the node has registered
    /// and knows the topics.
    pub async fn joined(&self, patience: Duration) -> bool {
        let mut mirrored = self.mirrored.subscribe();
        io::timeout_at(io::now() + patience, mirrored.wait_for(|revision| *revision > 0))
            .await
            .is_some()
    }

    /// Waits until the node cannot go on as a member, and tells why.
    pub async fn failure(&self) -> Error {
        futures_lite::future::or(
            async { self.rejection.wait().await.clone() },
            self.agent.stopped(),
        )
        .await
    }

    /// Hands over all that the node leads, if the controller can be reached in time.
    pub async fn leave(&self) -> Result<()> {
        self.agent.call(Agent::leave).await
    }

    /// Ends the agent's thread.
    pub async fn stop(&self) {
        self.agent.stop().await;
    }
}

impl Agent {
    fn start(
        cluster: Arc<Cluster>,
        network: Arc<dyn Network>,
        own_cluster: uuid::Uuid,
    ) -> Rc<Agent> {
        let dialer =
            Dialer { network, node: cluster.config.node, lineage: None, incarnation: 0 }.into();
        let agent = Rc::new(Agent {
            cluster,
            dialer,
            quorum: OnceCell::new(),
            controller: OnceCell::new(),
            lines: OnceCell::new(),
            doors: OnceCell::new(),
            desk: desk::Desk::default(),
            hint: RefCell::new(None),
        });
        io::spawn(agent.clone().open_door());
        let running = agent.clone();
        io::spawn(async move {
            if let Err(error) = running.clone().run(own_cluster).await {
                let _ = running.cluster.rejection.set(error);
            }
        });
        agent
    }

    async fn run(self: Rc<Self>, own_cluster: uuid::Uuid) -> Result<()> {
        let (cluster, (shelf, identity)) = (&self.cluster, self.find_cluster(own_cluster).await?);
        self.dialer.borrow_mut().lineage = Some(*cluster.lineage.get_or_init(|| identity.lineage));
        let dialer = self.dialer.borrow().clone();
        let quorum = Quorum::open(shelf.clone(), identity.seat, dialer.clone()).await?;
        if !identity.founders.is_empty() {
            quorum.found(&cluster.config.address).await?;
        }
        self.quorum.get_or_init(|| quorum);
        self.controller.get_or_init(|| Caller::new(dialer.clone(), Purpose::Controller));
        self.lines.get_or_init(|| Lines::new(dialer.clone()));

        let (reports, outgoing) = mpsc::channel(MAX_REPORTS);
        let (max_lag, throttle) = (cluster.config.max_lag, cluster.throttle.clone());
        let context =
            replication::Context { dialer, view: cluster.views(), reports, max_lag, throttle };
        let mut doors = Vec::new();
        for shard in cluster.node.shards() {
            let ((door, leaders), context) = (mpsc::channel(1024), context.clone());
            cluster
                .node
                .mailbox(shard)
                .send(|shard| replication::start(shard.clone(), context, leaders))
                .await?;
            doors.push(door);
        }
        self.doors.get_or_init(|| doors);

        io::spawn(self.clone().control());
        io::spawn(self.clone().keep_seats());
        io::spawn(self.clone().observe());
        let member = async {
            let incarnation = self.register(&shelf, identity).await?;
            io::spawn(self.clone().publish_images(incarnation));
            io::spawn(self.clone().mirror(incarnation));
            io::spawn(self.clone().forward_reports(incarnation, outgoing));
            io::spawn(self.clone().watch_health(context.reports));
            self.send_heartbeats(incarnation).await
        };
        try_join(member, self.watch_for_rebuilds()).await.map(drop)
    }

    fn quorum(&self) -> &Quorum {
        self.quorum.get().expect("the node has found its cluster")
    }

    /// Logs a problem when it first arises.
    fn set_problem(&self, problem: Option<String>) {
        match (self.cluster.problem.send_replace(problem.clone()), problem) {
            (before, Some(problem)) if before.as_ref() != Some(&problem) => {
                tracing::info!("not ready: {problem}")
            }
            (Some(_), None) => {
                tracing::info!("in the cluster as node {}, and caught up", self.cluster.config.node)
            }
            _ => {}
        }
    }
}

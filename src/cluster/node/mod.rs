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
mod inquiry;
mod membership;
mod mirror;
mod observing;
mod only_voter;
mod relay;
mod session;
mod set_aside;
mod surplus;
mod vacating;
mod witness;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_lite::future;
use futures_util::future::{join3, try_join};
use tokio::sync::{SetOnce, mpsc, watch};

pub use catalog::{Catalog, Replicas};

pub use inquiry::Inquiry;
pub use membership::Membership;
pub use relay::{Answers, Service};
pub use set_aside::{is_half_set_aside, keep_aside, lock_stopped, set_aside_node};
pub use witness::{Testimony, TopicTestimony, describe as describe_damage};

use crate::base::types::{Error, NodeId, Refusal, Result, ShardId};
use crate::cluster::controller::{Image, Report, Timing};
use crate::cluster::peer::{Caller, Dialer, Lineage, Lines, Network, Parked, Purpose};
use crate::cluster::quorum::{Quorum, Timeouts};
use crate::cluster::replication::{self, Throttle, View};
use crate::runtime::io;
use crate::runtime::shard::{self, Inbox, Mailbox, Thread};
use crate::storage::engine::{Engine, Node};
use membership::MemberFile;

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

impl Config {
    /// For one call to another node with its dial, or for one commit.
    fn call_timeout(&self) -> Duration {
        Timeouts::new(self.timing.session).call
    }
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
    quorum: Latest,
    controller: OnceCell<Caller>,
    lines: OnceCell<Lines>,
    doors: OnceCell<Vec<mpsc::Sender<Parked>>>,
    desk: desk::Desk,
    /// Where the controller is said to be.
    hint: RefCell<Option<String>>,
}

/// The node's part in the quorum. A node whose files are stale closes it, and opens another.
#[derive(Default)]
struct Latest(RefCell<Option<Rc<Quorum>>>);

impl Latest {
    fn get(&self) -> Option<Rc<Quorum>> {
        self.0.borrow().clone()
    }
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
        let look = async move |agent: Rc<Agent>| Ok(agent.quorum.get().map(|it| look(&it)));
        self.agent.call(look).await.ok().flatten()
    }

    /// Whether the node answers `request` as the controller, be it with a refusal.
    #[cfg(test)]
    pub async fn serves(&self, request: crate::cluster::controller::Request) -> bool {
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
        future::or(async { self.rejection.wait().await.clone() }, self.agent.stopped()).await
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
            quorum: Latest::default(),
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
        let (cluster, file) = (&self.cluster, self.find_cluster(own_cluster).await?);
        self.dialer.borrow_mut().lineage =
            Some(*cluster.lineage.get_or_init(|| file.get().lineage));
        let dialer = self.dialer.borrow().clone();
        self.remove_unfinished_copies().await;
        io::spawn(self.clone().count_surplus());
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

        let member = async {
            let Err(error) = self.take_part(&file, context.reports, outgoing).await;
            if error.refusal() == Some(Refusal::Removed) {
                file.change(|identity| identity.removed = true).await?;
                return Err::<(), _>(self.removal());
            }
            Err(error)
        };
        try_join(member, self.watch_for_rebuilds()).await.map(drop)
    }

    /// Opens the quorum and registers, again on a new seat if its files turn out to be stale.
    async fn take_part(
        self: &Rc<Self>,
        file: &MemberFile,
        reports: mpsc::Sender<Report>,
        outgoing: mpsc::Receiver<Report>,
    ) -> Result<std::convert::Infallible> {
        let mut channel = Some((reports, outgoing));
        loop {
            if file.get().stale {
                self.vacate_stale(file).await?;
            }
            let quorum = self.open_quorum(file).await?;
            let member = async {
                quorum.until_checked().await;
                let incarnation = self.register(file).await?;
                let (reports, outgoing) = channel.take().expect("a run registers once");
                io::spawn(self.clone().publish_images(incarnation));
                io::spawn(self.clone().mirror(incarnation));
                io::spawn(self.clone().forward_reports(incarnation, outgoing));
                io::spawn(self.clone().watch_health(reports));
                future::or(self.send_heartbeats(file, incarnation), self.advance_stamp(file)).await
            };
            let control = async {
                join3(self.clone().control(), self.clone().keep_seats(), self.clone().observe())
                    .await;
                future::pending().await
            };
            let vote = async {
                self.prepare_to_stand(&quorum, file).await?;
                let run = async { Ok(quorum.run().await) };
                future::or(run, self.doubt_while_alone(&quorum)).await.map(|never| match never {})
            };
            let stale = future::or(async { Ok(quorum.until_stale().await) }, vote);
            let member = async { member.await.map(|never| match never {}) };
            let evidence: String = future::or(stale, future::or(member, control)).await?;
            quorum.close().await;
            self.desk.close();
            tracing::warn!("{}: {evidence}", vacating::OLD_COPY);
            file.change(|identity| identity.stale = true).await?;
            if channel.is_none() {
                let message =
                    "this node's files are an old copy; start it again, and it catches up";
                return Err(Refusal::Invalid.because(message).into());
            }
        }
    }

    async fn open_quorum(&self, file: &MemberFile) -> Result<Rc<Quorum>> {
        let (config, identity, dialer) =
            (&self.cluster.config, file.get(), self.dialer.borrow().clone());
        let (listed, session) = (config.peers.clone(), config.timing.session);
        let quorum =
            Rc::new(Quorum::open(&file.shelf, identity.age(), dialer, listed, session).await?);

        self.quorum.0.replace(Some(quorum.clone()));
        Ok(quorum)
    }

    fn quorum(&self) -> Rc<Quorum> {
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

//! What connections share: the [`Broker`] for the whole node, and a [`Core`] for each shard.
//!
//! All that a client can make the broker hold has a limit here: connections, memory, CPU time,
//! bandwidth and log lines. Nothing here reads a socket or refers to a single connection.

mod audit;
mod caller;
pub mod fairness;
mod handshake_thread;
mod memory;
mod permits;
mod quotas;
mod scripts;
mod share_sessions;
mod side_thread;
pub mod tables;
mod warnings;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::sync::{Mutex, Semaphore};

use crate::base::metrics::{Metrics, Sample, Wait};
use crate::base::types::{Refusal, Result, ShardId, TopicConfig, TopicSettings};
use crate::broker::coordinator::Coordinator;
use crate::broker::group::{self, Groups};
use crate::broker::queue::Queues;
use crate::broker::tier::Tier;
use crate::broker::transaction::Transactions;
use crate::cluster::node::Catalog;
use crate::runtime::io;
use crate::runtime::io::cpu_clock::CpuClock;
use crate::settings::Settings;
use crate::storage::engine::{Engine, Node, Shard};
use fairness::Fairness;
use memory::Memory;
use permits::ConnectionLimits;
use quotas::Quotas;
use scripts::Scripts;
use tables::Tables;

pub use audit::{AuditLog, Via};
pub use caller::{ANONYMOUS, Caller, host};
pub use handshake_thread::HandshakeThread;
pub use memory::{ALLOWANCE, Lease, Pool, Reservation, SHARED_BUFFER};
pub use permits::ConnectionPermit;
pub use quotas::Meter;
pub use share_sessions::{Part, SessionKey, ShareSessions, Step};
pub use warnings::Warnings;

/// The parts of `--memory` that all fetch sessions may take, and again all share sessions, and by
/// default all groups and all transactional ids.
const SESSIONS_PART: u64 = 20;
const GROUPS_PART: u64 = 10;
const TRANSACTIONS_PART: u64 = 10;
/// The part for the queues that this node runs.
const QUEUES_PART: u64 = 8;

pub struct Broker {
    pub settings: Settings,
    pub node: Arc<Node>,
    pub catalog: Catalog,
    own_cluster: uuid::Uuid,
    pub io_backend: io::IoBackend,
    pub groups: Arc<Coordinator<Groups>>,
    pub transactions: Arc<Transactions>,
    pub queues: Arc<Queues>,
    pub tier: Option<Arc<Tier>>,
    pub share_sessions: ShareSessions,
    pub tables: Arc<Tables>,
    pub scripts: Scripts,
    pub handshake_thread: HandshakeThread,
    pub audit: Option<Arc<AuditLog>>,
    pub quotas: Quotas,
    /// Each shard sets its own when it starts serving.
    pub cpu_clocks: Vec<OnceLock<CpuClock>>,
    /// Held from checking a change of placement until it is made.
    pub placing: Mutex<()>,
    /// Held from checking the memory for new partitions until they are created.
    pub growing: Mutex<()>,
    pub connection_limits: Arc<ConnectionLimits>,
    pub session_slots: Arc<Semaphore>,
    pub session_bytes: Arc<Semaphore>,
    /// For each shard. Every connection there holds a clone, so the owners count them.
    pub connection_tokens: Vec<Arc<()>>,
}

impl Broker {
    pub fn new(
        settings: Settings,
        handshake_thread: HandshakeThread,
        audit: Option<Arc<AuditLog>>,
        engine: &Engine,
        catalog: Catalog,
        tier: Option<Arc<Tier>>,
    ) -> Broker {
        let memory = engine.node.options.memory;
        let group_bytes = settings.groups.max_bytes.unwrap_or(memory / GROUPS_PART) as usize;
        let id_bytes =
            settings.transactions.max_bytes.unwrap_or(memory / TRANSACTIONS_PART) as usize;
        let groups = Arc::new(group::coordinator(catalog.clone(), &settings.groups, group_bytes));
        let transactions =
            Transactions::new(catalog.clone(), groups.clone(), &settings.transactions, id_bytes);
        let queues = Queues::new(
            catalog.clone(),
            groups.clone(),
            settings.groups.clone(),
            (memory / QUEUES_PART) as usize,
            rand::random(),
        );
        let [session_bytes, share_session_bytes] =
            [(); 2].map(|()| Arc::new(Semaphore::new((memory / SESSIONS_PART) as usize)));
        Broker {
            queues,
            tier,
            share_sessions: ShareSessions::new(
                settings.groups.share.max_sessions,
                share_session_bytes,
            ),
            connection_tokens: engine.node.shards().map(|_| Arc::default()).collect(),
            node: engine.node.clone(),
            own_cluster: engine.cluster,
            io_backend: engine.io_backend(),
            cpu_clocks: engine.node.shards().map(|_| OnceLock::new()).collect(),
            transactions,
            groups,
            tables: Tables::new(catalog.clone()),
            scripts: Scripts::default(),
            handshake_thread,
            audit,
            quotas: Quotas::new(),
            catalog,
            growing: Mutex::default(),
            connection_limits: ConnectionLimits::new(&settings, &engine.node.options),
            placing: Mutex::default(),
            session_slots: Arc::new(Semaphore::new(settings.fetch_session_slots)),
            session_bytes,
            settings,
        }
    }

    /// Refuses a change to topics or records on a read replica.
    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        let message = "this broker is a read replica; write to the cluster that fills its store";
        if self.settings.tier.is_read_only {
            Err(Refusal::ReadOnly.because(message).into())
        } else {
            Ok(())
        }
    }

    /// Refuses a topic's settings that ask for an object tier, if the broker has none.
    pub fn check_tier_for(&self, settings: &TopicSettings) -> Result<()> {
        if self.tier.is_some() { Ok(()) } else { TopicConfig::check_untiered(settings) }
    }

    pub fn caller(&self, user: &str, peer: SocketAddr) -> Caller {
        Caller::new(user, peer, &self.settings.security, self.audit.as_ref())
    }

    /// Records a login in the audit log, with the reason if it was refused.
    pub fn audit_login(&self, peer: SocketAddr, user: Option<&str>, refusal: Option<&str>) {
        if let Some(audit) = &self.audit {
            audit.login(peer, user, refusal);
        }
    }

    /// Starts the coordinators now or when their topics appear, so that their timers run, and
    /// markers are sent, before any request.
    pub async fn start_coordinators(&self) -> Result<()> {
        let (groups, transactions) = (self.groups.clone(), self.transactions.clone());
        let queues = self.queues.clone();
        let start = |_: &Rc<Shard>| {
            io::spawn(queues.keep_loaded());
            io::spawn(async move { groups.start_when_topic_exists().await });
            io::spawn(async move { transactions.coordinator.start_when_topic_exists().await });
        };
        self.node.mailbox(ShardId(0)).send(start).await
    }

    /// `None` until a new node has found its cluster.
    pub fn cluster_id(&self) -> Option<String> {
        let id = match self.catalog.cluster() {
            Some(cluster) => cluster.lineage()?.cluster,
            None => self.own_cluster,
        };
        Some(URL_SAFE_NO_PAD.encode(id))
    }

    /// Reads every shard's metrics without sending it a message.
    pub fn samples(&self) -> Vec<Sample> {
        let sample = |shard: ShardId| {
            let port = &self.node.ports[shard.0];
            let cpu_time = self.cpu_clocks[shard.0].get().and_then(|clock| clock.read());
            Sample {
                connections: self.connections(shard) as f64,
                cpu_seconds: cpu_time.unwrap_or_default().as_secs_f64(),
                mailbox_depth: port.mailbox.depth() as f64,
                ..port.metrics.sample()
            }
        };
        let mut samples: Vec<_> = self.node.shards().map(sample).collect();
        for route in self.node.routes.load().sorted() {
            let placed = route.partitions.iter().filter(|place| place.placed);
            placed.for_each(|place| samples[place.shard.0].partitions += 1.0);
        }
        samples
    }

    pub fn cpu(&self, shard: ShardId) -> usize {
        self.node.options.cpus[shard.0].expect("the broker pins every shard")
    }

    pub fn connections(&self, shard: ShardId) -> usize {
        Arc::strong_count(&self.connection_tokens[shard.0]) - 1
    }
}

pub struct Core {
    pub broker: Arc<Broker>,
    pub shard: Rc<Shard>,
    /// The producer ids that this core has reserved and not issued yet.
    pub producer_ids: RefCell<Range<i64>>,
    pub memory: Memory,
    pub fairness: Fairness,
    pub side_thread: side_thread::SideThread,
    warnings: Warnings,
}

impl Core {
    pub fn new(broker: Arc<Broker>, shard: Rc<Shard>) -> Rc<Core> {
        broker.cpu_clocks[shard.id.0].get_or_init(CpuClock::of_this_thread);
        let (producer_ids, fairness, side_thread, warnings) = Default::default();
        let memory = Memory::new(broker.node.options.transit_bytes());
        Rc::new(Core { broker, shard, producer_ids, memory, fairness, side_thread, warnings })
    }

    pub fn node(&self) -> &Node {
        &self.broker.node
    }

    /// Waits until this core can take in `bytes` more of requests.
    pub async fn admit(&self, bytes: usize) -> tokio::sync::OwnedSemaphorePermit {
        let began = io::now();
        let permit = self.node().admit(self.shard.id, bytes).await;
        if io::now() > began {
            self.metrics().append_wait_seconds.record(Wait::Admission, io::now() - began);
        }
        permit
    }

    pub fn metrics(&self) -> &Metrics {
        &self.node().ports[self.shard.id.0].metrics
    }

    /// Runs `task` on `shard`, without a message if that is this core's own.
    pub async fn on<T: Send + 'static, F: Future<Output = Result<T>> + 'static>(
        &self,
        shard: ShardId,
        task: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
    ) -> Result<T> {
        match shard == self.shard.id {
            true => task(self.shard.clone()).await,
            false => self.node().mailbox(shard).call(task).await,
        }
    }

    /// Logs something that a client caused, unless clients are flooding the log.
    pub fn warn(&self, message: std::fmt::Arguments) {
        self.warnings.warn(message);
    }
}

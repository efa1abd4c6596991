//! The broker's state: what all cores see, and what each has for itself.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_lite::future::zip;
use tokio::sync::{Mutex, Semaphore, mpsc};

use super::connection::Arrival;
use super::fairness::Fairness;
use super::login::Lobby;
use super::memory::Memory;
use super::quotas::Quotas;
use super::redis::Cursors;
use super::seats::Seats;
use super::tables::Tables;
use super::warnings::Warnings;
use crate::base::metrics::Metrics;
use crate::base::types::{NodeId, Result, ShardId};
use crate::broker::coordinator::Coordinator;
use crate::broker::group::{self, Groups};
use crate::broker::transaction::Transactions;
use crate::cluster::node::{Catalog, Cluster};
use crate::runtime::io;
use crate::runtime::io::cpu_clock::CpuClock;
use crate::settings::Settings;
use crate::storage::engine::{Engine, Node, Shard};

/// The parts of `--memory` that all fetch sessions may take, and by default all groups and all
/// transactional ids.
const SESSIONS_PART: u64 = 20;
const GROUPS_PART: u64 = 10;
const TRANSACTIONS_PART: u64 = 10;

/// Connections for one core, each with a token that counts it there while it lasts.
pub type Arrivals = mpsc::Receiver<(Arrival, Arc<()>)>;

struct Door {
    arrivals: mpsc::Sender<(Arrival, Arc<()>)>,
    tokens: Arc<()>,
}

pub struct Broker {
    pub settings: Settings,
    pub node: Arc<Node>,
    pub catalog: Catalog,
    own_cluster: uuid::Uuid,
    pub groups: Arc<Coordinator<Groups>>,
    pub transactions: Arc<Transactions>,
    pub tables: Arc<Tables>,
    pub cursors: Cursors,
    pub lobby: Lobby,
    pub quotas: Quotas,
    /// Each shard sets its own when it starts serving.
    pub cpu_clocks: Vec<OnceLock<CpuClock>>,
    /// Held from checking a change of placement until it is made.
    pub placing: Mutex<()>,
    /// Held from checking that there is room for partitions until they are made.
    pub growing: Mutex<()>,
    pub seats: Arc<Seats>,
    pub session_slots: Arc<Semaphore>,
    pub session_bytes: Arc<Semaphore>,
    doors: Vec<Door>,
}

impl Broker {
    pub fn new(
        settings: Settings,
        lobby: Lobby,
        engine: &Engine,
        cluster: Option<Arc<Cluster>>,
    ) -> (Broker, Vec<Arrivals>) {
        let catalog = Catalog { id: NodeId(settings.node_id), node: engine.node.clone(), cluster };
        let door = |_| {
            let (sender, arrivals) = mpsc::channel(256);
            (Door { arrivals: sender, tokens: Arc::default() }, arrivals)
        };
        let (doors, arrivals) = engine.node.shards().map(door).unzip();
        let (slots, memory) = (settings.fetch_session_slots, engine.node.options.memory);
        let group_bytes = settings.groups.max_bytes.unwrap_or(memory / GROUPS_PART) as usize;
        let id_bytes =
            settings.transactions.max_bytes.unwrap_or(memory / TRANSACTIONS_PART) as usize;
        let groups = Arc::new(group::coordinator(catalog.clone(), &settings.groups, group_bytes));
        let broker = Broker {
            doors,
            node: engine.node.clone(),
            own_cluster: engine.cluster,
            cpu_clocks: engine.node.shards().map(|_| OnceLock::new()).collect(),
            transactions: Transactions::new(
                catalog.clone(),
                groups.clone(),
                &settings.transactions,
                id_bytes,
            ),
            groups,
            tables: Tables::new(catalog.clone()),
            cursors: Cursors::default(),
            lobby,
            quotas: Quotas::new(),
            catalog,
            growing: Mutex::default(),
            seats: Seats::new(&settings, &engine.node.options),
            placing: Mutex::default(),
            session_slots: Arc::new(Semaphore::new(slots)),
            session_bytes: Arc::new(Semaphore::new((memory / SESSIONS_PART) as usize)),
            settings,
        };
        (broker, arrivals)
    }

    /// Starts the coordinators now or when their topics appear, so that their timers run, and
    /// markers are sent, before any request.
    pub async fn start_coordinators(self: &Arc<Self>) -> Result<()> {
        let broker = self.clone();
        let attend = |_: &Rc<Shard>| {
            io::spawn(async move {
                zip(broker.groups.attend(), broker.transactions.coordinator.attend()).await;
            })
        };
        self.node.mailbox(ShardId(0)).send(attend).await
    }

    /// `None` until a new node has found its cluster.
    pub fn cluster_id(&self) -> Option<String> {
        let id = match &self.catalog.cluster {
            Some(cluster) => cluster.lineage()?.cluster,
            None => self.own_cluster,
        };
        Some(URL_SAFE_NO_PAD.encode(id))
    }

    pub fn connections(&self, shard: ShardId) -> usize {
        Arc::strong_count(&self.doors[shard.0].tokens) - 1
    }

    /// To the core that has the fewest connections.
    pub async fn hand_over(&self, arrival: Arrival) {
        let shard = self.node.shards().min_by_key(|shard| self.connections(*shard));
        self.hand_to(shard.expect("a core exists"), arrival).await
    }

    pub async fn hand_to(&self, shard: ShardId, arrival: Arrival) {
        let door = &self.doors[shard.0];
        // A core that has stopped takes no connection, and the broker is about to end.
        let _ = door.arrivals.send((arrival, door.tokens.clone())).await;
    }
}

pub struct Core {
    pub broker: Arc<Broker>,
    pub shard: Rc<Shard>,
    /// Reserved for this core, and not issued yet.
    pub producer_ids: RefCell<Range<i64>>,
    pub memory: Memory,
    pub fairness: Fairness,
    warnings: Warnings,
}

impl Core {
    pub fn new(broker: Arc<Broker>, shard: Rc<Shard>) -> Rc<Core> {
        broker.cpu_clocks[shard.id.0].get_or_init(CpuClock::of_this_thread);
        let (producer_ids, fairness, warnings) = Default::default();
        let memory = Memory::new(broker.node.options.transit_bytes());
        Rc::new(Core { broker, shard, producer_ids, memory, fairness, warnings })
    }

    pub fn node(&self) -> &Node {
        &self.broker.node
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

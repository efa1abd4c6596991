//! One node: its host, and the process that runs there.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::world::World;
use crate::base::types::{NodeId, Refusal};
use crate::broker::coordinator::Coordinator;
use crate::broker::group::{self, Groups};
use crate::broker::transaction::Transactions;
use crate::cluster::controller::Timing;
use crate::cluster::node::{Catalog, Cluster, Config};
use crate::cluster::peer::Network;
use crate::runtime::io::Signal;
use crate::runtime::io::simulated::{Host, Process};
use crate::settings::Settings;
use crate::{Engine, Options, Result};

/// The first is the home, which has the quorum's files.
pub const DRIVES: [&str; 2] = ["a", "b"];
pub const SESSION: Duration = Duration::from_secs(2);
pub const MAX_LAG: Duration = Duration::from_secs(3);
pub const STALL: Duration = Duration::from_secs(2);

pub struct Node {
    pub id: NodeId,
    pub drives: usize,
    pub host: RefCell<Rc<Host>>,
    pub process: RefCell<Option<(Rc<Process>, Rc<Run>)>>,
    pub starts: Cell<u64>,
    /// Whether its drive has failed in this run, which only a restart mends.
    pub broken: Cell<bool>,
    /// Whether its drives have been full in this run, so that it may not have been able to start.
    pub cramped: Cell<bool>,
    pub backups: RefCell<Vec<Rc<super::backups::Image>>>,
}

/// What a broker runs above its cluster.
pub struct Services {
    pub groups: Arc<Coordinator<Groups>>,
    pub transactions: Arc<Transactions>,
}

impl Services {
    fn start(cluster: &Arc<Cluster>) -> Arc<Services> {
        let (id, node) = (cluster.config.node, cluster.node.clone());
        let catalog = Catalog { id, node, cluster: Some(cluster.clone()) };
        let Settings { mut groups, mut transactions, .. } = Settings::standard();
        (groups.topic_partitions, groups.topic_segment_bytes) = (1, 4000);
        (transactions.topic_partitions, transactions.topic_segment_bytes) = (2, 4000);
        let groups = Arc::new(group::coordinator(catalog.clone(), &groups, 1 << 20));
        let transactions = Transactions::new(catalog, groups.clone(), &transactions, 1 << 20);
        let services = Arc::new(Services { groups, transactions });
        let running = services.clone();
        crate::runtime::io::spawn(async move {
            future::zip(running.groups.attend(), running.transactions.coordinator.attend()).await;
        });
        services
    }
}

#[derive(Default)]
pub struct Run {
    services: RefCell<Option<Arc<Services>>>,
    cluster: RefCell<Option<Arc<Cluster>>>,
    leaving: Cell<bool>,
    told: Signal,
    pub exit: RefCell<Option<Result<()>>>,
}

impl Node {
    pub fn index(&self) -> usize {
        self.id.0 as usize
    }

    pub fn host(&self) -> Rc<Host> {
        self.host.borrow().clone()
    }

    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.process.borrow().as_ref()?.1.cluster.borrow().clone()
    }

    pub fn services(&self) -> Option<Arc<Services>> {
        self.process.borrow().as_ref()?.1.services.borrow().clone()
    }

    pub fn with_process(&self, action: impl FnOnce(&Process)) {
        self.process.borrow().as_ref().inspect(|(process, _)| action(process));
    }

    pub fn kill(&self) {
        if self.process.take().is_some() {
            self.broken.set(false);
            self.cramped.set(self.host().machine.is_small());
        }
    }

    /// As SIGTERM does.
    pub fn terminate(&self) {
        if let Some((_, run)) = &*self.process.borrow() {
            run.leaving.set(true);
            run.told.notify();
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.process.borrow().as_ref().is_some_and(|(_, run)| run.leaving.get())
    }
}

impl World {
    /// Starts the node, unless it is running.
    pub fn start(&self, node: &Node) {
        self.start_with(node, |_| {});
    }

    /// Starts the node with only itself in `--peers`.
    pub fn start_unaware(&self, node: &Node) {
        self.start_with(node, |config| config.peers.retain(|peer, _| *peer == node.id));
    }

    fn start_with(&self, node: &Node, change: impl FnOnce(&mut Config)) {
        if node.process.borrow().is_some() {
            return;
        }
        self.switch.state().dark.remove(&node.index());
        node.starts.set(node.starts.get() + 1);
        let (run, network) = (Rc::<Run>::default(), self.switch.port(node.index()));
        let (options, mut config) = (self.options(node), self.config(node));
        change(&mut config);
        let serve = serve(run.clone(), options, config, network);
        let ending = run.clone();
        let main = async move { drop(ending.exit.replace(Some(serve.await))) };
        node.process.replace(Some((self.hosts.start(&node.host(), main), run)));
    }

    pub fn options(&self, node: &Node) -> Options {
        let shards = self.shards.unwrap_or_else(|| self.choose([1, 2, 2, 3]));
        let options = Options::new(format!("/{}", DRIVES[0]))
            .shards(shards)
            .memory(shards as u64 * self.choose([512 << 10, 4 << 20]))
            .journal_max_bytes(256 << 10)
            .bypass_bytes(self.choose([8 << 10, 128 << 10]));
        let mut options = DRIVES[1..node.drives]
            .iter()
            .fold(options, |options, drive| options.data_dir(format!("/{drive}")));
        options.topic_defaults.insert("min.insync.replicas".into(), "2".into());
        options.topic_defaults.insert("file.delete.delay.ms".into(), "9000".into());
        Options {
            replicated: true,
            stall_deadline: STALL,
            compaction_backoff: Duration::from_millis(700),
            retention_interval: Duration::from_millis(500),
            ..options
        }
    }

    fn config(&self, node: &Node) -> Config {
        Config {
            node: node.id,
            address: self.switch.address(node.index()),
            peers: self
                .nodes
                .iter()
                .map(|node| (node.id, self.switch.address(node.index())))
                .collect(),
            listeners: Vec::new(),
            rack: None,
            timing: Timing {
                session: self.session.get(),
                preferred_after: Some(Duration::from_secs(3)),
                unclean_by_default: false,
            },
            max_lag: MAX_LAG,
            reassignment_rate: self.choose([200_000, 100_000_000]),
        }
    }
}

async fn serve(
    run: Rc<Run>,
    options: Options,
    config: Config,
    network: Arc<dyn Network>,
) -> Result<()> {
    let engine = Engine::simulate(options).await?;
    let cluster = Cluster::simulate(config, &engine, network);
    run.services.replace(Some(Services::start(&cluster)));
    run.cluster.replace(Some(cluster.clone()));
    let told = async {
        run.told.until(|| run.leaving.get()).await;
        Ok(())
    };
    match future::or(told, async { Err(cluster.failure().await) }).await {
        Err(error) if error.refusal() == Some(Refusal::Removed) => {
            return engine.close().await.and(Err(error));
        }
        ended => ended?,
    }
    let left = cluster.leave().await;
    engine.close().await.and(left)
}

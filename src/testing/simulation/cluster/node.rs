//! One node: its host, and the process that runs there.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use crate::base::types::{NodeId, Refusal};
use crate::broker::coordinator::Coordinator;
use crate::broker::group::{self, Groups};
use crate::broker::queue::Queues;
use crate::broker::tier::{self, Tier};
use crate::broker::transaction::Transactions;
use crate::cluster::node::{Catalog, Cluster, Config};
use crate::cluster::peer::Network;
use crate::cluster::quorum::Quorum;
use crate::runtime::io::simulated::{Backup, Host, Hosts, Process};
use crate::runtime::io::{self, Signal};
use crate::settings::Settings;
use crate::{Engine, Options, Result};

/// The first is the home, which has the quorum's files.
pub const DRIVES: [&str; 2] = ["a", "b"];
pub const SESSION: Duration = Duration::from_secs(2);
pub const MAX_LAG: Duration = Duration::from_secs(3);
pub const STALL: Duration = Duration::from_secs(2);

type Configs = (Config, Option<tier::Config>);

pub struct Node {
    pub id: NodeId,
    pub drives: usize,
    pub host: RefCell<Rc<Host>>,
    process: RefCell<Option<(Rc<Process>, Rc<Run>)>>,
    pub starts: Cell<u64>,
    /// Whether its drive has failed in this run, which only a restart repairs.
    pub broken: Cell<bool>,
    /// Whether its drives have been full in this run, so that it may not have been able to start.
    pub was_full: Cell<bool>,
    pub backups: RefCell<Vec<Rc<NodeBackup>>>,
}

/// A copy of a node's files.
pub struct NodeBackup {
    pub files: Backup,
    /// How often the node had started when the copy was taken.
    pub start: u64,
}

/// What a broker runs above its cluster.
pub struct Services {
    pub groups: Arc<Coordinator<Groups>>,
    pub transactions: Arc<Transactions>,
    pub queues: Arc<Queues>,
    pub catalog: Catalog,
}

impl Services {
    fn start(cluster: &Arc<Cluster>) -> Arc<Services> {
        let catalog = Catalog::of(cluster.clone());
        let Settings { mut groups, mut transactions, .. } = Settings::standard();
        (groups.topic_partitions, groups.topic_segment_bytes) = (1, 4000);
        (transactions.topic_partitions, transactions.topic_segment_bytes) = (2, 4000);
        let defaults = groups;
        let groups = Arc::new(group::coordinator(catalog.clone(), &defaults, 1 << 20));
        let transactions =
            Transactions::new(catalog.clone(), groups.clone(), &transactions, 1 << 20);
        let queues = Queues::new(catalog.clone(), groups.clone(), defaults, 1 << 20, io::random());
        let services = Arc::new(Services { groups, transactions, queues, catalog });
        let running = services.clone();
        io::spawn(async move {
            let transactions = running.transactions.coordinator.start_when_topic_exists();
            future::zip(running.groups.start_when_topic_exists(), transactions).await;
        });
        services
    }
}

#[derive(Default)]
struct Run {
    services: RefCell<Option<Arc<Services>>>,
    cluster: RefCell<Option<Arc<Cluster>>>,
    leaving: Cell<bool>,
    told: Signal,
    exit: RefCell<Option<Result<()>>>,
}

impl Node {
    pub fn new(id: NodeId, drives: usize, host: Rc<Host>) -> Node {
        let (process, starts, broken, was_full, backups) = Default::default();
        Node { id, drives, host: host.into(), process, starts, broken, was_full, backups }
    }

    pub fn start(&self, hosts: &Hosts, options: Options, config: Configs, net: Arc<dyn Network>) {
        self.starts.set(self.starts.get() + 1);
        let run = Rc::<Run>::default();
        let (serve, ending) = (serve(run.clone(), options, config, net), run.clone());
        let main = async move { drop(ending.exit.replace(Some(serve.await))) };
        self.process.replace(Some((hosts.start(&self.host(), main), run)));
    }

    pub fn is_running(&self) -> bool {
        self.process.borrow().is_some()
    }

    /// How the process has ended, if it has.
    pub fn take_exit(&self) -> Option<Result<()>> {
        self.process.borrow().as_ref()?.1.exit.take()
    }

    pub fn index(&self) -> usize {
        self.id.0 as usize
    }

    pub fn host(&self) -> Rc<Host> {
        self.host.borrow().clone()
    }

    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.process.borrow().as_ref()?.1.cluster.borrow().clone()
    }

    /// Looks at the node's part in the quorum, if it runs and has one.
    pub async fn inspect<T: Send + 'static>(&self, look: fn(&Quorum) -> T) -> Option<T> {
        self.cluster()?.inspect(look).await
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
            self.was_full.set(self.host().machine.is_small());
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

async fn serve(
    run: Rc<Run>,
    options: Options,
    (config, tier): Configs,
    network: Arc<dyn Network>,
) -> Result<()> {
    let engine = Engine::simulate(options).await?;
    let cluster = Cluster::simulate(config, &engine, network);
    let _tier = tier.map(|config| Tier::simulate(config, Catalog::of(cluster.clone())));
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

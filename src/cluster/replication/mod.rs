//! Copying each partition from its leader to its followers.
//!
//! A leader's shard has one connection to each follower node, and sends a batch as soon as it has
//! offsets, so that all copies are written at the same time. What must stay true:
//!
//! 1. A record is committed only when it is durable on every replica that is in sync, or that the
//!    leader has proposed to be.
//! 2. A follower takes records only in the epoch that it knows, and only after it has cut off what
//!    that epoch's leader does not have.
//! 3. A node takes no role until its image includes its own registration, so it never acts on an
//!    epoch that an earlier run had seen pass.
//! 4. A follower erases no record that may have been acknowledged, unless its leader was forced.

mod candidacy;
mod follower;
mod leader;
mod mending;
mod message;
mod receiver;
mod roles;
mod sender;
mod throttle;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, watch};

pub use mending::lend;
pub use throttle::Throttle;

use crate::base::types::{NodeId, PartitionId};
use crate::cluster::controller::{Image, Incarnation, Report};
use crate::cluster::peer::{Dialer, Parked};
use crate::runtime::io::{self, Signal};
use crate::storage::engine::Shard;
use roles::Led;
use sender::Sender;

/// How often partitions with unfinished business are looked at.
const TICK: Duration = Duration::from_millis(25);
/// The reads for followers that are catching up, which a shard has in flight or unsent.
const CATCH_UP_READS: usize = 8;

/// What this node knows of the cluster, and of its own place in it.
#[derive(Clone, Default)]
pub struct View {
    pub image: Arc<Image>,
    /// `None` while it may take no role.
    pub incarnation: Option<Incarnation>,
    /// Whether it has been out of touch for so long that others probably lead in its place.
    pub adrift: bool,
}

/// What the shards of one node have in common.
#[derive(Clone)]
pub struct Context {
    pub dialer: Dialer,
    pub view: watch::Receiver<View>,
    /// To the controller. A report that has had no effect is made again, so any may be dropped.
    pub reports: mpsc::Sender<Report>,
    /// A follower that is behind for this long is no longer waited for.
    pub max_lag: Duration,
    pub throttle: Arc<Throttle>,
}

/// One shard's part in replication.
struct Replicator {
    shard: Rc<Shard>,
    context: Context,
    led: RefCell<BTreeMap<PartitionId, Rc<Led>>>,
    senders: RefCell<BTreeMap<NodeId, Rc<Sender>>>,
    /// The led partitions that have unfinished business.
    active: RefCell<Vec<Rc<Led>>>,
    activated: Signal,
    next_session: Cell<u64>,
    reads: Arc<Semaphore>,
    /// Bytes from leaders that are not durable yet. Producers have another budget: theirs is held
    /// until other nodes answer, so sharing it could stop two nodes for good. Each drive has its
    /// own part, because one that hangs never gives it back.
    intake: Vec<receiver::Intake>,
    candidacies: candidacy::Candidacies,
}

/// Starts replicating on this shard, for as long as it runs. `leaders` brings
/// connections from them.
pub fn start(shard: Rc<Shard>, context: Context, mut leaders: mpsc::Receiver<Parked>) {
    let options = &shard.node.options;
    let replicator = Rc::new(Replicator {
        intake: options.data_dirs.iter().map(|_| receiver::Intake::new(options)).collect(),
        reads: Arc::new(Semaphore::new(CATCH_UP_READS)),
        next_session: Cell::new(io::random() >> 1),
        shard,
        context,
        led: RefCell::default(),
        senders: RefCell::default(),
        active: RefCell::default(),
        activated: Signal::default(),
        candidacies: Default::default(),
    });
    let candidate = replicator.clone();
    io::spawn(async move { candidate.candidacies.report_forever(&candidate.context).await });
    io::spawn(replicator.clone().take_roles());
    io::spawn(replicator.clone().tick_forever());
    io::spawn(replicator.clone().mend_forever());
    io::spawn(async move {
        while let Some(parked) = leaders.recv().await {
            io::spawn(replicator.clone().receive(parked));
        }
    });
}

impl Replicator {
    async fn tick_forever(self: Rc<Self>) {
        loop {
            self.activated.until(|| !self.active.borrow().is_empty()).await;
            io::sleep(TICK).await;
            self.active.take().iter().for_each(|led| self.review(led));
        }
    }
}

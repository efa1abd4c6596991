//! What all shards of an engine share.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Options, Shard};
use crate::base::metrics::Metrics;
use crate::base::types::ShardId;
use crate::runtime::shard::{self, Inbox, Mailbox, RoutingTable};
use crate::storage::log::Remote;
use crate::storage::volume::Volume;

/// What an append costs in memory beyond its bytes, roughly.
const APPEND_OVERHEAD: usize = 512;

/// The way to one shard.
pub struct Port {
    pub mailbox: Mailbox<Shard>,
    pub metrics: Arc<Metrics>,
    /// Bytes of appends that have been taken in through this shard and not acknowledged.
    intake: Arc<Semaphore>,
}

pub struct Node {
    pub options: Options,
    pub routes: Arc<RoutingTable>,
    /// Tells of each new routing table.
    pub routed: watch::Sender<()>,
    pub ports: Vec<Port>,
    pub remote: Remote,
    #[cfg(feature = "broker")]
    pub leases: super::leases::Leases,
    #[cfg(feature = "broker")]
    pub drive_moves: super::wanted_moves::DriveMoves,
    #[cfg(feature = "broker")]
    pub sibling_router: OnceLock<std::sync::Weak<dyn super::SiblingRouter>>,
    /// The drive that has the metadata, and whether it had been in a cluster when it was opened.
    pub(super) home: OnceLock<(usize, bool)>,
    pub(super) volumes: OnceLock<Vec<Arc<Volume>>>,
}

impl Node {
    pub(super) fn new(options: Options) -> (Arc<Node>, Vec<Inbox<Shard>>) {
        let port = |_| {
            let (mailbox, inbox) = shard::mailbox();
            let intake = Arc::new(Semaphore::new(options.transit_bytes()));
            (Port { mailbox, metrics: Arc::default(), intake }, inbox)
        };
        let (ports, inboxes) = options.cpus.iter().map(port).unzip();
        (
            Arc::new(Node {
                options,
                routes: Arc::default(),
                remote: Remote::default(),
                #[cfg(feature = "broker")]
                leases: Default::default(),
                #[cfg(feature = "broker")]
                drive_moves: Default::default(),
                #[cfg(feature = "broker")]
                sibling_router: OnceLock::new(),
                ports,
                volumes: OnceLock::new(),
                home: OnceLock::new(),
                routed: watch::Sender::default(),
            }),
            inboxes,
        )
    }

    pub fn mailbox(&self, shard: ShardId) -> &Mailbox<Shard> {
        &self.ports[shard.0].mailbox
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.ports.len()).map(ShardId)
    }

    /// The data directories, in the order by which placements refer to them.
    pub fn volumes(&self) -> &[Arc<Volume>] {
        self.volumes.get().expect("the engine has started")
    }

    /// The data directory that has the metadata.
    #[cfg(feature = "broker")]
    pub fn home(&self) -> &Arc<Volume> {
        &self.volumes()[self.home.get().expect("the engine has started").0]
    }

    #[cfg(feature = "broker")]
    pub fn was_member(&self) -> bool {
        self.home.get().expect("the engine has started").1
    }

    /// Waits, first come first served, until `shard` can take in `bytes` more of appends. More than
    /// its whole budget waits for all of it.
    pub async fn admit(&self, shard: ShardId, bytes: usize) -> OwnedSemaphorePermit {
        let permits = (bytes + APPEND_OVERHEAD).min(self.options.transit_bytes()) as u32;
        let intake = &self.ports[shard.0].intake;
        match intake.clone().try_acquire_many_owned(permits) {
            Ok(permit) => permit,
            Err(_) => intake.clone().acquire_many_owned(permits).await.expect("it stays open"),
        }
    }
}

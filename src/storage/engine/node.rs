//! An engine's insides: what all shards share, and what each keeps to itself.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::Options;
use super::control::Control;
use super::cut::Leases;
use super::siblings::Courier;
use crate::base::metrics::Metrics;
use crate::base::types::{Error, Offset, PartitionId, Result, ShardId};
use crate::runtime::io;
use crate::runtime::shard::{self, Inbox, Mailbox, Route, RoutingTable};
use crate::storage::log::{Lane, LogState, Partition, Store};
use crate::storage::table::{Caches, PartitionTable};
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

/// The data directory that has the metadata.
pub(super) struct Home {
    /// Its place in [`Node::volumes`].
    pub drive: usize,
    /// Whether it had been in a cluster when it was opened.
    pub was_member: bool,
}

pub struct Node {
    pub options: Options,
    pub routes: RoutingTable,
    /// Tells of each new routing table.
    pub routed: watch::Sender<()>,
    pub ports: Vec<Port>,
    pub leases: Leases,
    pub courier: OnceLock<Weak<dyn Courier>>,
    pub(super) home: OnceLock<Home>,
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
                routes: RoutingTable::default(),
                leases: Leases::default(),
                courier: OnceLock::new(),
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

/// One shard's state, which only its own thread sees.
pub struct Shard {
    pub id: ShardId,
    pub node: Arc<Node>,
    pub(super) store: Rc<Store>,
    /// One for each drive.
    pub(super) lanes: OnceCell<Vec<Rc<Lane>>>,
    /// Those that have records, or have been used.
    pub(super) partitions: RefCell<HashMap<PartitionId, Rc<Partition>, foldhash::fast::FixedState>>,
    pub(super) tables:
        RefCell<HashMap<PartitionId, Rc<PartitionTable>, foldhash::fast::FixedState>>,
    pub(super) table_caches: Rc<Caches>,
    /// On the first shard only.
    pub(super) control: OnceCell<Control>,
    pub(super) closing: Cell<bool>,
}

impl Shard {
    pub(super) fn new(id: ShardId, node: Arc<Node>) -> Rc<Shard> {
        io::count_stalls_in(node.ports[id.0].metrics.clone());
        let store = Store::new(node.options.limits(), node.ports[id.0].metrics.clone());
        let (descriptors, metrics) =
            (node.options.limits().descriptors, node.ports[id.0].metrics.clone());
        let table_caches = Caches::new(node.options.share(1), descriptors / 4 + 1, metrics);
        Rc::new(Shard {
            id,
            node,
            store,
            lanes: OnceCell::new(),
            partitions: RefCell::default(),
            tables: RefCell::default(),
            table_caches,
            control: OnceCell::new(),
            closing: Cell::new(false),
        })
    }

    /// A partition that the routing table places on this shard.
    pub fn partition(&self, id: PartitionId) -> Result<Rc<Partition>> {
        if self.closing.get() {
            return Err(Error::Closed);
        }
        if let Some(partition) = self.partitions.borrow().get(&id) {
            return Ok(partition.clone());
        }
        let routes = self.node.routes.load();
        match routes
            .by_id(id.topic)
            .filter(|_| routes.placement(id).is_ok_and(|at| at.shard == self.id))
        {
            Some(route) if !route.partitions[id.index as usize].placed => Err(Error::not_leader()),
            Some(route) => {
                self.lane(route.partitions[id.index as usize].drive).volume.check_online()?;
                Ok(self.adopt(route, id.index, LogState::default()))
            }
            None => Err(Error::UnknownTopic { topic: id.topic.0.to_string() }),
        }
    }

    /// As [`Shard::partition`], once a partition that is moving here can be read.
    pub async fn readable(&self, id: PartitionId) -> Result<Rc<Partition>> {
        let partition = self.partition(id)?;
        partition.arrived().await.map(|()| partition)
    }

    /// Where each partition ends that this shard leads, unless it has never had a record.
    pub fn ends(&self) -> Vec<(PartitionId, Offset)> {
        let partitions = self.partitions.borrow();
        let led =
            partitions.iter().filter(|(_, it)| !it.is_arriving() && it.leader_epoch().is_some());
        led.map(|(id, it)| (*id, it.bounds().end)).filter(|(_, end)| *end > Offset(0)).collect()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.node.ports[self.id.0].metrics
    }

    pub(super) fn lane(&self, drive: usize) -> &Rc<Lane> {
        &self.lanes.get().expect("the shard has started")[drive]
    }

    pub(super) fn adopt(&self, route: &Route, index: u32, state: LogState) -> Rc<Partition> {
        let placement = route.partitions[index as usize];
        assert_eq!(placement.shard, self.id, "a partition is touched only by its owner");
        let id = PartitionId { topic: route.id, index };
        let lane = self.lane(placement.drive).clone();
        let partition = Partition::new(id, &route.name, route.config.clone(), lane, state);
        self.partitions.borrow_mut().insert(id, partition.clone());
        partition
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.lanes.get().into_iter().flatten().for_each(|lane| drop(lane.take_partitions()));
    }
}

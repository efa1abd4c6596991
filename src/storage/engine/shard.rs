//! One shard's state, which only its own thread sees.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Node;
use super::metadata_store::MetadataStore;
use super::partitions::Partitions;
use crate::base::metrics::Metrics;
use crate::base::types::{PartitionId, Result, ShardId};
use crate::runtime::io;
use crate::storage::log::{Partition, Resources};
use crate::storage::table::{Caches, PartitionTable};

pub struct Shard {
    pub id: ShardId,
    pub node: Arc<Node>,
    pub(super) partitions: Partitions,
    tables: RefCell<HashMap<PartitionId, Rc<PartitionTable>, foldhash::fast::FixedState>>,
    table_caches: Rc<Caches>,
    #[cfg(feature = "broker")]
    attached: OnceCell<Rc<dyn std::any::Any>>,
    /// On the first shard only.
    metadata: OnceCell<MetadataStore>,
}

impl Shard {
    pub(super) fn new(id: ShardId, node: Arc<Node>) -> Rc<Shard> {
        let (limits, metrics) = (node.options.limits(), &node.ports[id.0].metrics);
        io::count_stalls_in(metrics.clone());
        let descriptors = limits.descriptors / 4 + 1;
        let resources = Resources::new(limits, metrics.clone(), node.remote.clone());
        let table_caches = Caches::new(node.options.share(1), descriptors, metrics.clone());
        let partitions = Partitions::new(id, node.routes.clone(), resources);
        let (tables, metadata) = Default::default();
        Rc::new(Shard {
            id,
            node,
            partitions,
            tables,
            table_caches,
            #[cfg(feature = "broker")]
            attached: OnceCell::new(),
            metadata,
        })
    }

    pub fn metrics(&self) -> &Metrics {
        &self.node.ports[self.id.0].metrics
    }

    /// A partition that the routing table places on this shard.
    pub fn partition(&self, id: PartitionId) -> Result<Rc<Partition>> {
        self.partitions.get(id)
    }

    /// The table of a partition that the routing table places on this shard.
    pub fn table(&self, id: PartitionId) -> Result<Rc<PartitionTable>> {
        let (partition, tables) = (self.partition(id)?, &mut *self.tables.borrow_mut());
        if let Some(table) = tables.get(&id).filter(|it| Rc::ptr_eq(&it.partition, &partition)) {
            return Ok(table.clone());
        }
        let table =
            PartitionTable::start(id, partition, self.table_caches.clone(), self.node.clone());
        tables.insert(id, table.clone());
        Ok(table)
    }

    pub(super) fn drop_retired_tables(&self) {
        self.tables.borrow_mut().retain(|_, table| !table.partition.context.is_retired());
    }

    pub(super) fn keep_metadata(&self, store: MetadataStore) {
        self.metadata.get_or_init(|| store);
    }

    pub(super) fn metadata(&self) -> &MetadataStore {
        self.metadata.get().expect("the first shard has started")
    }
}

#[cfg(feature = "broker")]
impl Shard {
    /// As [`Shard::partition`], once a partition that is moving here can be read.
    pub async fn readable(&self, id: PartitionId) -> Result<Rc<Partition>> {
        let mut partition = self.partition(id)?;
        while partition.context.is_arriving() {
            if let Err(error) = partition.context.arrived().await {
                // After a move to another drive has failed, the partition is back on the old one.
                let other = self.partitions.loaded(id).filter(|it| !Rc::ptr_eq(it, &partition));
                partition = other.ok_or(error)?;
            }
        }
        Ok(partition)
    }

    /// What a service above the engine keeps on each shard. There is one such type.
    pub fn attached<T: Default + 'static>(&self) -> &T {
        let attached = self.attached.get_or_init(|| Rc::<T>::default());
        attached.downcast_ref().expect("only one type is attached")
    }

    /// The partitions that have records, or have been used.
    pub fn loaded(&self) -> Vec<Rc<Partition>> {
        self.partitions.all()
    }

    pub fn owns(&self, id: PartitionId) -> bool {
        self.node.routes.load().placement(id).is_ok_and(|placement| placement.shard == self.id)
    }

    /// The offsets of each partition that this shard leads, unless it has never had a record.
    pub fn bounds(&self) -> Vec<(PartitionId, std::ops::Range<crate::base::types::Offset>)> {
        let all = self.partitions.all().into_iter();
        let led = all.filter(|it| !it.context.is_arriving() && it.replica.leader_epoch().is_some());
        led.map(|it| (it.context.id, it.bounds())).filter(|(_, bounds)| bounds.end.0 > 0).collect()
    }

    /// The deleted topics whose files are not gone yet. Only the first shard knows them.
    pub fn names_being_deleted(&self) -> Vec<String> {
        self.metadata().get().deleting().iter().map(|topic| topic.name.clone()).collect()
    }

    /// For each drive, the error that has stopped or is holding up the shard's writes to it.
    pub fn journal_health(&self) -> impl Iterator<Item = Result<()>> {
        self.partitions
            .journals()
            .iter()
            .map(|journal| journal.check_prompt(self.node.options.stall_deadline))
    }
}

//! The partitions that one shard owns, and its journal writer on each drive.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::base::types::{Error, PRODUCER_EXPIRATION, PartitionId, Result, ShardId};
use crate::runtime::shard::{Route, RoutingTable};
use crate::storage::log::{self, JournalWriter, LogState, Partition, Resources};

pub struct Partitions {
    shard: ShardId,
    routes: Arc<RoutingTable>,
    pub resources: Rc<Resources>,
    /// By drive, once the shard has started.
    journals: OnceCell<Vec<Rc<JournalWriter>>>,
    /// Those that have records, or have been used.
    by_id: RefCell<HashMap<PartitionId, Rc<Partition>, foldhash::fast::FixedState>>,
    is_closing: Cell<bool>,
}

impl Partitions {
    pub fn new(shard: ShardId, routes: Arc<RoutingTable>, resources: Rc<Resources>) -> Partitions {
        let (journals, by_id, is_closing) = Default::default();
        Partitions { shard, routes, resources, journals, by_id, is_closing }
    }

    pub fn start(&self, journals: Vec<Rc<JournalWriter>>) {
        self.journals.get_or_init(|| journals);
        self.follow_settings();
    }

    fn follow_settings(&self) {
        self.resources
            .limits
            .changed_expiration
            .set(self.routes.load().dynamic(PRODUCER_EXPIRATION));
    }

    pub fn journals(&self) -> &[Rc<JournalWriter>] {
        self.journals.get().map_or(&[], Vec::as_slice)
    }

    /// A partition that the routing table places on this shard.
    pub fn get(&self, id: PartitionId) -> Result<Rc<Partition>> {
        if self.is_closing.get() {
            return Err(Error::Closed);
        }
        if let Some(partition) = self.loaded(id) {
            return Ok(partition);
        }
        let routes = self.routes.load();
        let placement = routes.placement(id).ok().filter(|at| at.shard == self.shard);
        match routes.by_id(id.topic).zip(placement) {
            Some((_, placement)) if !placement.placed => Err(Error::not_leader()),
            Some((route, placement)) => {
                self.journals()[placement.drive].volume.check_online()?;
                Ok(self.adopt(route, id.index, LogState::default()))
            }
            None => Err(Error::UnknownTopic { topic: id.topic.0.to_string() }),
        }
    }

    /// The partition, if it has records or has been used.
    pub fn loaded(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.by_id.borrow().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Rc<Partition>> {
        self.by_id.borrow().values().cloned().collect()
    }

    pub fn adopt(&self, route: &Route, index: u32, state: LogState) -> Rc<Partition> {
        self.adopt_on(route.partitions[index as usize].drive, route, index, state)
    }

    pub fn adopt_on(
        &self,
        drive: usize,
        route: &Route,
        index: u32,
        state: LogState,
    ) -> Rc<Partition> {
        let (id, owner) =
            (PartitionId { topic: route.id, index }, route.partitions[index as usize].shard);
        assert_eq!(owner, self.shard, "a partition is touched only by its owner");
        let (resources, journal) = (self.resources.clone(), self.journals()[drive].clone());
        self.put(Partition::new((id, &route.name), route.config.clone(), resources, journal, state))
    }

    pub fn put(&self, partition: Rc<Partition>) -> Rc<Partition> {
        self.by_id.borrow_mut().insert(partition.context.id, partition.clone());
        partition
    }

    #[cfg(feature = "broker")]
    pub fn remove(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.by_id.borrow_mut().remove(&id)
    }

    /// Gives each partition its topic's settings, or discards it if the topic is gone.
    pub async fn follow_routes(&self) -> Result<()> {
        self.follow_settings();
        let (routes, mut gone) = (self.routes.load_full(), Vec::new());
        self.by_id.borrow_mut().retain(|id, partition| {
            let route = routes.by_id(id.topic);
            match route {
                Some(route) => partition.configure(route.config.clone()),
                None => gone.push(partition.clone()),
            }
            route.is_some()
        });
        drop(routes);
        join_all(gone.iter().map(Partition::discard)).await.into_iter().collect()
    }

    pub async fn close(&self) -> Result<Vec<(PartitionId, LogState)>> {
        self.is_closing.set(true);
        let close = |(id, partition): (&PartitionId, &Rc<Partition>)| {
            let (id, (done, closed)) = (*id, log::awaited());
            partition.close(done);
            async move { Ok((id, closed.await?)) }
        };
        let closing: Vec<_> = self.by_id.borrow().iter().map(close).collect();
        join_all(closing).await.into_iter().collect()
    }
}

impl Drop for Partitions {
    fn drop(&mut self) {
        self.journals().iter().for_each(|journal| drop(journal.take_participants()));
    }
}

//! Moving partitions between shards while clients use them, and measuring their load.
//!
//! A sender keeps its routing snapshot until its job is in the owner's mailbox. A move tells the
//! new owner to queue, publishes the new routes, and waits for the old snapshots to be dropped. The
//! old owner has then been sent all that it ever will be, so appends keep their order.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::metadata_store::{FIRST_SHARD, route};
use super::{Node, Shard};
use crate::base::types::{Error, PartitionId, Result, ShardId};
use crate::runtime::shard::Routes;
use crate::storage::log::{self, Activity, Departure, LogState};
use crate::storage::metadata::Metadata;

/// Where a partition is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub partition: PartitionId,
    pub shard: ShardId,
    pub pinned: bool,
}

/// A partition's use since it came to its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub partition: PartitionId,
    pub appended_bytes: u64,
    pub read_bytes: u64,
    pub operations: u64,
}

impl Node {
    /// Carries out the orders, durably. Of two for one partition, the later holds.
    pub async fn place(&self, orders: Vec<Order>) -> Result<()> {
        self.mailbox(FIRST_SHARD).call(|shard| place(shard, orders)).await
    }

    pub async fn loads(&self) -> Result<Vec<Load>> {
        let measure = async |shard: Rc<Shard>| {
            let load = |partition: Rc<log::Partition>| {
                let Activity { appended_bytes, read_bytes, operations, .. } =
                    *partition.context.activity.borrow();
                Load { partition: partition.context.id, appended_bytes, read_bytes, operations }
            };
            Ok(shard.partitions.all().into_iter().map(load).collect::<Vec<_>>())
        };
        Ok(try_join_all(self.shards().map(|shard| self.mailbox(shard).call(measure)))
            .await?
            .concat())
    }
}

async fn place(shard: Rc<Shard>, orders: Vec<Order>) -> Result<()> {
    let (node, store) = (&shard.node, shard.metadata());
    let _rerouting = store.lock_rerouting().await?;
    let orders: BTreeMap<_, _> = orders.into_iter().map(|order| (order.partition, order)).collect();
    let mut moves = Vec::new();
    for order in orders.values() {
        let from = node.routes.load().placement(order.partition)?;
        if !from.placed {
            return Err(Error::invalid_setting(
                "this node has no replica of the partition; ask one that has",
            ));
        }
        if order.shard.0 >= node.ports.len() {
            return Err(Error::invalid_setting(format!("there is no shard {}", order.shard.0)));
        }
        moves.extend((from.shard != order.shard).then_some((order.partition, from, order.shard)));
    }
    let journals: std::collections::BTreeSet<_> = moves
        .iter()
        .flat_map(|(_, from, to)| [(from.shard, from.drive), (*to, from.drive)])
        .collect();
    for (shard, drive) in journals {
        node.mailbox(shard)
            .call(async move |shard| shard.partitions.journals()[drive].check())
            .await?;
    }

    let orders = orders.values().map(|it| (it.partition, it.shard, it.pinned));
    let record = store.change(|metadata: &mut Metadata| metadata.place(orders), || ());
    let routes: Result<Vec<_>> = record
        .await?
        .iter()
        .map(|topic| route(topic, &node.routes.load(), &node.options.topic_defaults).map(Arc::new))
        .collect();
    let routes: BTreeMap<_, _> = routes?.into_iter().map(|route| (route.id, route)).collect();

    let mut departures = Vec::new();
    for (id, from, to) in moves {
        let ((departure, arrival), route) = (log::transfer(), routes[&id.topic].clone());
        let expect = async move |shard: Rc<Shard>| {
            shard.partitions.adopt(&route, id.index, LogState::default()).expect(arrival);
            Ok(())
        };
        node.mailbox(to).call(expect).await?;
        // The old owner may never have used the partition, and soon cannot find its route.
        node.mailbox(from.shard).call(async move |shard| shard.partition(id).map(drop)).await?;
        departures.push((id, from.shard, departure));
    }
    let mut table = Routes::clone(&node.routes.load());
    routes.into_values().for_each(|route| table.insert(route));
    store.publish(table);
    store.old_routes_dropped().await;

    let depart =
        |(id, from, departure)| node.mailbox(from).call(move |shard| give_up(shard, id, departure));
    try_join_all(departures.into_iter().map(depart)).await.map(drop)
}

async fn give_up(shard: Rc<Shard>, id: PartitionId, departure: Departure) -> Result<()> {
    let partition = shard.partitions.remove(id).expect("the old owner has it");
    let (done, departed) = log::awaited();
    partition.depart(departure, done);
    departed.await
}

//! A node's part in a backup.

use std::collections::HashMap;

use crate::base::types::{PartitionId, Result};
use crate::broker::state::Broker;
use crate::wire::protocol::backup::{NodeSnapshot, TopicSnapshot};

pub async fn hold(broker: &Broker, backup: u64) -> Result<bool> {
    if !broker.catalog.is_current().await {
        return Ok(false);
    }
    broker.node.pause_commits(backup).await.map(|()| true)
}

pub async fn snapshot(broker: &Broker, backup: u64) -> Result<NodeSnapshot> {
    // A topic that is created after this has no record before the snapshot point.
    let routes = broker.node.routes.load_full();
    let ends = broker.node.snapshot(backup).await?.into_iter();
    let ends: HashMap<_, _> = ends.map(|(id, epoch, end)| (id, (epoch, end))).collect();
    let topics = routes.sorted().into_iter().map(|route| {
        let end = |index| ends.get(&PartitionId { topic: route.id, index }).copied();
        let ends = (0..route.partitions.len() as u32).map(end).collect();
        TopicSnapshot { id: route.id, name: route.name.to_string(), ends }
    });
    Ok(NodeSnapshot { topics: topics.collect(), access: (*routes.access).clone() })
}

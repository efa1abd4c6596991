//! The state of the cluster as this node knows it, for `corelog cluster status`.

use std::collections::BTreeMap;

use crate::base::types::{NodeId, PartitionId, REASSIGNMENT_RATE, Result};
use crate::broker::state::Broker;
use crate::cluster::controller::{Assignment, Image};
use crate::cluster::node::Cluster;
use crate::wire::protocol::cluster_admin::{Move, NodeStatus, PartitionStatus, Status};

pub async fn status(broker: &Broker, cluster: &Cluster) -> Result<Status> {
    let outlook = cluster.outlook().await?;
    let (image, mut leaders, mut replicas) = (&outlook.image, BTreeMap::new(), BTreeMap::new());
    for (_, it) in image.assignments() {
        it.leader.iter().for_each(|node| *leaders.entry(*node).or_insert(0) += 1);
        it.replicas.iter().for_each(|node| *replicas.entry(*node).or_insert(0) += 1);
    }
    // The controller may not have heard from this node.
    let surplus =
        |id| if id == broker.catalog.id { cluster.surplus() } else { image.members[&id].surplus };
    let nodes = image.members.iter().map(|(&id, member)| NodeStatus {
        node: id,
        address: member.registration.as_ref().map(|it| it.address.clone()),
        rack: image.rack(id).map(Into::into),
        live: member.live,
        draining: member.draining,
        voter: image.voters.contains(&id),
        voting: outlook.voting.contains(&id),
        leaders: leaders.get(&id).copied().unwrap_or(0),
        replicas: replicas.get(&id).copied().unwrap_or(0),
        diverged: surplus(id).diverged,
        set_aside_committed: surplus(id).committed,
        set_aside_uncertain: surplus(id).uncertain,
    });
    let partitions = |chosen: fn(&Assignment) -> bool| {
        let describe = |(id, it): (PartitionId, &Assignment)| PartitionStatus {
            topic: image.topics[&id.topic].name.clone(),
            partition: id.index,
            leader: it.leader,
            replicas: it.replicas.clone(),
            in_sync: it.in_sync.clone(),
        };
        image.assignments().filter(|(_, it)| chosen(it)).map(describe).collect()
    };
    let moving = image.assignments().filter(|(_, it)| it.reassignment.is_some());
    let throttle = image.defaults.get(REASSIGNMENT_RATE).and_then(|rate| rate.parse().ok());
    Ok(Status {
        cluster_id: broker.cluster_id(),
        version: image.version.max(1),
        answered_by: broker.catalog.id,
        controller: outlook.controller,
        problem: cluster.problem(),
        throttle_bytes_per_second: throttle,
        nodes: nodes.collect(),
        partitions: image.assignments().count(),
        offline: partitions(|it| it.leader.is_none()),
        under_replicated: partitions(|it| it.leader.is_some() && it.is_under_replicated()),
        moves: moving.map(|(id, it)| describe_move(image, id, it.target())).collect(),
    })
}

/// `id` is a partition of `image`.
pub fn describe_move(image: &Image, id: PartitionId, to: &[NodeId]) -> Move {
    let topic = &image.topics[&id.topic];
    let it = &topic.partitions[id.index as usize];
    Move {
        topic: topic.name.clone(),
        partition: id.index,
        leader: it.leader,
        from: it.origin().to_vec(),
        to: to.to_vec(),
        copied_bytes: 0,
        total_bytes: 0,
    }
}

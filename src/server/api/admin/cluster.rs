//! corelog's own commands for a cluster. Moves are planned here, and the controller checks them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::status::{describe_move, status};
use crate::cluster::Cluster;
use crate::controller::{Image, Move, Request, Target};
use crate::engine::Shard;
use crate::io;
use crate::protocol::cluster_admin::{ClusterCommand, ReplicaEnd};
use crate::server::broker::Broker;
use crate::types::{
    NodeId, Offset, PartitionId, REASSIGNMENT_RATE, Refusal, Refused, Result, TopicSettings,
};

const VOTERS_PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(50);

pub async fn obey(broker: &Broker, command: ClusterCommand) -> Result<Value> {
    let alone = "this node is in no cluster; start it with --cluster-listen and --peers";
    let cluster = broker.catalog.cluster.as_ref().ok_or(Refusal::Invalid.because(alone))?;
    if !matches!(command, ClusterCommand::Status) && !broker.catalog.is_current().await {
        let message = "this node has not joined its cluster; see `corelog cluster status`";
        return Err(Refusal::NoQuorum.because(message).into());
    }
    let image = cluster.image();
    let shown = |moves: &[Move]| {
        json!(moves.iter().map(|(id, to)| describe_move(&image, *id, to)).collect::<Vec<_>>())
    };
    match command {
        ClusterCommand::Status => return Ok(json!(status(broker, cluster).await?)),
        ClusterCommand::Rebalance { replicas, dry_run } => {
            let moves = image.plan_rebalance(replicas)?;
            if !dry_run {
                let orders = moves.iter().map(|(id, to)| (*id, Some(to.clone()))).collect();
                let outcomes = cluster.request_each(Request::Reassign(orders), moves.len()).await?;
                // A topic that has been deleted meanwhile needs no balance.
                let mut refusals = outcomes.into_iter().filter_map(Result::err);
                refusals.find(|it| it.kind != Refusal::UnknownTopic).map_or(Ok(()), Err)?;
            }
            return Ok(shown(&moves));
        }
        ClusterCommand::Drain { node, dry_run } => {
            let moves = image.plan_drain(node)?;
            if !dry_run {
                cluster.request(Request::Drain { node, draining: true }).await?;
            }
            return Ok(shown(&moves));
        }
        ClusterCommand::Undrain(node) => {
            cluster.request(Request::Drain { node, draining: false }).await?;
        }
        ClusterCommand::Remove(node) if node == broker.catalog.id => {
            let message =
                format!("node {node} cannot remove itself; give --bootstrap another node");
            return Err(Refusal::Invalid.because(message).into());
        }
        ClusterCommand::Remove(node) => {
            // A removed node stops, so the quorum must have ceased to count on it.
            image.check_drained(node)?;
            set_voters(cluster, image.voters.iter().copied().filter(|it| *it != node)).await?;
            cluster.request(Request::Remove(node)).await?;
        }
        ClusterCommand::Voters(voters) => set_voters(cluster, voters).await?,
        ClusterCommand::Throttle(rate) => {
            let change = |settings: &mut TopicSettings| {
                settings.remove(REASSIGNMENT_RATE);
                settings.extend(rate.map(|rate| (REASSIGNMENT_RATE.into(), rate.to_string())));
                Ok(())
            };
            cluster.configure(Target::Cluster, change, false).await?;
        }
        ClusterCommand::ElectPreferred => {
            let displaced = image.assignments().filter(|(_, it)| it.leader != Some(it.replicas[0]));
            cluster.request(Request::ElectPreferred(displaced.map(|(id, _)| id).collect())).await?;
        }
        ClusterCommand::ReplicaEnd { topic, partition } => {
            return Ok(json!(replica_end(broker, find(&image, &topic, partition)?).await?));
        }
        ClusterCommand::ForceLeader { topic, partition, node } => {
            let order = (find(&image, &topic, partition)?, Some(node));
            cluster.request_each(Request::ForceLeaders(vec![order]), 1).await?.remove(0)?;
        }
    }
    Ok(Value::Null)
}

fn find(image: &Image, name: &str, index: u32) -> Result<PartitionId, Refused> {
    let topic = image.topics.values().find(|topic| topic.name == name).ok_or_else(|| {
        Refusal::UnknownTopic
            .because(format!("there is no topic {name:?}; see `corelog topic list`"))
    })?;
    let id = PartitionId { topic: topic.id, index };
    image.assignment(id).map(|_| id)
}

async fn replica_end(broker: &Broker, id: PartitionId) -> Result<ReplicaEnd> {
    let routes = broker.node.routes.load_full();
    let measure = async move |shard: Rc<Shard>| {
        let partition = shard.readable(id).await?;
        let (_, end) = partition.marks();
        Ok(ReplicaEnd { last_epoch: partition.epoch_at(Offset(end.0 - 1)).0, end_offset: end.0 })
    };
    broker.node.mailbox(routes.placement(id)?.shard).call(measure).await
}

async fn set_voters(cluster: &Cluster, voters: impl IntoIterator<Item = NodeId>) -> Result<()> {
    let voters: BTreeSet<_> = voters.into_iter().collect();
    cluster.request(Request::SetVoters(voters.clone())).await?;
    let deadline = io::now() + VOTERS_PATIENCE;
    while BTreeSet::from_iter(cluster.outlook().await?.voting) != voters {
        if io::now() > deadline {
            let message = "the new voters have not caught up yet; check that they run with \
                           `corelog cluster status`, and try again";
            return Err(Refusal::TimedOut.because(message).into());
        }
        io::sleep(POLL).await;
    }
    Ok(())
}

//! corelog's own commands for a cluster. Moves are planned here, and the controller checks them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::status::{describe_move, status};
use crate::base::types::{
    NodeId, Offset, PartitionId, REASSIGNMENT_RATE, Refusal, Refused, Result, TopicId,
    TopicSettings, is_internal,
};
use crate::broker::state::Broker;
use crate::cluster::controller::{Image, Move, Request, Target};
use crate::cluster::node::{Catalog, Cluster};
use crate::runtime::io;
use crate::storage::engine::Shard;
use crate::wire::protocol::cluster_admin::{ClusterCommand, Rebalance, ReplicaEnd};

const VOTERS_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(50);

pub async fn execute(broker: &Broker, command: ClusterCommand) -> Result<Value> {
    let alone =
        "the broker that was asked is in no cluster; start it with --cluster-listen and --peers";
    let cluster = broker.catalog.cluster().ok_or(Refusal::Invalid.because(alone))?;
    if !matches!(command, ClusterCommand::Status) && !broker.catalog.is_current().await {
        let message = "this node has not joined its cluster; see `corelog cluster status`";
        return Err(Refusal::NoQuorum.because(message).into());
    }
    let image = cluster.image();
    let shown = |moves: Vec<Move>| {
        Value::from_iter(moves.iter().map(|(id, to)| json!(describe_move(&image, *id, to))))
    };
    match command {
        ClusterCommand::Status => return Ok(json!(status(broker, cluster).await?)),
        ClusterCommand::Rebalance(change) => {
            return Ok(shown(rebalance(&broker.catalog, &image, None, change).await?));
        }
        ClusterCommand::RebalanceTopic(topic, change) => {
            return Ok(shown(rebalance(&broker.catalog, &image, Some(&topic), change).await?));
        }
        ClusterCommand::Drain { node, dry_run } => {
            let moves = image.plan_drain(node)?;
            if !dry_run {
                cluster.request(Request::Drain { node, draining: true }).await?;
            }
            return Ok(shown(moves));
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
            broker.catalog.configure(Target::Cluster, change, false).await?;
        }
        ClusterCommand::ElectPreferred => {
            let displaced = image.assignments().filter(|(_, it)| it.leader != Some(it.replicas[0]));
            cluster.request(Request::ElectPreferred(displaced.map(|(id, _)| id).collect())).await?;
        }
        ClusterCommand::ReplicaEnd { topic, partition } => {
            return Ok(json!(replica_end(broker, find(&image, &topic, partition)?).await?));
        }
        ClusterCommand::ForceLeader { topic, partition, node } => {
            let change = (find(&image, &topic, partition)?, Some(node));
            broker.catalog.request_each(Request::ForceLeaders(vec![change]), 1).await?.remove(0)?;
        }
    }
    Ok(Value::Null)
}

async fn rebalance(
    catalog: &Catalog,
    image: &Image,
    topic: Option<&str>,
    Rebalance { replicas, dry_run, may_lower }: Rebalance,
) -> Result<Vec<Move>> {
    if let Some(name) = topic.filter(|name| is_internal(name) && replicas.is_some()) {
        let message = format!("the cluster chooses the copies of {name}; leave out --replicas");
        return Err(Refusal::Invalid.because(message).into());
    }
    let moves = match topic {
        Some(name) => image.plan_topic_rebalance(find_topic(image, name)?, replicas)?,
        None => image.plan_rebalance(replicas)?,
    };
    if dry_run {
        return Ok(moves);
    }
    // The user may have confirmed an earlier plan, and an older command asks for no confirmation.
    let lowers = |(id, to): &Move| describe_move(image, *id, to).lowers_copies();
    if replicas.is_some() && !may_lower && moves.iter().any(lowers) {
        let message = "partitions would lose copies, and nobody has confirmed that; run the \
                       command again, with the broker's own version of corelog";
        return Err(Refusal::Invalid.because(message).into());
    }
    let changes = moves.iter().map(|(id, to)| (*id, Some(to.clone()))).collect();
    let outcomes = catalog.request_each(Request::Reassign(changes), moves.len()).await?;
    // A topic that has been deleted meanwhile needs no balance.
    let mut refusals = outcomes.into_iter().filter_map(Result::err);
    refusals.find(|it| it.kind != Refusal::UnknownTopic).map_or(Ok(()), Err)?;
    Ok(moves)
}

fn find_topic(image: &Image, name: &str) -> Result<TopicId, Refused> {
    let topic = image.topics.named(name).filter(|topic| topic.name == name);
    let unknown = || format!("there is no topic {name:?}; see `corelog topic list`");
    topic.map(|topic| topic.id).ok_or_else(|| Refusal::UnknownTopic.because(unknown()))
}

fn find(image: &Image, name: &str, index: u32) -> Result<PartitionId, Refused> {
    let id = PartitionId { topic: find_topic(image, name)?, index };
    image.assignment(id).map(|_| id)
}

async fn replica_end(broker: &Broker, id: PartitionId) -> Result<ReplicaEnd> {
    let routes = broker.node.routes.load_full();
    let measure = async move |shard: Rc<Shard>| {
        let partition = shard.readable(id).await?;
        let (_, end) = partition.replica.marks();
        let last_epoch = partition.segments.state().epoch_at(Offset(end.0 - 1)).0;
        Ok(ReplicaEnd { last_epoch, end_offset: end.0 })
    };
    broker.node.mailbox(routes.placement(id)?.shard).call(measure).await
}

async fn set_voters(cluster: &Cluster, voters: impl IntoIterator<Item = NodeId>) -> Result<()> {
    let voters: BTreeSet<_> = voters.into_iter().collect();
    cluster.request(Request::SetVoters(voters.clone())).await?;
    let deadline = io::now() + VOTERS_TIMEOUT;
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

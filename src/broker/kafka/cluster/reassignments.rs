//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};

use super::controller;
use crate::base::access::{Operation, Resource};
use crate::base::types::{NodeId, PartitionId};
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::broker::kafka::topology::broker_ids;
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::{Assignment, Request};

/// A partition's new replicas, or `None` to cancel.
type Move = (PartitionId, Option<Vec<NodeId>>);

pub async fn alter(
    core: &Core,
    who: &Caller,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let allowed = who.check(Operation::Alter, Resource::Cluster).map_err(Rejection::from);
    core.broker.catalog.is_current().await;
    let (may_resize, mut moves) = (request.allow_replication_factor_change, Vec::new());
    for topic in &request.topics {
        for partition in &topic.partitions {
            let target = partition.replicas.as_ref();
            let target = target.map(|ids| ids.iter().map(|id| NodeId(id.0)).collect());
            let found = controller::find(core, &topic.name, partition.partition_index);
            let found = allowed.clone().and(found);
            moves.push(found.and_then(|id| check(core, (id, target), may_resize)));
        }
    }
    let mut outcomes = controller::submit(core, moves, Request::Reassign).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            with_outcome!(ReassignablePartitionResponse::default(), outcome)
                .with_partition_index(asked.partition_index)
        });
        let partitions = partitions.collect();
        ReassignableTopicResponse::default().with_name(topic.name).with_partitions(partitions)
    });
    with_outcome!(AlterPartitionReassignmentsResponse::default(), allowed)
        .with_allow_replication_factor_change(may_resize)
        .with_responses(topics.collect())
}

fn check(core: &Core, (id, target): Move, may_resize: bool) -> Result<Move, Rejection> {
    let image = core.broker.catalog.image();
    // As in Kafka, the refusal of an unknown node comes first.
    let known = target.as_ref().filter(|it| it.iter().all(|node| image.members.contains_key(node)));
    match (image.assignment(id).map(|it| it.target().len()), known) {
        (Ok(count), Some(nodes)) if !may_resize && count != nodes.len() => Err(Rejection::new(
            ResponseError::InvalidReplicationFactor,
            format!("the request forbids another number of replicas; list {count}"),
        )),
        _ => Ok((id, target)),
    }
}

pub async fn list(
    core: &Core,
    who: &Caller,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
    if let Err(error) = who.check(Operation::Describe, Resource::Cluster) {
        return response.with_error_code(error.code());
    }

    // The client would take an empty list to mean that all reassignments are complete.
    if !core.broker.catalog.is_current().await {
        return response
            .with_error_code(ResponseError::RequestTimedOut.code())
            .with_error_message(Some("this node has not joined its cluster; try again".into()));
    }
    let mut wanted = BTreeMap::<_, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        wanted.entry(topic.name.as_str()).or_default().extend(&topic.partition_indexes);
    }
    let image = core.broker.catalog.image();
    let topics = image.topics.values().filter_map(|topic| {
        let named = wanted.get(topic.name.as_str());
        let is_wanted =
            |index: &i32| request.topics.is_none() || named.is_some_and(|it| it.contains(index));
        let partitions: Vec<_> = ((0..).zip(&topic.partitions))
            .filter(|(index, it)| it.reassignment.is_some() && is_wanted(index))
            .map(|(index, it)| describe(it).with_partition_index(index))
            .collect();
        (!partitions.is_empty()).then(|| {
            let name = TopicName(topic.name.clone().into());
            OngoingTopicReassignment::default().with_name(name).with_partitions(partitions)
        })
    });
    response.with_topics(topics.collect())
}

fn describe(it: &Assignment) -> OngoingPartitionReassignment {
    let outside = |nodes: &[NodeId]| {
        broker_ids(&it.replicas).into_iter().filter(|id| !nodes.contains(&NodeId(id.0))).collect()
    };
    OngoingPartitionReassignment::default()
        .with_replicas(broker_ids(&it.replicas))
        .with_adding_replicas(outside(it.origin()))
        .with_removing_replicas(outside(it.target()))
}

//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};

use crate::base::access::{Operation, Resource};
use crate::base::types::{check_topic_name, is_internal};
use crate::broker::connection::Connection;
use crate::broker::kafka::topology::{Topology, broker_ids};
use crate::runtime::shard::Route;

/// The most partitions in one response, as in Kafka.
const MAX_PAGE: i32 = 2000;

pub fn describe_topic_partitions(
    connection: &Connection,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();

    let (routes, topology) = (connection.core.node().routes.load(), Topology::of(connection));
    let who = connection.who();
    let names: BTreeSet<&str> = match request.topics.is_empty() {
        true => who.visible(&routes).map(|route| &*route.name).collect(),
        false => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let cursor = request.cursor.as_ref();
    let (first, skipped) =
        cursor.map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    if skipped < 0 || (cursor.is_some() && !request.topics.is_empty() && !names.contains(first)) {
        let asked = request.topics.iter();
        let refused = asked.map(|topic| refuse(&topic.name, ResponseError::InvalidRequest));
        return response.with_topics(refused.collect());
    }

    let mut left = request.response_partition_limit.clamp(1, MAX_PAGE);
    let resume = |name, index| {
        Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index))
    };
    for &name in names.range(first..) {
        if left == 0 {
            return response.with_next_cursor(resume(name, 0));
        }
        if let Err(error) = who.check(Operation::Describe, Resource::Topic(name)) {
            response.topics.push(refuse(name, error));
            continue;
        }
        let operations = who.listed(Resource::Topic(name));
        let Some(route) = routes.by_name(name).filter(|route| topology.partition_count(route) > 0)
        else {
            let error = match check_topic_name(name) {
                Ok(()) => ResponseError::UnknownTopicOrPartition,
                Err(_) => ResponseError::InvalidTopicException,
            };
            response.topics.push(refuse(name, error).with_topic_authorized_operations(operations));
            continue;
        };
        let count = topology.partition_count(route) as i32;
        let start = if name == first { skipped.min(count) } else { 0 };
        let end = count.min(start + left);
        let topic = describe(route, start..end, &topology);
        response.topics.push(topic.with_topic_authorized_operations(operations));
        if end < count {
            return response.with_next_cursor(resume(name, end));
        }
        left -= end - start;
    }
    response
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

fn refuse(name: &str, error: ResponseError) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(topic_name(name)))
        .with_error_code(error.code())
}

fn describe(
    route: &Route,
    indexes: Range<i32>,
    topology: &Topology,
) -> DescribeTopicPartitionsResponseTopic {
    let partition = |index| {
        let placed = topology.partition(route, index as usize);
        DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(placed.error_code(true))
            .with_leader_id(placed.leader())
            .with_leader_epoch(placed.assignment.epoch.0)
            .with_replica_nodes(broker_ids(&placed.assignment.replicas))
            .with_isr_nodes(broker_ids(&placed.assignment.in_sync))
            .with_offline_replicas(placed.offline)
            .with_eligible_leader_replicas(Some(Vec::new()))
            .with_last_known_elr(Some(Vec::new()))
    };
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(topic_name(&route.name)))
        .with_topic_id(route.id.0)
        .with_is_internal(is_internal(&route.name))
        .with_partitions(indexes.map(partition).collect())
}

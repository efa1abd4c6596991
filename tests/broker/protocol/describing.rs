//! What management tools ask about the cluster, its directories and its partitions.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use super::versions::versions;
use crate::support::requests::{METADATA, metadata};
use crate::support::{Batch, Node, Topic};

#[test]
fn every_version_of_describe_cluster() {
    let node = Node::start();
    let mut client = node.connect();
    let known = client.call(METADATA, &metadata(&[]));
    let request =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);

    for version in versions::<DescribeClusterRequest>(&mut client) {
        let response = client.call(version, &request);

        let ([broker], same) = (&response.brokers[..], &known.brokers[0]) else { panic!() };
        assert_eq!(
            (broker.broker_id, &broker.host, broker.port),
            (same.node_id, &same.host, same.port)
        );
        assert_eq!(Some(response.cluster_id), known.cluster_id);
        assert_eq!(response.controller_id, same.node_id);
        assert_eq!(response.cluster_authorized_operations, 0b1_1111_1010_0000);
    }
    for (kind, expected) in [(2, MismatchedEndpointType), (9, UnsupportedEndpointType)] {
        let response = client.call(1, &request.clone().with_endpoint_type(kind));
        assert_eq!(response.error_code.err(), Some(expected));
    }
}

#[test]
fn every_version_of_describe_log_dirs() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, batch) = (client.create_topic(3), Batch::filler(1000));
    client.produce(&topic, 1, &batch).unwrap();
    let size = batch.encode().len() as i64;
    let some =
        DescribableLogDirTopic::default().with_topic(topic.wire_name()).with_partitions(vec![1, 7]);

    for version in versions::<DescribeLogDirsRequest>(&mut client) {
        for (asked, expected) in
            [(None, vec![(0, 0), (1, size), (2, 0)]), (Some(vec![some.clone()]), vec![(1, size)])]
        {
            let request = DescribeLogDirsRequest::default().with_topics(asked);
            let dir = client.call(version, &request).results.remove(0);

            let found = dir.topics.iter().find(|found| found.name == topic.wire_name()).unwrap();
            let mut sizes: Vec<_> =
                found.partitions.iter().map(|it| (it.partition_index, it.partition_size)).collect();
            sizes.sort_unstable();
            assert_eq!(sizes, expected, "v{version}");
            assert!(dir.log_dir.starts_with('/'));
            assert!(version < 4 || (1..=dir.total_bytes).contains(&dir.usable_bytes));
        }
    }
}

fn describe_partitions(topics: &[&Topic]) -> DescribeTopicPartitionsRequest {
    let topics = topics.iter().map(|topic| TopicRequest::default().with_name(topic.wire_name()));
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
}

#[test]
fn a_cursor_leads_through_every_partition_once() {
    let node = Node::start();
    let mut client = node.connect();
    let mut topics = [client.create_topic(3), client.create_topic(3)];
    topics.sort_by_key(|topic| topic.name.clone());
    let all: Vec<_> = topics.iter().flat_map(|topic| (0..3).map(|i| (topic.id, i))).collect();

    for limit in [1, 2, 3, 6, 2000] {
        let mut request =
            describe_partitions(&[&topics[1], &topics[0]]).with_response_partition_limit(limit);
        let mut pages = Vec::new();
        loop {
            let response = client.call(0, &request);
            let page = response.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|partition| (topic.topic_id, partition.partition_index))
            });
            pages.push(page.collect::<Vec<_>>());
            let Some(next) = response.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(pages, all.chunks(limit as usize).collect::<Vec<_>>());
    }
}

#[test]
fn an_unknown_topic_and_a_stray_cursor_are_errors() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, unknown) = (client.create_topic(1), Topic::unused());
    let stray = Some(Cursor::default().with_topic_name(unknown.wire_name()));
    let mut error = |request: DescribeTopicPartitionsRequest| {
        client.call(0, &request).topics[0].error_code.err()
    };

    assert_eq!(error(describe_partitions(&[&unknown])), Some(UnknownTopicOrPartition));
    assert_eq!(error(describe_partitions(&[&topic]).with_cursor(stray)), Some(InvalidRequest));
    assert_eq!(error(describe_partitions(&[])), None);
}

#[test]
fn every_version_of_offset_for_leader_epoch() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a", "b"])).unwrap();

    for version in versions::<OffsetForLeaderEpochRequest>(&mut client) {
        for ((index, current, epoch), expected) in [
            ((0, 0, 0), (None, 0, 2)),
            ((0, -1, 1), (None, -1, -1)),
            ((0, -1, -1), (None, -1, -1)),
            ((0, 1, 0), (Some(UnknownLeaderEpoch), -1, -1)),
            ((1, -1, 0), (Some(UnknownTopicOrPartition), -1, -1)),
        ] {
            let partition = OffsetForLeaderPartition::default()
                .with_partition(index)
                .with_current_leader_epoch(current)
                .with_leader_epoch(epoch);
            let asked = OffsetForLeaderTopic::default().with_topic(topic.wire_name());
            let request = OffsetForLeaderEpochRequest::default()
                .with_topics(vec![asked.with_partitions(vec![partition])]);

            let end = client.call(version, &request).topics.remove(0).partitions.remove(0);

            assert_eq!((end.error_code.err(), end.leader_epoch, end.end_offset), expected);
        }
    }
}

#[test]
fn no_partition_is_being_reassigned() {
    let node = Node::start();

    let response = node.connect().call(0, &ListPartitionReassignmentsRequest::default());

    assert_eq!((response.error_code.err(), response.topics), (None, vec![]));
}

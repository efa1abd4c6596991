//! Deleting topics and records, and adding partitions.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::*;

use super::versions::versions;
use crate::support::admin::{create_partitions, delete_records, delete_topics};
use crate::support::{Batch, Node, Topic, wait_for, wait_until};

fn delete_states(states: Vec<DeleteTopicState>) -> DeleteTopicsRequest {
    delete_topics(&[]).with_topics(states)
}

#[test]
fn every_version_of_delete_topics() {
    let node = Node::start();
    let mut client = node.connect();

    for version in versions::<DeleteTopicsRequest>(&mut client) {
        let topic = client.create_topic(2);
        client.produce(&topic, 1, &Batch::of(["a"])).unwrap();
        let request = match version {
            ..6 => delete_topics(&[&topic.name]),
            _ => delete_states(vec![DeleteTopicState::default().with_topic_id(topic.id)]),
        };

        let result = client.call(version, &request).responses.remove(0);

        assert_eq!((result.error_code.err(), result.name), (None, Some(topic.wire_name())));
        wait_until("the topic to go", || {
            client.describe(&topic.name).error_code.err() == Some(UnknownTopicOrPartition)
        });
        let again = if version < 6 { UnknownTopicOrPartition } else { UnknownTopicId };
        assert_eq!(client.call(version, &request).responses[0].error_code.err(), Some(again));
    }
}

#[test]
fn a_deletion_that_is_ambiguous_deletes_nothing() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    let by_name = DeleteTopicState::default().with_name(Some(topic.wire_name()));

    for states in [
        vec![DeleteTopicState::default()],
        vec![by_name.clone().with_topic_id(topic.id)],
        vec![by_name.clone(), by_name],
    ] {
        let responses = client.call(6, &delete_states(states)).responses;

        let errors: Vec<_> = responses.iter().map(|result| result.error_code.err()).collect();
        assert_eq!(errors, [Some(InvalidRequest)]);
    }
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
}

#[test]
fn every_version_of_delete_records() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d"])).unwrap();

    for version in versions::<DeleteRecordsRequest>(&mut client) {
        let start = i64::from(version) + 1;
        let response = client.call(version, &delete_records(&topic, 0, start));

        let result = &response.topics[0].partitions[0];
        assert_eq!((result.error_code.err(), result.low_watermark), (None, start));
        assert_eq!(client.start_offset(&topic, 0), start);
        assert_eq!(client.fetch(&topic, 0, start - 1).error_code.err(), Some(OffsetOutOfRange));
        assert_eq!(client.fetch(&topic, 0, start).log_start_offset, start);
    }
}

#[test]
fn the_start_moves_only_forward_and_at_most_to_the_end() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c"])).unwrap();

    let starts = [2, 1, 4, -2, -1].map(|offset| client.trim(&topic, 0, offset));

    assert_eq!(starts, [Ok(2), Ok(2), Err(OffsetOutOfRange), Err(OffsetOutOfRange), Ok(3)]);
    assert_eq!(client.produce(&topic, 0, &Batch::of(["d"])), Ok(3));
    assert_eq!(client.trim(&topic, 1, 0), Err(UnknownTopicOrPartition));
    assert_eq!(client.trim(&Topic::unused(), 0, 0), Err(UnknownTopicOrPartition));
}

#[test]
fn records_of_a_topic_that_only_compacts_cannot_be_deleted() {
    let node = Node::start();
    let mut client = node.connect();

    for (policy, expected) in [("compact", Err(PolicyViolation)), ("compact,delete", Ok(0))] {
        let topic = client.create_topic_with(1, &[("cleanup.policy", policy)]);
        assert_eq!(client.trim(&topic, 0, -1), expected, "{policy}");
    }
}

#[test]
fn every_version_of_create_partitions() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["old"])).unwrap();

    for version in versions::<CreatePartitionsRequest>(&mut client) {
        let total = i32::from(version) + 2;
        let response = client.call(version, &create_partitions(&topic.name, total));

        assert_eq!(response.results[0].error_code.err(), None, "v{version}");
        let batch = Batch::of(["new"]);
        assert_eq!(wait_for("the partition", || client.produce(&topic, total - 1, &batch).ok()), 0);
        assert_eq!(client.describe(&topic.name).partitions.len(), total as usize);
    }
    assert_eq!(client.read_values(&topic, 0), ["old"]);
}

#[test]
fn growth_that_is_refused_or_only_checked_changes_nothing() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let here = client.describe(&topic.name).partitions[0].leader_id;
    let grow = |total| create_partitions(&topic.name, total);
    let assigned = |total, broker| {
        let mut request = grow(total);
        let replicas = CreatePartitionsAssignment::default().with_broker_ids(vec![broker]);
        request.topics[0].assignments = Some(vec![replicas]);
        request
    };

    for (request, expected) in [
        (grow(2), Some(InvalidPartitions)),
        (grow(-1), Some(InvalidPartitions)),
        (create_partitions(&Topic::unused().name, 3), Some(UnknownTopicOrPartition)),
        (grow(3).with_topics([grow(3).topics, grow(4).topics].concat()), Some(InvalidRequest)),
        (assigned(4, here), Some(InvalidReplicaAssignment)),
        (assigned(3, BrokerId(99)), Some(InvalidReplicaAssignment)),
        (assigned(3, here).with_validate_only(true), None),
    ] {
        assert_eq!(client.call(3, &request).results[0].error_code.err(), expected, "{request:?}");
    }
    assert_eq!(client.describe(&topic.name).partitions.len(), 2);
}

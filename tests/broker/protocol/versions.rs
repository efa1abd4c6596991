//! Agreeing on versions, and then using each one that the broker advertises.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};

use crate::support::requests::{self, EARLIEST, LATEST, text};
use crate::support::{Batch, Connection, Node, Record, Topic, wait_for};

/// The versions of `R` that the broker offers and that this test's encoder knows.
pub fn versions<R: Request>(client: &mut Connection) -> RangeInclusive<i16> {
    let offered = client.call(0, &ApiVersionsRequest::default()).api_keys;
    let offered = offered.iter().find(|api| api.api_key == R::KEY).expect("the API is offered");
    offered.min_version.max(R::VERSIONS.min)..=offered.max_version.min(R::VERSIONS.max)
}

#[test]
fn the_versions_that_old_and_new_clients_need_are_advertised() {
    let node = Node::start();

    let offered = node.connect().call(0, &ApiVersionsRequest::default()).api_keys;

    for (key, oldest, newest) in [
        // Older librdkafka turns compression off unless Produce and FindCoordinator start at 0.
        (ApiKey::Produce, 0, 13),
        (ApiKey::FindCoordinator, 0, 6),
        (ApiKey::Fetch, 4, 18),
        (ApiKey::ListOffsets, 1, 10),
        (ApiKey::Metadata, 0, 13),
        (ApiKey::ApiVersions, 0, 4),
        (ApiKey::CreateTopics, 2, 7),
        (ApiKey::InitProducerId, 0, 5),
    ] {
        let api = offered.iter().find(|api| api.api_key == key as i16).expect("it is offered");
        assert_eq!(api.min_version, oldest, "{key:?}");
        assert!(api.max_version >= newest, "{api:?}");
    }
}

#[test]
fn an_api_versions_request_that_is_too_new_gets_the_oldest_format_and_may_try_again() {
    let node = Node::start();
    let mut client = node.connect();
    let (mut frame, pending) = client.frame(4, &ApiVersionsRequest::default());
    frame[6..8].copy_from_slice(&999_i16.to_be_bytes());

    client.write(&frame);

    let mut reply = client.read_frame();
    assert_eq!(reply.get_i32(), pending.correlation_id);
    let response = ApiVersionsResponse::decode(&mut reply, 0).unwrap();
    assert_eq!((response.error_code.err(), reply.len()), (Some(UnsupportedVersion), 0));
    let own = response.api_keys.iter().find(|api| api.api_key == ApiVersionsRequest::KEY).unwrap();
    assert_eq!((own.min_version, own.max_version), (0, 5));
    assert_eq!(client.call(0, &ApiVersionsRequest::default()).error_code.err(), None);
}

#[test]
fn every_version_of_api_versions() {
    let node = Node::start();
    let mut client = node.connect();
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1.0"));
    let offered = client.call(0, &request).api_keys;

    for version in versions::<ApiVersionsRequest>(&mut client) {
        let response = client.call(version, &request);

        assert_eq!(response.error_code.err(), None, "v{version}");
        assert_eq!(response.api_keys, offered, "v{version}");
    }
}

#[test]
fn every_version_of_metadata() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let request = requests::metadata(&[&topic.name]).with_allow_auto_topic_creation(true);

    for version in versions::<MetadataRequest>(&mut client) {
        let response = client.call(version, &request);

        let [broker] = &response.brokers[..] else { panic!("v{version}: {response:?}") };
        let id = broker.node_id;
        assert_eq!(format!("{}:{}", broker.host, broker.port), node.address().to_string());
        assert!(version < 1 || response.controller_id == id, "v{version}");
        assert!(version < 2 || response.cluster_id.is_some(), "v{version}");
        let described = &response.topics[0];
        assert_eq!((described.error_code, &described.name), (0, &Some(topic.wire_name())));
        assert!(version < 10 || described.topic_id == topic.id, "v{version}");
        let mut partitions: Vec<_> = (described.partitions.iter())
            .map(|it| (it.partition_index, it.leader_id, &it.replica_nodes[..], &it.isr_nodes[..]))
            .collect();
        partitions.sort();
        assert_eq!(partitions, [(0, id, &[id][..], &[id][..]), (1, id, &[id], &[id])]);
    }
}

#[test]
fn every_version_of_create_topics() {
    let node = Node::start();
    let mut client = node.connect();

    for version in versions::<CreateTopicsRequest>(&mut client) {
        let name = Topic::unused().name;
        let request = requests::create_topics([requests::new_topic(&name, 3, &[])]);

        let created = client.call(version, &request).topics.remove(0);

        assert_eq!((created.error_code.err(), created.name.as_str()), (None, &*name));
        assert!(version < 5 || (created.num_partitions, created.replication_factor) == (3, 1));
        let described = client.wait_for_topic(&name);
        assert_eq!(described.partitions.len(), 3);
        assert!(version < 7 || created.topic_id == described.topic_id);
    }
}

#[test]
fn every_version_of_produce() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    let mut sent = Vec::new();

    for version in versions::<ProduceRequest>(&mut client) {
        let request = requests::produce(&topic, [(1, Batch::of([version.to_string()]).encode())]);

        let answered = client.call(version, &request).responses.remove(0);

        match version {
            ..13 => assert_eq!(answered.name, topic.wire_name()),
            _ => assert_eq!(answered.topic_id, topic.id),
        }
        let partition = &answered.partition_responses[0];
        assert_eq!((partition.index, partition.error_code.err()), (1, None), "v{version}");
        assert_eq!((partition.base_offset, partition.log_append_time_ms), (sent.len() as i64, -1));
        assert!(version < 5 || partition.log_start_offset == 0, "v{version}");
        sent.push(version.to_string());
    }
    assert_eq!(client.read_values(&topic, 1), sent);
}

#[test]
fn every_version_of_fetch() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(2);
    // Long enough that a compact length takes more than one byte.
    let long = "x".repeat(20_000);
    client.produce(&topic, 0, &Batch::of(["a", &long])).unwrap();
    client.produce(&topic, 1, &Batch::of(["b"])).unwrap();

    for version in versions::<FetchRequest>(&mut client) {
        let response = client.call(version, &requests::fetch(&topic, [(0, 0), (1, 0)]));

        assert_eq!((response.error_code.err(), response.session_id), (None, 0), "v{version}");
        let answered = &response.responses[0];
        match version {
            ..13 => assert_eq!(answered.topic, topic.wire_name()),
            _ => assert_eq!(answered.topic_id, topic.id),
        }
        let [first, second] = &answered.partitions[..] else { panic!("v{version}") };
        assert_eq!((first.partition_index, first.error_code.err()), (0, None), "v{version}");
        assert_eq!((first.high_watermark, first.last_stable_offset), (2, 2), "v{version}");
        assert!(version < 5 || first.log_start_offset == 0, "v{version}");
        assert_eq!(first.preferred_read_replica, -1, "v{version}");
        assert!(requests::values(first) == ["a", &long], "v{version}");
        assert_eq!(requests::values(second), ["b"], "v{version}");
    }
}

#[test]
fn every_version_of_list_offsets() {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::new(&[100, 200, 300].map(Record::at))).unwrap();

    for version in versions::<ListOffsetsRequest>(&mut client) {
        for (query, expected) in [(EARLIEST, (0, -1)), (LATEST, (3, -1)), (150, (1, 200))] {
            let response = client.call(version, &requests::list_offsets(&topic, [(0, query)]));

            let found = &response.topics[0].partitions[0];
            assert_eq!(found.error_code.err(), None, "v{version}");
            assert_eq!((found.offset, found.timestamp), expected, "v{version}");
            assert!(version < 4 || found.leader_epoch == 0, "v{version}: {found:?}");
        }
    }
}

#[test]
fn every_version_of_init_producer_id() {
    let node = Node::start();
    let mut client = node.connect();
    let mut issued = vec![client.new_producer_id()];

    for version in versions::<InitProducerIdRequest>(&mut client) {
        let response = client.call(version, &requests::init_producer_id());

        assert_eq!((response.error_code.err(), response.producer_epoch), (None, 0), "v{version}");
        assert!(response.producer_id.0 >= 0 && !issued.contains(&response.producer_id.0));
        issued.push(response.producer_id.0);
    }
}

#[test]
fn every_version_of_find_coordinator() {
    let node = Node::start();
    let mut client = node.connect();
    let broker = client.call(requests::METADATA, &requests::metadata(&[])).brokers.remove(0);

    for version in versions::<FindCoordinatorRequest>(&mut client) {
        let request = match version {
            ..4 => FindCoordinatorRequest::default().with_key(text("group")),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text("group")]),
        };

        // Kafka has no coordinator until it has created its offsets topic.
        let found = wait_for("a coordinator", || {
            let mut response = client.call(version, &request);
            let found = match response.coordinators.pop() {
                Some(it) if it.key == text("group") => {
                    (it.error_code, it.node_id, it.host, it.port)
                }
                _ => (response.error_code, response.node_id, response.host, response.port),
            };
            (found.0.err() != Some(CoordinatorNotAvailable)).then_some(found)
        });

        assert_eq!(found, (0, broker.node_id, broker.host.clone(), broker.port), "v{version}");
    }
}

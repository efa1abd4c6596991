//! Guarded decoding, of good requests and of damaged ones.

use kafka::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka::metadata_request::MetadataRequestTopic;

use super::*;

/// A body with something in each of its arrays, and with numbers too large to be lengths.
fn sample(api: Api, version: i16) -> Vec<u8> {
    let version = api.codec_version(version);
    let name = TopicName("events".into());
    match api {
        Api::Produce => encoded(&produce_request(version), version),
        Api::Fetch => {
            let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
            let topic = FetchTopic::default().with_topic(name).with_partitions(vec![partition; 2]);
            let forgotten = ForgottenTopic::default().with_partitions(vec![1, 1000]);
            let fetch = kafka::FetchRequest::default()
                .with_max_bytes(i32::MAX)
                .with_topics(vec![topic; 2])
                .with_forgotten_topics_data(vec![forgotten; usize::from(version >= 7)])
                .with_unknown_tagged_field(10_000, "tag".into());
            encoded(&fetch, version)
        }
        Api::ListOffsets => {
            let partitions = vec![ListOffsetsPartition::default().with_timestamp(-2); 2];
            let topic = ListOffsetsTopic::default().with_name(name).with_partitions(partitions);
            encoded(&kafka::ListOffsetsRequest::default().with_topics(vec![topic]), version)
        }
        Api::Metadata => metadata(3, version),
        Api::FindCoordinator => {
            let find = kafka::FindCoordinatorRequest::default();
            match version {
                ..4 => encoded(&find.with_key(name.0), version),
                _ => encoded(&find.with_coordinator_keys(vec![name.0; 2]), version),
            }
        }
        Api::ApiVersions => {
            let software = kafka::ApiVersionsRequest::default().with_client_software_name(name.0);
            encoded(&software, version)
        }
        Api::CreateTopics => {
            let replicas = CreatableReplicaAssignment::default().with_broker_ids(vec![1.into(); 2]);
            let config = CreatableTopicConfig::default().with_name("retention.ms".into());
            let topic = CreatableTopic::default().with_name(name).with_num_partitions(1000);
            let topic = topic.with_assignments(vec![replicas]).with_configs(vec![config]);
            encoded(&kafka::CreateTopicsRequest::default().with_topics(vec![topic]), version)
        }
        Api::InitProducerId => {
            let init = kafka::InitProducerIdRequest::default().with_transaction_timeout_ms(60_000);
            encoded(&init, version)
        }
        Api::DeleteTopics
        | Api::DeleteRecords
        | Api::OffsetForLeaderEpoch
        | Api::DescribeConfigs
        | Api::AlterConfigs
        | Api::DescribeLogDirs
        | Api::CreatePartitions
        | Api::IncrementalAlterConfigs
        | Api::ListPartitionReassignments
        | Api::DescribeCluster
        | Api::ListConfigResources
        | Api::DescribeTopicPartitions => admin_samples::sample(api, version),
        _ => group_samples::sample(api, version).expect("each of Kafka's APIs has a sample"),
    }
}

fn metadata(topics: usize, version: i16) -> Vec<u8> {
    let topic = MetadataRequestTopic::default().with_name(Some(TopicName("t".into())));
    encoded(&kafka::MetadataRequest::default().with_topics(Some(vec![topic; topics])), version)
}

/// Decodes a request as its own API, and encodes the body again.
fn recode(request: &Request) -> Result<Vec<u8>, ProtocolError> {
    fn recode_as<T: kafka_protocol::protocol::Request>(
        request: &Request,
    ) -> Result<Vec<u8>, ProtocolError> {
        let RequestHeader { api, version, .. } = request.header;
        request.decode::<T>().map(|body| encoded(&body, api.codec_version(version)))
    }
    match request.header.api {
        Api::Produce => recode_as::<kafka::ProduceRequest>(request),
        Api::Fetch => recode_as::<kafka::FetchRequest>(request),
        Api::ListOffsets => recode_as::<kafka::ListOffsetsRequest>(request),
        Api::Metadata => recode_as::<kafka::MetadataRequest>(request),
        Api::OffsetCommit => recode_as::<kafka::OffsetCommitRequest>(request),
        Api::OffsetFetch => recode_as::<kafka::OffsetFetchRequest>(request),
        Api::JoinGroup => recode_as::<kafka::JoinGroupRequest>(request),
        Api::Heartbeat => recode_as::<kafka::HeartbeatRequest>(request),
        Api::LeaveGroup => recode_as::<kafka::LeaveGroupRequest>(request),
        Api::SyncGroup => recode_as::<kafka::SyncGroupRequest>(request),
        Api::DescribeGroups => recode_as::<kafka::DescribeGroupsRequest>(request),
        Api::ListGroups => recode_as::<kafka::ListGroupsRequest>(request),
        Api::DeleteGroups => recode_as::<kafka::DeleteGroupsRequest>(request),
        Api::OffsetDelete => recode_as::<kafka::OffsetDeleteRequest>(request),
        Api::ConsumerGroupHeartbeat => recode_as::<kafka::ConsumerGroupHeartbeatRequest>(request),
        Api::ConsumerGroupDescribe => recode_as::<kafka::ConsumerGroupDescribeRequest>(request),
        Api::FindCoordinator => recode_as::<kafka::FindCoordinatorRequest>(request),
        Api::ApiVersions => recode_as::<kafka::ApiVersionsRequest>(request),
        Api::CreateTopics => recode_as::<kafka::CreateTopicsRequest>(request),
        Api::InitProducerId => recode_as::<kafka::InitProducerIdRequest>(request),
        Api::DeleteTopics => recode_as::<kafka::DeleteTopicsRequest>(request),
        Api::DeleteRecords => recode_as::<kafka::DeleteRecordsRequest>(request),
        Api::OffsetForLeaderEpoch => recode_as::<kafka::OffsetForLeaderEpochRequest>(request),
        Api::DescribeConfigs => recode_as::<kafka::DescribeConfigsRequest>(request),
        Api::AlterConfigs => recode_as::<kafka::AlterConfigsRequest>(request),
        Api::DescribeLogDirs => recode_as::<kafka::DescribeLogDirsRequest>(request),
        Api::CreatePartitions => recode_as::<kafka::CreatePartitionsRequest>(request),
        Api::IncrementalAlterConfigs => recode_as::<kafka::IncrementalAlterConfigsRequest>(request),
        Api::ListPartitionReassignments => {
            recode_as::<kafka::ListPartitionReassignmentsRequest>(request)
        }
        Api::DescribeCluster => recode_as::<kafka::DescribeClusterRequest>(request),
        Api::ListConfigResources => recode_as::<kafka::ListConfigResourcesRequest>(request),
        Api::DescribeTopicPartitions => recode_as::<kafka::DescribeTopicPartitionsRequest>(request),
        Api::Admin => request.admin_command().map(|_| Vec::new()),
    }
}

fn every_version() -> impl Iterator<Item = (Api, i16)> {
    Api::standard().flat_map(|api| api.versions().map(move |version| (api, version)))
}

#[test]
fn the_guard_changes_no_value_and_ignores_trailing_bytes() {
    for (api, version) in every_version() {
        let body = sample(api, version);
        let padded = [&body[..], &[0; 3]].concat();

        assert_eq!(recode(&request(api, version, &body)).as_ref(), Ok(&body), "{api:?} {version}");
        assert_eq!(recode(&request(api, version, &padded)), Ok(body), "{api:?} {version}");
    }
}

#[test]
fn a_huge_array_length_is_refused() {
    let bodies: [(i16, &[u8]); 3] =
        [(1, b"\x7f\xff\xff\xff"), (9, b"\xff\xff\xff\xff\x0f"), (9, b"\xff\xff\xff\xff\xff")];

    for (version, body) in bodies {
        let result = recode(&request(Api::Metadata, version, body));
        assert!(matches!(result, Err(ProtocolError::Malformed(_))));
    }
}

#[test]
fn an_array_is_bounded_even_if_its_elements_are_there() {
    for version in [1, 9] {
        let decode = |topics| {
            request(Api::Metadata, version, &metadata(topics, version))
                .decode::<kafka::MetadataRequest>()
                .map(|body| body.topics.unwrap().len())
        };

        assert_eq!(decode(MAX_ELEMENTS), Ok(MAX_ELEMENTS));
        assert!(decode(MAX_ELEMENTS + 1).is_err());
    }
}

#[test]
fn nested_arrays_of_strings_are_bounded_in_sum() {
    let topic = CreatableTopic::default().with_configs(vec![Default::default(); MAX_ELEMENTS / 2]);
    let body = encoded(&kafka::CreateTopicsRequest::default().with_topics(vec![topic; 4]), 5);

    assert!(recode(&request(Api::CreateTopics, 5, &body)).is_err());
}

#[test]
fn a_mutated_request_never_panics_or_aborts() {
    const HUGE: [&[u8]; 3] =
        [b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff\x0f", b"\x80\xff\xff\xff\x7f"];

    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |s| s.parse().unwrap());
    // Straight to the stream, because an abort would lose captured output.
    let line = format!("mutating requests with SEED={seed}\n");
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    let mut rng = fastrand::Rng::with_seed(seed);

    for (api, version) in every_version() {
        let original = frame(api, version, &sample(api, version));
        for _ in 0..500 {
            let mut bytes = original.to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                let huge = HUGE[rng.usize(..HUGE.len())];
                match rng.u8(..5) {
                    0 => bytes[at] ^= 1 << rng.u8(..8),
                    1 => bytes[at] = rng.u8(..),
                    2 => bytes.truncate(at + 1),
                    3 => drop(bytes.splice(at..=at, huge.iter().copied())),
                    _ => bytes[at..].iter_mut().zip(huge).for_each(|(old, new)| *old = *new),
                }
            }

            let _ = check_frame(&bytes, 1 << 20);
            let Ok(request) = Request::parse(bytes.into()) else { continue };
            let _ = recode(&request);
            if request.header.api == Api::Produce {
                let _ = ProduceRequest::parse(&request);
            }
        }
    }
}

//! A request of every API and version, as `kafka-protocol` writes it, for tests and for fuzzing.

mod access;
mod admin;
pub mod groups;
mod transactions;

use bytes::{BufMut, Bytes};
use kafka::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{self as kafka, ApiKey, TopicName};
use kafka_protocol::protocol::Encodable;
use uuid::Uuid;

use super::{Api, ProtocolError, Request, RequestHeader, TopicRef};
use crate::base::types::TopicId;

pub const CORRELATION_ID: i32 = 77;

pub fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

/// A request's frame. Where it can, its header has a tagged field.
pub fn frame(api: Api, version: i16, body: &[u8]) -> Bytes {
    let header = kafka::RequestHeader::default()
        .with_request_api_key(api as i16)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID)
        .with_client_id(Some("tester".into()))
        .with_unknown_tagged_field(300, "tag".into());
    let header_version = ApiKey::try_from(api as i16).unwrap().request_header_version(version);
    let header = encoded(&header, header_version);
    let mut frame = Vec::new();
    frame.put_i32((header.len() + body.len()) as i32);
    frame.extend([&header, body].concat());
    frame.into()
}

/// Topic `number` as `version` refers to it: in our form, and as the crate's two fields.
pub fn topic(number: u128, version: i16) -> (TopicRef, TopicName, Uuid) {
    if version >= TopicRef::FIRST_VERSION_WITH_IDS {
        let id = Uuid::from_u128(number);
        (TopicRef::Id(TopicId(id)), TopicName::default(), id)
    } else {
        let name = TopicName(format!("topic-{number}").into());
        (TopicRef::Name(name.0.clone()), name, Uuid::nil())
    }
}

/// Two topics with the same three partitions: long, empty and null records.
pub fn produce_request(version: i16) -> kafka::ProduceRequest {
    use kafka::produce_request::{PartitionProduceData, TopicProduceData};

    let records = [Some(Bytes::from(vec![7; 130])), Some(Bytes::new()), None];
    let partitions = records.into_iter().zip(0..).map(|(records, index)| {
        let partition = PartitionProduceData::default().with_index(index).with_records(records);
        partition.with_unknown_tagged_field(1, "tag".into())
    });
    let topics = [1, 2].map(|number| {
        let (_, name, id) = topic(number, version);
        let topic = TopicProduceData::default().with_name(name).with_topic_id(id);
        topic.with_partition_data(partitions.clone().collect())
    });
    kafka::ProduceRequest::default()
        .with_transactional_id(Some(kafka::TransactionalId("txn".into())))
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(topics.into())
}

/// A body with something in each of its arrays, and with numbers too large to be lengths.
pub fn sample(api: Api, version: i16) -> Vec<u8> {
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
        | Api::ElectLeaders
        | Api::AlterPartitionReassignments
        | Api::ListPartitionReassignments
        | Api::DescribeCluster
        | Api::ListConfigResources
        | Api::DescribeTopicPartitions => admin::sample(api, version),
        _ => groups::sample(api, version)
            .or_else(|| transactions::sample(api, version))
            .or_else(|| access::sample(api, version))
            .expect("each of Kafka's APIs has a sample"),
    }
}

pub fn metadata(topics: usize, version: i16) -> Vec<u8> {
    let topic = MetadataRequestTopic::default().with_name(Some(TopicName("t".into())));
    encoded(&kafka::MetadataRequest::default().with_topics(Some(vec![topic; topics])), version)
}

/// Decodes a request as its own API, and encodes the body again.
pub fn recode(request: &Request) -> Result<Vec<u8>, ProtocolError> {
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
        Api::ElectLeaders => recode_as::<kafka::ElectLeadersRequest>(request),
        Api::AlterPartitionReassignments => {
            recode_as::<kafka::AlterPartitionReassignmentsRequest>(request)
        }
        Api::DescribeCluster => recode_as::<kafka::DescribeClusterRequest>(request),
        Api::ListConfigResources => recode_as::<kafka::ListConfigResourcesRequest>(request),
        Api::DescribeTopicPartitions => recode_as::<kafka::DescribeTopicPartitionsRequest>(request),
        Api::AddPartitionsToTxn => recode_as::<kafka::AddPartitionsToTxnRequest>(request),
        Api::AddOffsetsToTxn => recode_as::<kafka::AddOffsetsToTxnRequest>(request),
        Api::EndTxn => recode_as::<kafka::EndTxnRequest>(request),
        Api::WriteTxnMarkers => recode_as::<kafka::WriteTxnMarkersRequest>(request),
        Api::TxnOffsetCommit => recode_as::<kafka::TxnOffsetCommitRequest>(request),
        Api::DescribeProducers => recode_as::<kafka::DescribeProducersRequest>(request),
        Api::DescribeTransactions => recode_as::<kafka::DescribeTransactionsRequest>(request),
        Api::ListTransactions => recode_as::<kafka::ListTransactionsRequest>(request),
        Api::SaslHandshake => recode_as::<kafka::SaslHandshakeRequest>(request),
        Api::SaslAuthenticate => recode_as::<kafka::SaslAuthenticateRequest>(request),
        Api::DescribeAcls => recode_as::<kafka::DescribeAclsRequest>(request),
        Api::CreateAcls => recode_as::<kafka::CreateAclsRequest>(request),
        Api::DeleteAcls => recode_as::<kafka::DeleteAclsRequest>(request),
        Api::DescribeClientQuotas => recode_as::<kafka::DescribeClientQuotasRequest>(request),
        Api::AlterClientQuotas => recode_as::<kafka::AlterClientQuotasRequest>(request),
        Api::DescribeUserScramCredentials => {
            recode_as::<kafka::DescribeUserScramCredentialsRequest>(request)
        }
        Api::AlterUserScramCredentials => {
            recode_as::<kafka::AlterUserScramCredentialsRequest>(request)
        }
        Api::Admin => request.admin_command().map(|_| Vec::new()),
    }
}

pub fn every_version() -> impl Iterator<Item = (Api, i16)> {
    Api::standard().flat_map(|api| api.versions().map(move |version| (api, version)))
}

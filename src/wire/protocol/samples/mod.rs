//! A request of every API and version, as `kafka-protocol` writes it, for tests and for fuzzing.

mod bodies;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{self as kafka, ApiKey};

pub use self::bodies::*;
use super::{Api, ProtocolError, Request, RequestHeader};

pub const CORRELATION_ID: i32 = 77;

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

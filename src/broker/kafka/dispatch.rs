//! From a request to its API's handler, and from the handler's answer to a frame.

use bytes::Bytes;
use kafka_protocol::protocol::Encodable;

use super::api_versions::api_versions;
use super::cluster::describe_quorum::describe_quorum;
use super::cluster::elect_leaders::elect_leaders;
use super::cluster::update_features::update_features;
use super::fetch::{self, Sessions};
use super::find_coordinator::find_coordinator;
use super::groups::consumer_heartbeat::consumer_heartbeat;
use super::groups::streams_heartbeat::streams_heartbeat;
use super::list_offsets::list_offsets;
use super::metadata::metadata;
use super::offset_for_leader_epoch::offset_for_leader_epoch;
use super::replies::{Response, within_memory};
use super::{access, admin, cluster, configs, groups, share, topics, transactions};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::Core;
use crate::runtime::io;
use crate::wire::protocol::{
    Api, ErrorCodes, ProtocolError, Request, RequestHeader, encode_response,
};

/// Answers any request but Produce and those of a login.
pub async fn answer(
    connection: &Connection,
    sessions: &mut Sessions,
    request: Request,
) -> Result<Response, CloseReason> {
    // The handlers' states are large, and an idle connection should not hold memory for them.
    let build = |request| Box::pin(build(connection, request));
    match request.header.api {
        Api::Fetch => Box::pin(fetch::fetch(connection, sessions, request)).await,
        Api::ShareFetch | Api::ShareAcknowledge => {
            Box::pin(share::fetch::fetch(connection, request)).await
        }
        Api::Admin => Box::pin(admin::admin(&connection.core, connection.who(), &request)).await,
        api if !only_describes(api) => Ok(build(request).await?.into()),
        _ => {
            let build = async || Ok(vec![build(request.clone()).await?]);
            Box::pin(within_memory(&connection.core, build)).await
        }
    }
}

/// Whether a small request can have a large answer, which may be dropped and built again.
fn only_describes(api: Api) -> bool {
    matches!(
        api,
        Api::Metadata
            | Api::DescribeConfigs
            | Api::DescribeAcls
            | Api::DescribeClientQuotas
            | Api::DescribeUserScramCredentials
            | Api::DescribeLogDirs
            | Api::DescribeTopicPartitions
            | Api::ListConfigResources
            | Api::ListPartitionReassignments
            | Api::OffsetFetch
            | Api::DescribeGroups
            | Api::ListGroups
            | Api::ConsumerGroupDescribe
            | Api::StreamsGroupDescribe
            | Api::ShareGroupDescribe
            | Api::DescribeShareGroupOffsets
            | Api::DescribeProducers
            | Api::DescribeTransactions
            | Api::ListTransactions
    )
}

fn encode(
    core: &Core,
    header: &RequestHeader,
    body: &(impl Encodable + ErrorCodes),
) -> Result<Bytes, ProtocolError> {
    body.each_code(|code| core.metrics().request_errors.count(header.api as i16, code));
    encode_response(header, body)
}

async fn build(connection: &Connection, request: Request) -> Result<Bytes, CloseReason> {
    let (core, header, version) = (&connection.core, request.header, request.header.version);
    let (who, began) = (connection.who(), io::now());
    // A node that has not joined would show an empty cluster. Closing makes clients ask another.
    let is_lookup =
        matches!(header.api, Api::Metadata | Api::DescribeCluster | Api::DescribeTopicPartitions);
    if is_lookup && !core.broker.catalog.is_current().await {
        return Err(CloseReason::Ended);
    }
    macro_rules! respond {
        ($body:expr) => {
            encode(core, &header, &$body.with_throttle_time_ms(header.throttle_ms))
        };
    }
    // The usual handler takes the core, the caller and the request's body, and is asynchronous.
    macro_rules! call {
        ($handler:path $(, $version:ident)?) => {
            respond!($handler(core, who, request.decode()? $(, $version)?).await)
        };
    }
    let frame = match header.api {
        Api::Produce
        | Api::Fetch
        | Api::ShareFetch
        | Api::ShareAcknowledge
        | Api::Admin
        | Api::SaslHandshake
        | Api::SaslAuthenticate => {
            unreachable!("they have their own paths")
        }
        Api::ApiVersions => api_versions(&core.broker, &request),
        Api::Metadata => respond!(metadata(connection, request.decode()?, version).await),
        Api::FindCoordinator => {
            respond!(find_coordinator(connection, request.decode()?, version).await)
        }
        Api::ListOffsets => call!(list_offsets, version),
        Api::OffsetForLeaderEpoch => call!(offset_for_leader_epoch),

        Api::CreateTopics => call!(topics::create::create_topics),
        Api::CreatePartitions => call!(topics::create_partitions::create_partitions),
        Api::DeleteTopics => call!(topics::delete::delete_topics, version),
        Api::DeleteRecords => call!(topics::delete_records::delete_records),
        Api::DescribeTopicPartitions => {
            let body = request.decode()?;
            respond!(topics::describe_partitions::describe_topic_partitions(connection, body))
        }

        Api::DescribeConfigs => {
            respond!(configs::describe::describe_configs(core, who, request.decode()?))
        }
        Api::AlterConfigs => call!(configs::alter::alter_configs),
        Api::IncrementalAlterConfigs => call!(configs::alter::incremental_alter_configs),
        Api::ListConfigResources => {
            let body = request.decode()?;
            respond!(configs::resource::list_config_resources(core, who, body, version))
        }

        Api::DescribeCluster => {
            respond!(cluster::describe::describe_cluster(connection, request.decode()?))
        }
        Api::DescribeQuorum => {
            let body = request.decode()?;
            encode(core, &header, &describe_quorum(connection, body, version).await)
        }
        Api::UpdateFeatures => respond!(update_features(who, request.decode()?)),
        Api::AlterReplicaLogDirs => call!(cluster::alter_log_dirs::alter_log_dirs),
        Api::DescribeLogDirs => call!(cluster::describe_log_dirs::describe_log_dirs),
        Api::ListPartitionReassignments => call!(cluster::reassignments::list),
        Api::AlterPartitionReassignments => call!(cluster::reassignments::alter),
        Api::ElectLeaders => {
            let mut response = elect_leaders(core, who, request.decode()?).await;
            // Version 0 has no field for an error of the whole request.
            response.error_code = if version == 0 { 0 } else { response.error_code };
            respond!(response)
        }

        Api::OffsetCommit => call!(groups::offset_commit::offset_commit, version),
        Api::OffsetFetch => call!(groups::offset_fetch::offset_fetch, version),
        Api::OffsetDelete => call!(groups::delete::offset_delete),
        Api::JoinGroup => respond!(groups::classic::join_group(connection, request).await?),
        Api::SyncGroup => respond!(groups::classic::sync_group(core, who, request).await?),
        Api::Heartbeat => call!(groups::classic::heartbeat),
        Api::LeaveGroup => call!(groups::classic::leave_group, version),
        Api::DescribeGroups => call!(groups::describe::describe_groups, version),
        Api::ListGroups => call!(groups::describe::list_groups),
        Api::DeleteGroups => call!(groups::delete::delete_groups),
        Api::ConsumerGroupHeartbeat => {
            let (body, client_id) = (request.decode()?, request.client_id());
            respond!(consumer_heartbeat(connection, body, client_id, version).await)
        }
        Api::ConsumerGroupDescribe => call!(groups::consumer_describe::consumer_describe),
        Api::StreamsGroupHeartbeat => {
            respond!(streams_heartbeat(connection, request.decode()?, request.client_id()).await)
        }
        Api::StreamsGroupDescribe => call!(groups::streams_describe::streams_describe),

        Api::ShareGroupHeartbeat => {
            let (body, client_id) = (request.decode()?, request.client_id());
            respond!(share::members::heartbeat(connection, body, client_id).await)
        }
        Api::ShareGroupDescribe => call!(share::members::describe),
        Api::DescribeShareGroupOffsets => call!(share::offsets::describe),
        Api::AlterShareGroupOffsets => call!(share::offsets::alter),
        Api::DeleteShareGroupOffsets => call!(share::offsets::delete),

        Api::InitProducerId => call!(transactions::lifecycle::init_producer_id, version),
        Api::AddPartitionsToTxn => call!(transactions::add::add_partitions, version),
        Api::AddOffsetsToTxn => call!(transactions::add::add_offsets, version),
        Api::EndTxn => call!(transactions::lifecycle::end_transaction, version),
        Api::TxnOffsetCommit => call!(transactions::offset_commit::offset_commit, version),
        Api::WriteTxnMarkers => {
            let response =
                transactions::write_markers::write_markers(core, who, request.decode()?).await;
            encode(core, &header, &response)
        }
        Api::DescribeProducers => call!(transactions::describe_producers::describe_producers),
        Api::DescribeTransactions => call!(transactions::describe::describe_transactions),
        Api::ListTransactions => call!(transactions::describe::list_transactions),

        Api::DescribeAcls => call!(access::acls::describe),
        Api::CreateAcls => call!(access::acls::create),
        Api::DeleteAcls => call!(access::acls::delete),
        Api::DescribeClientQuotas => call!(access::quotas::describe),
        Api::AlterClientQuotas => call!(access::quotas::alter),
        Api::DescribeUserScramCredentials => call!(access::users::describe),
        Api::AlterUserScramCredentials => call!(access::users::alter),
    };
    if matches!(header.api, Api::OffsetCommit | Api::TxnOffsetCommit) {
        core.metrics().commit_seconds.record(io::now() - began);
    }
    Ok(frame?)
}

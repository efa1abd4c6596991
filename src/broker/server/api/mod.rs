//! The handlers, one for each API. Each asks its `Caller` for leave, as Kafka would.

mod access;
mod admin;
mod codes;
mod configs;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_log_dirs;
mod describe_topic_partitions;
mod elect_leaders;
mod fetch;
mod find_coordinator;
mod groups;
mod growth;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod orders;
mod owners;
mod produce;
mod reassignments;
mod rejection;
mod target;
mod topology;
mod transactions;

pub use fetch::Sessions;
pub use produce::produce;

use bytes::Bytes;

use super::broker::Core;
use super::connection::{Connection, Hangup};
use super::memory::ALLOWANCE;
use super::replies::Response;
use crate::wire::protocol::{Api, Request, encode_api_versions, encode_response};

/// Answers any request but Produce and those of a login.
pub async fn answer(
    connection: &Connection,
    sessions: &mut Sessions,
    request: Request,
) -> Result<Response, Hangup> {
    // The handlers' states are large, and an idle connection should not carry room for them.
    let build = |request| Box::pin(build(connection, request));
    match request.header.api {
        Api::Fetch => Box::pin(fetch::fetch(connection, sessions, request)).await,
        Api::Admin => Box::pin(admin::admin(&connection.core, connection.who(), &request)).await,
        api if !only_describes(api) => Ok(build(request).await?.into()),
        _ => {
            let build = async || Ok(vec![build(request.clone()).await?]);
            Box::pin(within_memory(&connection.core, build)).await
        }
    }
}

/// Builds an answer whose size is not known before. If there is no room for it, it is dropped, and
/// built again once there is.
async fn within_memory(
    core: &Core,
    build: impl AsyncFn() -> Result<Vec<Bytes>, Hangup>,
) -> Result<Response, Hangup> {
    let (slices, pool) = (build().await?, &core.memory.responses);
    let len = slices.iter().map(Bytes::len).sum();
    if len <= ALLOWANCE {
        return Ok(Response { slices, memory: None });
    }
    if let Some(memory) = pool.try_reserve(len) {
        return Ok(Response { slices, memory: Some(memory) });
    }
    drop(slices);
    let memory = Some(pool.reserve(len).await);
    Ok(Response { slices: build().await?, memory })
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
            | Api::DescribeProducers
            | Api::DescribeTransactions
            | Api::ListTransactions
    )
}

async fn build(connection: &Connection, request: Request) -> Result<Bytes, Hangup> {
    let (core, header, version) = (&connection.core, request.header, request.header.version);
    let who = connection.who();
    // An answer would show an empty cluster. Without one, clients ask another node.
    let is_lookup =
        matches!(header.api, Api::Metadata | Api::DescribeCluster | Api::DescribeTopicPartitions);
    if is_lookup && !core.broker.catalog.is_current().await {
        return Err(Hangup::Ended);
    }
    macro_rules! respond {
        ($body:expr) => {
            encode_response(&header, &$body.with_throttle_time_ms(header.throttle_ms))
        };
    }
    let frame = match header.api {
        Api::Produce | Api::Fetch | Api::Admin | Api::SaslHandshake | Api::SaslAuthenticate => {
            unreachable!("they have their own paths")
        }
        Api::DeleteTopics => {
            respond!(delete_topics::delete_topics(core, who, request.decode()?, version).await)
        }
        Api::DeleteRecords => {
            respond!(delete_records::delete_records(core, who, request.decode()?).await)
        }
        Api::OffsetForLeaderEpoch => respond!(
            offset_for_leader_epoch::offset_for_leader_epoch(core, who, request.decode()?).await
        ),
        Api::DescribeConfigs => respond!(configs::describe_configs(core, who, request.decode()?)),
        Api::AlterConfigs => respond!(configs::alter_configs(core, who, request.decode()?).await),
        Api::DescribeLogDirs => {
            respond!(describe_log_dirs::describe_log_dirs(core, who, request.decode()?).await)
        }
        Api::CreatePartitions => {
            respond!(create_partitions::create_partitions(core, who, request.decode()?).await)
        }
        Api::IncrementalAlterConfigs => {
            respond!(configs::incremental_alter_configs(core, who, request.decode()?).await)
        }
        Api::ListPartitionReassignments => {
            respond!(reassignments::list(core, who, request.decode()?).await)
        }
        Api::AlterPartitionReassignments => {
            respond!(reassignments::alter(core, who, request.decode()?).await)
        }
        Api::ElectLeaders => {
            let mut response = elect_leaders::elect_leaders(core, who, request.decode()?).await;
            // Version 0 has no room for an error of the whole request.
            response.error_code = if version == 0 { 0 } else { response.error_code };
            respond!(response)
        }
        Api::DescribeCluster => {
            respond!(describe_cluster::describe_cluster(connection, request.decode()?).await)
        }
        Api::ListConfigResources => {
            respond!(configs::list_config_resources(core, who, request.decode()?, version))
        }
        Api::DescribeTopicPartitions => {
            respond!(
                describe_topic_partitions::describe_topic_partitions(connection, request.decode()?)
                    .await
            )
        }
        Api::ApiVersions => encode_api_versions(&header),
        Api::ListOffsets => {
            respond!(list_offsets::list_offsets(core, who, request.decode()?, version).await)
        }
        Api::Metadata => respond!(metadata::metadata(connection, request.decode()?, version).await),
        Api::CreateTopics => {
            respond!(create_topics::create_topics(core, who, request.decode()?).await)
        }
        Api::InitProducerId => {
            respond!(
                init_producer_id::init_producer_id(core, who, request.decode()?, version).await
            )
        }
        Api::FindCoordinator => {
            respond!(
                find_coordinator::find_coordinator(connection, request.decode()?, version).await
            )
        }
        Api::OffsetCommit => {
            respond!(groups::offset_commit(core, who, request.decode()?, version).await)
        }
        Api::OffsetFetch => {
            respond!(groups::offset_fetch(core, who, request.decode()?, version).await)
        }
        Api::JoinGroup => respond!(groups::join_group(connection, request).await?),
        Api::Heartbeat => respond!(groups::heartbeat(core, who, request.decode()?).await),
        Api::LeaveGroup => {
            respond!(groups::leave_group(core, who, request.decode()?, version).await)
        }
        Api::SyncGroup => respond!(groups::sync_group(core, who, request).await?),
        Api::DescribeGroups => {
            respond!(groups::describe_groups(core, who, request.decode()?, version).await)
        }
        Api::ListGroups => respond!(groups::list_groups(core, who, request.decode()?).await),
        Api::DeleteGroups => respond!(groups::delete_groups(core, who, request.decode()?).await),
        Api::OffsetDelete => respond!(groups::offset_delete(core, who, request.decode()?).await),
        Api::ConsumerGroupHeartbeat => {
            let (body, client_id) = (request.decode()?, request.client_id());
            respond!(groups::consumer_heartbeat(connection, body, client_id, version).await)
        }
        Api::ConsumerGroupDescribe => {
            respond!(groups::consumer_describe(core, who, request.decode()?).await)
        }
        Api::AddPartitionsToTxn => {
            respond!(transactions::add_partitions(core, who, request.decode()?, version).await)
        }
        Api::AddOffsetsToTxn => {
            respond!(transactions::add_offsets(core, who, request.decode()?, version).await)
        }
        Api::EndTxn => {
            respond!(transactions::end_transaction(core, who, request.decode()?, version).await)
        }
        Api::TxnOffsetCommit => {
            respond!(transactions::offset_commit(core, who, request.decode()?, version).await)
        }
        Api::WriteTxnMarkers => encode_response(
            &header,
            &transactions::write_markers(core, who, request.decode()?).await,
        ),
        Api::DescribeProducers => {
            respond!(transactions::describe_producers(core, who, request.decode()?).await)
        }
        Api::DescribeTransactions => {
            respond!(transactions::describe_transactions(core, who, request.decode()?).await)
        }
        Api::ListTransactions => {
            respond!(transactions::list_transactions(core, who, request.decode()?).await)
        }
        Api::DescribeAcls => respond!(access::acls::describe(core, who, request.decode()?).await),
        Api::CreateAcls => respond!(access::acls::create(core, who, request.decode()?).await),
        Api::DeleteAcls => respond!(access::acls::delete(core, who, request.decode()?).await),
        Api::DescribeClientQuotas => {
            respond!(access::quotas::describe(core, who, request.decode()?).await)
        }
        Api::AlterClientQuotas => {
            respond!(access::quotas::alter(core, who, request.decode()?).await)
        }
        Api::DescribeUserScramCredentials => {
            respond!(access::users::describe(core, who, request.decode()?).await)
        }
        Api::AlterUserScramCredentials => {
            respond!(access::users::alter(core, who, request.decode()?).await)
        }
    };
    Ok(frame?)
}

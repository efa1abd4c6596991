//! AddPartitionsToTxn and AddOffsetsToTxn, by which older producers name what they will write to.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
};

use super::{for_client, producer};
use crate::base::access::{Operation, Resource};
use crate::base::types::{PartitionId, is_internal};
use crate::broker::kafka::codes::{error_code, unavailable};
use crate::broker::kafka::target;
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::{AddPartitions, Answer};

const FIRST_VERSION_WITH_FENCED: i16 = 2;

/// All partitions are added, or none.
pub async fn add_partitions(
    core: &Core,
    who: &Caller,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let (id, topics) = (&request.v3_and_below_transactional_id, request.v3_and_below_topics);
    let allowed = who.check(Operation::Write, Resource::TransactionalId(id));
    let locate = |name: &str, index| {
        allowed?;
        let routes = core.node().routes.load();
        let route = who.named(Operation::Write, &routes, name)?;
        match is_internal(name) {
            true => Err(ResponseError::TopicAuthorizationFailed),
            false => target::locate(route, index).map(|(id, _)| id),
        }
    };
    let located: Vec<_> = topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|index| locate(&it.name, *index)))
        .collect();
    let outcome = match allowed.and(located.iter().copied().collect::<Answer<Vec<_>>>()) {
        Ok(partitions) => {
            let producer =
                producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
            let add_partitions = AddPartitions { producer, partitions, adds: true };
            core.broker.transactions.add_partitions(id, add_partitions).await.map(drop)
        }
        Err(_) => Err(ResponseError::OperationNotAttempted),
    };
    let knows_fenced = version >= FIRST_VERSION_WITH_FENCED;
    let code = |it: Answer<_>| it.and(outcome).map_err(|it| for_client(core, it, knows_fenced));
    let mut codes = located.into_iter().map(|it| error_code(&code(it)));
    let topic = |topic: AddPartitionsToTxnTopic| {
        let results = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(results.collect())
            .with_name(topic.name)
    };
    AddPartitionsToTxnResponse::default()
        .with_results_by_topic_v3_and_below(topics.into_iter().map(topic).collect())
}

pub async fn add_offsets(
    core: &Core,
    who: &Caller,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let add = async {
        who.check(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
        who.check(Operation::Read, Resource::Group(&request.group_id))?;
        let partitions = vec![partition_of_group(core, &request.group_id).await?];
        let producer = producer(request.producer_id, request.producer_epoch);
        let add_partitions = AddPartitions { producer, partitions, adds: true };
        core.broker.transactions.add_partitions(&request.transactional_id, add_partitions).await
    };
    let knows_fenced = version >= FIRST_VERSION_WITH_FENCED;
    let added = add.await.map_err(|error| for_client(core, error, knows_fenced));
    AddOffsetsToTxnResponse::default().with_error_code(error_code(&added))
}

pub(super) async fn partition_of_group(core: &Core, group: &str) -> Answer<PartitionId> {
    core.broker.groups.open().await.map_err(|cause| unavailable(core, cause))?;
    core.broker.groups.partition_for(group).ok_or(ResponseError::CoordinatorNotAvailable)
}

//! TxnOffsetCommit. The offsets are stored at once, and count when the transaction commits.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::add::partition_of_group;
use super::{code, producer};
use crate::access::{Operation, Resource};
use crate::group::{Answer, Commit, Committer, Vouched};
use crate::io;
use crate::server::api::groups::{Allowed, allowed, log_limit, owned, partitions_of};
use crate::server::broker::Core;
use crate::server::caller::Caller;
use crate::transaction::Enlist;
use crate::types::{LeaderEpoch, Offset};

const FIRST_VERSION_WITH_ABORTABLE: i16 = 4;
/// From this version on, the commit adds the group to the transaction.
const FIRST_VERSION_THAT_ADDS: i16 = 5;

pub async fn offset_commit(
    core: &Core,
    who: &Caller,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let mut commits = Vec::new();
    for topic in &request.topics {
        let partition = partitions_of(&topic.name);
        commits.extend(topic.partitions.iter().map(|commit| Commit {
            partition: partition(commit.partition_index),
            offset: Offset(commit.committed_offset),
            leader_epoch: LeaderEpoch(commit.committed_leader_epoch),
            metadata: owned(&commit.committed_metadata).unwrap_or_default(),
            retention_ms: None,
        }));
    }
    let group = who
        .check(Operation::Write, Resource::TransactionalId(&request.transactional_id))
        .and_then(|()| allowed(core, who, Operation::Read, &request.group_id));
    let answers = match group {
        Err(error) => vec![Err(error); commits.len()],
        Ok(group) => {
            let merge =
                crate::server::api::groups::screen(who, &mut commits, |it| &it.partition.topic);
            let count = commits.len();
            merge(
                commit(core, group, &request, commits, version)
                    .await
                    .unwrap_or_else(|error| vec![Err(error); count]),
            )
        }
    };
    let mut codes = answers.into_iter().map(|answer| match answer {
        Ok(()) => 0,
        Err(ResponseError::InvalidTxnState) if version >= FIRST_VERSION_WITH_ABORTABLE => {
            ResponseError::TransactionAbortable.code()
        }
        Err(ResponseError::ProducerFenced) => ResponseError::InvalidProducerEpoch.code(),
        Err(error) => error.code(),
    });
    let topic = |topic: TxnOffsetCommitRequestTopic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    };
    TxnOffsetCommitResponse::default().with_topics(request.topics.into_iter().map(topic).collect())
}

async fn commit(
    core: &Core,
    allowed: Allowed<'_>,
    request: &TxnOffsetCommitRequest,
    commits: Vec<Commit>,
    version: i16,
) -> Answer<Vec<Answer<()>>> {
    let (group, producer) =
        (&request.group_id, producer(request.producer_id, request.producer_epoch));
    if group.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    // Only the group's coordinator goes on, once it has loaded.
    let asked = allowed.call(|_, _, _| Ok(io::now())).await?;
    let partitions = vec![partition_of_group(core, group).await?];
    let enlist = Enlist { producer, partitions, adds: version >= FIRST_VERSION_THAT_ADDS };
    let serial = core.broker.transactions.vouch(&request.transactional_id, enlist).await.map_err(
        |error| match error {
            // The client must not take these for news of the group's coordinator.
            ResponseError::ConcurrentTransactions
            | ResponseError::NotCoordinator
            | ResponseError::CoordinatorNotAvailable
            | ResponseError::UnknownTopicOrPartition => ResponseError::CoordinatorLoadInProgress,
            error => ResponseError::try_from_code(code(core, error, true)).unwrap_or(error),
        },
    )?;
    let by = Committer {
        member_id: request.member_id.to_string(),
        instance_id: owned(&request.group_instance_id),
        generation: request.generation_id,
        version,
        transaction: Some(Vouched { producer: producer.id, serial, asked }),
    };
    let answers = allowed
        .call(move |groups, id, context| Ok(groups.commit(id, &by, commits, context)))
        .await?;
    log_limit(core, group, answers.iter().find_map(|answer| answer.err()));
    Ok(answers)
}

//! TxnOffsetCommit. The offsets are stored at once, and count when the transaction commits.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition as Partition, TxnOffsetCommitResponseTopic as Topic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::add::partition_of_group;
use super::{for_client, producer};
use crate::base::access::{Operation, Resource};
use crate::broker::group::{Answer, Committer, VerifiedTransaction};
use crate::broker::kafka::groups::{Allowed, allowed, commit, commits, owned, partition_codes};
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::AddPartitions;
use crate::runtime::io;

const FIRST_VERSION_WITH_ABORTABLE: i16 = 4;
/// From this version on, the commit adds the group to the transaction.
const FIRST_VERSION_THAT_ADDS: i16 = 5;
/// It also knows the errors about member epochs.
const FIRST_VERSION_WITH_IDS: i16 = 6;

pub async fn offset_commit(
    core: &Core,
    who: &Caller,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let group = who
        .check(Operation::Write, Resource::TransactionalId(&request.transactional_id))
        .and_then(|()| allowed(core, who, Operation::Read, &request.group_id));
    let committer = async |group| verify(core, group, &request, version).await;
    let answers = commit(
        who,
        group,
        commits!(core, request, version >= FIRST_VERSION_WITH_IDS, None),
        committer,
    )
    .await;
    let answers = answers.into_iter().map(|answer| match answer {
        Err(ResponseError::InvalidTxnState) if version >= FIRST_VERSION_WITH_ABORTABLE => {
            Err(ResponseError::TransactionAbortable)
        }
        answer => answer,
    });
    let topics = partition_codes!(request, answers, Topic, Partition, topic_id);
    TxnOffsetCommitResponse::default().with_topics(topics)
}

/// Has the transaction's coordinator confirm that the producer may commit for the group.
async fn verify(
    core: &Core,
    allowed: Allowed<'_>,
    request: &TxnOffsetCommitRequest,
    version: i16,
) -> Answer<Committer> {
    let (group, producer) =
        (&request.group_id, producer(request.producer_id, request.producer_epoch));
    if group.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    // Only the group's coordinator goes on, once it has loaded.
    let asked = allowed.call(|_, _, _| Ok(io::now())).await?;
    let partitions = vec![partition_of_group(core, group).await?];
    let add_partitions =
        AddPartitions { producer, partitions, adds: version >= FIRST_VERSION_THAT_ADDS };
    let verified = core.broker.transactions.verify(&request.transactional_id, add_partitions).await;
    let serial = verified.map_err(|error| match error {
        // The client would take these codes to be about the group's coordinator.
        ResponseError::ConcurrentTransactions
        | ResponseError::NotCoordinator
        | ResponseError::CoordinatorNotAvailable
        | ResponseError::UnknownTopicOrPartition => ResponseError::CoordinatorLoadInProgress,
        error => for_client(core, error, false),
    })?;
    Ok(Committer {
        member_id: request.member_id.to_string(),
        instance_id: owned(&request.group_instance_id),
        generation: request.generation_id_or_member_epoch,
        knows_member_epochs: version >= FIRST_VERSION_WITH_IDS,
        transaction: Some(VerifiedTransaction { producer: producer.id, serial, asked }),
    })
}

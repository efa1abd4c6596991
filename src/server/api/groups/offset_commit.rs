//! OffsetCommit. It is answered when the offsets are durable.

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{allowed, error_code, log_limit, owned, partitions_of};
use crate::access::Operation;
use crate::group::{Commit, Committer};
use crate::server::broker::Core;
use crate::server::caller::Caller;
use crate::types::{LeaderEpoch, Offset};

pub async fn offset_commit(
    core: &Core,
    who: &Caller,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let by = Committer {
        member_id: request.member_id.to_string(),
        instance_id: owned(&request.group_instance_id),
        generation: request.generation_id_or_member_epoch,
        version,
        transaction: None,
    };
    let mut commits = Vec::new();
    for topic in &request.topics {
        let partition = partitions_of(&topic.name);
        commits.extend(topic.partitions.iter().map(|commit| Commit {
            partition: partition(commit.partition_index),
            offset: Offset(commit.committed_offset),
            leader_epoch: LeaderEpoch(commit.committed_leader_epoch),
            metadata: owned(&commit.committed_metadata).unwrap_or_default(),
            retention_ms: Some(request.retention_time_ms).filter(|&ms| ms != -1),
        }));
    }
    let answers = match allowed(core, who, Operation::Read, &request.group_id) {
        Err(error) => vec![Err(error); commits.len()],
        Ok(group) => {
            let merge = super::screen(who, &mut commits, |it| &it.partition.topic);
            let count = commits.len();
            let committed =
                group.call(move |groups, id, context| Ok(groups.commit(id, &by, commits, context)));
            merge(committed.await.unwrap_or_else(|error| vec![Err(error); count]))
        }
    };
    log_limit(core, &request.group_id, answers.iter().find_map(|answer| answer.err()));
    let mut answers = answers.into_iter();

    let topic = |topic: OffsetCommitRequestTopic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(partition, answer)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&answer))
        });
        let partitions = partitions.collect();
        OffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    };
    OffsetCommitResponse::default().with_topics(request.topics.into_iter().map(topic).collect())
}

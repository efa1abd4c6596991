//! OffsetCommit. It is answered when the offsets are durable.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition as Partition, OffsetCommitResponseTopic as Topic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Allowed, allowed, log_limit, owned, partition_codes, retain_readable};
use crate::base::access::Operation;
use crate::broker::group::{Answer, Commit, Committer};
use crate::broker::kafka::rejection::merge;
use crate::broker::state::{Caller, Core};

const FIRST_VERSION_WITH_MEMBER_EPOCHS: i16 = 9;
const FIRST_VERSION_WITH_IDS: i16 = 10;

/// The offsets of an OffsetCommit or a TxnOffsetCommit, whose types have the same fields.
macro_rules! commits {
    ($core:expr, $request:expr, $has_ids:expr, $retention_ms:expr) => {{
        use crate::base::types::{LeaderEpoch, Offset, TopicId};
        use crate::broker::group::Commit;
        use crate::broker::kafka::groups::{name_of, owned, partitions_of};

        let mut commits = Vec::new();
        for topic in &$request.topics {
            let topic_id = $has_ids.then_some(TopicId(topic.topic_id));
            let name = topic_id.map(|id| name_of($core, id));
            let partition = partitions_of(name.as_deref().unwrap_or(&topic.name));
            commits.extend(topic.partitions.iter().map(|commit| Commit {
                partition: partition(commit.partition_index),
                topic_id,
                offset: Offset(commit.committed_offset),
                leader_epoch: LeaderEpoch(commit.committed_leader_epoch),
                metadata: owned(&commit.committed_metadata).unwrap_or_default(),
                retention_ms: $retention_ms,
            }));
        }
        commits
    }};
}
pub(in crate::broker::kafka) use commits;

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
        knows_member_epochs: version >= FIRST_VERSION_WITH_MEMBER_EPOCHS,
        transaction: None,
    };
    let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != -1);
    let commits = commits!(core, request, version >= FIRST_VERSION_WITH_IDS, retention_ms);
    let group = allowed(core, who, Operation::Read, &request.group_id);
    let answers = commit(who, group, commits, async |_| Ok(by)).await;

    let topics = partition_codes!(request, answers, Topic, Partition, topic_id);
    OffsetCommitResponse::default().with_topics(topics)
}

/// Stores the offsets of the topics that the caller may read, and answers for all. `committer` is
/// asked only if the group is allowed.
pub(in crate::broker::kafka) async fn commit<'a>(
    who: &Caller,
    group: Answer<Allowed<'a>>,
    mut commits: Vec<Commit>,
    committer: impl AsyncFnOnce(Allowed<'a>) -> Answer<Committer>,
) -> Vec<Answer<()>> {
    let group = match group {
        Ok(group) => group,
        Err(error) => return vec![Err(error); commits.len()],
    };
    let checks = retain_readable(who, &mut commits, |it| match &*it.partition.topic {
        "" if it.topic_id.is_some() => Err(ResponseError::UnknownTopicId),
        name => Ok(name),
    });
    let count = commits.len();
    let committed = async {
        let by = committer(group).await?;
        let answers =
            group.call(move |groups, id, cx| Ok(groups.commit(id, &by, commits, cx))).await?;
        log_limit(group.core, group.id, answers.iter().find_map(|answer| answer.err()));
        Ok(answers)
    };
    merge(checks, committed.await.unwrap_or_else(|error| vec![Err(error); count]))
}

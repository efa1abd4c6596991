//! DeleteGroups and OffsetDelete.

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition as Partition, OffsetDeleteResponseTopic as Topic,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, GroupId, OffsetDeleteRequest, OffsetDeleteResponse,
};

use super::{allowed, partition_codes, partitions_of};
use crate::base::access::Operation;
use crate::broker::group::TopicPartition;
use crate::broker::kafka::codes::error_code;
use crate::broker::kafka::rejection::{merge, once};
use crate::broker::state::{Caller, Core};

/// The deletions of one request that are under way at a time, and can share writes.
const AT_ONCE: usize = 256;

/// Only an empty group can be deleted, and its offsets go with it.
pub async fn delete_groups(
    core: &Core,
    who: &Caller,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let ids: Vec<_> = once(request.groups_names, Clone::clone).collect();
    let delete = async |id: &GroupId| {
        let answer = async {
            let group = allowed(core, who, Operation::Delete, id)?;
            group.call(|groups, id, context| groups.delete(id, context)).await
        };
        DeletableGroupResult::default()
            .with_group_id(id.clone())
            .with_error_code(error_code(&answer.await))
    };
    let mut results = Vec::new();
    for ids in ids.chunks(AT_ONCE) {
        results.extend(join_all(ids.iter().map(&delete)).await);
    }
    DeleteGroupsResponse::default().with_results(results)
}

/// Only for topics to which the group no longer subscribes.
pub async fn offset_delete(
    core: &Core,
    who: &Caller,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let response = OffsetDeleteResponse::default();
    let group = match allowed(core, who, Operation::Delete, &request.group_id) {
        Ok(_) if request.group_id.is_empty() => {
            return response.with_error_code(ResponseError::InvalidGroupId.code());
        }
        Ok(group) => group,
        Err(error) => return response.with_error_code(error.code()),
    };
    let partitions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| it.partition_index).map(partitions_of(&topic.name))
    });
    let mut partitions = partitions.collect();
    let checks = super::retain_readable(who, &mut partitions, |it: &TopicPartition| Ok(&it.topic));
    let deleted =
        group.call(move |groups, id, context| groups.delete_offsets(id, partitions, context));
    let answers = match deleted.await {
        Ok(answers) => merge(checks, answers),
        Err(error) => return response.with_error_code(error.code()),
    };
    let topics = partition_codes!(request, answers, Topic, Partition);
    response.with_topics(topics)
}

//! OffsetDelete, for the topics to which a group no longer subscribes.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition as Partition, OffsetDeleteResponseTopic as Topic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{allowed, partition_codes, partitions_of};
use crate::base::access::Operation;
use crate::broker::group::TopicPartition;
use crate::broker::kafka::rejection::merge;
use crate::broker::state::{Caller, Core};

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
    let checks = super::retain_readable(who, &mut partitions, |it: &TopicPartition| &it.topic);
    let deleted =
        group.call(move |groups, id, context| groups.delete_offsets(id, partitions, context));
    let answers = match deleted.await {
        Ok(answers) => merge(checks, answers),
        Err(error) => return response.with_error_code(error.code()),
    };
    let topics = partition_codes!(request, answers, Topic, Partition);
    response.with_topics(topics)
}

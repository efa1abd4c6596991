//! OffsetDelete, for the topics to which a group no longer subscribes.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{allowed, partitions_of};
use crate::base::access::Operation;
use crate::broker::group::TopicPartition;
use crate::broker::kafka::codes::error_code;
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
    let merge = super::filter_authorized(who, &mut partitions, |it: &TopicPartition| &it.topic);
    let deleted =
        group.call(move |groups, id, context| groups.delete_offsets(id, partitions, context));
    let mut answers = match deleted.await {
        Ok(answers) => merge(answers).into_iter(),
        Err(error) => return response.with_error_code(error.code()),
    };
    let topic = |topic: OffsetDeleteRequestTopic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(partition, answer)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&answer))
        });
        let partitions = partitions.collect();
        OffsetDeleteResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    };
    response.with_topics(request.topics.into_iter().map(topic).collect())
}

//! OffsetForLeaderEpoch: where an epoch ends, so that a consumer can detect a truncation.

use std::future::ready;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{owners, target};
use crate::base::access::{Operation, Resource};
use crate::base::types::LeaderEpoch;
use crate::broker::state::{Caller, Core};
use crate::storage::log::Partition;

pub async fn offset_for_leader_epoch(
    core: &Core,
    who: &Caller,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let routes = core.node().routes.load_full();
    let plans = request.topics.iter().flat_map(|topic| {
        let route = match who.may(Operation::ClusterAction, Resource::Cluster) {
            true => {
                who.audit(true, Operation::Describe, Resource::Topic(&topic.topic));
                routes.by_name(&topic.topic).ok_or(ResponseError::UnknownTopicOrPartition)
            }
            false => who.named(Operation::Describe, &routes, &topic.topic),
        };
        topic.partitions.iter().map(move |asked| {
            let epochs = [asked.current_leader_epoch, asked.leader_epoch].map(LeaderEpoch);
            Ok((target::locate(route?, asked.partition)?, epochs))
        })
    });
    let end = |partition: Rc<Partition>, [known, asked]: [LeaderEpoch; 2]| {
        ready(partition.replica.check_leader(known).map(|_| partition.replica.end_of_epoch(asked)))
    };
    let mut ends = owners::ask(core, plans, end).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut ends).map(|(asked, end)| {
            let unknown = EpochEndOffset::default().with_partition(asked.partition);
            match end {
                Ok(Some((epoch, end))) => unknown.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => unknown,
                Err(error) => unknown.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

//! Describing, altering and deleting a share group's offsets. These go to its coordinator.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as Altered, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response as deleted;
use kafka_protocol::messages::describe_share_group_offsets_request as asked;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse, TopicName,
};
use uuid::Uuid;

use crate::base::access::Operation;
use crate::base::types::{Offset, PartitionId, TopicId};
use crate::broker::kafka::groups::{Allowed, allowed, name_of};
use crate::broker::kafka::rejection::{Rejection, once, with_outcome};
use crate::broker::kafka::target;
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::WITH_QUEUES;
use crate::wire::protocol::queues::{QueueCounts, QueueReport};

/// The leaders that one request asks at a time.
const AT_ONCE: usize = 256;

type Counted = BTreeMap<PartitionId, Result<QueueCounts, Rejection>>;

fn group<'a>(
    core: &'a Core,
    who: &Caller,
    operation: Operation,
    id: &'a str,
) -> Result<Allowed<'a>, Rejection> {
    let group = allowed(core, who, operation, id).map_err(Rejection::bare)?;
    if id.is_empty() { Err(Rejection::bare(ResponseError::InvalidGroupId)) } else { Ok(group) }
}

/// Counts the group's queues in the topics that the caller sees, if they are `wanted`.
async fn count(
    core: &Core,
    who: &Caller,
    id: &str,
    wanted: impl Fn(&str, u32) -> bool,
) -> Result<Counted, Rejection> {
    let listed = group(core, who, Operation::Describe, id)?.call(|groups, id, _| groups.queues(id));
    let mut queues = listed.await.map_err(Rejection::bare)?;
    let is_wanted = |name: &str, index| who.sees(name) && wanted(name, index);
    queues.retain(|it| {
        core.node()
            .routes
            .load()
            .by_id(it.topic)
            .is_some_and(|route| is_wanted(&route.name, it.index))
    });
    let count = async |partition| {
        let counts = core.broker.queues.count(id.into(), partition).await;
        (partition, counts.map_err(|error| Rejection::of(core, &error)))
    };
    Ok(stream::iter(queues).map(&count).buffer_unordered(AT_ONCE).collect().await)
}

/// For corelog's own request.
pub async fn report(core: &Core, who: &Caller, id: &str) -> Result<Vec<QueueReport>, String> {
    let counted = count(core, who, id, |_, _| true).await.map_err(|it| it.message)?;
    let report = |(id, counts): (PartitionId, Result<_, Rejection>)| {
        let (topic, counts) = (name_of(core, id.topic), counts.map_err(|it| it.message));
        QueueReport { topic, partition: id.index, counts }
    };
    Ok(counted.into_iter().map(report).collect())
}

pub async fn describe(
    core: &Core,
    who: &Caller,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let mut groups = Vec::new();
    for asked in once(request.groups, |it| it.group_id.clone()) {
        let topics = describe_group(core, who, &asked).await;
        let group = with_outcome!(DescribeShareGroupOffsetsResponseGroup::default(), topics);
        groups.push(group.with_group_id(asked.group_id).with_topics(topics.unwrap_or_default()));
    }
    DescribeShareGroupOffsetsResponse::default().with_groups(groups)
}

async fn describe_group(
    core: &Core,
    who: &Caller,
    asked: &asked::DescribeShareGroupOffsetsRequestGroup,
) -> Result<Vec<DescribeShareGroupOffsetsResponseTopic>, Rejection> {
    let mut named = BTreeMap::<String, BTreeSet<i32>>::new();
    for topic in asked.topics.iter().flatten() {
        named.entry(topic.topic_name.to_string()).or_default().extend(&topic.partitions);
    }
    let wanted = |name: &str, index| {
        asked.topics.is_none() || named.get(name).is_some_and(|it| it.contains(&(index as i32)))
    };
    let counted = match count(core, who, &asked.group_id, wanted).await {
        Err(rejection) if rejection.error == ResponseError::GroupIdNotFound => Counted::new(),
        counted => counted?,
    };
    let routes = core.node().routes.load();
    for (id, route) in counted.keys().filter_map(|id| Some((id, routes.by_id(id.topic)?))) {
        named.entry(route.name.to_string()).or_default().insert(id.index as i32);
    }
    let topic = |(name, indexes): (String, BTreeSet<i32>)| {
        let found = who.named(Operation::Describe, &routes, &name).map(|route| route.id);
        let partition = |index: i32| {
            let counts = match found {
                Ok(topic) => {
                    counted.get(&PartitionId { topic, index: index as u32 }).cloned().transpose()
                }
                Err(ResponseError::UnknownTopicOrPartition) => Ok(None),
                Err(denied) => Err(Rejection::bare(denied)),
            };
            let described =
                with_outcome!(DescribeShareGroupOffsetsResponsePartition::default(), counts);
            let (start, epoch, lag) =
                counts.ok().flatten().map_or((-1, 0, -1), |it| (it.start.0, it.epoch.0, it.lag()));
            described
                .with_partition_index(index)
                .with_start_offset(start)
                .with_leader_epoch(epoch)
                .with_lag(lag)
        };
        DescribeShareGroupOffsetsResponseTopic::default()
            .with_partitions(indexes.into_iter().map(partition).collect())
            .with_topic_id(found.map_or(Uuid::nil(), |id| id.0))
            .with_topic_name(TopicName(name.into()))
    };
    Ok(named.into_iter().map(topic).collect())
}

pub async fn alter(
    core: &Core,
    who: &Caller,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let altered = async {
        let group = group(core, who, Operation::Read, &request.group_id)?;
        let known = core.broker.catalog.image().check_version(WITH_QUEUES, "share groups");
        known.map_err(|refused| Rejection::of(core, &refused.into()))?;
        let (mut starts, mut topics) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            let routes = core.node().routes.load();
            let route = who.named(Operation::Read, &routes, &topic.topic_name);
            let partitions = topic.partitions.iter().map(|it| {
                let found = route.and_then(|route| target::locate(route, it.partition_index));
                starts.extend(found.map(|(id, _)| (id, Offset(it.start_offset))));
                let outcome = found.map_err(Rejection::bare);
                with_outcome!(Altered::default().with_partition_index(it.partition_index), outcome)
            });
            let answer = AlterShareGroupOffsetsResponseTopic::default()
                .with_partitions(partitions.collect());
            let id = route.map_or(Uuid::nil(), |it| it.id.0);
            topics.push(answer.with_topic_name(topic.topic_name.clone()).with_topic_id(id));
        }
        let reset =
            group.call(move |groups, id, context| groups.reset_queues(id, &starts, context));
        reset.await.map(|()| topics).map_err(Rejection::bare)
    };
    let topics = altered.await;
    let response = with_outcome!(AlterShareGroupOffsetsResponse::default(), topics);
    response.with_responses(topics.unwrap_or_default())
}

pub async fn delete(
    core: &Core,
    who: &Caller,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let deleted = async {
        let group = group(core, who, Operation::Delete, &request.group_id)?;
        let find = |name: &str| {
            who.named(Operation::Read, &core.node().routes.load(), name).map(|it| it.id)
        };
        let found = Vec::from_iter(request.topics.iter().map(|it| find(&it.topic_name)));
        let ids = Vec::<TopicId>::from_iter(found.iter().flatten().copied());
        let forget = group.call(move |groups, id, context| groups.forget_topics(id, &ids, context));
        let mut had_offsets = forget.await.map_err(Rejection::bare)?.into_iter();
        let topics = request.topics.iter().zip(found).map(|(topic, id)| {
            let unread = || {
                Rejection::new(
                    ResponseError::UnknownTopicOrPartition,
                    "the group has no offsets in the topic",
                )
            };
            let outcome = id
                .map_err(Rejection::bare)
                .and_then(|id| (had_offsets.next() == Some(true)).then_some(id).ok_or_else(unread));
            let answer =
                with_outcome!(deleted::DeleteShareGroupOffsetsResponseTopic::default(), outcome);
            answer
                .with_topic_name(topic.topic_name.clone())
                .with_topic_id(id.map_or(Uuid::nil(), |it| it.0))
        });
        Ok(Vec::from_iter(topics))
    };
    let topics = deleted.await;
    let response = with_outcome!(DeleteShareGroupOffsetsResponse::default(), topics);
    response.with_responses(topics.unwrap_or_default())
}

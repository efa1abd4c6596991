//! OffsetFetch, for one group or for several. What is named twice is answered once.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{allowed, name_of, owned, partitions_of};
use crate::base::access::{Operation, Resource};
use crate::base::types::{LeaderEpoch, TopicId};
use crate::broker::group::{Answer, Committed, TopicPartition};
use crate::broker::kafka::codes::error_code;
use crate::broker::kafka::owners;
use crate::broker::kafka::rejection::once;
use crate::broker::state::{Caller, Core};

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_VERSION_WITH_LISTS: i16 = 8;
const FIRST_VERSION_WITH_IDS: i16 = 10;

type Found = Vec<(TopicPartition, Answer<Option<Committed>>)>;

/// The two layouts have the same fields, in different types.
macro_rules! wanted {
    ($topics:expr) => {
        $topics.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|topic| {
                topic.partition_indexes.iter().copied().map(partitions_of(&topic.name))
            });
            once(partitions, Clone::clone).collect::<Vec<_>>()
        })
    };
}

macro_rules! topics {
    ($found:expr, $Topic:ty, $Partition:ty) => {{
        let partition = |(partition, answer): &(TopicPartition, Answer<Option<Committed>>)| {
            let committed = answer.as_ref().ok().and_then(Option::as_ref);
            let metadata = committed.map(|it| it.metadata.clone()).unwrap_or_default();
            <$Partition>::default()
                .with_partition_index(partition.index)
                .with_committed_offset(committed.map_or(-1, |it| it.offset.0))
                .with_committed_leader_epoch(committed.map_or(-1, |it| it.leader_epoch.0))
                .with_metadata(Some(metadata.into()))
                .with_error_code(error_code(answer))
        };
        let topics = $found.chunk_by(|a, b| a.0.topic == b.0.topic).map(|run| {
            <$Topic>::default()
                .with_name(TopicName(run[0].0.topic.to_string().into()))
                .with_partitions(run.iter().map(partition).collect())
        });
        topics.collect()
    }};
}

pub async fn offset_fetch(
    core: &Core,
    who: &Caller,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    if version < FIRST_VERSION_WITH_LISTS {
        return fetch_one(core, who, request, version).await;
    }
    let mut groups = Vec::new();
    for mut group in once(request.groups, |group| group.group_id.clone()) {
        let by_id = group.topics.as_mut().filter(|_| version >= FIRST_VERSION_WITH_IDS);
        let unknown = by_id.map(|topics| resolve(core, topics)).unwrap_or_default();
        let member = (owned(&group.member_id), group.member_epoch);
        let wanted = wanted!(group.topics);
        let found = fetch(core, who, &group.group_id, member, wanted, request.require_stable).await;
        let (code, found) = (error_code(&found), found.unwrap_or_default());
        let mut topics: Vec<_> =
            topics!(found, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        let ids: HashMap<_, _> =
            group.topics.iter().flatten().map(|it| (&it.name, it.topic_id)).collect();
        let routes = core.node().routes.load();
        for topic in &mut topics {
            let present = || routes.by_name(&topic.name).map(|route| route.id.0);
            topic.topic_id = ids.get(&topic.name).copied().or_else(present).unwrap_or_default();
        }
        topics.extend(unknown.into_iter().filter(|_| code == 0));
        let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        groups.push(answer.with_error_code(code).with_topics(topics));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// Gives topics the names that their ids stand for. It removes the others, and answers for them.
fn resolve(
    core: &Core,
    topics: &mut Vec<OffsetFetchRequestTopics>,
) -> Vec<OffsetFetchResponseTopics> {
    topics
        .iter_mut()
        .for_each(|it| it.name = TopicName(name_of(core, TopicId(it.topic_id)).into()));
    let refused = OffsetFetchResponsePartitions::default()
        .with_committed_offset(-1)
        .with_error_code(ResponseError::UnknownTopicId.code());
    let answer = |topic: OffsetFetchRequestTopics| {
        let partitions =
            topic.partition_indexes.iter().map(|it| refused.clone().with_partition_index(*it));
        OffsetFetchResponseTopics::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    };
    topics.extract_if(.., |topic| topic.name.is_empty()).map(answer).collect()
}

async fn fetch_one(
    core: &Core,
    who: &Caller,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let response = OffsetFetchResponse::default();
    let wanted = wanted!(request.topics);
    let found = fetch(core, who, &request.group_id, (None, -1), wanted, request.require_stable);
    let found: Found = match found.await {
        Ok(found) => found,
        Err(error) if version >= FIRST_VERSION_WITH_GROUP_ERROR => {
            return response.with_error_code(error.code());
        }
        Err(error) => {
            wanted!(request.topics).into_iter().flatten().map(|it| (it, Err(error))).collect()
        }
    };
    response.with_topics(topics!(found, OffsetFetchResponseTopic, OffsetFetchResponsePartition))
}

async fn fetch(
    core: &Core,
    who: &Caller,
    group: &str,
    (member_id, epoch): (Option<String>, i32),
    wanted: Option<Vec<TopicPartition>>,
    require_stable: bool,
) -> Answer<Found> {
    let group = allowed(core, who, Operation::Describe, group)?;
    confirm_leadership(core, group.id).await?;
    let is_for_all = wanted.is_none();
    let found = group.call(move |groups, id, context| {
        groups.admit_fetch(id, member_id.as_deref(), epoch)?;
        let unstable = if require_stable { groups.unstable(id) } else { Default::default() };
        let answer = |(partition, committed)| match unstable.contains(&partition) {
            true => (partition, Err(ResponseError::UnstableOffsetCommit)),
            false => (partition, Ok(committed)),
        };
        Ok(groups.fetch(id, wanted, context).into_iter().map(answer).collect())
    });
    let filter_authorized = |(it, answer): (TopicPartition, _)| {
        if is_for_all {
            return who.sees(&it.topic).then_some((it, answer));
        }
        let verdict = who.check(Operation::Describe, Resource::Topic(&it.topic));
        Some((it, verdict.and(answer)))
    };
    let found: Found = found.await?;
    Ok(found.into_iter().filter_map(filter_authorized).collect())
}

/// A coordinator that has been replaced, and does not know it yet, would return a stale offset.
async fn confirm_leadership(core: &Core, group: &str) -> Answer<()> {
    let id = core.broker.groups.partition_for(group);
    let Some(id) = id.filter(|_| core.broker.catalog.cluster().is_some()) else { return Ok(()) };
    let placed = core.node().routes.load().placement(id);
    let plan = placed.map(|it| ((id, it.shard), ())).or(Err(ResponseError::NotCoordinator));
    let confirmed = owners::ask(core, [plan], |partition, ()| async move {
        let epoch = partition.replica.check_leader(LeaderEpoch::UNKNOWN)?;
        partition.replica.confirm_leadership(epoch).await
    });
    confirmed.await.remove(0).or(Err(ResponseError::NotCoordinator))
}

//! ListOffsets: the ends of a log, and offsets by time.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::{owners, target};
use crate::base::access::Operation;
use crate::base::types::{LeaderEpoch, Offset, Result, Timestamp};
use crate::broker::state::{Caller, Core};
use crate::broker::tier::Tier;
use crate::storage::log::{Isolation, Partition};

const FIRST_VERSION_WITH_EPOCHS: i16 = 4;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;
/// The searches that one request runs at a time on a shard.
const CONCURRENCY: usize = 16;

#[derive(Clone, Copy)]
enum Query {
    Time(Timestamp),
    End,
    Start,
    LatestTime,
    LocalStart,
    LastUploaded,
    NextToUpload,
}

impl Query {
    fn parse(timestamp: i64, version: i16) -> Result<Query, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Query::Time(Timestamp(timestamp))),
            (-1, _) => Ok(Query::End),
            (-2, _) => Ok(Query::Start),
            (-4, 8..) => Ok(Query::LocalStart),
            (-3, 7..) => Ok(Query::LatestTime),
            (-5, 9..) => Ok(Query::LastUploaded),
            (-6, 11..) => Ok(Query::NextToUpload),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

type Located = Option<(Offset, Timestamp, LeaderEpoch)>;

pub async fn list_offsets(
    core: &Core,
    who: &Caller,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let topics = request.topics.iter();
    let asked = topics.flat_map(|topic| topic.partitions.iter().map(move |p| (&topic.name, p)));
    let mut mentions = HashMap::new();
    asked
        .clone()
        .for_each(|(name, p)| *mentions.entry((name, p.partition_index)).or_insert(0) += 1);

    let routes = core.node().routes.load_full();
    let isolation = super::fetch::isolation(request.isolation_level);
    let plans = asked.map(|(name, partition)| {
        let route = match who.named(Operation::Describe, &routes, name) {
            Err(denied @ ResponseError::TopicAuthorizationFailed) => return Err(denied),
            // That it is unknown comes after what is wrong with the request, as in Kafka.
            route => route,
        };
        if mentions[&(name, partition.partition_index)] > 1 {
            return Err(ResponseError::InvalidRequest);
        }
        let query = Query::parse(partition.timestamp, version)?;
        let owner = target::locate(route?, partition.partition_index)?;
        Ok((
            owner,
            (
                LeaderEpoch(partition.current_leader_epoch),
                query,
                isolation,
                core.broker.tier.clone(),
            ),
        ))
    });
    let mut answers = owners::ask_few(core, CONCURRENCY, plans, search).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers);
        let partitions = partitions.map(|(p, answer)| describe(p.partition_index, answer, version));
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn search(
    partition: Rc<Partition>,
    (known, query, isolation, tier): (LeaderEpoch, Query, Isolation, Option<Arc<Tier>>),
) -> Result<Located> {
    let epoch = partition.replica.check_leader(known)?;
    if matches!(query, Query::Time(_) | Query::End | Query::LatestTime) {
        partition.replica.check_end_known()?;
    }
    let is_shown =
        |(offset, _): &(Offset, Timestamp)| *offset < partition.replica.end_for(isolation);
    let found = match query {
        Query::Time(time) => partition.reader.find_time(time).await?.filter(is_shown),
        Query::End => {
            return Ok(Some((partition.replica.end_for(isolation), Timestamp::NONE, epoch)));
        }
        Query::Start => Some((partition.bounds().start, Timestamp::NONE)),
        Query::LatestTime => partition.reader.find_latest_time().await?.filter(is_shown),
        Query::LocalStart => Some((partition.segments.local_start(), Timestamp::NONE)),
        Query::LastUploaded | Query::NextToUpload => {
            let Some(tier) = tier.filter(|_| partition.config().tier.is_enabled) else {
                return Ok(None);
            };
            let uploaded = tier.uploaded(partition.context.id).await?;
            let offset = uploaded.end + -i64::from(matches!(query, Query::LastUploaded));
            (!uploaded.is_empty()).then_some((offset, Timestamp::NONE))
        }
    };
    Ok(found.map(|(offset, time)| (offset, time, partition.segments.state().epoch_at(offset))))
}

fn describe(
    index: i32,
    answer: Result<Located, ResponseError>,
    version: i16,
) -> ListOffsetsPartitionResponse {
    let response = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match answer {
        Ok(Some((offset, timestamp, epoch))) => response
            .with_offset(offset.0)
            .with_timestamp(timestamp.0)
            .with_leader_epoch(if version >= FIRST_VERSION_WITH_EPOCHS { epoch.0 } else { -1 }),
        Ok(None) => response,
        Err(ResponseError::OffsetNotAvailable)
            if version < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE =>
        {
            response.with_error_code(ResponseError::LeaderNotAvailable.code())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}

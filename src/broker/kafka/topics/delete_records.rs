//! DeleteRecords: moves the start of a log forward, durably.

use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::base::access::Operation;
use crate::base::types::{Error, Offset, Refusal, Result, is_internal};
use crate::broker::kafka::codes::{code, error_code};
use crate::broker::kafka::owners::{self, Plan};
use crate::broker::kafka::target;
use crate::broker::state::{Caller, Core};
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::log::{Partition, awaited};

/// Stands for the end of the log.
const END: i64 = -1;

pub async fn delete_records(
    core: &Core,
    who: &Caller,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deadline = io::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let routes = core.node().routes.load_full();
    let plans = request.topics.iter().flat_map(|topic| {
        let writable = core.broker.check_writable().map_err(|error| code(core, &error));
        let route =
            who.named(Operation::Delete, &routes, &topic.name).and_then(|it| writable.and(Ok(it)));
        topic.partitions.iter().map(move |partition| plan(route?, partition))
    });
    let plans: Vec<_> = plans.collect();
    let mut starts = owners::ask(core, plans.iter().copied(), trim).await;
    drop(routes);
    if core.node().options.replicated {
        let plans =
            plans.into_iter().zip(starts).map(|(plan, start)| Ok((plan?.0, (start?, deadline))));
        starts = owners::ask(core, plans, await_followers).await;
    }
    let mut starts = starts.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut starts).map(|(partition, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_low_watermark(start.map_or(-1, |start| start.0))
                .with_error_code(error_code(&start))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

fn plan(route: &Route, partition: &DeleteRecordsPartition) -> Plan<Option<Offset>> {
    let owner = target::locate(route, partition.partition_index)?;
    match partition.offset {
        _ if is_internal(&route.name) => Err(ResponseError::InvalidTopicException),
        _ if route.config.compact && !route.config.delete => Err(ResponseError::PolicyViolation),
        END => Ok((owner, None)),
        offset @ 0.. => Ok((owner, Some(Offset(offset)))),
        _ => Err(ResponseError::OffsetOutOfRange),
    }
}

/// Drops the records before an offset, or all of them, and returns where the log then starts.
async fn trim(partition: Rc<Partition>, before: Option<Offset>) -> Result<Offset> {
    partition.replica.check_end_known()?;
    let bounds = partition.bounds();
    let offset = before.unwrap_or(bounds.end);
    if offset > bounds.end {
        return Err(Error::OffsetOutOfRange { offset, start: bounds.start, end: bounds.end });
    }
    let (done, trimmed) = awaited();
    partition.delete_records(offset, done);
    trimmed.await.map(|()| partition.bounds().start)
}

/// After a time-out the leader's start has still moved, and the followers' will.
async fn await_followers(
    partition: Rc<Partition>,
    (start, deadline): (Offset, Instant),
) -> Result<Offset> {
    let late =
        || Refusal::TimedOut.because("a follower has not dropped the records yet; try again");
    let trimmed = io::timeout_at(deadline, partition.replica.until_trimmed(start)).await;
    trimmed.ok_or_else(late)?.map(|()| start)
}

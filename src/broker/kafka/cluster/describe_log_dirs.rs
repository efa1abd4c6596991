//! DescribeLogDirs: each data directory, its free space, and the sizes of its partitions.

use std::collections::BTreeSet;
use std::future::ready;
use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use crate::base::access::{Operation, Resource};
use crate::base::types::PartitionId;
use crate::broker::kafka::{owners, target};
use crate::broker::state::{Caller, Core};
use crate::runtime::io::{Space, file};
use crate::runtime::shard::{Route, Routes};
use crate::storage::log::Partition;
use crate::storage::volume::Volume;

pub async fn describe_log_dirs(
    core: &Core,
    who: &Caller,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    if let Err(error) = who.check(Operation::Describe, Resource::Cluster) {
        return DescribeLogDirsResponse::default().with_error_code(error.code());
    }
    let mut dirs = join_all(core.node().volumes().iter().map(|volume| describe(volume))).await;
    let (moves, routes) = (core.node().drive_moves.all(), core.node().routes.load_full());
    for (dir, volume) in dirs.iter_mut().zip(core.node().volumes()) {
        dir.is_cordoned = routes.is_cordoned(&volume.path);
    }
    let mut wanted = select(&routes, request.topics.as_deref());
    let (image, me) = (core.broker.catalog.image(), core.broker.catalog.id);
    wanted.retain(|&(route, index)| {
        let id = PartitionId { topic: route.id, index: index as u32 };
        image.assignment(id).is_ok_and(|it| it.replicas.contains(&me))
    });
    let plans = wanted.iter().map(|&(route, index)| Ok((target::locate(route, index)?, ())));
    let measure = |partition: Rc<Partition>, ()| {
        let bounds = partition.bounds();
        ready(Ok((partition.segments.state().stored_bytes(), bounds.end - bounds.start)))
    };
    let sizes = owners::ask(core, plans, measure).await;

    // As in Kafka, a partition that does not exist is left out.
    for (&(route, index), size) in wanted.iter().zip(sizes) {
        let Ok((size, records)) = size else { continue };
        let partition = DescribeLogDirsPartition::default().with_partition_index(index);
        let drive = route.partitions[index as usize].drive;
        add(&mut dirs[drive], route, partition.clone().with_partition_size(size as i64));

        let moving = moves.get(&PartitionId { topic: route.id, index: index as u32 });
        if let Some(it) = moving.filter(|it| it.failure.is_none() && it.to != drive) {
            // The copy goes by bytes, so its lag in records is an estimate.
            let copied = it.copied_bytes.min(size);
            let lag = records as f64 * (size - copied) as f64 / size.max(1) as f64;
            let future = partition.with_is_future_key(true).with_offset_lag(lag.ceil() as i64);
            add(&mut dirs[it.to], route, future.with_partition_size(copied as i64));
        }
    }
    DescribeLogDirsResponse::default().with_results(dirs)
}

/// Topics come in order, so only the directory's last one can be the same.
fn add(dir: &mut DescribeLogDirsResult, route: &Route, partition: DescribeLogDirsPartition) {
    if dir.topics.last().is_none_or(|topic| topic.name.as_str() != &*route.name) {
        let name = TopicName(route.name.to_string().into());
        dir.topics.push(DescribeLogDirsTopic::default().with_name(name));
    }
    dir.topics.last_mut().expect("there is one by now").partitions.push(partition);
}

/// The partitions that `topics` names, or all of them; each once, and sorted.
fn select<'a>(
    routes: &'a Routes,
    topics: Option<&[DescribableLogDirTopic]>,
) -> Vec<(&'a Route, i32)> {
    let Some(topics) = topics else {
        let all = |route: &'a Route| (0..route.partitions.len() as i32).map(move |i| (route, i));
        return routes.sorted().into_iter().flat_map(|route| all(route)).collect();
    };
    let named: BTreeSet<_> = (topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic.as_str(), index)))
        .collect();
    named.into_iter().filter_map(|(name, index)| Some((&**routes.by_name(name)?, index))).collect()
}

async fn describe(volume: &Volume) -> DescribeLogDirsResult {
    let dir = &volume.path;
    let result = DescribeLogDirsResult::default().with_log_dir(dir.display().to_string().into());
    match file::space(dir).await {
        Ok(Space { free, total }) if volume.check_healthy().is_ok() => {
            result.with_total_bytes(total as i64).with_usable_bytes(free as i64)
        }
        _ => result.with_error_code(ResponseError::KafkaStorageError.code()),
    }
}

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
    let routes = core.node().routes.load_full();
    let mut wanted = select(&routes, request.topics.as_deref());
    let (image, me) = (core.broker.catalog.image(), core.broker.catalog.id);
    wanted.retain(|&(route, index)| {
        let id = PartitionId { topic: route.id, index: index as u32 };
        image.assignment(id).is_ok_and(|it| it.replicas.contains(&me))
    });
    let plans = wanted.iter().map(|&(route, index)| Ok((target::locate(route, index)?, ())));
    let measure =
        |partition: Rc<Partition>, ()| ready(Ok(partition.segments.state().stored_bytes()));
    let sizes = owners::ask(core, plans, measure).await;

    // As in Kafka, a partition that does not exist is left out.
    for (&(route, index), size) in wanted.iter().zip(sizes) {
        let Ok(size) = size else { continue };
        let topics = &mut dirs[route.partitions[index as usize].drive].topics;
        if topics.last().is_none_or(|topic| topic.name.as_str() != &*route.name) {
            let name = TopicName(route.name.to_string().into());
            topics.push(DescribeLogDirsTopic::default().with_name(name));
        }
        let partition = DescribeLogDirsPartition::default().with_partition_index(index);
        let topic = topics.last_mut().expect("there is one by now");
        topic.partitions.push(partition.with_partition_size(size as i64));
    }
    DescribeLogDirsResponse::default().with_results(dirs)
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

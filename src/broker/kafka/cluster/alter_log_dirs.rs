//! AlterReplicaLogDirs. It is answered once the moves are accepted, and DescribeLogDirs follows
//! them.

use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use crate::base::access::{Operation, Resource};
use crate::base::types::PartitionId;
use crate::broker::kafka::codes::error_code;
use crate::broker::kafka::rejection::Rejection;
use crate::broker::kafka::target;
use crate::broker::state::{Broker, Caller, Core};

pub async fn alter_log_dirs(
    core: &Core,
    who: &Caller,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let allowed = who.check(Operation::Alter, Resource::Cluster);
    let (mut results, mut moves) = (Vec::new(), Vec::new());
    for (dir, topic) in
        request.dirs.iter().flat_map(|dir| dir.topics.iter().map(move |it| (dir, it)))
    {
        let partitions = topic.partitions.iter().map(|&index| {
            let planned = allowed.and_then(|()| {
                plan(&core.broker, (&topic.name, index), &dir.path).map_err(|it| it.error)
            });
            moves.extend(planned);
            let result = AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
            result.with_error_code(error_code(&planned))
        });
        let result = AlterReplicaLogDirTopicResult::default().with_topic_name(topic.name.clone());
        results.push(result.with_partitions(partitions.collect()));
    }
    // It fails only when the broker stops, which also ends the moves that have begun.
    let _ = core.node().move_to_drives(moves).await;
    AlterReplicaLogDirsResponse::default().with_results(results)
}

pub fn find_drive(broker: &Broker, dir: &str) -> Result<usize, Rejection> {
    let own = Vec::from_iter(broker.node.volumes().iter().map(|volume| volume.path.as_path()));
    own.iter().position(|path| *path == Path::new(dir)).ok_or_else(|| {
        let message =
            format!("{dir:?} is none of the broker's data directories, which are {own:?}");
        Rejection::new(ResponseError::LogDirNotFound, message)
    })
}

/// A partition and the drive that it is to move to, if it can.
pub fn plan(
    broker: &Broker,
    (topic, index): (&str, i32),
    dir: &str,
) -> Result<(PartitionId, usize), Rejection> {
    let (drive, routes) = (find_drive(broker, dir)?, broker.node.routes.load());
    let id = routes.by_name(topic).and_then(|route| target::locate(route, index).ok());
    let placed =
        id.and_then(|(id, _)| Some((id, routes.placement(id).ok().filter(|it| it.placed)?)));
    let (id, from) = placed.ok_or_else(|| {
        let message =
            format!("the broker has no partition {index} of {topic:?}; see `corelog placement`");
        match id {
            Some(_) => Rejection::new(ResponseError::ReplicaNotAvailable, message),
            None => Rejection::new(ResponseError::UnknownTopicOrPartition, message),
        }
    })?;
    let volumes = broker.node.volumes();
    if let Err(error) = volumes[drive].check_healthy().and(volumes[from.drive].check_healthy()) {
        return Err(Rejection::new(ResponseError::KafkaStorageError, error.to_string()));
    } else if drive != from.drive && routes.is_cordoned(&volumes[drive].path) {
        let message =
            format!("{dir} takes no new partitions; run `corelog placement undrain` first");
        return Err(Rejection::new(ResponseError::InvalidReplicaAssignment, message));
    }
    Ok((id, drive))
}

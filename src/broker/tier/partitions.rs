//! Looking at this node's replicas from the tier's thread.

use std::rc::Rc;

use futures_util::future::try_join_all;

use super::bucket::Fingerprint;
use crate::base::types::{Offset, PartitionId, Result};
use crate::storage::engine::{Node, Shard};
use crate::storage::log::{Partition, Reach};

/// Runs `task` on the shard that has the replica.
pub async fn visit<T: Send + 'static>(
    node: &Node,
    id: PartitionId,
    task: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let owner = node.routes.load().placement(id)?.shard;
    node.mailbox(owner)
        .call(async move |shard: Rc<Shard>| task(shard.readable(id).await?).await)
        .await
}

/// A partition, as the log names it.
pub fn name_of(node: &Node, id: PartitionId) -> String {
    let topic = node.routes.load().by_id(id.topic).map(|it| it.name.to_string());
    format!("{}-{}", topic.unwrap_or_else(|| id.topic.0.to_string()), id.index)
}

/// Whether some of the node's records are only in an object store.
pub async fn has_offloaded(node: &Node) -> Result<bool> {
    let look = async |shard: Rc<Shard>| {
        Ok(shard.loaded().iter().any(|it| it.segments.state().is_offloaded()))
    };
    Ok(try_join_all(node.shards().map(|it| node.mailbox(it).call(look))).await?.contains(&true))
}

/// Whether a log that has `last` before `end` is a part of this one, as far as the drive can tell.
pub async fn continues(
    partition: &Partition,
    end: Offset,
    last: Option<Fingerprint>,
) -> Result<bool> {
    if end <= partition.segments.local_start() || end > partition.bounds().end {
        return Ok(end <= partition.bounds().end);
    }
    let batch = partition.reader.read_within(Reach::Committed, end + -1, 0).await?.batches().next();
    Ok(batch.zip(last).is_some_and(|(it, last)| {
        // A repair has given the batch up, and the bucket's copy is the better one.
        let is_lost = it.header.record_count() == 0 && it.header.leader_epoch() == last.epoch;
        is_lost || Fingerprint::of(&it.header) == last
    }))
}

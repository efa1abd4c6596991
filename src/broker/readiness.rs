//! What keeps a node from taking appends.

use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::base::types::units::format_duration;
use crate::base::types::{PartitionId, Result};
use crate::broker::state::Broker;
use crate::cluster::controller::Assignment;
use crate::storage::engine::{Node, Shard};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A line for each reason why the node is not ready. `sleep` is that of the caller's runtime.
pub async fn problems<F: Future>(
    broker: &Broker,
    sleep: impl FnOnce(Duration) -> F,
) -> Vec<String> {
    let in_cluster = broker.catalog.cluster().and_then(|cluster| cluster.problem());
    let mut problems = of_shards(&broker.node, sleep(TIMEOUT)).await;
    problems.extend(in_cluster.map(|problem| format!("cluster: {problem}")));
    problems
}

/// A line for each shard that has a failed journal writer, has stopped, or does not answer in time.
async fn of_shards(node: &Node, timeout: impl Future) -> Vec<String> {
    let silent =
        format!("no answer within {}; it is overloaded or stuck", format_duration(TIMEOUT));
    let mut problems = vec![Some(silent); node.ports.len()];
    let answers = FuturesUnordered::new();
    for shard in node.shards() {
        let health =
            |it: Rc<Shard>| std::future::ready(it.journal_health().collect::<Result<()>>());
        answers.push(async move { (shard, node.mailbox(shard).call(health).await) });
    }
    let mut answers = std::pin::pin!(answers.take_until(timeout));
    while let Some((shard, answer)) = answers.next().await {
        problems[shard.0] = answer.err().map(|error| error.to_string());
    }
    let describe = |(shard, problem): (_, Option<_>)| Some(format!("shard {shard}: {}", problem?));
    problems.into_iter().enumerate().filter_map(describe).collect()
}

/// How many of the partitions that the node leads have too few replicas in sync for `acks=all`.
pub fn under_min_in_sync(broker: &Broker) -> u64 {
    let (image, routes) = (broker.catalog.image(), broker.node.routes.load());
    let is_under = |(id, it): &(PartitionId, &Assignment)| {
        let least = routes.by_id(id.topic).map_or(1, |route| route.config.min_in_sync);
        it.leader == Some(broker.catalog.id) && it.in_sync.len() < least.min(it.origin().len())
    };
    image.assignments().filter(is_under).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::ShardId;
    use crate::storage::engine::{Engine, Wait};

    #[tokio::test]
    async fn a_stuck_shard_is_named_until_it_goes_on() {
        let dir = tempfile::tempdir_in(".").unwrap();
        let engine = Engine::open(&dir).wait().unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        engine.node.mailbox(ShardId(0)).send(move |_| _ = released.recv()).wait().unwrap();

        let stuck = of_shards(&engine.node, tokio::time::sleep(TIMEOUT)).await;
        drop(release);

        assert_eq!(stuck, ["shard 0: no answer within 2s; it is overloaded or stuck"]);
        assert_eq!(of_shards(&engine.node, tokio::time::sleep(TIMEOUT)).await, [""; 0]);
    }
}

//! Asking every shard whether it can take appends.

use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use crate::base::types::Result;
use crate::base::types::units::format_duration;
use crate::broker::state::Broker;
use crate::storage::engine::{Node, Shard};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A line for each shard that has a failed journal writer, has stopped, or does not answer in time.
pub async fn problems(node: &Node) -> Vec<String> {
    let silent =
        format!("no answer within {}; it is overloaded or stuck", format_duration(TIMEOUT));
    let mut problems = vec![Some(silent); node.ports.len()];
    let mut answers = FuturesUnordered::new();
    for shard in node.shards() {
        let health =
            |it: Rc<Shard>| std::future::ready(it.journal_health().collect::<Result<()>>());
        answers.push(async move { (shard, node.mailbox(shard).call(health).await) });
    }
    let deadline = Instant::now() + TIMEOUT;
    while let Ok(Some((shard, answer))) = timeout_at(deadline, answers.next()).await {
        problems[shard.0] = answer.err().map(|error| error.to_string());
    }
    let describe = |(shard, problem): (_, Option<_>)| Some(format!("shard {shard}: {}", problem?));
    problems.into_iter().enumerate().filter_map(describe).collect()
}

/// A line if the node is not a full member of its cluster.
pub fn in_cluster(broker: &Broker) -> Vec<String> {
    let problem = broker.catalog.cluster().and_then(|cluster| cluster.problem());
    problem.map(|problem| format!("cluster: {problem}")).into_iter().collect()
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

        let stuck = problems(&engine.node).await;
        drop(release);

        assert_eq!(stuck, ["shard 0: no answer within 2s; it is overloaded or stuck"]);
        assert_eq!(problems(&engine.node).await, [""; 0]);
    }
}

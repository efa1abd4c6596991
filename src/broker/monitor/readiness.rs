//! Asking every shard whether it can take appends.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::base::types::Result;
use crate::base::types::units::format_duration;
use crate::broker::state::Broker;
use crate::storage::engine::{Node, Shard};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A line for each shard that has a failed journal writer, has stopped, or does not answer in time.
pub fn problems(node: &Node) -> Vec<String> {
    let silent =
        format!("no answer within {}; it is overloaded or stuck", format_duration(TIMEOUT));
    let mut problems = vec![Some(silent); node.ports.len()];
    let health = async |shard: Rc<Shard>| shard.journal_health().collect::<Result<()>>();
    let ask = async |shard| (shard, node.mailbox(shard).call(health).await);
    let mut answers: FuturesUnordered<_> = node.shards().map(ask).collect();
    let deadline = Instant::now() + TIMEOUT;
    while let Some((shard, answer)) = wait_until(deadline, answers.next()).flatten() {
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

/// Blocks the thread on `future`, until `deadline` at most.
pub fn wait_until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(value);
        }
        thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::ShardId;
    use crate::storage::engine::{Engine, Wait};

    #[test]
    fn a_stuck_shard_is_named_until_it_goes_on() {
        let dir = tempfile::tempdir_in(".").unwrap();
        let engine = Engine::open(&dir).wait().unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        engine.node.mailbox(ShardId(0)).send(move |_| _ = released.recv()).wait().unwrap();

        let stuck = problems(&engine.node);
        drop(release);

        assert_eq!(stuck, ["shard 0: no answer within 2s; it is overloaded or stuck"]);
        assert_eq!(problems(&engine.node), [""; 0]);
    }
}

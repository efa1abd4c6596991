//! The counts of the queues that run on this node.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::offsets::{MAX_GROUP_BYTES, MAX_SERIES, TIMEOUT};
use crate::broker::group::{GroupId, TopicPartition};
use crate::broker::queue::Queues;
use crate::broker::state::Broker;
use crate::wire::protocol::queues::QueueCounts;

#[derive(Default)]
pub struct RunningQueues {
    pub counts: BTreeMap<(GroupId, TopicPartition), QueueCounts>,
    /// Whether a bound, or the lack of an answer, has left any out.
    pub is_partial: bool,
}

impl RunningQueues {
    pub async fn gather(broker: &Broker) -> RunningQueues {
        let (node, mut all) = (&broker.node, RunningQueues::default());
        let ask = |shard| node.mailbox(shard).call(|it| async move { Ok(Queues::running_on(&it)) });
        let answers = timeout(TIMEOUT, join_all(node.shards().map(ask))).await.ok();
        all.is_partial = answers.as_ref().is_none_or(|it| it.iter().any(Result::is_err));
        let routes = node.routes.load();
        for (group, id, counts) in answers.into_iter().flatten().flatten().flatten() {
            let Some(topic) = routes.by_id(id.topic).map(|it| it.name.clone()) else { continue };
            if group.len() > MAX_GROUP_BYTES || all.counts.len() == MAX_SERIES {
                all.is_partial = true;
            } else {
                all.counts
                    .insert((group, TopicPartition { topic, index: id.index as i32 }), counts);
            }
        }
        all
    }
}

//! The two halves of consumer lag: what groups have committed, and the bounds of the partitions.
//!
//! In a cluster they are on different nodes, so the subtraction is left to the query.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::base::types::{Offset, ShardId, is_internal};
use crate::broker::group::{Context, GroupId, Groups, TopicPartition};
use crate::broker::state::Broker;
use crate::storage::engine::Shard;

/// Of each half.
pub const MAX_SERIES: usize = 10_000;
pub const MAX_GROUP_BYTES: usize = 255;
/// For each half. A stuck shard must not cost a scrape its other metrics.
pub const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Offsets {
    pub committed: BTreeMap<(GroupId, TopicPartition), Offset>,
    pub bounds: BTreeMap<TopicPartition, Range<Offset>>,
    /// Whether a bound, or the lack of an answer, has left any out.
    pub is_partial: bool,
}

impl Offsets {
    /// The ends are read last, so that a group is not shown ahead of them.
    pub async fn gather(broker: &Broker) -> Offsets {
        let mut offsets = Offsets::default();
        let answered = [offsets.add_committed(broker).await, offsets.add_bounds(broker).await];
        offsets.is_partial |= answered.contains(&None);
        offsets
    }

    async fn add_committed(&mut self, broker: &Broker) -> Option<()> {
        let (groups, seen) = (broker.groups.clone(), Arc::new(AtomicUsize::new(0)));
        let list = move |groups: &mut Groups, context: &mut Context| {
            let mut listed = Vec::new();
            let mut is_partial = false;
            for (group, partition, offset) in groups.committed(context.topics) {
                if group.len() > MAX_GROUP_BYTES {
                    is_partial = true;
                } else if seen.fetch_add(1, Relaxed) < MAX_SERIES {
                    listed.push(((group.clone(), partition.clone()), offset));
                } else {
                    return (listed, true);
                }
            }
            (listed, is_partial)
        };
        // On a shard, so that a time-out here cannot interrupt the coordinator's start.
        let ask = move |_: Rc<Shard>| async move { Ok(groups.call_all(list).await) };
        let answer = broker.node.mailbox(ShardId(0)).call(ask);
        for (listed, is_partial) in timeout(TIMEOUT, answer).await.ok()?.ok()?.ok()? {
            self.committed.extend(listed);
            self.is_partial |= is_partial;
        }
        Some(())
    }

    async fn add_bounds(&mut self, broker: &Broker) -> Option<()> {
        let node = &broker.node;
        let ask = |shard| node.mailbox(shard).call(|shard| async move { Ok(shard.bounds()) });
        let answers = timeout(TIMEOUT, join_all(node.shards().map(ask))).await.ok()?;
        let routes = node.routes.load();
        for led in answers {
            for (id, bounds) in led.ok()? {
                let route = routes.by_id(id.topic).filter(|route| !is_internal(&route.name));
                let Some(topic) = route.map(|route| route.name.clone()) else { continue };
                self.bounds.insert(TopicPartition { topic, index: id.index as i32 }, bounds);
                if self.bounds.len() > MAX_SERIES {
                    self.bounds.pop_last();
                    self.is_partial = true;
                }
            }
        }
        Some(())
    }
}

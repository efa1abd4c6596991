//! Each topic's traffic and size on this node.
//!
//! A partition counts from when it came to its shard. The totals here add up what each partition
//! has gained between scrapes, so they never go back.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::offsets::TIMEOUT;
use crate::base::types::{PartitionId, ShardId};
use crate::storage::engine::{Node, Shard};
use crate::storage::log::Activity;

/// Further topics are added up under a name that no topic can have.
const MAX_TOPICS: usize = 2000;
const OTHERS: &str = "(others)";

/// Bytes and records in, and bytes and records out.
type Counts = [u64; 4];

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub counts: Counts,
    pub stored_bytes: u64,
}

#[derive(Default)]
pub struct TopicTotals {
    pub by_name: BTreeMap<Arc<str>, Totals>,
    last: HashMap<(ShardId, PartitionId), Counts>,
}

fn measure(shard: &Shard) -> Vec<((ShardId, PartitionId), Totals)> {
    let all = shard.loaded().into_iter().map(|it| {
        let Activity { produced, consumed, .. } = *it.context.activity.borrow();
        let counts = [produced.bytes, produced.records, consumed.bytes, consumed.records];
        let stored_bytes = it.segments.state().stored_bytes();
        ((shard.id, it.context.id), Totals { counts, stored_bytes })
    });
    all.filter(|(_, it)| it.stored_bytes > 0 || it.counts != Counts::default()).collect()
}

impl TopicTotals {
    /// Returns `None`, and changes nothing, unless every shard answers in time.
    pub async fn update(&mut self, node: &Node) -> Option<()> {
        let ask = |shard| node.mailbox(shard).call(|it: Rc<Shard>| async move { Ok(measure(&it)) });
        let answers = timeout(TIMEOUT, join_all(node.shards().map(ask))).await.ok()?;
        let answers = answers.into_iter().collect::<Result<Vec<_>, _>>().ok()?;
        let (routes, last) = (node.routes.load(), std::mem::take(&mut self.last));
        self.by_name.retain(|name, totals| {
            totals.stored_bytes = 0;
            &**name == OTHERS || routes.by_name(name).is_some()
        });
        for (place @ (_, id), now) in answers.into_iter().flatten() {
            let Some(route) = routes.by_id(id.topic) else { continue };
            let has_series =
                self.by_name.len() < MAX_TOPICS || self.by_name.contains_key(&route.name);
            let name = if has_series { route.name.clone() } else { OTHERS.into() };
            let totals = self.by_name.entry(name).or_default();
            let has_stayed = |then: &Counts| then.iter().zip(now.counts).all(|(a, b)| *a <= b);
            let then = last.get(&place).copied().filter(has_stayed).unwrap_or_default();
            (0..then.len()).for_each(|at| totals.counts[at] += now.counts[at] - then[at]);
            totals.stored_bytes += now.stored_bytes;
            self.last.insert(place, now.counts);
        }
        Some(())
    }
}

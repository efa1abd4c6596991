//! New topics and partitions, as far as the broker's memory allows.

use crate::base::types::{Error, NodeId, Result, TopicId};
use crate::broker::kafka::rejection::merge;
use crate::broker::state::Core;
use crate::cluster::controller::Request;
use crate::cluster::node::Replicas;
use crate::storage::metadata::NewTopic;

/// The `--memory` that allows one partition.
const MEMORY_PER_PARTITION: u64 = 4 << 10;

pub async fn create_topics(
    core: &Core,
    topics: Vec<(NewTopic, Replicas)>,
    dry_run: bool,
) -> Vec<Result<TopicId>> {
    let _growing = core.broker.growing.lock().await;
    let (mut budget, routes) = (PartitionBudget::of(core), core.node().routes.load_full());
    let check = |(topic, mut replicas): (NewTopic, Replicas)| {
        core.broker.check_writable().and(core.broker.check_tier_for(&topic.settings))?;
        let default = core.broker.settings.cluster.replicas.filter(|_| replicas.chosen.is_none());
        replicas.count = replicas.count.or(default);
        match routes.by_name(&topic.name) {
            Some(_) => Ok((topic, replicas)),
            None => budget.take(core, topic.partitions).map(|()| (topic, replicas)),
        }
    };
    let checked: Vec<_> = topics.into_iter().map(check).collect();
    drop(routes);
    let allowed: Vec<_> = checked.iter().flatten().cloned().collect();
    let count = allowed.len();
    let created = core.broker.catalog.create_topics(allowed, dry_run).await;
    merge(checked, created.unwrap_or_else(|error| vec![Err(error); count]))
}

pub async fn add_partitions(
    core: &Core,
    id: TopicId,
    total: u32,
    chosen: Option<Vec<Vec<NodeId>>>,
    dry_run: bool,
) -> Result<()> {
    let _growing = core.broker.growing.lock().await;
    core.broker.check_writable()?;
    let present = core.node().routes.load().by_id(id).map_or(0, |route| route.partitions.len());
    PartitionBudget::of(core).take(core, total.saturating_sub(present as u32))?;
    let request = Request::AddPartitions { topic: id, total, assignments: chosen, dry_run };
    core.broker.catalog.request(request).await.map(drop)
}

struct PartitionBudget {
    most: u64,
    left: u64,
}

impl PartitionBudget {
    fn of(core: &Core) -> PartitionBudget {
        // In a larger cluster, a node holds only its share of the (usually three) replicas.
        let nodes = core.broker.catalog.image().members.len();
        let most = core.node().options.memory / MEMORY_PER_PARTITION * nodes.max(3) as u64 / 3;
        let present = core.node().routes.load().partition_count() as u64;
        PartitionBudget { most, left: most.saturating_sub(present) }
    }

    fn take(&mut self, core: &Core, partitions: u32) -> Result<()> {
        let PartitionBudget { most, left } = *self;
        self.left = left.checked_sub(partitions.into()).ok_or_else(|| {
            let problem = format!(
                "{partitions} more partitions do not fit, as the broker's memory allows {most} \
                 and {left} are left; ask for fewer, delete topics, or raise --memory"
            );
            core.warn(format_args!("{problem}"));
            Error::InvalidPartitions { problem }
        })?;
        Ok(())
    }
}

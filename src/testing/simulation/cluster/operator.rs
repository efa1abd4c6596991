//! What an operator does meanwhile. Any of it may fail, or take effect after it was given up.

use std::rc::Rc;
use std::time::Duration;

use super::world::{Settings, TOPICS, TRANSACTIONAL, World};
use crate::base::types::{Error, LeaderEpoch, NodeId, Offset, PartitionId, ShardId, TopicId};
use crate::cluster::controller::{Request, TopicRequest};
use crate::runtime::io;
use crate::storage::engine::{Order, random_uuid};
use crate::storage::log::{Partition, awaited};

const TIMEOUT: Duration = Duration::from_secs(3);

impl World {
    pub async fn run_operator(&self) {
        while !self.closing.get() {
            self.create_topics().await;
            self.idle(800).await;
            // A lone broker's topics get their copies first.
            let image = self.image();
            if let Some((id, _)) = image.assignments().find(|(_, it)| it.target().len() == 1) {
                self.reassign(id).await;
                continue;
            }
            let Some((id, _)) = self.any_partition() else { continue };
            match self.image().topics[&id.topic].name.as_str() {
                "passing" if self.below(3) == 0 => {
                    self.ask("deleted topics", Request::DeleteTopics(vec![id.topic])).await
                }
                "plain" if self.below(3) == 0 => self.trim(id).await,
                _ if self.below(4) == 0 => self.move_away_and_back().await,
                _ if self.below(4) == 0 => self.move_drive(id).await,
                _ if self.below(2) == 0 => self.move_shard(id).await,
                _ => self.reassign(id).await,
            }
        }
    }

    pub async fn ask(&self, what: &'static str, request: Request) {
        let Some(cluster) = self.any_node().cluster() else { return };
        tracing::info!("the operator asks node {} for {request:?}", cluster.config.node);
        let reply = io::timeout_at(io::now() + TIMEOUT, cluster.request(request)).await;
        self.count(what, matches!(reply, Some(Ok(_))).into());
    }

    /// Creates those that are missing.
    pub async fn create_topics(&self) {
        let image = self.image();
        let missing =
            TOPICS.iter().filter(|(name, ..)| image.topics.values().all(|it| it.name != *name));
        let request = |&(name, partitions, settings): &(&str, u32, Settings)| {
            let settings =
                settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            let topic = TopicRequest::new(TopicId(random_uuid()), name, partitions, settings);
            TopicRequest { replicas: Some(3), ..topic }
        };
        let topics: Vec<_> = missing.map(request).collect();
        if !topics.is_empty() {
            self.ask("creations of topics", Request::CreateTopics { topics, dry_run: false }).await;
        }
    }

    async fn reassign(&self, id: PartitionId) {
        let mut nodes = self.shuffled_ids();
        nodes.truncate(self.choose([1, 2, 2, 3]).max(self.most_wiped()) + 1);
        let target = (self.below(6) > 0).then_some(nodes);
        self.ask("reassignments", Request::Reassign(vec![(id, target)])).await;
    }

    /// Takes a compacted replica from a node, best from one that is down, and later gives it back
    /// as the preferred leader.
    async fn move_away_and_back(&self) {
        let (image, name) = (self.image(), self.choose(["compacted", TRANSACTIONAL[1]]));
        let mut all = image.assignments();
        let Some((id, it)) = all.find(|(id, _)| image.topics[&id.topic].name == name) else {
            return;
        };
        let mut nodes = it.target().to_vec();
        if nodes.len() <= self.most_wiped() + 1 {
            return;
        }
        let down = nodes.iter().position(|node| !image.is_live(*node));
        let moved = nodes.remove(down.unwrap_or_else(|| self.below(nodes.len())));
        self.ask("reassignments", Request::Reassign(vec![(id, Some(nodes.clone()))])).await;
        self.idle(5000).await;
        nodes.insert(0, moved);
        self.ask("moves away and back", Request::Reassign(vec![(id, Some(nodes))])).await;
    }

    pub async fn make_leader(&self, id: PartitionId, node: NodeId) {
        self.until(async || {
            let it = self.assignment(id);
            if it.leader == Some(node) && self.check_healthy().is_ok() {
                return Ok(());
            }
            let others = it.replicas.into_iter().filter(|other| *other != node);
            let order = [node].into_iter().chain(others).collect();
            self.ask("reassignments", Request::Reassign(vec![(id, Some(order))])).await;
            self.ask("preferred elections", Request::ElectPreferred(vec![id])).await;
            Err(format!("node {node} does not lead"))
        })
        .await
    }

    async fn move_shard(&self, partition: PartitionId) {
        let Some(cluster) = self.any_node().cluster() else { return };
        let shard = ShardId(self.below(cluster.node.ports.len()));
        tracing::info!("node {} moves {partition:?} to {shard:?}", cluster.config.node);
        let place = cluster.node.place(vec![Order { partition, shard, pinned: false }]);
        let moved = io::timeout_at(io::now() + TIMEOUT, place).await;
        self.count("moves between shards", matches!(moved, Some(Ok(()))).into());
    }

    async fn move_drive(&self, partition: PartitionId) {
        let Some(cluster) = self.any_node().cluster() else { return };
        let drive = self.below(cluster.node.volumes().len());
        tracing::info!("node {} moves {partition:?} to drive {drive}", cluster.config.node);
        let asked = cluster.node.move_to_drives(vec![(partition, drive)]);
        let asked = io::timeout_at(io::now() + TIMEOUT, asked).await;
        self.count("moves between drives", matches!(asked, Some(Ok(()))).into());
    }

    async fn trim(&self, id: PartitionId) {
        let Some(node) = self.reported_leader(id) else { return };
        let start = {
            let mut history = self.history(id);
            let start = Offset(0.max(history.end().0 - self.choose([0, 10, 100])));
            history.may_start_at = history.may_start_at.max(start);
            start
        };
        tracing::info!("node {} trims {} to {start}", node.id, self.history(id).name);
        let trim = async move |partition: Rc<Partition>| {
            partition.context.arrived().await?;
            partition.replica.check_leader(LeaderEpoch::UNKNOWN)?;
            if start > partition.bounds().end {
                return Err(Error::not_leader());
            }
            let (done, trimmed) = awaited();
            partition.trim(start, done);
            trimmed.await?;
            partition.replica.until_trimmed(start).await
        };
        if self.visit(node, id, trim).await.is_ok() {
            let mut history = self.history(id);
            history.trimmed_to = history.trimmed_to.max(start);
            self.count("trims", 1);
        }
    }
}

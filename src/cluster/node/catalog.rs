//! Changing topics, in the same way whether the node is on its own or in a cluster.

use std::ops::Range;
use std::sync::Arc;

use super::Cluster;
use crate::base::access::{Access, Edit};
use crate::base::types::{
    Error, NodeId, PartitionId, Refusal, Result, Scope, TopicId, TopicSettings,
};
use crate::cluster::controller::{Request, Target, TopicRequest};
use crate::storage::engine::{Node, random_uuid};
use crate::storage::metadata::NewTopic;

#[derive(Clone)]
pub struct Catalog {
    pub id: NodeId,
    pub node: Arc<Node>,
    pub cluster: Option<Arc<Cluster>>,
}

/// Where a new topic's replicas are to be.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    /// `None` for the usual number.
    pub count: Option<u16>,
    pub chosen: Option<Vec<Vec<NodeId>>>,
}

impl Catalog {
    /// Creates the topics that can be, and returns their ids. With `dry_run`, only checks them.
    pub async fn create_topics(
        &self,
        topics: Vec<(NewTopic, Replicas)>,
        dry_run: bool,
    ) -> Result<Vec<Result<TopicId>>> {
        let Some(cluster) = &self.cluster else {
            let checks: Vec<_> =
                topics.iter().map(|(_, replicas)| self.check_alone(replicas)).collect();
            let fit = topics
                .into_iter()
                .zip(&checks)
                .filter(|(_, check)| check.is_ok())
                .map(|((topic, _), _)| topic);
            let mut created = self.node.create_topics(fit.collect(), dry_run).await?.into_iter();
            let outcome = |check: Result<()>| {
                check.and_then(|()| Ok(created.next().expect("each has one")?.id))
            };
            return Ok(checks.into_iter().map(outcome).collect());
        };
        let request = |(NewTopic { name, partitions, settings }, replicas): (_, Replicas)| {
            let (id, assignments) = (TopicId(random_uuid()), replicas.chosen);
            TopicRequest { id, name, partitions, replicas: replicas.count, assignments, settings }
        };
        let topics: Vec<_> = topics.into_iter().map(request).collect();
        let ids: Vec<_> = topics.iter().map(|topic| topic.id).collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let outcomes =
            cluster.request_each(Request::CreateTopics { topics, dry_run }, ids.len()).await?;
        Ok(outcomes
            .into_iter()
            .zip(ids)
            .map(|(outcome, id)| outcome.map(|()| id).map_err(Error::from))
            .collect())
    }

    fn check_alone(&self, replicas: &Replicas) -> Result<()> {
        if let Some(count) = replicas.count.filter(|count| *count != 1) {
            return Err(Refusal::InvalidReplicationFactor
                .because(format!("one broker cannot hold {count} replicas; give 1"))
                .into());
        }
        if replicas.chosen.iter().flatten().any(|nodes| *nodes != [self.id]) {
            return Err(Refusal::InvalidAssignment
                .because(format!("assign each partition to broker {} alone", self.id))
                .into());
        }
        Ok(())
    }

    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Result<()> {
        match &self.cluster {
            Some(cluster) => cluster.request(Request::DeleteTopics(ids)).await.map(drop),
            None => self.node.delete_topics(ids).await,
        }
    }

    pub async fn add_partitions(
        &self,
        topic: TopicId,
        total: u32,
        chosen: Option<Vec<Vec<NodeId>>>,
        dry_run: bool,
    ) -> Result<()> {
        match &self.cluster {
            Some(cluster) => cluster
                .request(Request::AddPartitions { topic, total, assignments: chosen, dry_run })
                .await
                .map(drop),
            None => {
                self.check_alone(&Replicas { count: None, chosen })?;
                self.node.add_partitions(topic, total, dry_run).await
            }
        }
    }

    pub async fn configure(
        &self,
        target: Target,
        change: impl Fn(&mut TopicSettings) -> Result<()> + Send + 'static,
        dry_run: bool,
    ) -> Result<()> {
        match (&self.cluster, target) {
            (Some(cluster), _) => cluster.configure(target, change, dry_run).await,
            (None, Target::Topic(id)) => self.node.configure_topic(id, change, dry_run).await,
            (None, Target::Cluster) => {
                self.node.configure_defaults(Scope::Cluster, change, dry_run).await
            }
            (None, Target::Node(_)) => {
                self.node.configure_defaults(Scope::Broker, change, dry_run).await
            }
        }
    }

    /// Users, ACLs and quotas, with the changes that other nodes have confirmed if
    /// it can learn them.
    pub async fn latest_access(&self) -> Arc<Access> {
        match &self.cluster {
            Some(cluster) if cluster.catch_up().await => cluster.image().access.clone(),
            _ => self.node.routes.load().access.clone(),
        }
    }

    pub async fn edit_access(&self, edits: Vec<Edit>) -> Result<()> {
        match &self.cluster {
            _ if edits.is_empty() => Ok(()),
            Some(cluster) => cluster.edit_access(edits).await,
            None => self.node.edit_access(edits).await,
        }
    }

    /// Producer ids that have never been issued, and never will be again.
    pub async fn reserve_producer_ids(&self) -> Result<Range<i64>> {
        match &self.cluster {
            Some(cluster) => cluster.reserve_producer_ids().await,
            None => self.node.reserve_producer_ids().await,
        }
    }

    pub fn leader_of(&self, id: PartitionId) -> Option<NodeId> {
        match &self.cluster {
            Some(cluster) => cluster.image().assignment(id).ok()?.leader,
            None => self.node.routes.load().placement(id).ok().map(|_| self.id),
        }
    }

    /// Whether a topic that once existed is surely gone. This node may not have heard of it yet.
    pub async fn is_deleted(&self, topic: TopicId) -> bool {
        let Some(cluster) = &self.cluster else {
            return self.node.routes.load().by_id(topic).is_none();
        };
        let is_unknown = || !cluster.image().topics.contains_key(&topic);
        is_unknown() && cluster.catch_up().await && is_unknown()
    }

    /// Waits a little for a node that is still joining, and tells whether it knows the topics.
    pub async fn is_current(&self) -> bool {
        match &self.cluster {
            Some(cluster) if cluster.surplus().diverged => false,
            Some(cluster) => cluster.joined(std::time::Duration::from_secs(3)).await,
            None => true,
        }
    }
}

//! The cluster's metadata, and the way to change it. A broker that is in no cluster answers in the
//! same way, from its own controller. A change is visible on this node when its call returns.

use std::sync::Arc;
use std::time::Duration;

use super::Cluster;
use super::controller_client::unexpected;
use super::lone_controller::LoneController;
use crate::base::access::{Access, Edit};
use crate::base::types::{Error, NodeId, PartitionId, Refused, Result, TopicId, TopicSettings};
use crate::cluster::controller::{Image, Reply, Request, Target, TopicRequest};
use crate::storage::engine::{Node, random_uuid};
use crate::storage::metadata::NewTopic;

#[derive(Clone)]
pub struct Catalog {
    pub id: NodeId,
    pub node: Arc<Node>,
    controller: Controller,
}

#[derive(Clone)]
enum Controller {
    Lone(Arc<LoneController>),
    Quorum(Arc<Cluster>),
}

/// Where a new topic's replicas are to be.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    /// `None` for the usual number.
    pub count: Option<u16>,
    pub chosen: Option<Vec<Vec<NodeId>>>,
}

impl Catalog {
    pub async fn alone(id: NodeId, node: Arc<Node>) -> Result<Catalog> {
        let controller = Controller::Lone(LoneController::start(id, &node).await?);
        Ok(Catalog { id, node, controller })
    }

    pub fn of(cluster: Arc<Cluster>) -> Catalog {
        let (id, node) = (cluster.config.node, cluster.node.clone());
        Catalog { id, node, controller: Controller::Quorum(cluster) }
    }

    /// For what exists only among several nodes: relaying requests, the quorum, and its health.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        let Controller::Quorum(cluster) = &self.controller else { return None };
        Some(cluster)
    }

    pub fn image(&self) -> Arc<Image> {
        match &self.controller {
            Controller::Lone(controller) => controller.image.load_full(),
            Controller::Quorum(cluster) => cluster.image(),
        }
    }

    pub async fn request(&self, request: Request) -> Result<Reply> {
        match &self.controller {
            Controller::Lone(controller) => controller.clone().request(&self.node, request).await,
            Controller::Quorum(cluster) => cluster.request(request).await,
        }
    }

    /// Whether this node has caught up with all that the controller had when it was called.
    pub async fn catch_up(&self) -> bool {
        let Some(cluster) = self.cluster() else { return true };
        cluster.catch_up().await
    }

    /// Waits a little for a node that is still joining, and tells whether it knows the topics.
    pub async fn is_current(&self) -> bool {
        let Some(cluster) = self.cluster() else { return true };
        !cluster.surplus().diverged && cluster.joined(Duration::from_secs(3)).await
    }

    /// Creates the topics that can be, and returns their ids. With `dry_run`, only checks them.
    pub async fn create_topics(
        &self,
        topics: Vec<(NewTopic, Replicas)>,
        dry_run: bool,
    ) -> Result<Vec<Result<TopicId>>> {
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
            self.request_each(Request::CreateTopics { topics, dry_run }, ids.len()).await?;
        let outcomes = outcomes.into_iter().zip(ids);
        Ok(outcomes.map(|(outcome, id)| outcome.map(|()| id).map_err(Error::from)).collect())
    }

    /// For a request that has `count` items, each of which succeeds or fails by itself.
    pub async fn request_each(
        &self,
        request: Request,
        count: usize,
    ) -> Result<Vec<Result<(), Refused>>> {
        match self.request(request).await? {
            Reply::Each(outcomes) if outcomes.len() == count => Ok(outcomes),
            reply => Err(unexpected(reply)),
        }
    }

    /// Producer ids that have never been issued, and never will be again.
    pub async fn reserve_producer_ids(&self) -> Result<std::ops::Range<i64>> {
        match self.request(Request::ReserveProducerIds).await? {
            Reply::ProducerIds(ids) => Ok(ids),
            reply => Err(unexpected(reply)),
        }
    }

    pub async fn edit_access(&self, edits: Vec<Edit>) -> Result<()> {
        let request =
            || Request::EditAccess { after: self.image().access_revision, edits: edits.clone() };
        while !edits.is_empty() && self.request(request()).await? == Reply::Conflict {}
        Ok(())
    }

    /// As [`Catalog::configure`], for a group.
    pub async fn configure_group(
        &self,
        id: &str,
        change: impl Fn(&mut TopicSettings) -> Result<()>,
        dry_run: bool,
    ) -> Result<()> {
        loop {
            let image = self.image();
            let mut settings = image.access.groups.get(id).cloned().unwrap_or_default();
            change(&mut settings)?;
            let edits = vec![Edit::Group(id.into(), settings)];
            let request = Request::EditAccess { after: image.access_revision, edits };
            if dry_run || self.request(request).await? != Reply::Conflict {
                return Ok(());
            }
        }
    }

    /// Applies `change` to the settings as they are, again if someone else changes them meanwhile.
    pub async fn configure(
        &self,
        target: Target,
        change: impl Fn(&mut TopicSettings) -> Result<()>,
        dry_run: bool,
    ) -> Result<()> {
        loop {
            let before = self.image().settings(target)?.clone();
            let mut after = before.clone();
            change(&mut after)?;
            target.check(&after)?;
            let request = Request::Configure { target, before, after };
            if dry_run || self.request(request).await? != Reply::Conflict {
                return Ok(());
            }
        }
    }

    /// Users, ACLs and quotas: the controller's latest if it can be reached, or else this node's.
    pub async fn latest_access(&self) -> Arc<Access> {
        match self.catch_up().await {
            true => self.image().access.clone(),
            false => self.node.routes.load().access.clone(),
        }
    }

    pub fn leader_of(&self, id: PartitionId) -> Option<NodeId> {
        self.image().assignment(id).ok()?.leader
    }

    /// Whether a topic that once existed is surely gone. This node may not have heard of it yet.
    pub async fn is_deleted(&self, topic: TopicId) -> bool {
        let is_unknown = || !self.image().topics.contains_key(&topic);
        is_unknown() && self.catch_up().await && is_unknown()
    }
}

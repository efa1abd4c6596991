//! The way to the cluster, from any thread. A change is visible on this node when its call returns.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;
use futures_util::future::LocalBoxFuture;

use super::control_plane::ControlPlane;
use super::metrics::{self, Outlook};
use super::relay::{Answers, Service};
use super::session;
use super::state::{Config, NodeState};
use crate::base::types::{Error, NodeId, Result, ShardId};
use crate::cluster::controller::{Reply, Request};
use crate::cluster::peer::{Lost, Network};
#[cfg(test)]
use crate::cluster::quorum::Quorum;
use crate::cluster::quorum::QuorumProgress;
use crate::runtime::io;
use crate::runtime::shard::{self, Inbox, Mailbox, Thread};
use crate::storage::engine::Engine;

/// Long enough for an election, and for nodes that were started together to find each other.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Its own methods wait for the control-plane thread. Those of its [`NodeState`] do not.
pub struct Cluster {
    state: Arc<NodeState>,
    control_plane: Mailbox<ControlPlane>,
}

impl Deref for Cluster {
    type Target = NodeState;

    fn deref(&self) -> &NodeState {
        &self.state
    }
}

impl Cluster {
    /// Returns at once. The node serves when it has found the others.
    pub fn start(
        config: Config,
        engine: &Engine,
        network: Arc<dyn Network>,
    ) -> Result<(Arc<Cluster>, Thread)> {
        let (cluster, inbox) = Cluster::new(config, engine);
        let (state, own_cluster) = (cluster.state.clone(), engine.cluster);
        let start = move || ControlPlane::start(state, network, own_cluster);
        let id = ShardId(engine.node.ports.len());
        let backend = engine.node.options.io_backend;
        Ok((cluster, Thread::start(id, None, 0, Duration::ZERO, backend, inbox, start)?))
    }

    fn new(config: Config, engine: &Engine) -> (Arc<Cluster>, Inbox<ControlPlane>) {
        let (control_plane, inbox) = shard::mailbox();
        let state = Arc::new(NodeState::new(config, engine.node.clone()));
        let cluster = Arc::new(Cluster { state, control_plane });
        cluster.offer(Service::Quorum, Arc::<Cluster>::downgrade(&cluster));
        (cluster, inbox)
    }

    /// Waits until the node cannot go on as a member, and tells why.
    pub async fn failure(&self) -> Error {
        let rejected = async { self.rejection.wait().await.clone() };
        future::or(rejected, self.control_plane.stopped()).await
    }

    /// Hands over all that the node leads, if the controller can be reached in time.
    pub async fn leave(&self) -> Result<()> {
        self.control_plane.call(async |it| session::leave(&it.local.state, &it.client).await).await
    }

    /// Ends the control-plane thread.
    pub async fn stop(&self) {
        self.control_plane.stop().await;
    }

    /// It needs no other node, and works before this one has registered.
    pub async fn outlook(&self) -> Result<Outlook> {
        self.control_plane.call(async |it| Ok(metrics::outlook(&it.local))).await
    }

    /// What the controller knows of the quorum, if it can be reached.
    pub async fn quorum_progress(&self) -> Option<QuorumProgress> {
        match self.outlook().await.ok()?.controller? {
            node if node == self.config.node => self.own_progress().await,
            node => serde_json::from_slice(
                &self.relay((node, Service::Quorum), &[], TIMEOUT / 5).await.ok()?,
            )
            .ok()?,
        }
    }

    async fn own_progress(&self) -> Option<QuorumProgress> {
        let look = async |it: Rc<ControlPlane>| Ok(it.local.quorum().and_then(|it| it.progress()));
        self.control_plane.call(look).await.ok()?
    }

    pub fn offer(&self, service: Service, answers: Weak<dyn Answers>) {
        self.services.add(service, answers);
    }

    pub async fn relay(
        &self,
        (node, service): (NodeId, Service),
        request: &[u8],
        timeout: Duration,
    ) -> Result<Bytes, Lost> {
        let address = self.image().registration(node).ok_or(Lost::Unsent)?.address.clone();
        let request = Bytes::from([&[service as u8], request].concat());
        let call =
            async move |it: Rc<ControlPlane>| Ok(it.relay().call(&address, request, timeout).await);
        let answer = self.control_plane.call(call).await.or(Err(Lost::Unanswered))??;
        if answer.is_empty() { Err(Lost::Unsent) } else { Ok(answer) }
    }

    pub async fn request(&self, request: Request) -> Result<Reply> {
        let ask = async move |it: Rc<ControlPlane>| {
            let deadline = io::now() + TIMEOUT;
            let (revision, reply) = it.client.ask(&request, TIMEOUT / 2, deadline).await?;
            let mut applied = it.local.state.applied_revision.subscribe();
            io::timeout_at(deadline, applied.wait_for(|applied| *applied >= revision)).await;
            Ok(reply)
        };
        self.control_plane.call(ask).await
    }

    /// Whether this node has caught up with all that the controller had when it was called.
    pub async fn catch_up(&self) -> bool {
        let ask = async |it: Rc<ControlPlane>| {
            Ok(it.client.ask(&Request::Revision, TIMEOUT / 10, io::now() + TIMEOUT / 5).await?.0)
        };
        self.control_plane.call(ask).await.is_ok_and(|revision| self.image().revision >= revision)
    }
}

impl Answers for Cluster {
    fn answer(self: Arc<Self>, _: Bytes) -> LocalBoxFuture<'static, Bytes> {
        Box::pin(async move {
            serde_json::to_vec(&self.own_progress().await).unwrap_or_default().into()
        })
    }
}

#[cfg(test)]
impl Cluster {
    /// Starts a node whose control plane runs on the calling thread's simulated runtime.
    pub fn simulate(config: Config, engine: &Engine, network: Arc<dyn Network>) -> Arc<Cluster> {
        let (cluster, mut inbox) = Cluster::new(config, engine);
        let control_plane = ControlPlane::start(cluster.state.clone(), network, engine.cluster);
        io::spawn(async move { inbox.serve(&control_plane).await });
        cluster
    }

    /// Looks at the node's part in the quorum, if it has one.
    pub async fn inspect<T: Send + 'static>(&self, look: fn(&Quorum) -> T) -> Option<T> {
        let look = async move |it: Rc<ControlPlane>| Ok(it.local.quorum().map(|it| look(&it)));
        self.control_plane.call(look).await.ok().flatten()
    }

    /// Whether the node answers `request` as the controller, even if with a refusal.
    pub async fn serves(&self, request: Request) -> bool {
        let serve =
            async move |it: Rc<ControlPlane>| Ok(it.controller.serve(&it.local, request).await);
        let answer = self.control_plane.call(serve).await.unwrap();
        !matches!(answer, super::active_controller::Answer::Elsewhere(_))
    }
}

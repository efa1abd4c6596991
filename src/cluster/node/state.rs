//! What the control plane publishes about this node. Any thread reads it without waiting, and only
//! the control-plane thread changes it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{SetOnce, watch};

use super::relay::Services;
use crate::base::types::{Error, NodeId};
use crate::cluster::controller::{Image, Surplus, Timing};
use crate::cluster::peer::Lineage;
use crate::cluster::quorum::Timeouts;
use crate::cluster::replication::View;
use crate::runtime::io;
use crate::storage::engine::Node;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub node: NodeId,
    /// Where other nodes reach this one.
    pub address: String,
    /// The nodes that found the cluster together, or through which a later one finds it.
    pub peers: BTreeMap<NodeId, String>,
    pub listeners: Vec<(String, String, u16)>,
    pub rack: Option<String>,
    pub timing: Timing,
    pub max_lag: Duration,
    /// In bytes a second, for replicas that a reassignment adds.
    pub reassignment_rate: u64,
}

impl Config {
    /// For one call to another node with its dial, or for one commit.
    pub(super) fn call_timeout(&self) -> Duration {
        Timeouts::new(self.timing.session).call
    }
}

/// The numbers behind the cluster's metrics.
#[derive(Default)]
pub struct Observed {
    pub in_control: AtomicBool,
    /// Whether this run of the node is in touch with a controller, or is one.
    pub has_controller: AtomicBool,
    pub leader_changes: AtomicU64,
    /// Whether the node has applied metadata that the running cluster lacks.
    pub diverged: AtomicBool,
    /// Records that the node has set aside, and that it knows to have been committed.
    pub set_aside_committed: AtomicU64,
    /// Those that may or may not have been.
    pub set_aside_uncertain: AtomicU64,
}

pub struct NodeState {
    pub config: Config,
    pub node: Arc<Node>,
    pub observed: Observed,
    pub(super) services: Services,
    /// Only the session changes it.
    pub(super) view: watch::Sender<View>,
    /// The revision up to which the engine has the image's topics. `metadata_follower` sets it.
    pub(super) applied_revision: watch::Sender<u64>,
    /// Set when the node has found its cluster.
    pub(super) lineage: OnceLock<Lineage>,
    /// Why the node cannot be a member, and must stop.
    pub(super) rejection: SetOnce<Error>,
    problem: watch::Sender<Option<String>>,
}

impl NodeState {
    pub(super) fn new(config: Config, node: Arc<Node>) -> NodeState {
        NodeState {
            config,
            node,
            observed: Observed::default(),
            services: Services::default(),
            view: watch::Sender::default(),
            applied_revision: watch::Sender::new(0),
            lineage: OnceLock::new(),
            rejection: SetOnce::new(),
            problem: watch::Sender::new(Some("it is looking for the other nodes".into())),
        }
    }

    /// It is empty until the node has joined.
    pub fn image(&self) -> Arc<Image> {
        self.view.borrow().image.clone()
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.lineage.get().copied()
    }

    pub fn surplus(&self) -> Surplus {
        Surplus {
            diverged: self.observed.diverged.load(Relaxed),
            committed: self.observed.set_aside_committed.load(Relaxed),
            uncertain: self.observed.set_aside_uncertain.load(Relaxed),
        }
    }

    /// Why the node is not ready to serve, if it is not.
    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().clone()
    }

    /// Waits until the node has no [problem](Self::problem).
    pub async fn ready(&self) {
        let mut problems = self.problem.subscribe();
        problems.wait_for(Option::is_none).await.expect("the state holds the sender");
    }

    /// Waits, for `timeout` at most, until this run has registered and knows the topics.
    pub async fn joined(&self, timeout: Duration) -> bool {
        let mut applied_revision = self.applied_revision.subscribe();
        io::timeout_at(io::now() + timeout, applied_revision.wait_for(|it| *it > 0)).await.is_some()
    }

    /// Logs a problem when it first arises.
    pub(super) fn set_problem(&self, problem: Option<String>) {
        match (self.problem.send_replace(problem.clone()), problem) {
            (before, Some(problem)) if before.as_ref() != Some(&problem) => {
                tracing::info!("not ready: {problem}")
            }
            (Some(_), None) => {
                tracing::info!("in the cluster as node {}, and caught up", self.config.node)
            }
            _ => {}
        }
    }
}

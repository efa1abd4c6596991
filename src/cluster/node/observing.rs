//! What this node sees of the cluster, for operators; and the throttle, which follows the image.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Agent, Cluster};
use crate::base::types::{NodeId, REASSIGNMENT_RATE, Result};
use crate::cluster::controller::Image;
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(200);

/// Numbers that any thread reads without the agent's help.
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

/// The quorum as this node knows it. Without a controller, it may be out of date.
#[derive(Default)]
pub struct Outlook {
    pub image: Arc<Image>,
    pub controller: Option<NodeId>,
    /// The nodes that vote now.
    pub voting: Vec<NodeId>,
}

impl Cluster {
    /// Waits until the node has no [problem](Cluster::problem).
    pub async fn ready(&self) {
        let mut problems = self.problem.subscribe();
        problems.wait_for(Option::is_none).await.expect("the cluster holds the sender");
    }

    /// It needs no other node, nor that this one has registered.
    pub async fn outlook(&self) -> Result<Outlook> {
        let look = async |agent: Rc<Agent>| {
            let Some(quorum) = agent.quorum.get() else { return Ok(Outlook::default()) };
            let image = quorum.image.borrow().clone();
            Ok(Outlook { image, controller: agent.heard_controller(), voting: quorum.voters() })
        };
        self.agent.call(look).await
    }
}

impl Agent {
    /// The quorum remembers its last leader, also after a restart, so that alone proves nothing.
    fn heard_controller(&self) -> Option<NodeId> {
        let (quorum, view) = (self.quorum.get()?, self.cluster.view.borrow());
        let is_heard = |node: &NodeId| match *node == self.cluster.config.node {
            true => quorum.term_in_control().is_some(),
            false => view.incarnation.is_some() && !view.adrift,
        };
        quorum.leader().map(|(node, _)| node).filter(is_heard)
    }

    pub(super) async fn observe(self: Rc<Self>) {
        let (cluster, mut views) = (&self.cluster, self.cluster.views());
        let mut last = cluster.image();
        loop {
            let image = views.borrow_and_update().image.clone();
            let own = image.members.get(&cluster.config.node).map(|member| &member.settings);
            let mut layers = own.into_iter().chain([&image.defaults]);
            let rate = layers.find_map(|it| it.get(REASSIGNMENT_RATE)?.trim().parse().ok());
            cluster.throttle.set_rate(rate.unwrap_or(cluster.config.reassignment_rate));
            cluster.observed.in_control.store(self.quorum().term_in_control().is_some(), Relaxed);
            cluster.observed.has_controller.store(self.heard_controller().is_some(), Relaxed);
            cluster.observed.leader_changes.fetch_add(new_leaders(&last, &image), Relaxed);
            last = image.clone();
            io::timeout_at(io::now() + INTERVAL, views.changed()).await;
        }
    }
}

fn new_leaders(before: &Image, after: &Image) -> u64 {
    let pairs = after.topics.values().filter_map(|new| Some((before.topics.get(&new.id)?, new)));
    (pairs.filter(|(old, new)| !Arc::ptr_eq(old, new)))
        .flat_map(|(old, new)| old.partitions.iter().zip(&new.partitions))
        .filter(|(old, new)| new.leader.is_some() && new.leader != old.leader)
        .count() as u64
}

//! What this node sees of the cluster, for operators; and the throttle, which follows the image.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::local::LocalNode;
use super::state::NodeState;
use crate::base::types::{NodeId, REASSIGNMENT_RATE};
use crate::cluster::controller::Image;
use crate::cluster::quorum::Quorum;
use crate::cluster::replication::Throttle;
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(200);

/// The quorum as this node knows it. Without a controller, it may be out of date.
#[derive(Default)]
pub struct Outlook {
    pub image: Arc<Image>,
    pub controller: Option<NodeId>,
    /// The nodes that vote now.
    pub voting: Vec<NodeId>,
}

pub fn outlook(local: &LocalNode) -> Outlook {
    let Some(quorum) = local.quorum() else { return Outlook::default() };
    let image = quorum.image.borrow().clone();
    Outlook { image, controller: heard_controller(&local.state, &quorum), voting: quorum.voters() }
}

/// The quorum remembers its last leader, also after a restart, so that alone proves nothing.
fn heard_controller(state: &NodeState, quorum: &Quorum) -> Option<NodeId> {
    let view = state.view.borrow();
    let is_heard = |node: &NodeId| match *node == state.config.node {
        true => quorum.term_in_control().is_some(),
        false => view.incarnation.is_some() && !view.isolated,
    };
    quorum.leader().map(|(node, _)| node).filter(is_heard)
}

pub async fn observe(state: &NodeState, quorum: &Quorum, throttle: &Throttle) {
    let (mut views, mut last) = (state.views(), state.image());
    loop {
        let image = views.borrow_and_update().image.clone();
        let own = image.members.get(&state.config.node).map(|member| &member.settings);
        let mut layers = own.into_iter().chain([&image.defaults]);
        let rate = layers.find_map(|it| it.get(REASSIGNMENT_RATE)?.trim().parse().ok());
        throttle.set_rate(rate.unwrap_or(state.config.reassignment_rate));
        state.observed.in_control.store(quorum.term_in_control().is_some(), Relaxed);
        state.observed.has_controller.store(heard_controller(state, quorum).is_some(), Relaxed);
        state.observed.leader_changes.fetch_add(new_leaders(&last, &image), Relaxed);
        last = image.clone();
        io::timeout_at(io::now() + INTERVAL, views.changed()).await;
    }
}

fn new_leaders(before: &Image, after: &Image) -> u64 {
    let pairs = after.topics.values().filter_map(|new| Some((before.topics.get(&new.id)?, new)));
    (pairs.filter(|(old, new)| !Arc::ptr_eq(old, new)))
        .flat_map(|(old, new)| old.partitions.iter().zip(&new.partitions))
        .filter(|(old, new)| new.leader.is_some() && new.leader != old.leader)
        .count() as u64
}

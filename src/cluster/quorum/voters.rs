//! Brings Raft's membership in line with the image, one safe step at a time. There is no I/O here.
//!
//! A new Raft id starts as a learner, and votes only once it has caught up. Until then the node's
//! old id keeps its vote and cannot use it, so a wiped node never counts towards a majority.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{BasicNode, ChangeMembers};

use super::types::Metrics;
use crate::base::types::NodeId;
use crate::cluster::controller::{Image, RaftId};

pub fn next_change(image: &Image, metrics: &Metrics) -> Option<ChangeMembers<RaftId, BasicNode>> {
    let membership = metrics.membership_config.membership();
    let registered = image.members.values().filter_map(|member| member.registration.as_ref());
    let wanted: BTreeMap<_, _> =
        registered.map(|it| (it.raft_id, BasicNode::new(&it.address))).collect();
    let mut new = wanted.clone();
    new.retain(|id, node| membership.get_node(id) != Some(node));

    let committed = metrics.last_applied.map(|applied| applied.index);
    let matched = |id| metrics.replication.as_ref()?.get(&id)?.map(|matched| matched.index);
    let voting = membership.get_joint_config().last()?;
    let raft_id_of = |node: &NodeId| {
        let caught_up = |id: &RaftId| image.is_live(*node) && matched(*id) >= committed;
        let own = image.registration(*node).map(|it| it.raft_id).filter(caught_up);
        own.or_else(|| voting.iter().copied().find(|id| id.node() == *node))
    };
    let mut voters: BTreeSet<_> = image.voters.iter().filter_map(raft_id_of).collect();
    if voters.len() < image.voters.len() {
        // No vote is taken away before those that replace it are in.
        voters.extend(voting.iter().filter(|id| !image.voters.contains(&id.node())));
    }
    let gone: BTreeSet<_> =
        membership.learner_ids().filter(|id| !wanted.contains_key(id)).collect();

    if membership.get_joint_config().len() > 1 {
        Some(ChangeMembers::ReplaceAllVoters(voting.clone()))
    } else if !new.is_empty() {
        Some(ChangeMembers::SetNodes(new))
    } else if voters != *voting && !voters.is_empty() {
        Some(ChangeMembers::ReplaceAllVoters(voters))
    } else {
        (!gone.is_empty()).then_some(ChangeMembers::RemoveNodes(gone))
    }
}

//! Bringing the quorum's membership in line with the image, one safe step at a time.
//!
//! A new seat learns first, and votes only once it has caught up. Until then a node's old seat
//! keeps its vote and cannot use it, so a wiped node never counts towards a majority.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{BasicNode, ChangeMembers};

use super::{Quorum, no_quorum};
use crate::base::types::{NodeId, Result};
use crate::cluster::controller::Seat;

impl Quorum {
    /// Takes the next step, if there is one. Only the controller calls it.
    pub async fn adjust_seats(&self) -> Result<()> {
        let Some(change) = self.next_change() else { return Ok(()) };
        self.raft.change_membership(change, false).await.map(drop).map_err(no_quorum)
    }

    fn next_change(&self) -> Option<ChangeMembers<Seat, BasicNode>> {
        let (image, metrics) = (self.image.borrow(), self.metrics.borrow());
        let membership = metrics.membership_config.membership();
        let registered = image.members.values().filter_map(|member| member.registration.as_ref());
        let wanted: BTreeMap<_, _> =
            registered.map(|it| (it.seat, BasicNode::new(&it.address))).collect();
        let mut new = wanted.clone();
        new.retain(|seat, node| membership.get_node(seat) != Some(node));

        let committed = metrics.last_applied.map(|applied| applied.index);
        let matched = |seat| metrics.replication.as_ref()?.get(&seat)?.map(|matched| matched.index);
        let voting = membership.get_joint_config().last()?;
        let seat_of = |node: &NodeId| {
            let caught_up = |seat: &Seat| image.is_live(*node) && matched(*seat) >= committed;
            let own = image.registration(*node).map(|it| it.seat).filter(caught_up);
            own.or_else(|| voting.iter().copied().find(|seat| seat.node() == *node))
        };
        let mut voters: BTreeSet<_> = image.voters.iter().filter_map(seat_of).collect();
        if voters.len() < image.voters.len() {
            // No vote is taken away before those that replace it are in.
            voters.extend(voting.iter().filter(|seat| !image.voters.contains(&seat.node())));
        }
        let gone: BTreeSet<_> =
            membership.learner_ids().filter(|seat| !wanted.contains_key(seat)).collect();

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
}

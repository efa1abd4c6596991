//! Taking a node out of the cluster: its replicas and its vote go first, and then the node.

use std::collections::BTreeSet;

use super::placement::Loads;
use super::{Image, Member, Move, PendingChange, Record};
use crate::base::types::{NodeId, Refusal, Refused, is_internal};

/// Each additional voter slows every commit, and nine already survive the loss of four.
const MAX_VOTERS: usize = 9;

impl Image {
    pub fn member(&self, node: NodeId) -> Result<&Member, Refused> {
        self.members.get(&node).ok_or_else(|| {
            Refusal::Invalid
                .because(format!("the cluster has no node {node}; see `corelog cluster status`"))
        })
    }

    /// The moves that leave `node` without replicas.
    pub fn plan_drain(&self, node: NodeId) -> Result<Vec<Move>, Refused> {
        let mut image = self.clone();
        image.members.insert(node, Member { draining: true, ..self.member(node)?.clone() });
        let (mut loads, mut moves) = (Loads::of(&image), Vec::new());
        if loads.node_count() == 0 {
            let message = format!("node {node} is the last that takes replicas; add another first");
            return Err(Refusal::Invalid.because(message));
        }
        for (id, it) in self.assignments().filter(|(_, it)| it.target().contains(&node)) {
            let (name, count) = (&self.topics[&id.topic].name, it.target().len());
            let kept = it.target().iter().copied().filter(|other| *other != node);
            let mut target = loads.fill(kept.collect(), count);
            if target.len() < count && !is_internal(name) {
                return Err(Refusal::InvalidReplicationFactor.because(format!(
                    "no other node can take node {node}'s replica of {name}-{}; add a node, or \
                     keep fewer copies with `corelog cluster rebalance --replicas {}`",
                    id.index,
                    count - 1
                )));
            }
            // The new replica becomes the preferred leader in its place, which keeps leaders even.
            if it.target()[0] == node && target.len() == count {
                target.rotate_right(1);
            }
            moves.push((id, target));
        }
        Ok(moves)
    }

    pub fn check_drained(&self, node: NodeId) -> Result<(), Refused> {
        let held = self.assignments().filter(|(_, it)| it.replicas.contains(&node)).count();
        let state = match (self.member(node)?.draining, held) {
            (true, 0) => return Ok(()),
            (false, _) => "has not been drained".to_owned(),
            (true, _) => format!("is still a replica of {held} partitions"),
        };
        Err(Refusal::Invalid
            .because(format!("node {node} {state}; run `corelog cluster drain {node}` first")))
    }
}

impl PendingChange {
    /// Undoing it lets the node take replicas again, and moves none back.
    pub(super) fn drain(&mut self, node: NodeId, draining: bool) -> Result<(), Refused> {
        self.image.member(node)?;
        let moves = if draining { self.image.plan_drain(node)? } else { Vec::new() };
        self.change_member(node, |member| member.draining = draining);
        for (id, target) in moves {
            self.reassign(id, Some(target)).expect("the nodes and the partition exist");
        }
        if draining && self.image.voters.contains(&node) {
            self.transfer_vote(node);
        }
        Ok(())
    }

    fn transfer_vote(&mut self, node: NodeId) {
        let (image, mut voters) = (&self.image, self.image.voters.clone());
        voters.remove(&node);
        let non_voters = image.available_nodes().filter(|other| !voters.contains(other));
        let in_rack = |other: &NodeId| {
            voters.iter().filter(|it| image.rack(**it) == image.rack(*other)).count()
        };
        if let Some(successor) = non_voters.min_by_key(in_rack) {
            voters.insert(successor);
            self.record(Record::Voters(voters));
        }
    }

    pub(super) fn remove(&mut self, node: NodeId) -> Result<(), Refused> {
        if !self.image.members.contains_key(&node) {
            return Ok(());
        }
        self.image.check_drained(node)?;
        if self.image.voters.contains(&node) {
            return Err(Refusal::Invalid.because(format!(
                "node {node} is a voter; choose others with `corelog cluster voters`"
            )));
        }
        self.record(Record::Removed(node));
        Ok(())
    }

    pub(super) fn set_voters(&mut self, voters: BTreeSet<NodeId>) -> Result<(), Refused> {
        voters.iter().try_for_each(|node| self.image.member(*node).map(drop))?;
        let count = voters.len();
        let live = voters.iter().filter(|node| self.image.is_live(**node)).count();
        let is_absent = |node: &&NodeId| !self.image.is_live(**node);
        let problem = if !(1..=MAX_VOTERS).contains(&count) {
            format!("a cluster cannot have {count} voters; list from 1 to {MAX_VOTERS}")
        } else if 2 * live <= count {
            format!(
                "only {live} of these {count} voters run, which is no majority; start the others"
            )
        } else if let Some(node) = voters.difference(&self.image.voters).find(is_absent) {
            format!("node {node} cannot get a vote while it is down; start it")
        } else {
            if voters != self.image.voters {
                self.record(Record::Voters(voters));
            }
            return Ok(());
        };
        Err(Refusal::Invalid.because(problem))
    }
}

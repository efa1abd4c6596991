//! Moving a partition to other nodes. The old replicas stay until the new ones are in sync.

use super::image::Reassignment;
use super::placement::Loads;
use super::topics::USUAL_REPLICAS;
use super::{Assignment, Draft, Image};
use crate::types::{NodeId, PartitionId, Refusal, Refused, is_internal};

impl Assignment {
    /// Ends the reassignment once every new replica is in sync, and no fewer copies remain in sync
    /// than there are to be or than there were.
    pub(super) fn finish_reassignment(&mut self, image: &Image) {
        let Some(Reassignment { from, to }) = self.reassignment.as_deref() else { return };
        let in_sync =
            |nodes: &[NodeId]| nodes.iter().filter(|node| self.in_sync.contains(node)).count();
        // The replicas that go may be the only ones whose files are whole.
        if !self.unproven.is_empty() {
            return;
        }
        let arrived = to.iter().all(|node| from.contains(node) || self.in_sync.contains(node));
        if arrived && in_sync(to) >= in_sync(from).min(to.len()).max(1) {
            self.settle_on(to.clone(), image);
        }
    }

    fn settle_on(&mut self, replicas: Vec<NodeId>, image: &Image) {
        self.in_sync.retain(|node| replicas.contains(node));
        (self.replicas, self.reassignment) = (replicas, None);
        if self.leader.is_some_and(|leader| !self.replicas.contains(&leader)) {
            self.elect(self.candidate(image, None));
        }
    }
}

impl Draft {
    pub(super) fn check_replicas(&self, replicas: &[NodeId]) -> Result<(), Refused> {
        let invalid = |message: String| Err(Refusal::InvalidAssignment.because(message));
        if replicas.is_empty() {
            return invalid("a partition has no replica; list at least one node".into());
        }
        for (place, node) in replicas.iter().enumerate() {
            if !self.image.members.contains_key(node) {
                return invalid(format!("the cluster has no node {node}; list only its nodes"));
            }
            if replicas[..place].contains(node) {
                return invalid(format!(
                    "node {node} is listed twice for a partition; list it once"
                ));
            }
        }
        Ok(())
    }

    /// Starts a move to `target`, in place of any under way. With `None`, goes back.
    pub(super) fn reassign(
        &mut self,
        id: PartitionId,
        target: Option<Vec<NodeId>>,
    ) -> Result<(), Refused> {
        let it = self.image.assignment(id)?;
        let from = it.origin().to_vec();
        let Some(to) = target else {
            if it.reassignment.is_none() {
                return Err(
                    Refusal::NoReassignment.because("the partition is not being reassigned")
                );
            }
            if !from.iter().any(|node| it.in_sync.contains(node) && !it.unproven.contains(node)) {
                let message = "only new replicas are in sync; wait until an old one has caught up";
                return Err(Refusal::InvalidAssignment.because(message));
            }
            self.change(id, |it, image| it.settle_on(from, image));
            return Ok(());
        };
        self.check_replicas(&to)?;
        self.change(id, |it, _| {
            // A replica of an earlier move may be the only one in sync.
            let stays = |node: &NodeId| {
                !to.contains(node) && (from.contains(node) || it.in_sync.contains(node))
            };
            it.replicas =
                to.iter().copied().chain(it.replicas.iter().copied().filter(stays)).collect();
            it.reassignment = Some(Reassignment { from, to }.into());
        });
        Ok(())
    }

    /// Gives the broker's own topics the usual number of copies, as soon as there are the nodes.
    pub(super) fn copy_internal_topics(&mut self) {
        let takers = self.image.members.values().filter(|member| member.live && !member.draining);
        let count = takers.count().min(USUAL_REPLICAS);
        let internal = self.image.topics.values().filter(|topic| is_internal(&topic.name));
        let short: Vec<_> = internal
            .flat_map(|topic| {
                (0..)
                    .zip(&topic.partitions)
                    .map(|(index, it)| (PartitionId { topic: topic.id, index }, it))
            })
            .filter(|(_, it)| it.target().len() < count)
            .map(|(id, it)| (id, it.target().to_vec()))
            .collect();
        let mut loads = None;
        for (id, replicas) in short {
            let target = loads.get_or_insert_with(|| Loads::of(&self.image)).fill(replicas, count);
            self.reassign(id, Some(target)).expect("the nodes and the partition exist");
        }
    }
}

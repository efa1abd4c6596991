//! Moving a partition to other nodes. The old replicas stay until the new ones are in sync.

use std::sync::Arc;

use super::image::Reassignment;
use super::placement::Loads;
use super::topics::USUAL_REPLICAS;
use super::{Assignment, Image, PendingChange, Record, Topic};
use crate::base::types::{NodeId, PartitionId, RESTORED_REPLICAS, Refusal, Refused, is_internal};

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

impl PendingChange {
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
                let message = format!("node {node} is listed twice for a partition; list it once");
                return invalid(message);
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
                let message = "the partition is not being reassigned";
                return Err(Refusal::NoReassignment.because(message));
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

    /// Gives the broker's own topics the usual number of copies, and those from a backup the number
    /// that they had, as soon as there are the nodes.
    pub(super) fn add_wanted_replicas(&mut self) {
        let available = self.image.available_nodes().count();
        let wanted = |topic: &Arc<Topic>| {
            let restored = || topic.settings.get(RESTORED_REPLICAS)?.trim().parse().ok();
            let count = if is_internal(&topic.name) { USUAL_REPLICAS } else { restored()? };
            Some((topic.clone(), count))
        };
        let mut loads = None;
        for (topic, wanted) in Vec::from_iter(self.image.topics.values().filter_map(wanted)) {
            let count = available.min(wanted);
            for (id, it) in topic.assignments().filter(|(_, it)| it.target().len() < count) {
                let loads = loads.get_or_insert_with(|| Loads::of(&self.image));
                let target = loads.fill(it.target().to_vec(), count);
                self.reassign(id, Some(target)).expect("the nodes and the partition exist");
            }
            let is_whole =
                |it: &Assignment| it.reassignment.is_none() && it.replicas.len() >= wanted;
            let mut settings = topic.settings.clone();
            if settings.remove(RESTORED_REPLICAS).is_some()
                && topic.assignments().all(|(_, it)| is_whole(it))
            {
                self.record(Record::Settings(topic.id, settings));
            }
        }
    }
}

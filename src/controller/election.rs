//! Who leads each partition, and who is in sync with it.

use std::time::Instant;

use super::{Assignment, Draft, Image, Incarnation, Proposal, Record, Report, Sessions};
use crate::types::{NodeId, PartitionId, Refusal, Refused, TopicSettings};

impl Assignment {
    /// Starts an epoch, even if the leader is the same.
    pub(super) fn elect(&mut self, leader: Option<NodeId>) {
        self.leader = leader;
        self.epoch.0 += 1;
    }

    /// The most preferred replica that may lead, other than `avoided`.
    pub(super) fn candidate(&self, image: &Image, avoided: Option<NodeId>) -> Option<NodeId> {
        let fit = |node: &NodeId| {
            Some(*node) != avoided && self.in_sync.contains(node) && image.is_live(*node)
        };
        self.replicas.iter().copied().find(fit)
    }
}

impl Draft {
    /// Records what `change` does to a partition that exists, and ends its reassignment if it can.
    pub(super) fn change(&mut self, id: PartitionId, change: impl FnOnce(&mut Assignment, &Image)) {
        let Ok(before) = self.image.assignment(id) else { return };
        let mut after = before.clone();
        change(&mut after, &self.image);
        after.finish_reassignment(&self.image);
        // A removed replica empties its log when it hears of it,
        // so it must hear before it can return.
        let has_shrunk = before.replicas.iter().any(|node| !after.replicas.contains(node));
        if has_shrunk && after.epoch == before.epoch {
            after.elect(after.leader);
        }
        if after != *before {
            after.version = before.version + 1;
            self.record(Record::Partition(id, after));
        }
    }

    fn select(&self, chosen: impl Fn(&Assignment) -> bool) -> Vec<PartitionId> {
        self.image.assignments().filter(|(_, it)| chosen(it)).map(|(id, _)| id).collect()
    }

    /// Takes fenced nodes out of the in-sync sets and elects leaders. A set with no live member
    /// stays whole, since any of them has every committed record.
    pub(super) fn follow_liveness(&mut self) {
        let live = |node: &NodeId| self.image.is_live(*node);
        for id in self.select(|it| it.leader.is_none() || !it.in_sync.iter().all(live)) {
            self.change(id, |it, image| {
                let candidate = it.candidate(image, None);
                if candidate.is_some() {
                    it.in_sync.retain(|node| image.is_live(*node));
                }
                if !it.leader.is_some_and(|leader| image.is_live(leader)) && candidate != it.leader
                {
                    it.elect(candidate);
                }
            });
        }
    }

    /// A leader that has restarted may have sent records that it never stored, so its epoch ends.
    /// All that it acknowledged is on its disk, so it stays in sync.
    pub(super) fn end_terms_of(&mut self, node: NodeId) {
        for id in self.select(|it| it.leader == Some(node)) {
            self.change(id, |it, image| it.elect(it.candidate(image, Some(node)).or(Some(node))));
        }
    }

    /// Takes a fenced node that has lost its data out of every in-sync set.
    pub(super) fn disqualify(&mut self, node: NodeId) {
        for id in self.select(|it| it.in_sync.contains(&node)) {
            self.change(id, |it, _| it.in_sync.retain(|other| *other != node));
        }
    }

    pub(super) fn take_reports(
        &mut self,
        node: NodeId,
        incarnation: Incarnation,
        reports: Vec<Report>,
    ) -> Result<(), Refused> {
        self.image.check_run(node, incarnation)?;
        for report in reports {
            match report {
                Report::InSync(id, proposal) => {
                    self.change(id, |it, image| consider(it, image, node, proposal))
                }
                Report::Unfit(id, version) => self.change(id, |it, image| {
                    let Some(other) =
                        it.candidate(image, Some(node)).filter(|_| it.version == version)
                    else {
                        return;
                    };
                    it.in_sync.retain(|member| *member != node);
                    if it.leader == Some(node) {
                        it.elect(Some(other));
                    }
                }),
            }
        }
        Ok(())
    }

    pub(super) fn elect_preferred(&mut self, id: PartitionId) -> Result<(), Refused> {
        let it = self.image.assignment(id)?;
        let preferred = it.replicas[0];
        if it.leader == Some(preferred) {
            return Err(
                Refusal::ElectionNotNeeded.because(format!("node {preferred} leads it already"))
            );
        }
        if it.candidate(&self.image, None) != Some(preferred) {
            let message =
                format!("node {preferred} is down or not in sync; wait until it has caught up");
            return Err(Refusal::PreferredUnavailable.because(message));
        }
        self.change(id, |it, _| it.elect(Some(preferred)));
        Ok(())
    }

    pub(super) fn return_to_preferred(&mut self, sessions: &Sessions, now: Instant) {
        let Some(after) = sessions.timing.preferred_after else { return };
        let due = |it: &Assignment| {
            let node = it.replicas[0];
            let heard_for =
                || sessions.heard_for(node, self.image.members.get(&node)?.incarnation, now);
            it.leader != Some(node) && it.in_sync.contains(&node) && heard_for() >= Some(after)
        };
        for id in self.select(due) {
            // One that is fenced waits for a later round.
            let _ = self.elect_preferred(id);
        }
    }

    /// Lets a replica that is not in sync lead. What it lacks is lost.
    pub(super) fn force_leader(
        &mut self,
        id: PartitionId,
        node: Option<NodeId>,
    ) -> Result<(), Refused> {
        let it = self.image.assignment(id)?;
        if let Some(leader) = it.leader {
            return Err(Refusal::ElectionNotNeeded.because(format!("node {leader} leads it")));
        }
        let fit = |replica: &NodeId| {
            self.image.is_live(*replica) && node.is_none_or(|node| node == *replica)
        };
        let Some(leader) = it.replicas.iter().copied().find(fit) else {
            return Err(Refusal::NoCandidate.because("no such replica is running; start one"));
        };
        self.change(id, |it, _| {
            it.elect(Some(leader));
            (it.in_sync, it.forced) = (vec![leader], it.epoch);
        });
        Ok(())
    }

    pub(super) fn force_where_allowed(&mut self, by_default: bool) {
        let says = |settings: &TopicSettings| {
            settings
                .get("unclean.leader.election.enable")
                .map(|value| value.trim().eq_ignore_ascii_case("true"))
        };
        for id in self.select(|it| it.leader.is_none()) {
            if says(&self.image.topics[&id.topic].settings)
                .or(says(&self.image.defaults))
                .unwrap_or(by_default)
            {
                // With no replica running, it waits for a later round.
                let _ = self.force_leader(id, None);
            }
        }
    }
}

/// A refusal also makes a new version, so that a late copy of the proposal cannot be accepted after
/// the leader has stopped waiting for its members.
fn consider(it: &mut Assignment, image: &Image, from: NodeId, proposal: Proposal) {
    if it.leader != Some(from) || it.version != proposal.version {
        return;
    }
    it.version += 1;
    let may_be_in = |node: &NodeId| {
        let caught_up = |member: &super::Member| {
            member.live && proposal.joining.contains(&(*node, member.incarnation))
        };
        it.in_sync.contains(node)
            || (it.replicas.contains(node) && image.members.get(node).is_some_and(caught_up))
    };
    if proposal.in_sync.contains(&from) && proposal.in_sync.iter().all(may_be_in) {
        it.in_sync =
            it.replicas.iter().copied().filter(|node| proposal.in_sync.contains(node)).collect();
    }
}

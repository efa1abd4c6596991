//! Who leads each partition, and who is in sync with it.

use std::time::Instant;

use super::{Assignment, Image, Incarnation, PendingChange, Proposal, Record, Report, Sessions};
use crate::base::types::{NodeId, PartitionId, Refusal, Refused, TopicSettings};

impl Assignment {
    /// Starts an epoch, even if the leader is the same.
    pub(super) fn elect(&mut self, leader: Option<NodeId>) {
        self.leader = leader;
        self.epoch.0 += 1;
    }

    fn check(&self, before: &Assignment) {
        let leads = |node: NodeId| self.in_sync.contains(&node) && !self.unproven.contains(&node);
        assert!(self.leader.is_none_or(leads), "a leader is in sync: {self:?}");
        assert!(self.in_sync.iter().all(|it| self.replicas.contains(it)), "in sync: {self:?}");
        assert!(self.epoch >= before.epoch, "an epoch never returns: {self:?}");
        let is_same = self.leader == before.leader;
        assert!(is_same || self.epoch > before.epoch, "an epoch has one leader: {self:?}");
    }

    /// The replicas that may lead without a comparison of logs, the most preferred first.
    fn candidates(&self, image: &Image) -> impl Iterator<Item = NodeId> {
        let fit = |node: &NodeId| {
            self.in_sync.contains(node) && !self.unproven.contains(node) && image.is_live(*node)
        };
        self.replicas.iter().copied().filter(fit)
    }

    /// The first of those, other than `avoided`.
    pub(super) fn candidate(&self, image: &Image, avoided: Option<NodeId>) -> Option<NodeId> {
        self.candidates(image).find(|node| Some(*node) != avoided)
    }

    /// Takes `node` out of the in-sync set, and out of the lead.
    fn remove_from_sync(&mut self, node: NodeId, image: &Image) {
        self.in_sync.retain(|member| *member != node);
        if self.leader == Some(node) {
            self.elect(self.candidate(image, None));
        }
    }

    fn has_live_member(&self, image: &Image, avoided: Option<NodeId>) -> bool {
        self.in_sync.iter().any(|node| Some(*node) != avoided && image.is_live(*node))
    }
}

impl Image {
    /// The fenced nodes that will leave an in-sync set once a live member is heard from.
    pub fn leaving(&self) -> impl Iterator<Item = NodeId> {
        let sets = self.assignments().filter(|(_, it)| it.candidate(self, None).is_some());
        sets.flat_map(|(_, it)| it.in_sync.iter().copied()).filter(|node| !self.is_live(*node))
    }
}

impl PendingChange {
    /// Records what `change` does to a partition that exists, and ends its reassignment if it can.
    pub(super) fn change(&mut self, id: PartitionId, change: impl FnOnce(&mut Assignment, &Image)) {
        let Ok(before) = self.image.assignment(id) else { return };
        let mut after = before.clone();
        change(&mut after, &self.image);
        let Assignment { in_sync, leader, unproven, .. } = &mut after;
        unproven.retain(|node| in_sync.contains(node) && Some(*node) != *leader);
        after.finish_reassignment(&self.image);
        // A replica that returns then joins in a later epoch than any that its old files have seen.
        let has_shrunk = before.replicas.iter().any(|node| !after.replicas.contains(node));
        if has_shrunk && after.epoch == before.epoch {
            after.elect(after.leader);
        }
        let Assignment { replicas, epoch, unproven, joined, .. } = &mut after;
        unproven.retain(|node| replicas.contains(node));
        joined.retain(|node, _| replicas.contains(node));
        if self.image.is_guarded() {
            let added = replicas.iter().filter(|node| !before.replicas.contains(node));
            joined.extend(added.map(|node| (*node, *epoch)));
        }
        if after != *before {
            after.check(before);
            after.version = before.version + 1;
            self.record(Record::Partition(id, after));
        }
    }

    fn select(&self, chosen: impl Fn(&Assignment) -> bool) -> Vec<PartitionId> {
        self.image.assignments().filter(|(_, it)| chosen(it)).map(|(id, _)| id).collect()
    }

    /// Takes fenced nodes out of the in-sync sets and elects leaders. A set stays whole until a
    /// member that can lead is seen running, so that nodes which fail together stay in it together.
    pub(super) fn follow_liveness(&mut self, sessions: &mut Sessions, now: Instant) {
        let live = |node: &NodeId| self.image.is_live(*node);
        let mut is_shrink_due = false;
        for id in self.select(|it| it.leader.is_none() || !it.in_sync.iter().all(live)) {
            self.change(id, |it, image| {
                let candidate = it.candidate(image, None);
                if it.candidates(image).any(|node| sessions.is_running(node, now)) {
                    it.in_sync.retain(|node| image.is_live(*node));
                } else {
                    is_shrink_due |= candidate.is_some();
                }
                if candidate != it.leader && !it.leader.is_some_and(|node| image.is_live(node)) {
                    it.elect(candidate);
                }
            });
        }
        sessions.is_shrink_due = is_shrink_due;
    }

    /// A leader that has restarted may have sent records that it never stored, so its epoch ends.
    /// The node stays in sync, but its files may be a copy, so its logs are yet to be proven.
    pub(super) fn on_restart(&mut self, node: NodeId) {
        for id in self.select(|it| it.in_sync.contains(&node)) {
            self.change(id, |it, image| {
                if image.is_guarded() && !it.unproven.contains(&node) {
                    it.unproven.push(node);
                }
                if it.leader == Some(node) {
                    it.elect(it.candidate(image, Some(node)).or(it.candidate(image, None)));
                }
            });
        }
    }

    /// Takes a node out of the in-sync sets of the replicas that it has lost.
    pub(super) fn disqualify(&mut self, node: NodeId, is_lost: impl Fn(PartitionId) -> bool) {
        let members = self.select(|it| it.in_sync.contains(&node));
        for id in members.into_iter().filter(|id| is_lost(*id)) {
            self.change(id, |it, image| it.remove_from_sync(node, image));
        }
    }

    pub(super) fn take_reports(
        &mut self,
        (node, incarnation): (NodeId, Incarnation),
        reports: Vec<Report>,
        sessions: &mut Sessions,
        now: Instant,
    ) -> Result<(), Refused> {
        self.image.check_run(node, incarnation)?;
        for report in reports {
            match report {
                Report::InSync(id, proposal) => {
                    self.change(id, |it, image| apply_proposal(it, image, node, proposal))
                }
                Report::Unfit(id, version) => self.change(id, |it, image| {
                    if it.version == version && it.has_live_member(image, Some(node)) {
                        it.remove_from_sync(node, image);
                    }
                }),
                Report::Behind(id, version, ahead) => self.change(id, |it, _| {
                    if it.version == version && it.leader == Some(node) {
                        compare_again(it, ahead);
                    }
                }),
                Report::End(id, epoch, end) => {
                    self.compare((node, incarnation), (id, epoch, end), sessions, now)
                }
            }
        }
        Ok(())
    }

    pub(super) fn elect_preferred(&mut self, id: PartitionId) -> Result<(), Refused> {
        let it = self.image.assignment(id)?;
        let preferred = it.replicas[0];
        if it.leader == Some(preferred) {
            let message = format!("node {preferred} leads it already");
            return Err(Refusal::ElectionNotNeeded.because(message));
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
        let Some(leader) = it.in_sync.iter().chain(&it.replicas).copied().find(fit) else {
            return Err(Refusal::NoCandidate.because("no such replica is running; start one"));
        };
        self.change(id, |it, _| {
            it.elect(Some(leader));
            (it.in_sync, it.forced) = (vec![leader], it.epoch);
        });
        Ok(())
    }

    pub(super) fn force_where_allowed(&mut self, by_default: bool) {
        let is_allowed = |settings: &TopicSettings| {
            let value = settings.get("unclean.leader.election.enable")?;
            Some(value.trim().eq_ignore_ascii_case("true"))
        };
        let by_default = is_allowed(&self.image.defaults).unwrap_or(by_default);
        for id in self.select(|it| it.leader.is_none() && !it.has_live_member(&self.image, None)) {
            if is_allowed(&self.image.topics[&id.topic].settings).unwrap_or(by_default) {
                // With no replica running, it waits for a later round.
                let _ = self.force_leader(id, None);
            }
        }
    }
}

/// Starts another comparison of logs, which includes the replica that is `ahead` of the leader.
fn compare_again(it: &mut Assignment, ahead: NodeId) {
    if it.replicas.contains(&ahead) && !it.in_sync.contains(&ahead) {
        it.in_sync.push(ahead);
    }
    it.unproven = it.in_sync.clone();
    it.elect(None);
}

/// A refusal also makes a new version, so that a late copy of the proposal cannot be accepted after
/// the leader has stopped waiting for its members.
fn apply_proposal(it: &mut Assignment, image: &Image, from: NodeId, proposal: Proposal) {
    if it.leader != Some(from) || it.version != proposal.version {
        return;
    }
    it.version += 1;
    let has_caught_up = |node: &NodeId| {
        let in_this_run = |member: &super::Member| {
            member.live && proposal.joining.contains(&(*node, member.incarnation))
        };
        it.replicas.contains(node) && image.members.get(node).is_some_and(in_this_run)
    };
    let may_be_in = |node: &NodeId| it.in_sync.contains(node) || has_caught_up(node);
    if proposal.in_sync.contains(&from) && proposal.in_sync.iter().all(may_be_in) {
        it.unproven.retain(|node| !has_caught_up(node));
        it.in_sync =
            it.replicas.iter().copied().filter(|node| proposal.in_sync.contains(node)).collect();
    }
}

//! Electing a leader when every replica in sync has restarted or is down.
//!
//! Any of them may have come back from a backup, so the one with the latest log leads. Two answers
//! outvote one such node. A lone answer counts after a wait, since the others may be gone for good.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Incarnation, LogEnd, PendingChange, Sessions};
use crate::base::types::{LeaderEpoch, NodeId, PartitionId};

/// How many session time-outs a lone replica waits for a second one.
const SESSIONS_ALONE: u32 = 5;

pub(super) struct Comparison {
    epoch: LeaderEpoch,
    since: Instant,
    ends: BTreeMap<NodeId, (Incarnation, LogEnd)>,
}

impl PendingChange {
    pub(super) fn forget_comparisons(&self, sessions: &mut Sessions) {
        let epoch_of = |id| self.image.assignment(id).map(|it| it.epoch);
        sessions.comparisons.retain(|id, it| epoch_of(*id) == Ok(it.epoch));
    }

    pub(super) fn compare(
        &mut self,
        (node, incarnation): (NodeId, Incarnation),
        (id, epoch, end): (PartitionId, LeaderEpoch, LogEnd),
        sessions: &mut Sessions,
        now: Instant,
    ) {
        let image = &self.image;
        let Ok(it) = image.assignment(id) else { return };
        if it.leader.is_some() || it.epoch != epoch || !it.in_sync.contains(&node) {
            return;
        }
        let new = || Comparison { epoch, since: now, ends: BTreeMap::new() };
        let comparison = sessions.comparisons.entry(id).or_insert_with(new);
        if comparison.epoch != epoch {
            *comparison = new();
        }
        comparison.ends.retain(|node, (run, _)| {
            image.is_live(*node) && image.members[node].incarnation == *run
        });
        if comparison.ends.is_empty() {
            comparison.since = now;
        }
        comparison.ends.insert(node, (incarnation, end));
        let live =
            || it.replicas.iter().filter(|at| it.in_sync.contains(at) && image.is_live(**at));
        let answer = |node: &NodeId| Some((*node, comparison.ends.get(node)?.1));
        let answers: Vec<_> = live().filter_map(answer).collect();
        let is_unchecked = answers.len() < it.in_sync.len().min(2);
        let wait = match (is_unchecked, answers.len() < live().count()) {
            (true, _) => SESSIONS_ALONE,
            (false, true) => 1,
            (false, false) => 0,
        };
        // A log that retention has emptied has no epoch, and is later than all that end before it.
        let start = answers.iter().map(|(_, it)| it.start).max();
        let latest = answers.iter().filter(|(_, it)| Some(it.end) >= start);
        // Of equal logs, that of the most preferred replica.
        let Some(&(leader, _)) = latest.rev().max_by_key(|(_, end)| *end) else { return };
        if now - comparison.since < wait * sessions.timing.session {
            return;
        }
        if is_unchecked {
            self.warnings.push(format!(
                "node {leader} leads {}-{} unchecked, as no other replica in sync has returned; if \
                 its files are old, the others keep what it lacks",
                image.topics[&id.topic].name, id.index
            ));
        }
        self.change(id, |it, image| {
            it.elect(Some(leader));
            it.in_sync.retain(|node| image.is_live(*node));
            it.compared = it.epoch;
            if is_unchecked {
                it.forgotten = LeaderEpoch(0)..it.epoch;
            }
        });
    }
}

//! Which leader wrote which entries of the quorum's log. There is no I/O here.
//!
//! Voters that have lost entries can commit others in their place. A node that has applied the
//! lost ones finds that out here: its [`Position`] is not in the history of the leader's log.

use openraft::LogId;
use serde::{Deserialize, Serialize};

use crate::base::types::NodeId;
use crate::cluster::controller::{Position, RaftId, Run};

/// Each election adds two. A node whose position is older than all of them cannot be checked.
const MAX_STARTS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The first entry of each stretch that has one term, leader and run.
    starts: Vec<Position>,
    /// The index of the last entry.
    last: u64,
}

impl History {
    /// An entry that names no `run` has that of its leader's previous entry in the term.
    pub fn push(&mut self, LogId { index, leader_id: by }: LogId<RaftId>, run: Option<Run>) {
        let current = self.starts.last().filter(|it| (it.term, it.leader) == (by.term, by.node_id));
        let run = run.or(current.map(|it| it.run)).unwrap_or(Run::NONE);
        if current.is_none_or(|it| it.run != run) {
            self.starts.drain(..usize::from(self.starts.len() == MAX_STARTS));
            self.starts.push(Position { index, term: by.term, leader: by.node_id, run });
        }
        self.last = index;
    }

    pub fn last(&self) -> Option<Position> {
        self.starts.last().map(|start| Position { index: self.last, ..*start })
    }

    /// The last entry up to `index` that `node` wrote.
    pub fn last_by(&self, node: NodeId, index: u64) -> Option<Position> {
        let mut end = index.min(self.last);
        for start in self.starts.iter().rev().filter(|start| start.index <= index) {
            if start.leader.node() == node {
                return Some(Position { index: end, ..*start });
            }
            end = start.index.saturating_sub(1);
        }
        None
    }

    /// Like [`Self::covers`], but false for an empty log.
    pub fn reaches(&self, position: Position) -> bool {
        !self.starts.is_empty() && self.covers(position)
    }

    /// Whether the log has the entry, or the entry is older than this history goes back.
    pub fn covers(&self, position: Position) -> bool {
        let start = self.starts.iter().rev().find(|start| start.index <= position.index);
        start.is_none_or(|start| {
            position.index <= self.last && position == Position { index: position.index, ..*start }
        })
    }
}

#[test]
fn a_history_covers_its_own_entries_and_not_those_of_another_run_in_the_same_term() {
    let history = |entries: &[(u64, Option<u64>)]| {
        let mut history = History::default();
        for (index, &(term, run)) in (5..).zip(entries) {
            let leader = openraft::CommittedLeaderId::new(term, 1.into());
            history.push(LogId::new(leader, index), run.map(Run));
        }
        history
    };
    let leader = history(&[(1, None), (1, Some(7)), (1, None), (2, None), (2, Some(8))]);
    let covers = |entries: &[_]| leader.covers(history(entries).last().unwrap());

    assert!(covers(&[(1, None), (1, Some(7)), (1, None)]));
    assert!(!covers(&[(1, None), (1, Some(7)), (1, None), (1, Some(7))]));
    assert!(!covers(&[(1, None), (1, Some(9))]));
    assert!(!covers(&[(1, None), (1, Some(7)), (1, None), (2, None), (2, Some(8)), (2, None)]));
}

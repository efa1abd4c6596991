//! Decides whether a node's files are older than a voter remembers them. There is no I/O here.
//!
//! Files that were restored from a copy have forgotten votes and entries, so they must not vote.

use serde::{Deserialize, Serialize};

use crate::cluster::controller::{Incarnation, RaftId, Run};

/// Identifies one state of a node's files. A node shows it to others only once it is durable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    #[serde(rename = "seat")]
    pub raft_id: RaftId,
    /// From the node's last registration. The controller gave it to these files and no others.
    pub incarnation: Incarnation,
    pub run: Run,
    /// Counts up while the node writes, so that a copy of a running node is soon out of date.
    pub serial: u64,
}

impl Generation {
    /// Whether it cannot come from a restored copy of the files that showed `earlier`: either the
    /// node has not restarted since, or the controller has registered it again.
    pub(super) fn follows(self, earlier: Generation) -> bool {
        self.incarnation > earlier.incarnation || self.run == earlier.run
    }
}

/// What a node's own files say of their age.
#[derive(Clone, Debug)]
pub struct Age {
    pub generation: Generation,
    /// The runs since the last registration, that one included. `None` if a repair has lost them.
    pub runs: Option<Vec<Run>>,
    /// Whether the Raft id has never voted.
    pub is_raft_id_new: bool,
    /// Whether the controller has admitted this run. It is then too late to stay out.
    pub is_admitted: bool,
    /// Whether the cluster has gone on without these files. What they remember of other nodes is
    /// then from a history that is lost.
    pub is_diverged: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Freshness {
    /// The files have come at least as far.
    Current,
    /// They may not have, but nothing is gained by keeping the node out.
    Harmless,
    Stale,
}

impl Age {
    pub fn is_stale(&self, remembered: Generation) -> bool {
        self.compare(remembered) == Freshness::Stale
    }

    pub(super) fn compare(&self, remembered: Generation) -> Freshness {
        let Generation { raft_id, incarnation, serial, .. } = self.generation;
        let has_run = self.runs.as_ref().is_none_or(|runs| runs.contains(&remembered.run));
        let is_same = incarnation == remembered.incarnation && has_run;
        if incarnation > remembered.incarnation || (is_same && serial >= remembered.serial) {
            Freshness::Current
        } else if self.is_admitted || (self.is_raft_id_new && raft_id != remembered.raft_id) {
            Freshness::Harmless
        } else {
            Freshness::Stale
        }
    }
}

#[test]
fn files_are_stale_if_they_lack_a_run_a_registration_or_later_writes() {
    let at = |incarnation, run, serial| {
        let (incarnation, run) = (Incarnation(incarnation), Run(run));
        Generation { raft_id: 1.into(), incarnation, run, serial }
    };
    let runs = Some(vec![Run(10), Run(11)]);
    let [is_raft_id_new, is_admitted, is_diverged] = [false; 3];
    let age = Age { generation: at(5, 11, 3), runs, is_raft_id_new, is_admitted, is_diverged };

    for current in [at(4, 9, 99), at(5, 10, 3), at(5, 11, 3)] {
        assert_eq!(age.compare(current), Freshness::Current, "{current:?}");
    }
    for later in [at(5, 10, 4), at(5, 12, 3), at(6, 11, 0)] {
        assert_eq!(age.compare(later), Freshness::Stale, "{later:?}");
    }
    let wiped = Age { is_raft_id_new: true, ..age };
    assert_eq!(wiped.compare(Generation { raft_id: 2.into(), ..at(6, 1, 0) }), Freshness::Harmless);
}

//! How far a node's files have come, and whether they are older than a voter remembers them. There
//! is no I/O here.
//!
//! Files that were restored from a copy have forgotten votes and entries, so they must not vote.

use serde::{Deserialize, Serialize};

use crate::cluster::controller::{Incarnation, Run, Seat};

/// A point in the life of a node's files. A node shows it to others only once it is durable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub seat: Seat,
    /// That of its last registration, which the controller gave to these files and no others.
    pub incarnation: Incarnation,
    pub run: Run,
    /// Counts up while the node writes, so that a copy of a running node is soon out of date.
    pub serial: u64,
}

impl Stamp {
    /// Whether it comes from the files that showed `earlier`, with no restart that could hide a
    /// restore, or from files that the controller has admitted since.
    pub(super) fn follows(self, earlier: Stamp) -> bool {
        self.incarnation > earlier.incarnation || self.run == earlier.run
    }
}

/// What a node's own files say of their age.
#[derive(Clone, Debug)]
pub struct Age {
    pub stamp: Stamp,
    /// The runs since the last registration, that one included. `None` if a repair has lost them.
    pub runs: Option<Vec<Run>>,
    /// Whether the seat has never voted.
    pub is_seat_new: bool,
    /// Whether the controller has admitted this run. It is then too late to stay out.
    pub is_admitted: bool,
    /// Whether the cluster has gone on without these files. What they remember of other nodes is
    /// then from a history that is lost.
    pub is_diverged: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// The files have come at least as far.
    Current,
    /// They may not have, but nothing is gained by keeping the node out.
    Harmless,
    Stale,
}

impl Age {
    pub fn is_stale(&self, remembered: Stamp) -> bool {
        self.judge(remembered) == Verdict::Stale
    }

    pub(super) fn judge(&self, remembered: Stamp) -> Verdict {
        let Stamp { seat, incarnation, serial, .. } = self.stamp;
        let has_run = self.runs.as_ref().is_none_or(|runs| runs.contains(&remembered.run));
        let is_same = incarnation == remembered.incarnation && has_run;
        if incarnation > remembered.incarnation || (is_same && serial >= remembered.serial) {
            Verdict::Current
        } else if self.is_admitted || (self.is_seat_new && seat != remembered.seat) {
            Verdict::Harmless
        } else {
            Verdict::Stale
        }
    }
}

#[test]
fn files_are_stale_if_they_lack_a_run_a_registration_or_later_writes() {
    let stamp = |incarnation, run, serial| Stamp {
        seat: 1.into(),
        incarnation: Incarnation(incarnation),
        run: Run(run),
        serial,
    };
    let runs = Some(vec![Run(10), Run(11)]);
    let [is_seat_new, is_admitted, is_diverged] = [false; 3];
    let age = Age { stamp: stamp(5, 11, 3), runs, is_seat_new, is_admitted, is_diverged };

    for current in [stamp(4, 9, 99), stamp(5, 10, 3), stamp(5, 11, 3)] {
        assert_eq!(age.judge(current), Verdict::Current, "{current:?}");
    }
    for later in [stamp(5, 10, 4), stamp(5, 12, 3), stamp(6, 11, 0)] {
        assert_eq!(age.judge(later), Verdict::Stale, "{later:?}");
    }
    let wiped = Age { is_seat_new: true, ..age };
    assert_eq!(wiped.judge(Stamp { seat: 2.into(), ..stamp(6, 1, 0) }), Verdict::Harmless);
}

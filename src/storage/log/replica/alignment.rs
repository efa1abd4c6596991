//! What a follower does to its log before it takes a leader's records. Decisions only, without I/O.
//!
//! | the follower's log | what happens |
//! |---|---|
//! | has committed records that the leader lacks, and can still take the lead | it refuses the leader |
//! | has other records that the leader lacks, which may have been acknowledged | they are set aside, and truncated |
//! | has records that were never committed, or that a forced leader lacks | they are truncated |
//! | is from an earlier assignment to this node | it is copied anew, and first set aside if the cluster may know nothing of it |
//! | ends before tombstones or markers that the leader has removed | it is copied anew |

use std::ops::Range;

use crate::base::types::{LeaderEpoch, Offset};
use crate::storage::log::state::{Epochs, LogState, Watermark};

/// What a leader says of its log.
#[derive(Clone, Debug)]
pub struct LeaderLog {
    pub bounds: Range<Offset>,
    /// The records before this are in the object tier, or deleted.
    pub local_start: Offset,
    pub epochs: Epochs,
    /// The last epoch whose leader was forced, and so may lack committed records.
    pub forced: LeaderEpoch,
    /// Tombstones and markers before this offset may be gone.
    pub swept: Offset,
}

/// What the cluster's metadata says of this node's replica.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AssignmentEpochs {
    pub is_in_sync: bool,
    /// Whether the controller takes the word of a replica that is not in sync.
    pub can_report_ahead: bool,
    /// The epoch in which the replica was assigned to this node.
    pub joined: LeaderEpoch,
    /// The last epoch whose leader was chosen among restarted replicas.
    pub compared: LeaderEpoch,
    /// The epochs whose records the leader may lack, after a rebuild or an unchecked election.
    pub forgotten: Range<LeaderEpoch>,
}

#[derive(Debug, PartialEq)]
pub enum Alignment {
    Refuse,
    Follow { set_aside_from: Option<Offset>, keep: Keep },
}

#[derive(Debug, PartialEq)]
pub enum Keep {
    /// The log has no records, and can go on as it is.
    Blank,
    Until(Offset),
    /// With the reason, if an operator wants to read it.
    Nothing(Option<&'static str>),
}

impl LeaderLog {
    pub fn align(&self, log: &LogState, known: Watermark, terms: &AssignmentEpochs) -> Alignment {
        let shared = log.epochs.shared_until(log.next, &self.epochs, self.bounds.end);
        let offloaded = log.local_start().min(self.bounds.end);
        let lacking = shared.unwrap_or(offloaded).max(self.local_start).max(log.start);
        let is_former = !terms.is_in_sync && known.agreed < terms.joined;
        if is_former && terms.forgotten.contains(&known.agreed) {
            return Alignment::Follow {
                set_aside_from: Some(log.start),
                keep: Keep::Nothing(None),
            };
        }
        let is_at_risk = lacking < log.next && self.forced <= known.agreed;
        let is_committed = known.committed > lacking;
        // A leader with records of its own may have acknowledged them without this replica.
        let has_all = lacking >= self.bounds.end;
        let can_lead = terms.is_in_sync || (terms.can_report_ahead && has_all && !is_former);
        if is_at_risk && is_committed && can_lead {
            return Alignment::Refuse;
        }
        let is_doubtful = is_committed || terms.compared > known.agreed;
        let is_blank = log.local_start() == log.next && log.epochs.last().is_none();
        // An unfinished copy has taken its leader's mark, and has missed nothing since.
        let is_copy = shared == Some(log.next) && log.history.rewrites.swept >= self.swept;
        let keep = match shared {
            None if is_blank && log.next <= self.local_start => Keep::Blank,
            None => Keep::Nothing(None),
            Some(_) if is_former => Keep::Nothing(Some("it is from an earlier assignment")),
            Some(end) if end < self.swept && !is_copy => {
                Keep::Nothing(Some("it has missed tombstones or markers that are gone"))
            }
            Some(_) if log.has_gaps && !terms.is_in_sync => Keep::Nothing(None),
            // The records that go may have replaced earlier ones, or decided transactions.
            Some(end) if end < known.committed.min(log.horizon().offset) => Keep::Nothing(None),
            Some(end) if end < log.local_start() || !log.transactions.can_truncate(end) => {
                Keep::Nothing(None)
            }
            Some(end) => Keep::Until(end),
        };
        Alignment::Follow { set_aside_from: (is_at_risk && is_doubtful).then_some(lacking), keep }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(starts: &[(i32, i64)]) -> Epochs {
        Epochs(starts.iter().map(|&(epoch, start)| (LeaderEpoch(epoch), Offset(start))).collect())
    }

    /// The follower has 20 records of epoch 2, and its leader the first 10 of them.
    fn align(
        committed: i64,
        change: impl FnOnce(&mut LeaderLog, &mut AssignmentEpochs),
    ) -> Alignment {
        let log = LogState { next: Offset(20), epochs: epochs(&[(2, 0)]), ..LogState::default() };
        let (bounds, (forced, swept)) = (Offset(0)..Offset(10), Default::default());
        let mut leader = LeaderLog {
            local_start: bounds.start,
            bounds,
            epochs: epochs(&[(2, 0)]),
            forced,
            swept,
        };
        let mut terms = AssignmentEpochs { can_report_ahead: true, ..AssignmentEpochs::default() };
        change(&mut leader, &mut terms);
        let known = Watermark { committed: Offset(committed), agreed: LeaderEpoch(2) };
        leader.align(&log, known, &terms)
    }

    fn truncate(set_aside_from: Option<i64>) -> Alignment {
        let set_aside_from = set_aside_from.map(Offset);
        Alignment::Follow { set_aside_from, keep: Keep::Until(Offset(10)) }
    }

    fn write_on(leader: &mut LeaderLog) {
        (leader.bounds.end, leader.epochs) = (Offset(12), epochs(&[(2, 0), (3, 10)]));
    }

    #[test]
    fn committed_records_are_defended_or_set_aside_unless_the_leader_was_forced() {
        assert_eq!(align(11, |_, _| {}), Alignment::Refuse);
        assert_eq!(align(11, |leader, _| write_on(leader)), truncate(Some(10)));
        let in_sync = |leader: &mut LeaderLog, terms: &mut AssignmentEpochs| {
            write_on(leader);
            terms.is_in_sync = true;
        };
        assert_eq!(align(11, in_sync), Alignment::Refuse);
        assert_eq!(align(11, |leader, _| leader.forced = LeaderEpoch(2)), Alignment::Refuse);
        assert_eq!(align(11, |leader, _| leader.forced = LeaderEpoch(3)), truncate(None));
    }

    #[test]
    fn an_unfinished_copy_goes_on_unless_more_tombstones_have_been_removed() {
        let mut log = LogState { next: Offset(5), epochs: epochs(&[(2, 0)]), ..Default::default() };
        log.history.rewrites.swept = Offset(8);
        let is_kept = |swept| {
            let (bounds, forced, swept) = (Offset(0)..Offset(10), LeaderEpoch(0), Offset(swept));
            let leader = LeaderLog {
                local_start: bounds.start,
                bounds,
                epochs: epochs(&[(2, 0)]),
                forced,
                swept,
            };
            let kept = Alignment::Follow { set_aside_from: None, keep: Keep::Until(Offset(5)) };
            leader.align(&log, Watermark::default(), &AssignmentEpochs::default()) == kept
        };
        assert_eq!([7, 8, 9].map(is_kept), [true, true, false]);
    }

    #[test]
    fn records_above_the_watermark_are_set_aside_only_after_a_comparison() {
        assert_eq!(align(10, |_, terms| terms.compared = LeaderEpoch(2)), truncate(None));
        assert_eq!(align(10, |_, terms| terms.compared = LeaderEpoch(3)), truncate(Some(10)));
    }

    #[test]
    fn a_log_from_an_earlier_assignment_or_behind_removed_tombstones_is_copied_anew() {
        let is_anew = |it| matches!(it, Alignment::Follow { keep: Keep::Nothing(Some(_)), .. });
        assert_eq!(align(10, |_, terms| terms.joined = LeaderEpoch(2)), truncate(None));
        assert!(is_anew(align(10, |_, terms| terms.joined = LeaderEpoch(3))));
        assert_eq!(align(10, |leader, _| leader.swept = Offset(10)), truncate(None));
        assert!(is_anew(align(10, |leader, _| {
            write_on(leader);
            leader.swept = Offset(11);
        })));
    }
}

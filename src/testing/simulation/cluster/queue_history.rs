//! What one share group's members have been told, and what must follow from that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::base::record::StoredRecord;
use crate::base::types::Offset;
use crate::runtime::io;

#[derive(Default)]
struct Job {
    first_delivered: Option<Instant>,
    /// When a member first tried to accept or reject it.
    first_settled: Option<Instant>,
    /// When a member was told that it had accepted it.
    accepted: Option<Instant>,
    may_be_accepted: bool,
}

#[derive(Default)]
pub struct QueueHistory {
    is_ordered: bool,
    jobs: BTreeMap<Offset, Job>,
    /// When each record of a key was first delivered.
    by_key: BTreeMap<Vec<u8>, Vec<(Offset, Instant)>>,
}

impl QueueHistory {
    pub fn new(is_ordered: bool) -> QueueHistory {
        QueueHistory { is_ordered, ..QueueHistory::default() }
    }

    /// For a fetch that began at `asked`.
    pub fn on_delivered(&mut self, record: &StoredRecord, asked: Instant) {
        let (offset, job) = (record.offset, self.jobs.entry(record.offset).or_default());
        assert!(job.accepted.is_none_or(|at| at >= asked), "{offset} came after it was accepted");
        job.first_delivered.get_or_insert(io::now());
        if let Some(key) = record.key.as_ref().filter(|_| self.is_ordered) {
            let earlier = self.by_key.entry(key.to_vec()).or_default();
            let later = earlier.iter().find(|(other, at)| *other > offset && *at < asked);
            assert_eq!(later, None, "{offset} came after a later record of its key");
            earlier.push((offset, io::now()));
        }
    }

    pub fn on_settling(&mut self, offset: Offset, accepts: bool) {
        let job = self.jobs.entry(offset).or_default();
        job.first_settled.get_or_insert(io::now());
        job.may_be_accepted |= accepts;
    }

    pub fn on_accepted(&mut self, offset: Offset) {
        let earlier = self.jobs.entry(offset).or_default().accepted.replace(io::now());
        assert_eq!(earlier, None, "{offset} was accepted twice");
    }

    /// Once the group has finished the whole `log`, and `dead` are its dead letters.
    pub fn audit(&self, log: &[StoredRecord], dead: &BTreeSet<Offset>) {
        let (unseen, mut previous) = (Job::default(), BTreeMap::new());
        for StoredRecord { offset, key, .. } in log {
            let job = self.jobs.get(offset).unwrap_or(&unseen);
            let is_dead = dead.contains(offset);
            assert!(is_dead || job.may_be_accepted, "{offset} was dropped");
            assert!(!is_dead || job.accepted.is_none(), "{offset} is both accepted and dead");
            let key = key.as_ref().filter(|_| self.is_ordered);
            // A record may run out of attempts without any member's word.
            let before = key.and_then(|key| previous.insert(key, (job, is_dead)));
            if let (Some((before, false)), Some(delivered)) = (before, job.first_delivered) {
                let is_in_turn = before.first_settled.is_some_and(|at| at <= delivered);
                assert!(is_in_turn, "{offset} came before the last of its key was finished");
            }
        }
    }
}

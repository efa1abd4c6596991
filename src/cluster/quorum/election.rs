//! The election timer, which starts an election when no leader is heard from.
//!
//! openraft's own timer starts again as soon as a vote times out, and the same time-out delays
//! every failover. With this timer, votes can take long and a failover is still quick.

use std::cell::Cell;
use std::time::Instant;

use openraft::Raft;

use super::timeouts::Timeouts;
use super::types::{Types, has_vote, is_leading, is_only_voter};
use crate::runtime::io;

pub(super) struct ElectionTimer {
    /// When a leader was last heard from, or a vote granted.
    reset_at: Cell<Instant>,
    has_seen_longer_log: Cell<bool>,
    /// When this node last lost a term to a candidate that cannot win, as its log is shorter.
    preempted_at: Cell<Option<Instant>>,
}

impl ElectionTimer {
    pub fn new() -> ElectionTimer {
        let (has_seen_longer_log, preempted_at) = Default::default();
        ElectionTimer { reset_at: Cell::new(io::now()), has_seen_longer_log, preempted_at }
    }

    pub fn reset(&self) {
        self.reset_at.set(io::now());
    }

    pub fn on_longer_log(&self) {
        self.has_seen_longer_log.set(true);
    }

    pub fn on_preempted(&self) {
        self.preempted_at.set(Some(io::now()));
    }

    pub async fn run(&self, raft: &Raft<Types>, timeouts: Timeouts) {
        let metrics = raft.metrics();
        let (mut since, mut attempts, mut wait) = (io::now(), 0, timeouts.election_delay(0));
        loop {
            let leads = is_leading(&metrics.borrow());
            if leads || !has_vote(&metrics.borrow()) {
                self.reset();
            }
            if self.reset_at.get() > since {
                (since, attempts, wait) = (self.reset_at.get(), 0, timeouts.election_delay(0));
            }
            // A candidate with a longer log can win, if this one does not keep raising the term.
            let extra_wait = timeouts.lease * u32::from(self.has_seen_longer_log.get());

            // Raft takes no term from a candidate that it refuses. Waiting would let that candidate
            // raise the term again, and preempt this node each time.
            let is_preempted = self.preempted_at.take().is_some_and(|at| at > self.reset_at.get());
            let is_urgent = (is_preempted && !self.has_seen_longer_log.get())
                || (is_only_voter(&metrics.borrow()) && attempts == 0 && !leads);
            if is_urgent || io::now() >= since + wait + extra_wait {
                self.has_seen_longer_log.set(false);
                // It fails only once the quorum has stopped, which `Quorum::check` reports.
                drop(raft.trigger().elect().await);
                attempts += 1;
                (since, wait) = (io::now(), timeouts.election_delay(attempts));
            }
            io::sleep(timeouts.heartbeat / 4).await;
        }
    }
}

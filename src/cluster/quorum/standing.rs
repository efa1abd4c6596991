//! Standing for election when no leader is heard from.
//!
//! openraft's own timer stands again as soon as a vote's time is up, and that time also delays
//! every failover. With this timer, votes can take long and a failover is still quick.

use super::Quorum;
use crate::runtime::io;

impl Quorum {
    pub(super) async fn stand_when_due(&self) {
        let (network, timeouts) = (&self.network, self.network.timeouts);
        let (mut since, mut attempts, mut wait) = (io::now(), 0, timeouts.before_standing(0));
        loop {
            if self.is_leading() || !self.has_vote() {
                network.heard.set(io::now());
            }
            if network.heard.get() > since {
                (since, attempts, wait) = (network.heard.get(), 0, timeouts.before_standing(0));
            }
            // A candidate with a longer log can win, if this one does not keep raising the term.
            let deference = timeouts.lease * u32::from(network.has_seen_longer_log.get());

            // Raft takes no term from a candidate that it refuses. Waiting would let that one raise
            // the term again, and outbid this node each time.
            let is_outbid = network.outbid.take().is_some_and(|at| at > network.heard.get());
            let is_urgent = (is_outbid && !network.has_seen_longer_log.get())
                || (self.is_only_voter() && attempts == 0 && !self.is_leading());
            if is_urgent || io::now() >= since + wait + deference {
                network.has_seen_longer_log.set(false);
                // It fails only once the quorum has stopped, which `check` reports.
                drop(self.raft.trigger().elect().await);
                attempts += 1;
                (since, wait) = (io::now(), timeouts.before_standing(attempts));
            }
            io::sleep(timeouts.heartbeat / 4).await;
        }
    }
}

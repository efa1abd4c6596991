//! The quorum's time-outs, which all follow `broker.session.timeout.ms`.

use std::time::Duration;

use crate::runtime::io;

/// The figures are for the default session of 2 s.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub session: Duration,
    /// 150 ms. openraft sends heartbeats on a tick of one and a half times this.
    pub heartbeat: Duration,
    /// 1.2 s. For this long after a heartbeat, a voter refuses all candidates. It is also the time
    /// that openraft gives a vote, with its round trip and the voter's syncs.
    pub lease: Duration,
    /// 1.5 s. A leader that no majority has answered for this long is no longer the controller.
    pub quorum_loss: Duration,
    /// 2.5 s. How long a leader that has resigned waits to be replaced.
    pub resignation: Duration,
    /// 3 s, for one call with its dial.
    pub call: Duration,
}

impl Timeouts {
    pub fn new(session: Duration) -> Timeouts {
        Timeouts {
            session,
            heartbeat: session * 3 / 40,
            lease: session * 3 / 5,
            quorum_loss: session * 3 / 4,
            resignation: session * 5 / 4,
            call: (session * 3 / 2).max(Duration::from_secs(3)),
        }
    }

    /// How long a voter waits before it starts an election, after `attempts` failed ones: first
    /// 1.25 to 1.4 s, then from 0.5 s up to 2.7 s, so that votes get through on a slow network too.
    pub fn election_delay(&self, attempts: u32) -> Duration {
        let share = |percent: u64| self.session * percent as u32 / 100;
        match attempts {
            0 => self.lease + share(3 + io::random() % 8),
            _ => share(25 + io::random() % 20) * attempts.min(3),
        }
    }
}

//! The schedule of a fixed-rate load.
//!
//! The schedule never slips. Latency counts from the time that it gives, so a stall is charged to
//! every operation that it held up, not only to the one that was in flight.

use std::time::{Duration, Instant};

/// Gives each operation the time at which it should be sent.
#[derive(Clone, Debug)]
pub struct Pacer {
    start: Instant,
    per_second: f64,
    sent: u64,
}

impl Pacer {
    /// The first operation is due at `start`.
    pub fn new(start: Instant, per_second: f64) -> Pacer {
        assert!(per_second > 0.0, "a rate is positive");
        Pacer { start, per_second, sent: 0 }
    }

    /// When the next operation is due.
    pub fn due(&self) -> Instant {
        self.start + Duration::from_secs_f64(self.sent as f64 / self.per_second)
    }

    /// Counts `operations` as sent, and returns when the first of them was due.
    pub fn advance(&mut self, operations: u64) -> Instant {
        let due = self.due();
        self.sent += operations;
        due
    }

    /// The next operation's intended time, if that has come. It then counts as sent.
    pub fn take(&mut self, now: Instant) -> Option<Instant> {
        (self.due() <= now).then(|| self.advance(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_held_up_by_a_stall_keep_their_intended_times() {
        let start = Instant::now();
        let mut pacer = Pacer::new(start, 4.0);

        let late = start + Duration::from_millis(600);
        let due = std::iter::from_fn(|| pacer.take(late)).map(|due| (due - start).as_millis());

        assert_eq!(due.collect::<Vec<_>>(), [0, 250, 500]);
        assert_eq!(pacer.due() - start, Duration::from_millis(750));
    }
}

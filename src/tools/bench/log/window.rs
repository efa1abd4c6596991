//! When a measurement starts and ends.
//!
//! Appends are acknowledged before checkpoints copy them to their segments. A window that ended
//! with more of that work owed than it began with would show a rate that cannot be kept up.

use std::time::Duration;

use super::Job;

/// How far the engine is, at one moment of a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub elapsed: Duration,
    pub appended_bytes: u64,
    pub unflushed_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// Time is up, and the window closes as soon as little enough is unflushed.
    Settle,
    Open,
    Close {
        /// The flush of everything has to be timed too.
        owes_flush: bool,
        out_of_space: bool,
    },
}

pub struct Window {
    warm_up: Duration,
    warm_up_bytes: u64,
    duration: Duration,
    bytes: u64,
    /// The most that may be appended in all.
    room: u64,
    opened: Option<Level>,
    /// When to stop waiting for the unflushed bytes to come down.
    give_up: Option<Duration>,
}

impl Window {
    pub fn new(job: &Job, room: u64) -> Window {
        let rounds = if job.workload.appends() { job.journal_rounds } else { 0 };
        Window {
            warm_up: job.warm_up,
            warm_up_bytes: rounds.min(1) * job.tuning.journal_bytes,
            duration: job.duration,
            bytes: rounds.saturating_mul(job.tuning.journal_bytes),
            room,
            opened: None,
            give_up: None,
        }
    }

    pub fn on_level(&mut self, now: Level) -> Step {
        let Some(opened) = self.opened else {
            let is_warm = now.elapsed >= self.warm_up && now.appended_bytes >= self.warm_up_bytes;
            self.opened = (is_warm || now.appended_bytes >= self.room / 4).then_some(now);
            return if self.opened.is_some() { Step::Open } else { Step::Wait };
        };
        let length = now.elapsed - opened.elapsed;
        let is_due =
            length >= self.duration && now.appended_bytes - opened.appended_bytes >= self.bytes;
        let is_full = now.appended_bytes >= self.room;
        if !is_due && !is_full {
            return Step::Wait;
        }
        let owes_flush = now.unflushed_bytes > opened.unflushed_bytes;
        let give_up = *self.give_up.get_or_insert(now.elapsed + length / 2);
        if owes_flush && !is_full && now.elapsed < give_up {
            return Step::Settle;
        }
        Step::Close { owes_flush, out_of_space: !is_due }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps of a window of 4 s and 100 bytes after 1 s, with room for 1,000 bytes.
    fn steps<const N: usize>(levels: [(u64, u64, u64); N]) -> [Step; N] {
        let [warm_up, duration] = [1, 4].map(Duration::from_secs);
        let (opened, give_up) = (None, None);
        let mut window =
            Window { warm_up, warm_up_bytes: 0, duration, bytes: 100, room: 1000, opened, give_up };
        levels.map(|(seconds, appended_bytes, unflushed_bytes)| {
            let elapsed = Duration::from_secs(seconds);
            window.on_level(Level { elapsed, appended_bytes, unflushed_bytes })
        })
    }

    #[test]
    fn a_window_waits_for_its_time_its_bytes_and_its_first_level() {
        let steps = steps([(0, 0, 0), (1, 50, 30), (5, 149, 9), (6, 200, 31), (7, 250, 30)]);

        let close = Step::Close { owes_flush: false, out_of_space: false };
        assert_eq!(steps, [Step::Wait, Step::Open, Step::Wait, Step::Settle, close]);
    }

    #[test]
    fn a_level_that_keeps_rising_is_paid_for_with_a_flush() {
        let steps = steps([(1, 50, 50), (5, 200, 200), (7, 300, 300)]);

        assert_eq!(steps[2], Step::Close { owes_flush: true, out_of_space: false });
    }

    #[test]
    fn the_bound_on_space_cuts_both_the_warm_up_and_the_window_short() {
        let steps = steps([(0, 250, 5), (1, 1000, 5)]);

        assert_eq!(steps, [Step::Open, Step::Close { owes_flush: false, out_of_space: true }]);
    }
}

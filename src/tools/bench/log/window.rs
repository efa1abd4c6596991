//! When a measurement starts and ends.
//!
//! Appends are acknowledged before checkpoints copy them to their segments. If more is unflushed at
//! the end of a window than at its start, the measured rate cannot be sustained.

use std::time::Duration;

use super::Job;

/// How far the engine is, at one moment of a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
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
        needs_flush: bool,
        out_of_space: bool,
    },
}

#[derive(Default)]
pub struct Window {
    warm_up: Duration,
    warm_up_bytes: u64,
    duration: Duration,
    bytes: u64,
    /// The most that may be appended in all.
    max_bytes: u64,
    opened: Option<Sample>,
    /// When to stop waiting for the unflushed bytes to come down.
    settle_until: Option<Duration>,
}

impl Window {
    pub fn new(job: &Job, max_bytes: u64) -> Window {
        let rounds = if job.workload.appends() { job.journal_rounds } else { 0 };
        Window {
            warm_up: job.warm_up,
            warm_up_bytes: rounds.min(1) * job.tuning.journal_bytes,
            duration: job.duration,
            bytes: rounds.saturating_mul(job.tuning.journal_bytes),
            max_bytes,
            ..Window::default()
        }
    }

    pub fn on_sample(&mut self, now: Sample) -> Step {
        let Some(opened) = self.opened else {
            let is_warm = now.elapsed >= self.warm_up && now.appended_bytes >= self.warm_up_bytes;
            self.opened = (is_warm || now.appended_bytes >= self.max_bytes / 4).then_some(now);
            return if self.opened.is_some() { Step::Open } else { Step::Wait };
        };
        let length = now.elapsed - opened.elapsed;
        let is_due =
            length >= self.duration && now.appended_bytes - opened.appended_bytes >= self.bytes;
        let is_full = now.appended_bytes >= self.max_bytes;
        if !is_due && !is_full {
            return Step::Wait;
        }
        let needs_flush = now.unflushed_bytes > opened.unflushed_bytes;
        let settle_until = *self.settle_until.get_or_insert(now.elapsed + length / 2);
        if needs_flush && !is_full && now.elapsed < settle_until {
            return Step::Settle;
        }
        Step::Close { needs_flush, out_of_space: !is_due }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps of a window of 4 s and 100 bytes after 1 s, with space for 1,000 bytes.
    fn steps<const N: usize>(samples: [(u64, u64, u64); N]) -> [Step; N] {
        let [warm_up, duration] = [1, 4].map(Duration::from_secs);
        let mut window =
            Window { warm_up, duration, bytes: 100, max_bytes: 1000, ..Window::default() };
        samples.map(|(seconds, appended_bytes, unflushed_bytes)| {
            let elapsed = Duration::from_secs(seconds);
            window.on_sample(Sample { elapsed, appended_bytes, unflushed_bytes })
        })
    }

    #[test]
    fn a_window_waits_for_its_time_its_bytes_and_the_flush_to_catch_up() {
        let steps = steps([(0, 0, 0), (1, 50, 30), (5, 149, 9), (6, 200, 31), (7, 250, 30)]);

        let close = Step::Close { needs_flush: false, out_of_space: false };
        assert_eq!(steps, [Step::Wait, Step::Open, Step::Wait, Step::Settle, close]);
    }

    #[test]
    fn unflushed_bytes_that_keep_rising_cause_a_timed_flush() {
        let steps = steps([(1, 50, 50), (5, 200, 200), (7, 300, 300)]);

        assert_eq!(steps[2], Step::Close { needs_flush: true, out_of_space: false });
    }

    #[test]
    fn the_bound_on_space_shortens_both_the_warm_up_and_the_window() {
        let steps = steps([(0, 250, 5), (1, 1000, 5)]);

        assert_eq!(steps, [Step::Open, Step::Close { needs_flush: false, out_of_space: true }]);
    }
}

//! Where a request's time goes.
//!
//! The event loop's clock stands still during a turn, so stages need the system's. Only a sample of
//! the requests pays for reading it.

use std::time::Instant;

use super::{Counter, Histogram};

/// A prime, so that it does not keep step with a client's pattern of requests.
const SAMPLE_EVERY: u64 = 31;

#[derive(Clone, Copy)]
pub enum Stage {
    Check,
    Dispatch,
    Commit,
    Read,
    Send,
}

/// In the order of [`Stage`].
pub const STAGE_NAMES: [&str; 5] = ["check", "dispatch", "commit", "read", "send"];

/// When the stage under way began, if its request is in the sample.
pub struct Stopwatch(Option<Instant>);

#[derive(Default)]
pub struct ByStage {
    started: [Counter; STAGE_NAMES.len()],
    pub times: [Histogram; STAGE_NAMES.len()],
}

impl ByStage {
    #[inline]
    pub fn start(&self, first: Stage) -> Stopwatch {
        let started = &self.started[first as usize];
        started.add(1);
        Stopwatch((started.get() % SAMPLE_EVERY == 1).then(Instant::now))
    }

    /// Ends `stage`, and begins the next.
    #[inline]
    pub fn lap(&self, stage: Stage, stopwatch: &mut Stopwatch) {
        if let Some(began) = &mut stopwatch.0 {
            let now = Instant::now();
            self.times[stage as usize].record(now - std::mem::replace(began, now));
        }
    }
}

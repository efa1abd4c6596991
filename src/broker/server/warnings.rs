//! Logging what clients cause, without letting them flood the log.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(200);
const BURST: u32 = 10;

/// One thread's. Up to `BURST` come at once, and then one in each interval.
#[derive(Default)]
pub struct Warnings {
    /// When it will be as if none had been logged.
    rested: Cell<Option<Instant>>,
    left_out: Cell<u64>,
}

impl Warnings {
    pub fn warn(&self, message: std::fmt::Arguments) {
        let rested = self.rested.get().map_or(io::now(), |it| it.max(io::now())) + INTERVAL;
        if rested > io::now() + BURST * INTERVAL {
            return self.left_out.set(self.left_out.get() + 1);
        }
        self.rested.set(Some(rested));
        match self.left_out.take() {
            0 => tracing::warn!("{message}"),
            count => tracing::warn!("{message} ({count} earlier warnings were left out)"),
        }
    }
}

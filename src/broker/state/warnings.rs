//! Logging what clients cause, without letting them flood the log.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(200);
const BURST: u32 = 10;

/// A token bucket for one thread: up to `BURST` warnings at once, and then one in each interval.
#[derive(Default)]
pub struct Warnings {
    /// When the bucket is full again.
    refilled_at: Cell<Option<Instant>>,
    left_out: Cell<u64>,
}

impl Warnings {
    pub fn warn(&self, message: std::fmt::Arguments) {
        let refilled_at =
            self.refilled_at.get().map_or(io::now(), |it| it.max(io::now())) + INTERVAL;
        if refilled_at > io::now() + BURST * INTERVAL {
            return self.left_out.set(self.left_out.get() + 1);
        }
        self.refilled_at.set(Some(refilled_at));
        match self.left_out.take() {
            0 => tracing::warn!("{message}"),
            count => tracing::warn!("{message} ({count} earlier warnings were left out)"),
        }
    }
}

//! Growing pauses between attempts, up to a deadline.

use std::time::{Duration, Instant};

use super::error::{ClientError, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Backoff {
    started: Instant,
    timeout: Duration,
    pause: Duration,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Backoff {
        Backoff { started: Instant::now(), timeout, pause: FIRST_PAUSE }
    }

    /// Pauses before the next attempt, or fails if there should be none.
    pub fn after(&mut self, error: ClientError) -> Result<()> {
        if !error.is_retriable() {
            return Err(error);
        }
        let Some(left) = self.timeout.checked_sub(self.started.elapsed()) else {
            return Err(ClientError::GaveUp { last: Box::new(error), timeout: self.timeout });
        };
        tracing::debug!("trying again: {error}");
        std::thread::sleep(self.pause.min(left));
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

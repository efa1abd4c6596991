//! Logging the records that a queue has dropped or missed, a few at a time.

use std::time::{Duration, Instant};

use super::position::Position;
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_secs(2);

/// What has been logged of the records that a queue has lost.
#[derive(Clone, Copy)]
pub struct Losses {
    dropped: i64,
    removed: i64,
    quiet_until: Instant,
}

impl Losses {
    pub fn of(position: &Position) -> Losses {
        Losses { dropped: position.dropped, removed: position.removed, quiet_until: io::now() }
    }

    pub fn log(&mut self, position: &Position, name: &str) {
        let (dropped, removed) = (position.dropped - self.dropped, position.removed - self.removed);
        if io::now() < self.quiet_until || dropped + removed == 0 {
            return;
        }
        if dropped > 0 {
            tracing::warn!(
                "{name} has dropped {dropped} records that were rejected or ran out of attempts; \
                 to keep such records, give it errors.deadletterqueue.topic.name"
            );
        }
        if removed > 0 {
            tracing::warn!(
                "{name} has missed {removed} records that left the log before it finished them; \
                 keep the topic's records longer, or add consumers"
            );
        }
        *self = Losses { quiet_until: io::now() + INTERVAL, ..Losses::of(position) };
    }
}

//! Telling each journal on a drive that records have been deleted. A partition that has moved has
//! left records in another shard's journal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const NONE: u64 = u64::MAX;
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// The shortest time within which a deletion that one journal has not taken up must be erased.
pub struct Deletions(AtomicU64);

impl Deletions {
    pub(super) fn new() -> Deletions {
        Deletions(NONE.into())
    }

    pub(super) fn add(&self, delay: Duration) {
        self.0.fetch_min(delay.min(LONGEST).as_millis() as u64, Relaxed);
    }

    pub fn take_if(&self, is_wanted: impl Fn(Duration) -> bool) -> Option<Duration> {
        let take = |ms| (ms != NONE && is_wanted(Duration::from_millis(ms))).then_some(NONE);
        self.0.fetch_update(Relaxed, Relaxed, take).ok().map(Duration::from_millis)
    }
}

//! The memory that a coordinator's machines share.
//!
//! The log is replayed whatever it takes, so a lowered limit loses nothing: it only refuses growth.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One table's part of the whole, which it gives back when dropped.
pub struct Budget {
    limit: usize,
    all: Arc<AtomicUsize>,
    own: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        Budget { limit, all: Arc::default(), own: 0 }
    }

    /// An empty part of the same whole.
    pub fn part(&self) -> Budget {
        Budget { limit: self.limit, all: self.all.clone(), own: 0 }
    }

    /// The bytes by which what exists may grow.
    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.all.load(Relaxed))
    }

    /// The same for state that lasts for days. It leaves a quarter of the limit free, so that
    /// groups can always add members, and transactions partitions.
    pub fn available_long_term(&self) -> usize {
        self.available().saturating_sub(self.limit / 4)
    }

    pub fn change(&mut self, before: usize, after: usize) {
        if before != after {
            self.own = self.own + after - before;
            self.all.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.change(self.own, 0);
    }
}

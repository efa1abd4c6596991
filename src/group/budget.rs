//! The memory that the groups of all partitions share.
//!
//! Sizes are estimates, which include the tables' slack. The log is replayed whatever it takes, so a
//! lowered limit loses nothing: it only refuses growth.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A group's entry, and the first node of its offsets.
pub(super) const GROUP_BYTES: usize = 2 << 10;
/// The first nodes of a group's members.
pub(super) const ROLL_BYTES: usize = 3 << 10;
pub(super) const MEMBER_BYTES: usize = 768;
/// A string in a table, apart from its text.
pub(super) const NAME_BYTES: usize = 80;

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

    /// The bytes by which members may grow.
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.all.load(Relaxed))
    }

    /// Groups and offsets last for days, so they leave a quarter, in which the groups that exist
    /// can always take members.
    pub(super) fn lasting_room(&self) -> usize {
        self.room().saturating_sub(self.limit / 4)
    }

    pub(super) fn change(&mut self, before: usize, after: usize) {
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

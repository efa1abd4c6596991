//! Noticing that a connection mostly talks to one other core, so that it can move there.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::base::types::ShardId;

/// A decision needs at least this many requests, over at least this long.
const REQUESTS: u32 = 64;
const WINDOW: Duration = Duration::from_millis(500);

/// A majority vote over bytes, in constant space.
#[derive(Clone, Copy)]
struct Tally {
    since: Instant,
    requests: u32,
    bytes: usize,
    leader: ShardId,
    /// The leader's bytes, less everyone else's.
    lead: usize,
}

pub struct Affinity(Cell<Tally>);

impl Affinity {
    pub fn new(now: Instant) -> Affinity {
        let empty = Tally { since: now, requests: 0, bytes: 0, leader: ShardId(0), lead: 0 };
        Affinity(Cell::new(empty))
    }

    /// Counts record bytes that went to or came from `shard`.
    pub fn count(&self, shard: ShardId, bytes: usize) {
        let mut tally = self.0.get();
        tally.bytes += bytes;
        if shard == tally.leader {
            tally.lead += bytes;
        } else {
            tally.leader = if bytes > tally.lead { shard } else { tally.leader };
            tally.lead = tally.lead.abs_diff(bytes);
        }
        self.0.set(tally);
    }

    /// Counts a request. At the end of a window, names the shard with over 80% of its bytes.
    pub fn preferred_shard(&self, now: Instant) -> Option<ShardId> {
        let tally = Tally { requests: self.0.get().requests.saturating_add(1), ..self.0.get() };
        if tally.requests < REQUESTS || now - tally.since < WINDOW {
            self.0.set(tally);
            return None;
        }
        self.0.set(Affinity::new(now).0.get());
        (tally.lead > tally.bytes / 5 * 3).then_some(tally.leader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn preferred_shard(shares: [usize; 3]) -> Option<ShardId> {
        let start = Instant::now();
        let affinity = Affinity::new(start);
        for _ in 1..REQUESTS {
            (0..).zip(shares).for_each(|(shard, bytes)| affinity.count(ShardId(shard), bytes));
            assert_eq!(affinity.preferred_shard(start + WINDOW), None);
        }
        affinity.preferred_shard(start + WINDOW)
    }

    #[test]
    fn only_a_clear_majority_moves_a_connection() {
        assert_eq!(preferred_shard([5, 90, 5]), Some(ShardId(1)));
        assert_eq!(preferred_shard([30, 0, 70]), None);
        assert_eq!(preferred_shard([0, 0, 0]), None);
    }
}

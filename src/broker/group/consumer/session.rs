//! What is known of a member only while its coordinator runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Epoch, Kind, Member};
use crate::base::types::PartitionId;

/// The bounds that a group's settings put on its members.
#[derive(Clone, Copy)]
pub struct Limits {
    pub session_timeout: Duration,
    pub max_size: usize,
}

#[derive(Default)]
pub(super) struct Session {
    ends: Option<Instant>,
    /// When the member must have given up its partitions, or have joined again.
    rebalance_ends: Option<Instant>,
    /// The epoch since which it has had each partition without a break.
    held_since: BTreeMap<PartitionId, Epoch>,
}

impl Session {
    pub fn deadline(&self) -> Option<Instant> {
        self.ends.into_iter().chain(self.rebalance_ends).min()
    }

    /// The time for a rebalance that the member `is_behind` with keeps running.
    pub fn renew(&mut self, member: &Member, is_behind: bool, limits: Limits, now: Instant) {
        let fresh = now + Duration::from_millis(member.rebalance_timeout_ms.into());
        self.rebalance_ends = is_behind.then(|| self.rebalance_ends.unwrap_or(fresh));
        self.ends = Some(match member.kind {
            Kind::Classic { session_timeout, .. } => now + session_timeout,
            Kind::Consumer | Kind::Streams(_) => now + limits.session_timeout,
        });
    }

    pub fn end_rebalance(&mut self) {
        self.rebalance_ends = None;
    }

    pub fn note_partitions(&mut self, member: &Member) {
        let since = |id: &PartitionId| self.held_since.get(id).copied().unwrap_or(member.epoch);
        self.held_since = member.held().map(|id| (*id, since(id))).collect();
    }

    pub fn has_held(&self, id: &PartitionId, since: Epoch) -> bool {
        self.held_since.get(id).is_some_and(|first| *first <= since)
    }
}

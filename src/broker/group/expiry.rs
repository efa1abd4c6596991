//! The periodic removal of old offsets, and of the groups that this leaves with nothing.
//!
//! | group | an offset goes, one retention period after |
//! |---|---|
//! | has members, which subscribe to its topic or may do | never |
//! | classic, and empty | the group became empty |
//! | any other | its commit |
//!
//! A share group keeps its queues for as long as their topics exist.

use std::time::Duration;

use super::table::Entry;
use super::{Committed, Context, Group, Groups, TopicPartition};

/// The most offsets that one step removes, and the most groups that it looks at.
pub(super) const MAX_PER_STEP: usize = 10_000;
/// Between the steps of one check. A deadline must move on, so it is not zero.
const PAUSE: Duration = Duration::from_millis(1);

impl Groups {
    /// Starts a check or carries one on, and returns the time until the next step.
    pub(super) fn expire(&mut self, context: &mut Context) -> Duration {
        let retention_ms = self.config.offsets_retention.as_millis() as i64;
        if self.unchecked.is_empty() {
            self.unchecked = self.entries.keys().cloned().collect();
        }
        let mut left = MAX_PER_STEP;
        while let Some(id) = self.unchecked.pop() {
            let Some(entry) = self.entries.get(&id) else { continue };
            let (mut expired, unstable) =
                (entry.expired(retention_ms, left, context), self.unstable(&id));
            expired.retain(|partition| !unstable.contains(partition));
            left -= expired.len().max(1);
            self.forget_offsets(&id, expired, context);
            let has_queues =
                self.get(&id).is_some_and(Group::is_shared) && self.prune_queues(&id, context);
            if self.entries[&id].offsets.is_empty() && unstable.is_empty() && !has_queues {
                // This fails for a group that has members, which stays.
                let _ = self.delete(&id, context);
            }
            if left == 0 {
                // The group may have more expired offsets.
                self.unchecked.push(id);
                return PAUSE;
            }
        }
        self.config.retention_check_interval
    }
}

impl Entry {
    fn expired(&self, retention_ms: i64, most: usize, context: &Context) -> Vec<TopicPartition> {
        let (subscribed, idle_since) =
            (self.group.subscribed(context.topics), self.group.idle_since());
        let is_old = |committed: &Committed| {
            let usual = idle_since.unwrap_or(committed.time).0.saturating_add(retention_ms);
            committed.expires.map_or(usual, |time| time.0) <= context.wall_time.0
        };
        let expired = self.offsets.iter().filter(|(partition, committed)| {
            !committed.is_current(partition, context.topics)
                || (is_old(committed) && !subscribed.may_include(&partition.topic))
        });
        expired.take(most).map(|(partition, _)| partition.clone()).collect()
    }
}

//! The periodic removal of old offsets, and of the groups that this leaves with nothing.
//!
//! | group | an offset goes, one retention period after |
//! |---|---|
//! | has members, which subscribe to its topic or may do | never |
//! | classic, and empty | the group became empty |
//! | any other | its commit |

use super::table::Entry;
use super::{Committed, Context, Groups, TopicPartition};

impl Groups {
    pub(super) fn expire(&mut self, context: &mut Context) {
        let retention_ms = self.config.offsets_retention.as_millis() as i64;
        for id in self.entries.keys().cloned().collect::<Vec<_>>() {
            let expired = expired(&self.entries[&id], retention_ms, context);
            self.forget_offsets(&id, expired, context);
            if self.entries[&id].offsets.is_empty() {
                // One that has members is refused, and stays.
                let _ = self.delete(&id, context);
            }
        }
    }
}

fn expired(entry: &Entry, retention_ms: i64, context: &Context) -> Vec<TopicPartition> {
    let (subscribed, idle_since) =
        (entry.group.subscribed(context.topics), entry.group.idle_since());
    let is_old = |committed: &Committed| {
        let usual = idle_since.unwrap_or(committed.time).0.saturating_add(retention_ms);
        committed.expires.map_or(usual, |time| time.0) <= context.wall_time.0
    };
    let expired = entry.offsets.iter().filter(|(partition, committed)| {
        !committed.is_current(partition, context.topics)
            || (is_old(committed) && !subscribed.may_include(&partition.topic))
    });
    expired.map(|(partition, _)| partition.clone()).collect()
}

//! What stored metadata must satisfy beyond its checksum, because all else indexes by it.

use std::collections::BTreeSet;

use super::{Metadata, Topic};
use crate::base::types::check_topic_name;

impl Metadata {
    /// Says what is wrong, if no engine could have written this.
    pub fn check(&self) -> Result<(), String> {
        let mut ids = BTreeSet::new();
        for topic in self.topics().chain(&self.deleting) {
            // The name becomes part of a path.
            if check_topic_name(&topic.name).is_err() || !ids.insert(topic.id) {
                return Err(format!("topic {:?} has an impossible name or id", topic.name));
            }
            if topic.directories().any(|(_, drive)| drive >= self.drives.len()) {
                return Err(format!("topic {:?} is on a drive that is not listed", topic.name));
            }
            if topic.strays.iter().any(|(it, at)| topic.drives.get(*it as usize) == Some(at)) {
                return Err(format!("topic {:?} is moving to the drive that it is on", topic.name));
            }
        }
        match self.topics().find(|topic| !self.has_shards(topic)) {
            Some(topic) => Err(format!("topic {:?} has a partition without a shard", topic.name)),
            None => Ok(()),
        }
    }

    fn has_shards(&self, Topic { drives, shards, pinned, .. }: &Topic) -> bool {
        shards.len() == drives.len()
            && shards.iter().all(|shard| shard.0 < self.cores.len())
            && pinned.iter().all(|index| (*index as usize) < shards.len())
    }
}

//! The rules for topics and producer ids that a single node and a cluster's controller share.

use crate::base::types::{Error, Result, check_topic_name};

/// With the longest name, a partition's directory then still fits in 255 bytes.
pub const MAX_TOPIC_PARTITIONS: u32 = 100_000;
const MAX_PARTITIONS: usize = 1_000_000;
/// How many are reserved at a time.
pub const PRODUCER_IDS: i64 = 1000;

/// No two topics may have the same, as metrics treat `.` and `_` alike.
pub fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

/// Checks a new topic's name. `existing` is that of the topic with its [`collision_key`].
pub fn check_name(name: &str, existing: Option<&String>) -> Result<()> {
    check_topic_name(name)?;
    match existing.cloned() {
        Some(topic) if topic == name => Err(Error::TopicExists { topic }),
        Some(existing) => Err(Error::TopicCollision { topic: name.into(), existing }),
        None => Ok(()),
    }
}

/// Checks that a topic can grow from `count` partitions, 0 if it is new, to `wanted`, while all
/// topics together have `total`.
pub fn check_count(name: &str, count: u32, wanted: u32, total: usize) -> Result<()> {
    let most = MAX_TOPIC_PARTITIONS.min(count + MAX_PARTITIONS.saturating_sub(total) as u32);
    if (count + 1..=most).contains(&wanted) {
        return Ok(());
    }
    Err(Error::invalid_partitions(match count {
        0 => format!("topic {name:?} cannot have {wanted} partitions; choose from 1 to {most}"),
        _ => format!(
            "topic {name:?} has {count} partitions and cannot have {wanted}; choose more, up to \
             {most}"
        ),
    }))
}

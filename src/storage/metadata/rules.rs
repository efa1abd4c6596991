//! The rules for new topics and partitions.

use std::borrow::Cow;

use crate::base::types::{Error, Result, TopicConfig, TopicSettings, check_topic_name};

/// A request for a topic.
#[derive(Clone, Debug, PartialEq)]
pub struct NewTopic {
    pub name: String,
    pub partitions: u32,
    pub settings: TopicSettings,
}

/// With the longest name, a partition's directory then still fits in 255 bytes.
pub const MAX_TOPIC_PARTITIONS: u32 = 100_000;
const MAX_PARTITIONS: usize = 1_000_000;

/// No two topics may have the same, as metrics treat `.` and `_` alike.
pub fn collision_key(name: &str) -> Cow<'_, str> {
    if name.contains('.') { name.replace('.', "_").into() } else { name.into() }
}

/// `existing` is the name of the topic with the same [`collision_key`], and `total` is the number
/// of partitions that all topics have.
pub fn check_new_topic(topic: &NewTopic, existing: Option<&String>, total: usize) -> Result<()> {
    check_topic_name(&topic.name)?;
    match existing.cloned() {
        Some(existing) if existing == topic.name => Err(Error::TopicExists { topic: existing }),
        Some(existing) => Err(Error::TopicCollision { topic: topic.name.clone(), existing }),
        None => check_count(&topic.name, 0, topic.partitions, total)
            .and(TopicConfig::check(&topic.settings)),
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

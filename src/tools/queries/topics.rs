//! Topics' partitions, offsets and sizes.
//!
//! A size is that of one copy on the drives. It is unknown without leave to describe the cluster.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;
use uuid::Uuid;

use crate::base::types::{Offset, TopicSetting};
use crate::tools::client::{Cluster, OffsetSpec, Partition, Sizes, Topic};

#[derive(Serialize)]
pub struct Summary {
    pub topic: String,
    pub partitions: usize,
    pub replication_factor: usize,
    pub internal: bool,
    pub size_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Description {
    pub topic: String,
    pub id: Option<Uuid>,
    pub size_bytes: Option<u64>,
    pub settings: Option<BTreeMap<String, String>>,
    pub partitions: Vec<PartitionDescription>,
}

#[derive(Serialize)]
pub struct PartitionDescription {
    pub partition: i32,
    #[serde(flatten)]
    pub nodes: Partition,
    pub start_offset: Option<Offset>,
    pub end_offset: Option<Offset>,
    pub size_bytes: Option<u64>,
}

fn size_of(topic: &Topic, sizes: &Sizes) -> Option<u64> {
    topic.indexes().map(|index| sizes.get(&topic.name)?.get(&index)).sum()
}

pub fn summarize(cluster: &mut Cluster, topics: &[Topic]) -> Vec<Summary> {
    let sizes = cluster.partition_sizes(None);
    let summary = |it: &Topic| Summary {
        topic: it.name.clone(),
        partitions: it.partitions.len(),
        replication_factor: it.partitions.first().map_or(0, |first| first.replicas.len()),
        internal: it.internal,
        size_bytes: size_of(it, &sizes),
    };
    topics.iter().map(summary).collect()
}

pub fn describe(cluster: &mut Cluster, name: &str) -> Result<Description> {
    let topic = cluster.topic(name)?;
    // A partition without a leader has no offsets to show, but must not hide the others.
    let led: Vec<_> = topic.indexes().filter(|&index| topic.leader(index).is_ok()).collect();
    let starts = cluster.offsets(name, &led, OffsetSpec::Start)?;
    let mut bounds = starts.into_iter().zip(cluster.offsets(name, &led, OffsetSpec::End)?);
    let sizes = cluster.partition_sizes(Some(&topic));
    let size_bytes = size_of(&topic, &sizes);
    let mut partitions = Vec::new();
    for (partition, nodes) in (0..).zip(topic.partitions) {
        let (start_offset, end_offset) =
            nodes.leader.and_then(|_| bounds.next()).unwrap_or_default();
        let size_bytes = sizes.get(name).and_then(|it| it.get(&partition).copied());
        partitions.push(PartitionDescription {
            partition,
            nodes,
            start_offset,
            end_offset,
            size_bytes,
        });
    }
    let settings = cluster.topic_settings(name)?;
    Ok(Description { topic: topic.name, id: topic.id, size_bytes, settings, partitions })
}

/// Brokers take only plain numbers, so sizes and durations lose their units here.
pub fn parse_setting(pair: &str) -> Result<(String, String)> {
    let (key, value) = pair.split_once('=').context("it has no value; write KEY=VALUE")?;
    Ok((key.trim().to_owned(), TopicSetting::plain(key.trim(), value.trim())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_reach_the_broker_without_units() {
        let pairs = ["segment.bytes=1MiB", "retention.ms = 2s", "retention.ms=-1", "policy=a,b"];
        let values = pairs.map(|pair| parse_setting(pair).unwrap().1);
        assert_eq!(values, ["1048576", "2000", "-1", "a,b"]);
        let (_, never) = parse_setting("max.compaction.lag.ms=unbounded").unwrap();
        assert_eq!(never, i64::MAX.to_string());
    }
}

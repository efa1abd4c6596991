//! Reading and resetting the offsets of share groups, from outside them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_request::{
    DescribeShareGroupOffsetsRequestGroup, DescribeShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse,
};

use super::admin_client::AdminClient;
use super::cluster::{Cluster, Topic, topic_name, unavailable};
use super::coordinator::{Positions, check, group_id};
use super::error::Result;
use super::groups::{ListedGroup, reworded};
use crate::base::types::Offset;
use crate::wire::protocol::queues::QueueReport;

/// A queue's first unfinished offset, and how many records are unfinished if the broker says.
pub type Starts = BTreeMap<String, BTreeMap<i32, (Offset, Option<i64>)>>;

fn describe_offsets(group: &str, topic: Option<&Topic>) -> DescribeShareGroupOffsetsRequest {
    let topics = topic.map(|topic| {
        let named = DescribeShareGroupOffsetsRequestTopic::default()
            .with_topic_name(topic_name(&topic.name));
        vec![named.with_partitions(topic.indexes().collect())]
    });
    let asked = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group_id(group));
    DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked.with_topics(topics)])
}

fn starts(mut all: DescribeShareGroupOffsetsResponse, node: i32, group: &str) -> Result<Starts> {
    let check = |code| check(code, "read the offsets of", group);
    let found = all.groups.pop().ok_or_else(|| unavailable(node))?;
    check(found.error_code)?;
    let mut starts = Starts::new();
    for topic in found.topics {
        topic.partitions.iter().try_for_each(|it| check(it.error_code))?;
        for it in topic.partitions.iter().filter(|it| it.start_offset >= 0) {
            let start = (Offset(it.start_offset), (it.lag >= 0).then_some(it.lag));
            starts
                .entry(topic.topic_name.to_string())
                .or_default()
                .insert(it.partition_index, start);
        }
    }
    Ok(starts)
}

impl Cluster {
    /// In one topic, or in all.
    pub fn share_offsets(&mut self, group: &str, topic: Option<&Topic>) -> Result<Starts> {
        let request = describe_offsets(group, topic);
        self.with_coordinator(group, |cluster, node| {
            starts(cluster.call(node, &request)?, node, group)
        })
    }

    /// The lag of each share group, or `None` where that cannot be read at the first attempt.
    pub fn share_lags(&mut self, groups: &[ListedGroup]) -> Vec<Option<i64>> {
        let mut failed = BTreeSet::new();
        let lag = |it: &ListedGroup| {
            let node = Some(it.coordinator).filter(|id| it.is_shared() && !failed.contains(id))?;
            let response = self.call(node, &describe_offsets(&it.group, None));
            failed.extend(response.is_err().then_some(node));
            let all = starts(response.ok()?, node, &it.group).ok()?;
            all.values().flat_map(BTreeMap::values).map(|it| it.1).sum()
        };
        groups.iter().map(lag).collect()
    }

    /// As [`Cluster::reset_group`], for a share group.
    pub fn reset_share_group(
        &mut self,
        group: &str,
        to: &BTreeMap<String, Positions>,
    ) -> Result<()> {
        let topics = to.iter().map(|(topic, positions)| {
            let partitions = positions.iter().map(|(&index, offset)| {
                AlterShareGroupOffsetsRequestPartition::default()
                    .with_partition_index(index)
                    .with_start_offset(offset.0)
            });
            AlterShareGroupOffsetsRequestTopic::default()
                .with_topic_name(topic_name(topic))
                .with_partitions(partitions.collect())
        });
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(group_id(group))
            .with_topics(topics.collect());
        self.with_coordinator(group, |cluster, node| {
            let response = cluster.call(node, &request)?;
            let partitions = response.responses.iter().flat_map(|it| &it.partitions);
            let mut codes = partitions.map(|it| it.error_code).chain([response.error_code]);
            codes
                .try_for_each(|code| check(code, "set the offsets of", group))
                .map_err(|it| reworded(it, group))
        })
    }

    /// What only corelog can tell of a share group.
    pub fn queues(&mut self, group: &str) -> Result<Vec<QueueReport>> {
        self.with_coordinator(group, |cluster, node| {
            AdminClient::for_broker(cluster, node)?.queues(group)
        })
    }
}

//! Finding a group's coordinator, and the offsets that it keeps.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, OffsetFetchResponse,
};

use super::cluster::{Cluster, topic_name};
use super::error::{self, Result};
use crate::base::types::Offset;
use crate::settings::HostPort;

/// The next offset to read, by partition.
pub type Positions = BTreeMap<i32, Offset>;

impl Cluster {
    /// All that a group has committed, by topic.
    pub fn committed(&mut self, group: &str) -> Result<BTreeMap<String, Positions>> {
        self.with_coordinator(group, |cluster, node| {
            positions(cluster.call(node, &offset_fetch(group))?, group)
        })
    }

    /// Commits as `member` of `generation`. From outside the group those are "" and -1.
    pub(super) fn commit<'a>(
        &mut self,
        group: &str,
        (member, generation): (&str, i32),
        topics: impl IntoIterator<Item = (&'a String, &'a Positions)>,
    ) -> Result<()> {
        let topics = topics.into_iter().map(|(topic, positions)| {
            let partitions = positions.iter().map(|(&index, offset)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(offset.0)
            });
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(topic))
                .with_partitions(partitions.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(member.to_owned().into())
            .with_generation_id_or_member_epoch(generation)
            .with_topics(topics.collect());
        self.with_coordinator(group, |cluster, node| {
            (cluster.call(node, &request)?.topics.iter().flat_map(|topic| &topic.partitions))
                .try_for_each(|it| check(it.error_code, "commit offsets for", group))
        })
    }

    /// Like `retry`, with the group's coordinator, which is looked up again after a failure.
    pub(super) fn with_coordinator<T>(
        &mut self,
        group: &str,
        mut attempt: impl FnMut(&mut Self, i32) -> Result<T>,
    ) -> Result<T> {
        self.retry(|cluster| {
            let node = match cluster.coordinator.take() {
                Some((known, node)) if known == group => node,
                _ => cluster.find_coordinator(group)?,
            };
            let value = attempt(cluster, node)?;
            cluster.coordinator = Some((group.to_owned(), node));
            Ok(value)
        })
    }

    fn find_coordinator(&mut self, group: &str) -> Result<i32> {
        let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
        let found = self.call_any(&request)?;
        let action = format_args!("find the coordinator of group {group:?}");
        error::check(found.error_code, &found.error_message, action)?;
        let address = HostPort { host: found.host.to_string(), port: found.port as u16 };
        self.brokers.insert(found.node_id.0, address);
        Ok(found.node_id.0)
    }
}

pub(super) fn offset_fetch(group: &str) -> OffsetFetchRequest {
    OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(None)
}

pub(super) fn positions(
    response: OffsetFetchResponse,
    group: &str,
) -> Result<BTreeMap<String, Positions>> {
    let check = |code| check(code, "read the offsets of", group);
    check(response.error_code)?;
    let mut committed = BTreeMap::<String, Positions>::new();
    for topic in response.topics {
        topic.partitions.iter().try_for_each(|it| check(it.error_code))?;
        for it in topic.partitions.iter().filter(|it| it.committed_offset >= 0) {
            let positions = committed.entry(topic.name.to_string()).or_default();
            positions.insert(it.partition_index, Offset(it.committed_offset));
        }
    }
    Ok(committed)
}

pub fn group_id(group: &str) -> GroupId {
    GroupId(group.to_owned().into())
}

/// Fails unless `code` is Kafka's code for success. `verb` is what was done to the group.
pub fn check(code: i16, verb: &str, group: &str) -> Result<()> {
    error::check(code, &None, format_args!("{verb} group {group:?}"))
}

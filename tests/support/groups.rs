//! Requests for classic groups and their offsets, with the usual values filled in.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use super::requests::text;
use super::{Connection, Topic, wait_until};

/// A consumer's subscription to no topic, with no user data.
pub const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\0\xff\xff\xff\xff";

pub fn join(group: &GroupId) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol.with_metadata(SUBSCRIPTION.into())])
}

/// A request in which `member` assigns to itself.
pub fn sync(group: &GroupId, member: &JoinGroupResponse, assignment: Bytes) -> SyncGroupRequest {
    let part = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
    SyncGroupRequest::default()
        .with_group_id(group.clone())
        .with_member_id(member.member_id.clone())
        .with_generation_id(member.generation_id)
        .with_protocol_type(Some("consumer".into()))
        .with_protocol_name(member.protocol_name.clone())
        .with_assignments(vec![part.with_assignment(assignment)])
}

pub fn heartbeat(group: &GroupId, member: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_member_id(member.member_id.clone())
        .with_generation_id(member.generation_id)
}

/// A commit from outside the group, of each partition's offset and metadata.
pub fn commit(group: &GroupId, topic: &Topic, offsets: &[(i32, i64, &str)]) -> OffsetCommitRequest {
    let partition = |&(index, offset, metadata): &(i32, i64, &str)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text(metadata)))
    };
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(offsets.iter().map(partition).collect());
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

impl Connection {
    /// An unused group id, whose coordinator is ready.
    pub fn new_group(&mut self) -> GroupId {
        let group = GroupId(text(&format!("../gr\u{fc}ppe {}", Topic::unused().name)));
        let find = FindCoordinatorRequest::default().with_key(group.0.clone());
        let fetch = OffsetFetchRequest::default().with_group_id(group.clone());
        wait_until("the coordinator", || {
            self.call(3, &find).error_code == 0 && self.call(7, &fetch).error_code == 0
        });
        group
    }

    /// Joins, in two steps if the broker asks for that.
    pub fn join(&mut self, version: i16, request: JoinGroupRequest) -> JoinGroupResponse {
        let first = self.call(version, &request);
        match first.error_code.err() {
            Some(ResponseError::MemberIdRequired) => {
                self.call(version, &request.with_member_id(first.member_id))
            }
            _ => first,
        }
    }

    /// Becomes the only member of a stable group.
    #[track_caller]
    pub fn join_alone(&mut self, group: &GroupId) -> JoinGroupResponse {
        let member = self.join(9, join(group));
        assert_eq!(self.call(5, &sync(group, &member, "all".into())).error_code.err(), None);
        member
    }

    /// The error of each partition.
    pub fn commit(
        &mut self,
        version: i16,
        request: &OffsetCommitRequest,
    ) -> BTreeMap<i32, Option<ResponseError>> {
        let partitions = self.call(version, request).topics.remove(0).partitions;
        partitions.iter().map(|it| (it.partition_index, it.error_code.err())).collect()
    }

    /// All the offsets of a group that reads one topic, by partition.
    #[track_caller]
    pub fn committed(&mut self, group: &GroupId) -> Vec<(i32, i64)> {
        let request = OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(None);
        let response = self.call(7, &request);
        assert_eq!(response.error_code.err(), None);
        let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        let mut offsets: Vec<_> =
            partitions.map(|it| (it.partition_index, it.committed_offset)).collect();
        offsets.sort_unstable();
        offsets
    }

    pub fn describe_group(&mut self, version: i16, group: &GroupId) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
        self.call(version, &request.with_include_authorized_operations(version >= 3))
            .groups
            .remove(0)
    }
}

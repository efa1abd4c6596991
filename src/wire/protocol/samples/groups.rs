//! A request of each API for groups, with something in each of its arrays.

use kafka::consumer_group_heartbeat_request::TopicPartitions;
use kafka::join_group_request::JoinGroupRequestProtocol;
use kafka::offset_commit_request::OffsetCommitRequestTopic;
use kafka::offset_delete_request::OffsetDeleteRequestTopic;
use kafka::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka::sync_group_request::SyncGroupRequestAssignment;

use super::*;

pub fn join(count: usize, metadata: Bytes) -> kafka::JoinGroupRequest {
    let protocols = vec![JoinGroupRequestProtocol::default().with_metadata(metadata); count];
    kafka::JoinGroupRequest::default().with_session_timeout_ms(45_000).with_protocols(protocols)
}

pub fn sync(count: usize, assignment: Bytes) -> kafka::SyncGroupRequest {
    let part = SyncGroupRequestAssignment::default().with_assignment(assignment);
    kafka::SyncGroupRequest::default().with_assignments(vec![part; count])
}

pub fn sample(api: Api, version: i16) -> Option<Vec<u8>> {
    let groups = vec![kafka::GroupId("readers".into()); 2];
    Some(match api {
        Api::OffsetCommit => {
            let topic = OffsetCommitRequestTopic::default().with_partitions(vec![<_>::default()]);
            encoded(&kafka::OffsetCommitRequest::default().with_topics(vec![topic; 2]), version)
        }
        Api::OffsetFetch if version < 8 => {
            let topic = OffsetFetchRequestTopic::default().with_partition_indexes(vec![1, 1000]);
            encoded(&kafka::OffsetFetchRequest::default().with_topics(Some(vec![topic])), version)
        }
        Api::OffsetFetch => {
            let topic = OffsetFetchRequestTopics::default().with_partition_indexes(vec![1, 1000]);
            let group = OffsetFetchRequestGroup::default().with_topics(Some(vec![topic]));
            encoded(&kafka::OffsetFetchRequest::default().with_groups(vec![group; 2]), version)
        }
        Api::JoinGroup => encoded(&join(2, "metadata".into()), version),
        Api::SyncGroup => encoded(&sync(2, "assignment".into()), version),
        Api::Heartbeat => encoded(&kafka::HeartbeatRequest::default(), version),
        Api::LeaveGroup => {
            let members = vec![<_>::default(); usize::from(version >= 3)];
            encoded(&kafka::LeaveGroupRequest::default().with_members(members), version)
        }
        Api::DescribeGroups => {
            encoded(&kafka::DescribeGroupsRequest::default().with_groups(groups), version)
        }
        Api::ListGroups => {
            let states = vec!["Stable".into(); usize::from(version >= 4)];
            encoded(&kafka::ListGroupsRequest::default().with_states_filter(states), version)
        }
        Api::DeleteGroups => {
            encoded(&kafka::DeleteGroupsRequest::default().with_groups_names(groups), version)
        }
        Api::OffsetDelete => {
            let topic = OffsetDeleteRequestTopic::default().with_partitions(vec![<_>::default()]);
            encoded(&kafka::OffsetDeleteRequest::default().with_topics(vec![topic]), version)
        }
        Api::ConsumerGroupHeartbeat => {
            let owned = TopicPartitions::default().with_partitions(vec![1, 1000]);
            let heartbeat = kafka::ConsumerGroupHeartbeatRequest::default()
                .with_subscribed_topic_names(Some(vec![<_>::default(); 2]))
                .with_topic_partitions(Some(vec![owned; 2]));
            encoded(&heartbeat, version)
        }
        Api::ConsumerGroupDescribe => {
            encoded(&kafka::ConsumerGroupDescribeRequest::default().with_group_ids(groups), version)
        }
        _ => return None,
    })
}

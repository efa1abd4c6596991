//! Committed offsets, and the topic that holds them.

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetFetchRequest};

use crate::support::groups::commit;
use crate::support::{Batch, Node, Topic};

#[test]
fn what_is_committed_in_any_version_is_fetched_in_any() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, group) = (client.create_topic(2), client.new_group());
    macro_rules! read {
        ($topics:expr) => {{
            let partitions = $topics[0].partitions.iter();
            let read =
                partitions.map(|it| (it.committed_offset, it.metadata.clone(), it.error_code));
            read.collect::<Vec<_>>()
        }};
    }

    for version in 1..=9 {
        let offset = i64::from(version) * 10;
        let request = commit(&group, &topic, &[(0, offset, "note")]);
        assert_eq!(client.commit(version.max(2), &request)[&0], None);

        let (request, name) = (OffsetFetchRequest::default(), topic.wire_name());
        let found = if version < 8 {
            let wanted = OffsetFetchRequestTopic::default().with_name(name);
            let wanted = Some(vec![wanted.with_partition_indexes(vec![0, 1])]);
            let request = request.with_group_id(group.clone()).with_topics(wanted);
            let response = client.call(version, &request);
            read!(response.topics)
        } else {
            let wanted = OffsetFetchRequestTopics::default().with_name(name);
            let wanted = Some(vec![wanted.with_partition_indexes(vec![0, 1])]);
            let one = OffsetFetchRequestGroup::default().with_group_id(group.clone());
            let response =
                client.call(version, &request.with_groups(vec![one.with_topics(wanted)]));
            read!(response.groups[0].topics)
        };
        assert_eq!(found, [(offset, Some("note".into()), 0), (-1, Some("".into()), 0)]);
    }
}

#[test]
fn a_bad_partition_does_not_spoil_the_others() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, group) = (client.create_topic(2), client.new_group());
    let long = "x".repeat(4097);

    let request = commit(&group, &topic, &[(0, 5, &long[1..]), (1, 5, &long), (2, 5, "")]);

    let errors: Vec<_> = client.commit(9, &request).into_values().collect();
    assert_eq!(errors, [None, Some(OffsetMetadataTooLarge), Some(UnknownTopicOrPartition)]);
    assert_eq!(client.committed(&group), [(0, 5)]);
}

#[test]
fn a_commit_needs_the_groups_generation_once_it_has_members() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    let outside = commit(&group, &topic, &[(0, 5, "")]);
    let numbered = outside.clone().with_generation_id_or_member_epoch(1);
    assert_eq!(client.commit(8, &numbered)[&0], Some(IllegalGeneration));
    assert_eq!(client.commit(9, &numbered)[&0], Some(GroupIdNotFound));

    let inside = numbered.with_member_id(client.join_alone(&group).member_id);

    assert_eq!(client.commit(9, &outside)[&0], Some(UnknownMemberId));
    assert_eq!(client.commit(9, &inside)[&0], None);
    let ahead = inside.with_generation_id_or_member_epoch(2);
    assert_eq!(client.commit(9, &ahead)[&0], Some(IllegalGeneration));
}

#[test]
fn offsets_are_deleted_one_by_one() {
    let node = Node::start();
    let mut client = node.connect();
    let (topic, group) = (client.create_topic(2), client.new_group());
    let first = OffsetDeleteRequestTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let delete =
        OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(vec![first]);
    assert_eq!(client.call(0, &delete).error_code.err(), Some(GroupIdNotFound));
    client.commit(9, &commit(&group, &topic, &[(0, 5, ""), (1, 6, "")]));

    assert_eq!(client.call(0, &delete).topics[0].partitions[0].error_code, 0);

    assert_eq!(client.committed(&group), [(1, 6)]);
}

#[test]
fn the_offsets_topic_is_internal_and_takes_nothing_from_clients() {
    let node = Node::start();
    let mut client = node.connect();
    client.new_group();

    let described = client.wait_for_topic("__consumer_offsets");

    assert!(described.is_internal);
    let topic = Topic { name: "__consumer_offsets".into(), id: described.topic_id };
    assert_eq!(client.produce(&topic, 0, &Batch::of(["forged"])), Err(InvalidTopicException));
}

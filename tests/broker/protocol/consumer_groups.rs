//! Groups whose partitions the broker assigns.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message};

use crate::support::consumer_group::Member;
use crate::support::requests::text;
use crate::support::{Batch, Connection, Node, Topic, wait_for, wait_until};

fn setup(partitions: i32) -> (Node, Connection, Topic) {
    let node = Node::start();
    let mut client = node.connect();
    let topic = client.create_topic(partitions);
    let find = FindCoordinatorRequest::default().with_key(text(&topic.name));
    wait_until("a coordinator", || client.call(3, &find).error_code == 0);
    (node, client, topic)
}

fn describe(client: &mut Connection, version: i16, group: &GroupId) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
    client.call(version, &request).groups.remove(0)
}

fn commit(client: &mut Connection, by: &Member, epoch: i32) -> Option<ResponseError> {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(7);
    let topic = OffsetCommitRequestTopic::default().with_name(by.topic.wire_name());
    let request = OffsetCommitRequest::default()
        .with_group_id(by.group())
        .with_member_id(text(by.id))
        .with_generation_id_or_member_epoch(epoch)
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    client.call(9, &request).topics[0].partitions[0].error_code.err()
}

fn fetch(client: &mut Connection, by: &Member, epoch: i32) -> Result<i64, ResponseError> {
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(by.group())
        .with_member_id(Some(text(by.id)))
        .with_member_epoch(epoch)
        .with_topics(None);
    let found = client.call(9, &OffsetFetchRequest::default().with_groups(vec![group]));
    match found.groups[0].error_code.err() {
        Some(error) => Err(error),
        None => Ok(found.groups[0].topics[0].partitions[0].committed_offset),
    }
}

fn join_classic(client: &mut Connection, group: GroupId) -> JoinGroupResponse {
    let protocol = join_group_request::JoinGroupRequestProtocol::default().with_name(text("any"));
    let request = JoinGroupRequest::default()
        .with_group_id(group)
        .with_session_timeout_ms(30_000)
        .with_rebalance_timeout_ms(100)
        .with_protocol_type(text("connect"))
        .with_protocols(vec![protocol]);
    client.call(3, &request)
}

#[test]
fn a_second_member_gets_its_half_once_the_first_has_given_it_up() {
    let (_node, mut client, topic) = setup(4);
    let (mut a, mut b) = (Member::new("a", &topic), Member::new("b", &topic));
    a.wait_for_partitions(&mut client, 4);
    b.heartbeat(&mut client).unwrap();

    a.wait_for_partitions(&mut client, 2);
    b.heartbeat(&mut client).unwrap();
    assert!(b.owned.is_empty());
    assert_eq!(describe(&mut client, 1, &a.group()).group_state.as_str(), "Reconciling");
    a.heartbeat(&mut client).unwrap();
    b.wait_for_partitions(&mut client, 2);

    let mut all = [&a.owned[..], &b.owned[..]].concat();
    all.sort();
    assert_eq!(all, [0, 1, 2, 3]);
    a.send(&mut client, &a.request().with_member_epoch(-1)).unwrap();
    b.wait_for_partitions(&mut client, 4);
}

#[test]
fn a_group_is_described_and_listed_and_deleted_once_empty() {
    let (_node, mut client, topic) = setup(2);
    let mut a = Member::new("a", &topic);
    a.wait_for_partitions(&mut client, 2);

    for version in 0..=1 {
        let group = describe(&mut client, version, &a.group());
        assert_eq!((&*group.group_state, &*group.assignor_name), ("Stable", "uniform"));
        assert_eq!((group.group_epoch, group.assignment_epoch), (a.epoch, a.epoch));
        let [member] = &group.members[..] else { panic!("{group:?}") };
        assert_eq!((&*member.member_id, member.member_epoch), ("a", a.epoch));
        assert_eq!(&*member.client_host, "/127.0.0.1");
        assert_eq!(member.member_type, [-1, 1][version as usize]);
        assert_eq!(member.subscribed_topic_names, [topic.wire_name()]);
        for assignment in [&member.assignment, &member.target_assignment] {
            let share = &assignment.topic_partitions[0];
            assert_eq!((share.topic_id, &share.topic_name), (topic.id, &topic.wire_name()));
            assert_eq!(share.partitions, [0, 1]);
        }
    }
    let list = ListGroupsRequest::default().with_types_filter(vec![text("Consumer")]);
    let listed = client.call(5, &list).groups.into_iter().find(|it| it.group_id == a.group());
    let listed = listed.expect("the group is listed");
    assert_eq!((&*listed.group_type, &*listed.group_state), ("consumer", "Stable"));

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![a.group()]);
    assert_eq!(client.call(2, &delete).results[0].error_code.err(), Some(NonEmptyGroup));
    a.send(&mut client, &a.request().with_member_epoch(-1)).unwrap();
    assert_eq!(client.call(2, &delete).results[0].error_code.err(), None);
    assert_eq!(describe(&mut client, 1, &a.group()).error_code.err(), Some(GroupIdNotFound));
}

#[test]
fn version_0_lets_the_broker_choose_the_member_id() {
    let (_node, mut client, topic) = setup(1);
    let request = Member::new("", &topic).request();

    let joined =
        wait_for("a member", || Some(client.call(0, &request)).filter(|it| it.error_code == 0));

    assert!(!joined.member_id.unwrap().is_empty());
    assert_eq!(joined.heartbeat_interval_ms, 5000);
}

#[test]
fn wrong_heartbeats_get_kafkas_errors() {
    let (_node, mut client, topic) = setup(1);
    let mut a = Member::new("a", &topic);
    a.wait_for_partitions(&mut client, 1);
    let join = || Member::new("b", &topic).request();

    for (request, expected) in [
        (join().with_group_id(GroupId(text(""))), InvalidRequest),
        (join().with_member_id(text("")), InvalidRequest),
        (join().with_instance_id(Some(text(""))), InvalidRequest),
        (join().with_rack_id(Some(text(""))), InvalidRequest),
        (join().with_rebalance_timeout_ms(-1), InvalidRequest),
        (join().with_topic_partitions(None), InvalidRequest),
        (join().with_subscribed_topic_names(None), InvalidRequest),
        (join().with_member_epoch(-2), InvalidRequest),
        (join().with_member_epoch(-3), InvalidRequest),
        (join().with_server_assignor(Some(text("best"))), UnsupportedAssignor),
        (join().with_subscribed_topic_regex(Some(text("["))), InvalidRegularExpression),
        (join().with_member_epoch(1), UnknownMemberId),
        (join().with_member_epoch(-1), UnknownMemberId),
        (a.request().with_member_epoch(a.epoch + 1), FencedMemberEpoch),
        (a.request().with_group_id(GroupId(text(&Topic::unused().name))), GroupIdNotFound),
    ] {
        assert_eq!(a.send(&mut client, &request).err(), Some(expected), "{request:?}");
    }
}

#[test]
fn offsets_are_committed_and_fetched_in_the_members_epoch() {
    let (_node, mut client, topic) = setup(1);
    let mut a = Member::new("a", &topic);
    a.wait_for_partitions(&mut client, 1);

    assert_eq!(commit(&mut client, &a, a.epoch), None);

    assert_eq!(fetch(&mut client, &a, a.epoch), Ok(7));
    assert_eq!(commit(&mut client, &a, a.epoch - 1), Some(StaleMemberEpoch));
    assert_eq!(fetch(&mut client, &a, a.epoch + 1), Err(StaleMemberEpoch));
    let stranger = Member::new("b", &topic);
    assert_eq!(commit(&mut client, &stranger, a.epoch), Some(UnknownMemberId));
    assert_eq!(fetch(&mut client, &stranger, a.epoch), Err(UnknownMemberId));
}

#[test]
fn a_static_member_is_replaced_only_after_it_has_left() {
    let (_node, mut client, topic) = setup(2);
    let [mut old, mut new] =
        ["old", "new"].map(|id| Member { instance: Some("host"), ..Member::new(id, &topic) });
    old.wait_for_partitions(&mut client, 2);
    assert_eq!(new.heartbeat(&mut client), Err(UnreleasedInstanceId));

    old.send(&mut client, &old.request().with_member_epoch(-2)).unwrap();
    new.heartbeat(&mut client).unwrap();

    assert_eq!((new.epoch, &new.owned), (old.epoch, &old.owned));
    assert_eq!(old.heartbeat(&mut client), Err(FencedInstanceId));
}

#[test]
fn a_group_changes_its_protocol_when_it_is_empty_and_keeps_its_offsets() {
    let (_node, mut client, topic) = setup(1);
    let mut a = Member::new("a", &topic);
    a.wait_for_partitions(&mut client, 1);
    assert_eq!(commit(&mut client, &a, a.epoch), None);
    let refused = join_classic(&mut client, a.group());
    assert_eq!(refused.error_code.err(), Some(InconsistentGroupProtocol));
    a.send(&mut client, &a.request().with_member_epoch(-1)).unwrap();

    let classic = join_classic(&mut client, a.group());

    assert_eq!(classic.error_code.err(), None);
    let mut b = Member::new("b", &topic);
    assert_eq!(b.heartbeat(&mut client), Err(GroupIdNotFound));
    let leave = LeaveGroupRequest::default().with_group_id(a.group());
    assert_eq!(client.call(2, &leave.with_member_id(classic.member_id)).error_code.err(), None);
    b.wait_for_partitions(&mut client, 1);
    assert_eq!(fetch(&mut client, &b, b.epoch), Ok(7));
}

#[test]
fn librdkafka_consumers_share_a_topic_and_resume_from_each_others_commits() {
    let (node, mut client, topic) = setup(2);
    let consumer = |subscription: &str| {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", node.address().to_string())
            .set("group.id", &topic.name)
            .set("group.protocol", "consumer")
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest")
            .create()
            .unwrap();
        consumer.subscribe(&[subscription]).unwrap();
        consumer
    };
    let poll = |consumer: &BaseConsumer| {
        let message = consumer.poll(Duration::from_millis(20))?.unwrap();
        Some(String::from_utf8(message.payload().unwrap().to_vec()).unwrap())
    };
    let mut produce = |value: &str| {
        for partition in 0..2 {
            client.produce(&topic, partition, &Batch::of([value])).unwrap();
        }
    };
    produce("old");
    let first = consumer(&topic.name);
    assert_eq!([(); 2].map(|()| wait_for("a record", || poll(&first))), ["old", "old"]);
    first.commit_consumer_state(CommitMode::Sync).unwrap();

    let second = consumer(&format!("^{}.*", topic.name));

    let both = [&first, &second];
    wait_until("a partition each", || {
        assert_eq!(both.map(poll), [None, None]);
        both.map(|consumer| consumer.assignment().unwrap().count()) == [1, 1]
    });
    produce("new");
    assert_eq!(both.map(|consumer| wait_for("a record", || poll(consumer))), ["new", "new"]);
}

//! The classic group protocol, in raw requests.

use std::thread;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use crate::support::groups::{SUBSCRIPTION, heartbeat, join, sync};
use crate::support::{Connection, Node, wait_until};

fn leave(group: &GroupId, member: &JoinGroupResponse, version: i16) -> LeaveGroupRequest {
    let (request, id) = (LeaveGroupRequest::default(), member.member_id.clone());
    match version {
        ..3 => request.with_member_id(id),
        _ => request.with_members(vec![MemberIdentity::default().with_member_id(id)]),
    }
    .with_group_id(group.clone())
}

/// Each API is used in `version`, or in its newest one.
fn live_and_leave(mut client: Connection, version: i16) {
    let group = client.new_group();
    let member = client.join(version, join(&group));
    assert_eq!((member.error_code.err(), member.generation_id), (None, 1));
    assert_eq!(
        (&member.leader, member.protocol_name.as_deref()),
        (&member.member_id, Some("range"))
    );
    assert_eq!(member.members[0].metadata, SUBSCRIPTION);

    let assignment = Bytes::from(vec![version as u8; 300_000]);
    let synced = client.call(version.min(5), &sync(&group, &member, assignment.clone()));
    assert!(synced.error_code == 0 && synced.assignment == assignment);
    assert_eq!(client.call(version.min(4), &heartbeat(&group, &member)).error_code, 0);

    let described = client.describe_group(version.min(6), &group);
    assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", "range"));
    assert_eq!(described.authorized_operations, if version < 3 { i32::MIN } else { 3400 });
    let only = &described.members[0];
    assert_eq!((&*only.client_id, &*only.client_host), ("test", "/127.0.0.1"));
    assert!(only.member_assignment == assignment);
    let listed = client.call(version.min(5), &ListGroupsRequest::default()).groups;
    assert_eq!(&*listed.iter().find(|it| it.group_id == group).unwrap().protocol_type, "consumer");

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    let delete =
        |client: &mut Connection| client.call(version.min(2), &delete).results[0].error_code;
    assert_eq!(delete(&mut client).err(), Some(NonEmptyGroup));
    assert_eq!(client.call(version.min(5), &leave(&group, &member, version)).error_code, 0);
    assert_eq!(&*client.describe_group(5, &group).group_state, "Empty");
    assert_eq!(delete(&mut client).err(), None);
    assert_eq!(delete(&mut client).err(), Some(GroupIdNotFound));
}

#[test]
fn a_group_lives_and_is_deleted_in_every_version() {
    let node = Node::start();

    thread::scope(|scope| {
        for version in 0..=9 {
            let client = node.connect();
            scope.spawn(move || live_and_leave(client, version));
        }
    });
}

#[test]
fn a_newcomer_waits_until_the_members_have_joined_again() {
    let node = Node::start();
    let (mut first, mut second) = (node.connect(), node.connect());
    let group = first.new_group();
    let old = first.join_alone(&group);

    let joining = second.send(3, &join(&group));
    wait_until("the round to start", || {
        first.call(4, &heartbeat(&group, &old)).error_code.err() == Some(RebalanceInProgress)
    });
    let states = vec!["preparingrebalance".into()];
    let listed = first.call(5, &ListGroupsRequest::default().with_states_filter(states)).groups;
    assert_eq!(&*listed.iter().find(|it| it.group_id == group).unwrap().group_type, "classic");
    let leader = first.call(9, &join(&group).with_member_id(old.member_id.clone()));
    let follower = second.receive(joining);

    assert_eq!((leader.generation_id, leader.members.len(), follower.members.len()), (2, 2, 0));
    assert_eq!(first.call(4, &heartbeat(&group, &old)).error_code.err(), Some(IllegalGeneration));
    let syncing = second.send(3, &sync(&group, &follower, "ignored".into()));
    assert_eq!(first.call(5, &sync(&group, &leader, "all".into())).assignment, "all");
    assert_eq!(second.receive(syncing).assignment, "");
}

#[test]
fn a_static_member_returns_without_a_round_and_fences_its_old_process() {
    let node = Node::start();
    let mut client = node.connect();
    let group = client.new_group();
    let request = join(&group).with_group_instance_id(Some("one".into()));
    let old = client.call(9, &request);
    client.call(5, &sync(&group, &old, "kept".into()));

    let new = client.call(9, &request);

    assert_eq!((new.generation_id, new.skip_assignment, &new.leader), (1, true, &new.member_id));
    assert_eq!(client.call(5, &sync(&group, &new, "ignored".into())).assignment, "kept");
    let stale = heartbeat(&group, &old).with_group_instance_id(Some("one".into()));
    assert_eq!(client.call(4, &stale).error_code.err(), Some(FencedInstanceId));
}

#[test]
fn wrong_requests_get_kafkas_codes() {
    let node = Node::start();
    let mut client = node.connect();
    let group = client.new_group();
    let stranger = JoinGroupResponse::default()
        .with_member_id("stranger".into())
        .with_protocol_name(Some("range".into()));

    for (request, error) in [
        (join(&GroupId::default()), InvalidGroupId),
        (join(&group).with_session_timeout_ms(5_999), InvalidSessionTimeout),
        (join(&group).with_session_timeout_ms(1_800_001), InvalidSessionTimeout),
        (join(&group).with_member_id("stranger".into()), UnknownMemberId),
    ] {
        assert_eq!(client.call(9, &request).error_code.err(), Some(error));
    }
    let unknown = UnknownMemberId.code();
    assert_eq!(client.call(4, &heartbeat(&group, &stranger)).error_code, unknown);
    assert_eq!(client.call(5, &sync(&group, &stranger, Bytes::new())).error_code, unknown);
    assert_eq!(client.call(2, &leave(&group, &stranger, 2)).error_code, unknown);
    let left = client.call(5, &leave(&group, &stranger, 5));
    assert_eq!((left.error_code, left.members[0].error_code), (0, unknown));
    let described = client.describe_group(5, &group);
    assert_eq!((described.error_code, &*described.group_state), (0, "Dead"));
    assert_eq!(client.describe_group(6, &group).error_code.err(), Some(GroupIdNotFound));
    let empty_handed = join(&group).with_protocols(Vec::new());
    assert_eq!(client.call(9, &empty_handed).error_code.err(), Some(InconsistentGroupProtocol));
}

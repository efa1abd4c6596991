//! Past each limit in `docs/reference/limits.md` comes a refusal, and a log line with the remedy.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{ApiVersionsRequest, DeleteGroupsRequest, GroupId};
use socket2::{Domain, Socket, Type};

use crate::support::consumer_group::Member;
use crate::support::requests::{self, CREATE_TOPICS, FETCH, METADATA, PRODUCE, text};
use crate::support::{
    Batch, Broker, Codec, Connection, Record, Serve, groups, wait_for, wait_until,
};

const MEMORY_MIB: u64 = 64;

fn serve(settings: &[&str]) -> Serve {
    let serve =
        Serve::new().args(&["--memory", "64MiB", "--set", "group.initial.rebalance.delay.ms=0"]);
    settings.iter().fold(serve, |serve, setting| serve.args(&["--set", setting]))
}

/// The log is rate-limited, so this repeats `refused` until its line is there.
#[track_caller]
fn assert_refused(broker: &Broker, logged: &str, mut refused: impl FnMut() -> bool) {
    wait_until(logged, || {
        assert!(refused(), "it was not refused");
        broker.process.stderr().contains(logged)
    });
    broker.assert_peak_fits(MEMORY_MIB);
}

fn is_served(client: &mut Connection) -> bool {
    client.try_call(0, &ApiVersionsRequest::default()).is_some()
}

fn served(broker: &Broker) -> Connection {
    wait_for("a place", || {
        let mut client = broker.connect();
        is_served(&mut client).then_some(client)
    })
}

fn connect_from(broker: &Broker, source: [u8; 4]) -> Connection {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(IpAddr::from(source), 0).into()).unwrap();
    socket.connect(&broker.listeners[0].into()).unwrap();
    Connection::over(socket.into())
}

#[test]
fn a_request_that_is_too_large_or_has_too_long_an_array_closes_its_connection() {
    let broker = serve(&["socket.request.max.bytes=1MiB"]).start();
    let topic = broker.connect().create_topic(1);
    let large = requests::produce(&topic, [(0, Batch::filler(1 << 20).encode())]);
    let long = requests::metadata(&[""].repeat(131_073));

    assert_refused(&broker, "raise socket.request.max.bytes", || {
        broker.connect().try_call(PRODUCE, &large).is_none()
    });
    assert_refused(&broker, "over the limit of 131072 elements", || {
        broker.connect().try_call(4, &long).is_none()
    });

    assert_eq!(broker.connect().end_offset(&topic, 0), 0);
}

#[test]
fn a_batch_to_compact_may_expand_as_far_as_memory_or_its_topic_allows() {
    let broker = serve(&[]).start();
    let (mut client, compact) = (broker.connect(), ("cleanup.policy", "compact"));
    let usual = client.create_topic_with(1, &[compact]);
    let roomy = client.create_topic_with(1, &[compact, ("max.message.bytes", "7000000")]);
    let record = Record { key: Some("k".into()), ..Record::new(vec![0; 6_000_000]) };
    let batch = Batch::new(&[record]).compressed(Codec::Zstd);

    assert_refused(&broker, "raise max.message.bytes or --memory", || {
        client.produce(&usual, 0, &batch) == Err(MessageTooLarge)
    });

    assert_eq!(client.produce(&roomy, 0, &batch), Ok(0));
}

#[test]
fn connections_beyond_the_limit_are_closed_until_one_leaves() {
    let broker = serve(&["max.connections=3"]).start();
    let mut clients: Vec<_> = (0..3).map(|_| served(&broker)).collect();

    assert_refused(&broker, "3 connections are open; raise max.connections", || {
        broker.connect().closes_without_reply()
    });

    clients.pop();
    clients.push(served(&broker));
    assert!(clients.iter_mut().all(is_served));
}

#[test]
fn memory_bounds_the_connections() {
    crate::support::pressure::raise_open_file_limit();
    let broker = serve(&[]).start();
    let _clients: Vec<_> = (0..2048).map(|_| served(&broker)).collect();

    assert_refused(&broker, "2048 connections are open; raise --memory", || {
        broker.connect().closes_without_reply()
    });
}

#[test]
fn each_address_has_its_own_limit() {
    let broker =
        serve(&["max.connections.per.ip=1", "max.connections.per.ip.overrides=127.0.0.2:2"])
            .start();
    let mut clients = [1, 2, 2, 3].map(|host| connect_from(&broker, [127, 0, 0, host]));
    assert!(clients.iter_mut().all(is_served));

    for (host, logged) in [(1, "raise max.connections.per.ip\n"), (2, "per.ip.overrides")] {
        assert_refused(&broker, logged, || {
            connect_from(&broker, [127, 0, 0, host]).closes_without_reply()
        });
    }

    drop(clients);
    served(&broker);
}

#[test]
fn without_descriptors_clients_are_closed_and_the_listener_lives() {
    let broker = serve(&[]).start();
    let mut early = served(&broker);
    let limit_to = |descriptors: usize| {
        let arguments =
            [format!("--pid={}", broker.process.pid()), format!("--nofile={descriptors}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    limit_to(broker.process.descriptors() + 5);

    let clients: Vec<_> = (0..50).map(|_| broker.connect()).collect();

    assert_refused(&broker, "raise `ulimit -n`", || broker.connect().closes_without_reply());
    assert!(is_served(&mut early));
    drop(clients);
    served(&broker);
}

#[test]
fn idle_and_half_sent_connections_are_closed() {
    let broker = serve(&["connections.max.idle.ms=300"]).start();
    let request = requests::metadata(&["topic"].repeat(20_000));
    let (frame, _) = broker.connect().frame(METADATA, &request);

    assert!(broker.connect().closes_without_reply());
    for sent in [3, 100, 10_000, 100_000] {
        assert_refused(&broker, "longer than connections.max.idle.ms", || {
            broker.send_and_stall(&frame[..sent]).closes_without_reply()
        });
    }
}

#[test]
fn memory_bounds_the_partitions() {
    let broker = serve(&[]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(16_000);
    let mut create = |partitions| {
        let request = requests::create_topics([requests::new_topic("more", partitions, &[])]);
        client.call(CREATE_TOPICS, &request).topics[0].error_code.err()
    };

    assert_refused(&broker, "allows 16384 and 384 are left", || {
        create(385) == Some(InvalidPartitions)
    });

    assert_eq!(create(384), None);
    let grown = broker.run(&format!("topic alter {} --partitions 16001", topic.name));
    assert!(String::from_utf8_lossy(&grown.stderr).contains("raise --memory"), "{grown:?}");
}

#[test]
fn a_fetch_with_no_capacity_for_a_session_is_served_without_one() {
    let broker = serve(&["max.incremental.fetch.session.cache.slots=3"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(10_000);
    let mut opens_session = |partitions: i32| {
        let request = requests::fetch(&topic, (0..partitions).map(|index| (index, 0)));
        let response = client.call(FETCH, &request.with_session_epoch(0));
        assert_eq!(response.responses[0].partitions.len(), partitions as usize);
        response.session_id != 0
    };

    // The second has a slot and no memory, and the last has memory and no slot.
    assert_eq!([10_000, 10_000, 1, 1].map(&mut opens_session), [true, false, true, true]);
    assert_refused(&broker, "no capacity for a fetch session", || !opens_session(1));
}

fn group(number: usize) -> GroupId {
    GroupId(text(&format!("group {number}")))
}

#[test]
fn groups_and_offsets_stop_at_their_memory_and_those_that_exist_go_on() {
    let mut broker = serve(&[]).start();
    let mut client = broker.connect();
    let (topic, note) = (client.create_topic(100), "n".repeat(4000));
    client.new_group();
    let commit = |client: &mut Connection, number, offset| -> Option<ResponseError> {
        let offsets: Vec<_> = (0..100).map(|index| (index, offset, &*note)).collect();
        client.commit(8, &groups::commit(&group(number), &topic, &offsets))[&99]
    };

    let full = (0..100).find(|number| commit(&mut client, *number, 1).is_some()).unwrap();

    assert_eq!(full, 11, "three quarters of a tenth of the memory, in groups of 420 KB");
    for restart in [false, true] {
        if restart {
            broker.restart();
            client = broker.connect();
            (0..=full).for_each(|number| assert!(!client.committed(&group(number)).is_empty()));
        }
        assert_refused(&broker, "no capacity for offsets of group \"group 11\"", || {
            commit(&mut client, full, 1) == Some(InvalidCommitOffsetSize)
        });
        assert_eq!(commit(&mut client, 0, 2), None);
    }
    let long = GroupId(text(&"g".repeat(5000)));
    assert_refused(&broker, "no capacity for the new group", || {
        client.join(9, groups::join(&long)).error_code.err() == Some(PolicyViolation)
    });
    client.join_alone(&group(1));
    client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![group(0)]));
    assert_eq!(commit(&mut client, full, 1), None);
}

#[test]
fn members_and_assignments_stop_at_the_groups_memory() {
    let broker = serve(&["corelog.groups.max.bytes=1MiB"]).start();
    let mut client = broker.connect();
    let (topic, large) = (client.create_topic(1), Bytes::from(vec![0; 1 << 20]));
    let group = client.new_group();
    let mut join = groups::join(&group);
    join.protocols[0].metadata = large.clone();
    let member = Member::new("a", &topic);
    let names = (0..20_000).map(|number| text(&format!("topic-{number}")).into());
    let beat = member.request().with_subscribed_topic_names(Some(names.collect()));

    assert_refused(&broker, "no capacity for a member", || {
        client.join(9, join.clone()).error_code.err() == Some(GroupMaxSizeReached)
    });
    assert_eq!(member.send(&mut client, &beat).err(), Some(GroupMaxSizeReached));
    let mut join = groups::join(&group);
    assert_refused(&broker, "no capacity for the assignment", || {
        let leader = client.join(9, join.clone());
        join.member_id = leader.member_id.clone();
        let synced = client.call(5, &groups::sync(&group, &leader, large.clone()));
        synced.error_code.err() == Some(UnknownServerError)
    });

    Member::new("a", &topic).wait_for_partitions(&mut client, 1);
}

#[test]
fn a_group_may_be_larger_than_a_segment_of_its_topic() {
    let mut broker = Serve::new()
        .args(&["--set", "offsets.topic.segment.bytes=1MiB"])
        .args(&["--set", "group.initial.rebalance.delay.ms=0"])
        .start();
    let mut client = broker.connect();
    let (group, assignment) = (client.new_group(), Bytes::from(vec![7; 2 << 20]));
    let leader = client.join(9, groups::join(&group));

    assert_eq!(client.call(5, &groups::sync(&group, &leader, assignment.clone())).error_code, 0);

    broker.kill_and_restart();
    assert!(broker.connect().describe_group(5, &group).members[0].member_assignment == assignment);
}

#[test]
fn a_partition_forgets_none_of_many_producers() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let (topic, batch) = (client.create_topic(1), Batch::of(["a"]));
    let first_of = |id| batch.clone().sequenced(id, 0, 0);

    for ids in Vec::from_iter(0..=65_536).chunks(4096) {
        let request = requests::produce(&topic, ids.iter().map(|id| (0, first_of(*id).encode())));
        let answers = client.call(PRODUCE, &request).responses.remove(0).partition_responses;
        assert!(answers.iter().all(|answer| answer.error_code == 0));
    }

    assert_eq!(client.produce(&topic, 0, &first_of(65_000)), Ok(65_000));
    assert_eq!(client.produce(&topic, 0, &first_of(0)), Ok(0));
    broker.assert_peak_fits(256);
}

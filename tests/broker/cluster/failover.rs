//! Nodes that die, lose their data or stop in turn, and what is left for clients.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use futures_lite::future::block_on;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::groups::commit;
use crate::support::requests::text;
use crate::support::{Batch, Cluster, Connection, SetOnDrop, Topic, wait_for, wait_until};

/// The group's coordinator, once it has loaded.
fn coordinator(cluster: &Cluster, via: i32, group: &GroupId) -> (i32, Connection) {
    wait_for("the coordinator", || {
        let found = cluster
            .node(via)
            .connect()
            .call(3, &FindCoordinatorRequest::default().with_key(group.0.clone()));
        let node = cluster.node((found.error_code == 0).then_some(found.node_id.0)?);
        std::net::TcpStream::connect(node.listeners[0]).ok()?;
        let (mut client, fetch) =
            (node.connect(), OffsetFetchRequest::default().with_group_id(group.clone()));
        (client.call(7, &fetch).error_code == 0).then_some((found.node_id.0, client))
    })
}

pub fn committed(cluster: &Cluster, via: i32, group: &GroupId) -> Vec<(i32, i64)> {
    coordinator(cluster, via, group).1.committed(group)
}

fn numbers(range: std::ops::Range<i32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn fill(cluster: &Cluster, via: i32, topic: &Topic, producer: i64, range: std::ops::Range<i32>) {
    for number in range {
        let batch = Batch::of([number.to_string()]).sequenced(producer, 0, number);
        assert_eq!(cluster.produce(via, topic, 0, &batch), i64::from(number));
    }
}

#[test]
fn a_batch_that_reaches_a_new_leader_before_the_one_ahead_of_it_is_retriable() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let producer = cluster.node(1).connect().new_producer_id();
    fill(&cluster, 1, &topic, producer, 0..2);
    let old = cluster.leader(1, &topic, 0).0;
    let other = old % 3 + 1;
    cluster.node_mut(old).stop();
    let batch = |number: i32| Batch::of([number.to_string()]).sequenced(producer, 0, number);
    // A retry is answered only once the new leader leads.
    assert_eq!(cluster.produce(other, &topic, 0, &batch(1)), 1);
    let mut leader = cluster.leader(other, &topic, 0).1;

    assert_eq!(leader.produce(&topic, 0, &batch(3)), Err(NotLeaderOrFollower));
    fill(&cluster, other, &topic, producer, 2..4);
    assert_eq!(leader.produce(&topic, 0, &batch(5)), Err(OutOfOrderSequenceNumber));
    assert_eq!(cluster.read_values(other, &topic, 0), numbers(0..4));
}

#[test]
fn records_offsets_producers_and_trims_outlive_each_node_in_turn() {
    let mut cluster = Cluster::start(
        3,
        &[
            "--set",
            "offsets.topic.num.partitions=1",
            "--set",
            "leader.imbalance.check.interval.seconds=1",
        ],
    );
    let (topic, trimmed, group) =
        (cluster.create_topic(1, 1, &[]), cluster.create_topic(1, 1, &[]), GroupId(text("g")));
    let producer = cluster.node(1).connect().new_producer_id();
    let preferred = cluster.leader(1, &topic, 0).0;
    cluster.produce(1, &trimmed, 0, &Batch::of(["a", "b", "c", "d"]));

    for victim in 1..=3 {
        let (other, end) = (victim % 3 + 1, 10 * victim);
        fill(&cluster, other, &topic, producer, end - 10..end);
        let request = commit(&group, &topic, &[(0, end.into(), "")]);
        wait_until("the commit", || {
            coordinator(&cluster, other, &group).1.commit(8, &request)[&0].is_none()
        });
        wait_until("the trim", || {
            cluster.leader(other, &trimmed, 0).1.trim(&trimmed, 0, victim.into()).is_ok()
        });

        cluster.node_mut(victim).kill();

        fill(&cluster, other, &topic, producer, end - 2..end);
        assert_eq!(cluster.read_values(other, &topic, 0), numbers(0..end));
        assert_eq!(committed(&cluster, other, &group), [(0, i64::from(end))]);
        assert_eq!(
            cluster.leader(other, &trimmed, 0).1.start_offset(&trimmed, 0),
            i64::from(victim)
        );
        cluster.revive(victim);
    }
    cluster.wait_for_partition(1, &topic, 0, |it| it.leader_id.0 == preferred);
}

#[test]
fn the_third_copy_has_everything_when_two_of_five_nodes_are_destroyed() {
    let mut cluster = Cluster::start(5, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let producer = cluster.node(1).connect().new_producer_id();
    fill(&cluster, 1, &topic, producer, 0..50);
    let holders =
        cluster.wait_for_partition(1, &topic, 0, |it| it.isr_nodes.len() == 3).replica_nodes;
    let [first, second, third] = [0, 1, 2].map(|place| holders[place].0);

    cluster.destroy(first);
    cluster.destroy(second);

    assert_eq!(cluster.read_values(third, &topic, 0), numbers(0..50));
    cluster.wait_for_partition(third, &topic, 0, |it| it.isr_nodes.len() == 1);
    let refused = cluster.leader(third, &topic, 0).1.produce(&topic, 0, &Batch::of(["x"]));
    assert_eq!(refused, Err(NotEnoughReplicas));

    cluster.revive(first);
    cluster.revive(second);
    cluster.destroy(third);
    fill(&cluster, first, &topic, producer, 49..60);
    assert_eq!(cluster.read_values(first, &topic, 0), numbers(0..60));
}

#[test]
fn a_node_from_a_backup_catches_up_and_a_lone_survivor_acknowledges_nothing() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let producer = cluster.node(1).connect().new_producer_id();
    fill(&cluster, 1, &topic, producer, 0..5);
    let (data, backup) = (cluster.node(1).serve.path("data"), cluster.node(1).serve.path("backup"));
    cluster.node_mut(1).stop();
    assert!(Command::new("cp").arg("-a").args([&data, &backup]).status().unwrap().success());
    cluster.revive(1);
    fill(&cluster, 1, &topic, producer, 5..10);

    cluster.destroy(1);
    std::fs::rename(backup, data).unwrap();
    cluster.revive(1);

    assert_eq!(cluster.read_values(1, &topic, 0), numbers(0..10));
    let (leader, mut client) = cluster.leader(1, &topic, 0);
    (1..=3).filter(|id| *id != leader).for_each(|id| cluster.node_mut(id).kill());
    let refused = client.produce(&topic, 0, &Batch::of(["x"]));
    assert!(matches!(refused, Err(NotLeaderOrFollower | RequestTimedOut)), "{refused:?}");
    assert_eq!(client.read_values(&topic, 0), numbers(0..10));
    wait_until("it not to be ready", || cluster.node(leader).get("/ready").0 == 503);
}

#[test]
fn a_rolling_restart_fails_no_request_of_an_idempotent_client() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 3, &[]);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap()).set("enable.idempotence", "true");
    let (producer, done) = (config.create::<FutureProducer>().unwrap(), AtomicBool::new(false));
    let send = |number: i32| {
        let value = number.to_string();
        block_on(
            producer
                .send_result(
                    FutureRecord::<(), _>::to(&topic.name).partition(number % 3).payload(&value),
                )
                .unwrap(),
        )
    };

    let sent = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            (0..)
                .take_while(|_| !done.load(Relaxed))
                .inspect(|number| _ = send(*number).unwrap().unwrap())
                .count()
        });
        let stop = SetOnDrop(&done);
        for id in 1..=3 {
            cluster.node_mut(id).stop();
            cluster.revive(id);
        }
        drop(stop);
        sender.join().unwrap() as i32
    });

    for index in 0..3 {
        let expected: Vec<_> = (index..sent).step_by(3).map(|number| number.to_string()).collect();
        assert_eq!(cluster.read_values(1, &topic, index), expected);
    }
}

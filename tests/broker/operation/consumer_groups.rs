//! Broker-side assignment across restarts, and under its settings.

use kafka_protocol::ResponseError::*;

use crate::support::consumer_group::Member;
use crate::support::{Broker, Serve};

#[test]
fn a_kill_in_the_middle_of_a_rebalance_fences_nobody() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(4);
    let (mut a, mut b) = (Member::new("a", &topic), Member::new("b", &topic));
    a.wait_for_partitions(&mut client, 4);
    b.wait_for_partitions(&mut client, 0);
    a.wait_for_partitions(&mut client, 2);

    broker.kill_and_restart();

    let mut client = broker.connect();
    b.heartbeat(&mut client).unwrap();
    assert!(b.owned.is_empty());
    a.heartbeat(&mut client).unwrap();
    b.heartbeat(&mut client).unwrap();
    assert_eq!((a.epoch, a.owned, b.epoch, b.owned), (2, vec![0, 1], 2, vec![2, 3]));
}

#[test]
fn the_settings_give_the_heartbeat_interval_the_session_and_the_size() {
    let broker = Serve::new()
        .args(&["--set", "group.consumer.heartbeat.interval.ms=100"])
        .args(&["--set", "group.consumer.session.timeout.ms=3000"])
        .args(&["--set", "group.consumer.max.size=2"])
        .start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    let [mut silent, mut b, mut c] = ["silent", "b", "c"].map(|id| Member::new(id, &topic));
    silent.wait_for_partitions(&mut client, 2);

    assert_eq!(b.send(&mut client, &b.request()).unwrap().heartbeat_interval_ms, 100);
    assert_eq!(c.heartbeat(&mut client), Err(GroupMaxSizeReached));

    b.wait_for_partitions(&mut client, 2);
    assert_eq!(silent.heartbeat(&mut client), Err(UnknownMemberId));
}

//! Groups and their offsets outlive kills, moves between shards and failed writes.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;

use kafka_protocol::ResponseError::NotCoordinator;
use kafka_protocol::error::ParseResponseErrorCode;

use crate::support::groups::{commit, heartbeat, join, sync};
use crate::support::{Broker, Serve, SetOnDrop, Topic, wait_until};

const SHARDS: usize = 3;

/// A broker whose groups are all in one partition, with the smallest segments.
fn start(more: &[&str]) -> Broker {
    let settings = [
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1MiB",
        "group.initial.rebalance.delay.ms=0",
    ];
    let args: Vec<_> = settings.iter().chain(more).flat_map(|setting| ["--set", setting]).collect();
    Serve::monitored(SHARDS).args(&args).start()
}

fn move_to(broker: &Broker, shard: usize) {
    broker.stdout_of(&format!("placement move __consumer_offsets 0 --shard {shard}"));
}

#[test]
fn a_group_goes_on_after_a_kill_without_a_round() {
    let mut broker = start(&[]);
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    client.commit(9, &commit(&group, &topic, &[(0, 5, "")]));
    let member = client.join_alone(&group);

    broker.kill_and_restart();

    let mut client = broker.connect();
    assert_eq!(client.call(4, &heartbeat(&group, &member)).error_code.err(), None);
    assert_eq!(client.call(5, &sync(&group, &member, "ignored".into())).assignment, "all");
    assert_eq!(client.committed(&group), [(0, 5)]);
}

#[test]
fn a_compacted_log_loads_the_latest_offsets() {
    let mut broker = start(&["log.cleaner.backoff.ms=10"]);
    let mut client = broker.connect();
    let (topic, quiet, busy) = (client.create_topic(20), client.new_group(), client.new_group());
    client.commit(9, &commit(&quiet, &topic, &[(0, 5, "")]));
    let metadata = "x".repeat(4000);
    for offset in 0..=60 {
        let offsets: Vec<_> = (0..20).map(|partition| (partition, offset, &*metadata)).collect();
        client.commit(9, &commit(&busy, &topic, &offsets));
    }
    let directory = broker.serve.data_dirs[0].join("__consumer_offsets-0");
    wait_until("compaction", || {
        let files = fs::read_dir(&directory).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>() < 3 << 20
    });

    broker.kill_and_restart();

    assert_eq!(broker.connect().committed(&quiet), [(0, 5)]);
    assert_eq!(broker.connect().committed(&busy), Vec::from_iter((0..20).map(|index| (index, 60))));
}

#[test]
fn commits_see_no_error_and_no_loss_while_their_coordinator_moves() {
    let mut broker = start(&[]);
    let mut client = broker.connect();
    let (topic, group, idle) = (client.create_topic(1), client.new_group(), client.new_group());
    let member = client.join_alone(&idle);
    let (done, latest) = (AtomicBool::new(false), AtomicI64::new(0));

    thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        scope.spawn(|| {
            for offset in (1..).take_while(|_| !done.load(SeqCst)) {
                assert_eq!(client.commit(9, &commit(&group, &topic, &[(0, offset, "")]))[&0], None);
                assert_eq!(client.committed(&group), [(0, offset)]);
                latest.store(offset, SeqCst);
            }
        });
        for turn in 0..20 {
            let before = latest.load(SeqCst);
            move_to(&broker, turn % SHARDS);
            wait_until("another commit", || latest.load(SeqCst) > before);
        }
    });

    assert_eq!(client.call(4, &heartbeat(&idle, &member)).error_code.err(), None);
    broker.kill_and_restart();
    assert_eq!(broker.connect().committed(&group), [(0, latest.load(SeqCst))]);
}

#[test]
fn a_waiting_join_holds_no_move_up_and_is_told_to_try_again() {
    let mut broker = start(&[]);
    let (mut client, mut newcomer) = (broker.connect(), broker.connect());
    let (topic, group, other) = (client.create_topic(1), client.new_group(), client.new_group());
    move_to(&broker, 0);
    client.join_alone(&group);
    let joining = newcomer.send(3, &join(&group));
    wait_until("the round to start", || client.describe_group(5, &group).members.len() == 2);

    move_to(&broker, 1);
    move_to(&broker, 0);

    assert_eq!(client.commit(9, &commit(&other, &topic, &[(0, 5, "")]))[&0], None);
    assert_eq!(newcomer.receive(joining).error_code.err(), Some(NotCoordinator));
    broker.kill_and_restart();
    assert_eq!(broker.connect().committed(&other), [(0, 5)]);
}

#[test]
fn offsets_expire_after_a_restart_that_no_group_has_asked_about() {
    let mut broker = start(&["offsets.retention.check.interval.ms=10"]);
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    client.commit(2, &commit(&group, &topic, &[(0, 5, "")]).with_retention_time_ms(1500));

    broker.kill_and_restart();

    let mut client = broker.connect();
    let name = "__consumer_offsets";
    let log = Topic { name: name.into(), id: client.describe(name).topic_id };
    wait_until("the tombstone", || client.end_offset(&log, 0) == 2);
    assert_eq!(client.committed(&group), []);
}

#[test]
fn a_commit_whose_write_fails_is_refused_and_never_seen() {
    let broker = start(&[]);
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(200), client.new_group());
    // A large batch goes straight to its segment, whose directory cannot be made.
    fs::write(broker.serve.data_dirs[0].join("__consumer_offsets-0"), "").unwrap();
    client.commit(9, &commit(&group, &topic, &[(0, 5, "")]));
    let metadata = "x".repeat(4000);
    let offsets: Vec<_> = (0..200).map(|partition| (partition, 6, &*metadata)).collect();

    assert_eq!(client.commit(9, &commit(&group, &topic, &offsets))[&0], Some(NotCoordinator));

    wait_until("the group to be loaded again", || client.describe_group(5, &group).error_code == 0);
    assert_eq!(client.committed(&group), [(0, 5)]);
}

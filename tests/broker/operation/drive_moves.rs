//! Moving partitions between the drives of a running broker, and giving up a drive.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::DescribeLogDirsRequest;

use super::backup::back_up;
use super::drives::{assert_intact, filled_topic, partitions_in, two_drives};
use crate::support::admin::{self, BROKER, DELETE, SET};
use crate::support::{Batch, Broker, Cluster, Serve, SetOnDrop, Topic, corelog, wait_until};

const RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

fn dir(broker: &Broker, name: &str) -> String {
    broker.serve.path(name).display().to_string()
}

fn ask(broker: &Broker, topic: &Topic, partition: i32, dir: &str) -> Option<ResponseError> {
    let answer = broker.connect().call(2, &admin::move_to_dir(topic, partition, dir));
    answer.results[0].partitions[0].error_code.err()
}

/// The name of each directory with a copy of partition 0, and whether that is a future one.
fn copies(broker: &Broker, topic: &Topic) -> Vec<(String, bool)> {
    let all = DescribeLogDirsRequest::default().with_topics(None);
    let mut copies = Vec::new();
    for dir in broker.connect().call(4, &all).results {
        let name = Path::new(&*dir.log_dir).file_name().unwrap().to_str().unwrap();
        let topics = dir.topics.iter().filter(|it| it.name == topic.wire_name());
        let first = topics.flat_map(|it| &it.partitions).filter(|it| it.partition_index == 0);
        copies.extend(first.map(|it| (name.to_owned(), it.is_future_key)));
    }
    copies.sort_by_key(|(_, is_future)| *is_future);
    copies
}

/// The directory that has the partition, and the other one.
fn sides(broker: &Broker, topic: &Topic) -> (&'static str, &'static str) {
    if copies(broker, topic)[0].0 == "first" { ("first", "second") } else { ("second", "first") }
}

fn wait_for_move(broker: &Broker, topic: &Topic, to: &str) {
    wait_until("the move", || copies(broker, topic) == [(to.to_owned(), false)]);
}

fn assert_verified(broker: &mut Broker) {
    broker.stop();
    let verified = corelog().arg("verify").args(&broker.serve.data_dirs).output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
}

fn drain(broker: &Broker, name: &str) {
    broker.stdout_of(&format!("placement drain {}", dir(broker, name)));
    wait_until("the drive to be empty", || {
        let drives = broker.json_of("placement drives");
        let drives = drives.as_array().unwrap();
        drives.iter().all(|it| it["arriving"] == serde_json::json!([]))
            && drives.iter().any(|it| it["cordoned"] == true && it["partitions"] == 0)
    });
}

#[test]
fn a_partition_moves_back_and_forth_while_it_is_written_to() {
    let mut broker = Serve::new().data_dirs(&["first", "second"]).start();
    let topic = broker.connect().create_topic(1);
    let producer = broker.connect().new_producer_id();
    let batch = Batch::of(["once"]).sequenced(producer, 0, 0);
    broker.connect().produce(&topic, 0, &batch).unwrap();

    broker.under_load(&topic, &[0], || {
        for _ in 0..3 {
            let (_, to) = sides(&broker, &topic);
            assert_eq!(ask(&broker, &topic, 0, &dir(&broker, to)), None);
            wait_for_move(&broker, &topic, to);
        }
    });
    let (end, (here, there)) = (broker.connect().end_offset(&topic, 0), sides(&broker, &topic));
    broker.kill_and_restart();

    let mut client = broker.connect();
    assert_eq!(client.produce(&topic, 0, &batch), Ok(0), "a retry is still recognised");
    assert_eq!(client.read_all(&topic, 0).len() as i64, end);
    assert_eq!([here, there].map(|it| partitions_in(&broker.serve.path(it), &topic)), [1, 0]);
    assert_verified(&mut broker);
}

#[test]
fn backups_and_moves_go_on_side_by_side() {
    let broker = Serve::new().data_dirs(&["first", "second"]).start();
    let (topic, done) = (broker.connect().create_topic(1), AtomicBool::new(false));
    let goes_on = || !done.load(Relaxed);

    let (acknowledged, last) = thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        scope.spawn(|| {
            let mut client = broker.connect();
            while goes_on() {
                client.produce(&topic, 0, &Batch::of(["a"])).unwrap();
            }
        });
        scope.spawn(|| {
            while goes_on() {
                let (_, to) = sides(&broker, &topic);
                ask(&broker, &topic, 0, &dir(&broker, to));
                wait_for_move(&broker, &topic, to);
            }
        });
        (0..8).for_each(|_| drop(back_up(&broker)));
        (broker.connect().end_offset(&topic, 0), back_up(&broker))
    });

    assert!(last.start().connect().read_all(&topic, 0).len() as i64 >= acknowledged);
}

#[test]
fn a_move_that_is_cancelled_or_killed_leaves_no_copy() {
    let mut broker = Serve::new().data_dirs(&["first", "second"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    (0..12).for_each(|_| assert!(client.produce(&topic, 0, &Batch::filler(512 << 10)).is_ok()));
    client.edit((BROKER, "1"), &[(RATE, SET, "1")]).unwrap();
    let (from, to) = sides(&broker, &topic);
    let has_copy = |broker: &Broker| partitions_in(&broker.serve.path(to), &topic) == 1;
    let begin = |broker: &Broker| {
        assert_eq!(ask(broker, &topic, 0, &dir(broker, to)), None);
        wait_until("the copy", || has_copy(broker));
        assert_eq!(copies(broker, &topic), [(from.into(), false), (to.into(), true)]);
    };

    begin(&broker);
    assert_eq!(ask(&broker, &topic, 0, &dir(&broker, from)), None);
    wait_until("the copy to go", || !has_copy(&broker));
    begin(&broker);
    broker.kill();
    let verified = corelog().arg("verify").args(&broker.serve.data_dirs).output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
    broker.start_again();
    assert!(!has_copy(&broker));
    begin(&broker);
    broker.connect().edit((BROKER, "1"), &[(RATE, DELETE, "")]).unwrap();

    wait_for_move(&broker, &topic, to);
    assert_eq!(broker.connect().read_all(&topic, 0).len(), 12);
}

#[test]
fn lost_metadata_is_rebuilt_with_the_copies_that_count() {
    let mut broker = Serve::new().data_dirs(&["first", "second"]).start();
    let mut client = broker.connect();
    let (moved, moving) = (client.create_topic(1), client.create_topic(1));
    let mut fill = |topic, count| {
        (0..count)
            .for_each(|_| assert!(client.produce(topic, 0, &Batch::filler(512 << 10)).is_ok()))
    };
    fill(&moved, 2);
    fill(&moving, 12);
    let to = sides(&broker, &moved).1;
    ask(&broker, &moved, 0, &dir(&broker, to));
    wait_for_move(&broker, &moved, to);
    fill(&moved, 2);
    broker.connect().edit((BROKER, "1"), &[(RATE, SET, "1")]).unwrap();
    let to = sides(&broker, &moving).1;
    ask(&broker, &moving, 0, &dir(&broker, to));
    wait_until("the copy", || partitions_in(&broker.serve.path(to), &moving) == 1);
    broker.kill();
    std::fs::write(broker.serve.path("first/metadata"), "damaged").unwrap();

    let repaired =
        corelog().args(["repair", "--yes"]).args(&broker.serve.data_dirs).output().unwrap();

    assert!(repaired.status.success(), "{repaired:?}");
    broker.start_again();
    assert_eq!([&moved, &moving].map(|it| broker.connect().read_all(it, 0).len()), [4, 12]);
    assert_verified(&mut broker);
}

#[test]
fn a_move_to_nowhere_is_refused() {
    let (broker, topic) = two_drives();

    assert_eq!(ask(&broker, &topic, 0, "/elsewhere"), Some(LogDirNotFound));
    assert_eq!(ask(&broker, &topic, 99, &dir(&broker, "first")), Some(UnknownTopicOrPartition));
    let (second, address) = (dir(&broker, "second"), broker.address());
    let twice = ["placement", "drain", &second, "--bootstrap", &format!("{address},{address}")];
    let refusal = corelog().args(twice).output().unwrap().stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("give only its node"));
    let refusal = broker.refusal_of(&format!("placement move {} 0 --drive x", topic.name));
    assert!(refusal.contains(&dir(&broker, "second")), "{refusal}");
}

#[test]
fn a_drained_drive_gets_no_partitions_and_can_be_left_out() {
    let mut broker = Serve::new().data_dirs(&["first", "second", "third"]).start();
    let old = filled_topic(&broker);

    drain(&broker, "second");
    let new = filled_topic(&broker);
    assert_eq!(ask(&broker, &new, 0, &dir(&broker, "second")), Some(InvalidReplicaAssignment));
    broker.kill();
    assert_eq!([&old, &new].map(|it| partitions_in(&broker.serve.path("second"), it)), [0, 0]);
    broker.serve = broker.serve.clone().data_dirs(&["first", "third"]);
    broker.start_again();

    assert_intact(&broker, &old);
    assert_intact(&broker, &new);
    assert_verified(&mut broker);
}

#[test]
fn a_node_gives_up_a_drained_drive_and_keeps_its_only_replicas() {
    let mut cluster = Cluster::plan(1, &[]);
    cluster.launch(cluster.serve(1).data_dirs(&["first", "second"]));
    cluster.wait_until_ready(1);
    let topic = cluster.create_topic(1, 4, &[]);
    (0..4).for_each(|at| assert_eq!(cluster.produce(1, &topic, at, &Batch::of(["kept"])), 0));

    drain(cluster.node(1), "second");
    let node = cluster.node_mut(1);
    node.kill();
    node.serve = node.serve.clone().data_dirs(&["first"]);
    cluster.revive(1);

    (0..4).for_each(|at| assert_eq!(cluster.read_values(1, &topic, at), ["kept"]));
}

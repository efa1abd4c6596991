//! One broker on several data directories.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError::KafkaStorageError;

use super::starting::assert_one_message;
use crate::support::{Batch, Broker, Serve, Topic};

const PARTITIONS: i32 = 8;

/// A broker on two drives, with one record in each partition of a topic.
pub fn two_drives() -> (Broker, Topic) {
    let broker = Serve::new().data_dirs(&["first", "second"]).start();
    let topic = filled_topic(&broker);
    (broker, topic)
}

pub fn filled_topic(broker: &Broker) -> Topic {
    let mut client = broker.connect();
    let topic = client.create_topic(PARTITIONS);
    for partition in 0..PARTITIONS {
        client.produce(&topic, partition, &Batch::of([partition.to_string()])).unwrap();
    }
    topic
}

#[track_caller]
pub fn assert_intact(broker: &Broker, topic: &Topic) {
    let mut client = broker.connect();
    for partition in 0..PARTITIONS {
        assert_eq!(client.read_values(topic, partition), [partition.to_string()]);
    }
}

pub fn partitions_in(dir: &Path, topic: &Topic) -> usize {
    (0..PARTITIONS).filter(|index| dir.join(format!("{}-{index}", topic.name)).is_dir()).count()
}

#[test]
fn partitions_are_spread_evenly() {
    let (mut broker, topic) = two_drives();

    broker.stop();

    let counts = ["first", "second"].map(|dir| partitions_in(&broker.serve.path(dir), &topic));
    assert_eq!(counts, [4, 4]);
}

#[test]
fn drives_are_known_by_their_identity_not_by_their_order_or_path() {
    let (mut broker, topic) = two_drives();
    broker.kill();

    fs::rename(broker.serve.path("first"), broker.serve.path("moved")).unwrap();
    broker.serve = broker.serve.clone().data_dirs(&["second", "moved"]);
    broker.start_again();

    assert_intact(&broker, &topic);
}

#[test]
fn a_drive_can_be_added() {
    let mut broker = Serve::new().data_dirs(&["first"]).start();
    let old = filled_topic(&broker);
    broker.stop();

    broker.serve = broker.serve.clone().data_dirs(&["added", "first"]);
    broker.start_again();
    let new = filled_topic(&broker);
    broker.restart();

    assert_intact(&broker, &old);
    assert_intact(&broker, &new);
    assert!(partitions_in(&broker.serve.path("added"), &new) >= 4);
}

#[test]
fn a_missing_drive_is_named_and_never_taken_for_an_empty_one() {
    let (mut broker, topic) = two_drives();
    broker.kill();
    let aside = broker.serve.path("aside");

    for (missing, other) in [("first", "second"), ("second", "first")] {
        let path = broker.serve.path(missing);
        let named = [path.to_str().unwrap(), "missing"];
        fs::rename(&path, &aside).unwrap();

        // Left off the command line; gone; and an empty mount point.
        assert_one_message(&broker.serve.clone().data_dirs(&[other]).refusal(), &named);
        assert_one_message(&broker.serve.refusal(), &named);
        fs::create_dir_all(&path).unwrap();
        assert_one_message(&broker.serve.refusal(), &named);

        assert!(!path.join("corelog.id").exists(), "{missing} was formatted");
        fs::remove_dir_all(&path).unwrap();
        fs::rename(&aside, &path).unwrap();
    }
    broker.start_again();
    assert_intact(&broker, &topic);
}

#[test]
fn a_drive_of_another_broker_is_refused() {
    let (mut ours, mut theirs) = (Broker::start(), Broker::start());
    ours.stop();
    theirs.stop();
    let foreign = &theirs.serve.data_dirs[0];

    ours.serve.data_dirs.push(foreign.clone());

    assert_one_message(&ours.serve.refusal(), &[foreign.to_str().unwrap()]);
}

#[test]
fn a_broker_can_start_without_a_drive_and_serves_the_other_partitions() {
    let (mut broker, topic) = two_drives();
    broker.kill();
    let (second, aside) = (broker.serve.path("second"), broker.serve.path("aside"));
    fs::rename(&second, &aside).unwrap();

    broker.serve = broker.serve.clone().args(&["--set", "corelog.missing.drives.enable=true"]);
    broker.start_again();

    let mut client = broker.connect();
    let partitions = client.describe(&topic.name).partitions;
    assert_eq!(partitions.iter().filter(|it| it.leader_id.0 == -1).count(), 4);
    for partition in partitions {
        let expected = if partition.leader_id.0 == -1 { KafkaStorageError.code() } else { 0 };
        assert_eq!(client.fetch(&topic, partition.partition_index, 0).error_code, expected);
    }
    let new = filled_topic(&broker);
    broker.stop();
    fs::rename(&aside, &second).unwrap();
    broker.start_again();
    assert_intact(&broker, &topic);
    assert_intact(&broker, &new);
}

#[test]
fn a_broker_with_a_record_of_its_directories_does_not_start_anew_on_an_unmounted_drive() {
    let serve = Serve::new().set(&["corelog.data.dirs.record=in-use"]);
    let mut broker = serve.clone().start();
    broker.stop();
    let (dir, drive) = (&serve.data_dirs[0], serve.path("drive"));
    std::fs::rename(dir, &drive).unwrap();
    std::fs::create_dir(dir).unwrap();

    assert!(serve.refusal().contains("mount its drive"));

    assert_eq!(std::fs::read_dir(dir).unwrap().count(), 0);
    std::fs::rename(drive, dir).unwrap();
    broker.start_again();
}

//! A data directory at its cap, or on a drive with too little free space.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kafka_protocol::ResponseError::*;

use crate::support::admin::SET;
use crate::support::groups::commit;
use crate::support::redis::{REDIS, Redis};
use crate::support::{Batch, Broker, Connection, Serve, Topic, wait_for};

const CAP: u64 = 32 << 20;

fn capped() -> Broker {
    let often = ["--set", "log.retention.check.interval.ms=100"];
    Serve::monitored(2).args(&["--set", "corelog.data.max.bytes=32MiB"]).args(&often).start()
}

/// Produces to partition 0 until it is refused, and returns how many batches were stored.
fn fill(client: &mut Connection, topic: &Topic) -> i64 {
    let batch = Batch::filler(300_000);
    let refusal = (0..1000).find_map(|_| client.produce(topic, 0, &batch).err());
    assert_eq!(refusal, Some(KafkaStorageError));
    client.end_offset(topic, 0)
}

fn disk_usage(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let own = fs::metadata(path).map_or(0, |facts| facts.blocks() * 512);
    own + entries.map(|entry| disk_usage(&entry.path())).sum::<u64>()
}

#[test]
fn at_the_cap_only_producers_stop_until_a_topic_is_deleted() {
    let mut broker = capped();
    let mut client = broker.connect();
    let (large, small) = (client.create_topic(1), client.create_topic(1));
    let end = fill(&mut client, &large);
    assert!((CAP / 2..=CAP).contains(&disk_usage(&broker.serve.data_dirs[0])));
    assert_eq!(broker.scrape().sum("corelog_drive_full"), 1.0);
    assert_eq!(broker.get("/ready").0, 200);

    broker.kill_and_restart();

    let mut client = broker.connect();
    assert_eq!(fill(&mut client, &large), end);
    assert_eq!(client.read_all(&large, 0).len() as i64, end);
    let group = client.new_group();
    assert_eq!(client.commit(8, &commit(&group, &large, &[(0, end, "")]))[&0], None);
    assert_eq!(client.committed(&group), [(0, end)]);
    assert_eq!(client.delete_topic(&large.name), None);
    assert_eq!(wait_for("free space", || client.produce(&small, 0, &Batch::of(["a"])).ok()), 0);
}

#[test]
fn retention_frees_space_and_a_new_producers_batches_keep_their_order() {
    let broker = capped();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    fill(&mut client, &topic);
    let id = client.new_producer_id();
    let [first, second] = [0, 1].map(|sequence| Batch::of(["a"]).sequenced(id, 0, sequence));
    assert_eq!(client.produce(&topic, 0, &first), Err(KafkaStorageError));

    client.edit(topic.resource(), &[("retention.bytes", SET, "4194304")]).unwrap();

    let next = wait_for("free space", || client.produce(&topic, 0, &Batch::of(["b"])).ok()) + 1;
    // The refusal is remembered on whichever core has the partition.
    for shard in [0, 1] {
        broker.stdout_of(&format!("placement move {} 0 --shard {shard}", topic.name));
        assert_eq!(client.produce(&topic, 0, &second), Err(KafkaStorageError));
    }
    assert_eq!([first, second].map(|it| client.produce(&topic, 0, &it)), [Ok(next), Ok(next + 1)]);
}

#[test]
fn a_retry_gets_its_offset_on_a_full_drive_and_a_batch_behind_a_refused_one_is_retriable() {
    let broker = capped();
    let mut client = broker.connect();
    let (topic, large, id) =
        (client.create_topic(1), client.create_topic(1), client.new_producer_id());
    let mut send = |sequence| {
        broker.connect().produce(&topic, 0, &Batch::of(["a"]).sequenced(id, 0, sequence))
    };
    assert_eq!(send(0), Ok(0));
    fill(&mut client, &large);

    assert_eq!([0, 1].map(&mut send), [Ok(0), Err(KafkaStorageError)]);
    assert_eq!(client.delete_topic(&large.name), None);
    wait_for("free space", || (broker.scrape().sum("corelog_drive_full") == 0.0).then_some(()));

    assert_eq!([2, 1, 2].map(&mut send), [Err(KafkaStorageError), Ok(1), Ok(2)]);
    assert_eq!(send(4), Err(OutOfOrderSequenceNumber));
}

#[test]
fn deleting_redis_keys_and_their_expiry_free_space_at_the_cap() {
    let broker = Serve::new().set(&["corelog.data.max.bytes=32MiB"]).args(&REDIS).start();
    let (mut client, value) = (broker.redis(), "x".repeat(100_000));
    let mut next = 0;
    let mut fill = |client: &mut Redis, options: &str| {
        let first = next;
        while client.ask(&format!("set {next} {value} {options}")) == "OK" {
            next += 1;
        }
        first..next
    };
    let has_space =
        |client: &mut Redis| (client.ask(&format!("set new {value}")) == "OK").then_some(());

    let stored = fill(&mut client, "");
    for key in stored.step_by(2) {
        let replies = client.ask(&format!("set other {value}; del {key}"));
        assert!(replies.ends_with("; 1"), "{replies}");
    }
    wait_for("free space", || has_space(&mut client));
    // Compaction may free more meanwhile.
    let brief = wait_for("a key", || Some(fill(&mut client, "ex 8")).filter(|it| !it.is_empty()));

    wait_for("the expiry", || {
        (client.ask(&format!("exists {}", brief.end - 1)) == "0").then_some(())
    });
    wait_for("free space", || has_space(&mut client));
    assert_eq!(client.ask("strlen 1"), "100000");
}

#[test]
fn the_free_space_to_keep_stops_producers_and_the_refusal_names_it() {
    let broker = Serve::new().args(&["--set", "corelog.data.reserve.bytes=1000TiB"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);

    let answer = client.produce_bytes(&topic, 0, Batch::of(["a"]).encode());

    let message = answer.error_message.unwrap();
    assert!(message.contains("is full: its drive has"), "{message}");
}

//! A data directory at its cap, or on a drive with too little free space.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kafka_protocol::ResponseError::*;

use crate::support::admin::SET;
use crate::support::groups::commit;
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
    assert_eq!(wait_for("room", || client.produce(&small, 0, &Batch::of(["a"])).ok()), 0);
}

#[test]
fn retention_makes_room_and_a_new_producers_batches_keep_their_order() {
    let broker = capped();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    fill(&mut client, &topic);
    let id = client.new_producer_id();
    let [first, second] = [0, 1].map(|sequence| Batch::of(["a"]).sequenced(id, 0, sequence));
    assert_eq!(client.produce(&topic, 0, &first), Err(KafkaStorageError));

    client.edit(topic.resource(), &[("retention.bytes", SET, "4194304")]).unwrap();

    let next = wait_for("room", || client.produce(&topic, 0, &Batch::of(["b"])).ok()) + 1;
    // The refusal is remembered on whichever core has the partition.
    for shard in [0, 1] {
        broker.stdout_of(&format!("placement move {} 0 --shard {shard}", topic.name));
        assert_eq!(client.produce(&topic, 0, &second), Err(OutOfOrderSequenceNumber));
    }
    assert_eq!([first, second].map(|it| client.produce(&topic, 0, &it)), [Ok(next), Ok(next + 1)]);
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

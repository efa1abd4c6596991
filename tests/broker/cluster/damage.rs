//! Damaged files in a cluster, and a quorum that is lost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use kafka_protocol::ResponseError::{CorruptMessage, KafkaStorageError};
use serde_json::{Value, json};

use crate::support::requests::{PRODUCE, produce};
use crate::support::{Batch, Cluster, Record, Topic, corelog, wait_until};

const RETURN_LEADERSHIP: [&str; 2] = ["--set", "leader.imbalance.check.interval.seconds=1"];

fn data(cluster: &Cluster, id: i32) -> PathBuf {
    cluster.node(id).serve.data_dirs[0].clone()
}

fn first_segment(cluster: &Cluster, id: i32, topic: &Topic) -> PathBuf {
    data(cluster, id).join(format!("{}-0/{:020}.log", topic.name, 0))
}

fn value(number: usize) -> String {
    format!("value {number:03} {}", "x".repeat(200))
}

/// Produces the values with these numbers, a batch each, and returns all up to the last.
pub fn fill(
    cluster: &Cluster,
    via: i32,
    topic: &Topic,
    numbers: std::ops::Range<usize>,
) -> Vec<String> {
    let producer = cluster.node(via).connect().new_producer_id();
    for (sequence, number) in (0..).zip(numbers.clone()) {
        let batch = Batch::of([value(number)]).sequenced(producer, 0, sequence);
        assert_eq!(cluster.produce(via, topic, 0, &batch), number as i64);
    }
    (0..numbers.end).map(value).collect()
}

/// Flips a bit where the file first has `text`. Returns what the file held, or `None` without it.
pub fn flip(path: &Path, text: &str) -> Option<Vec<u8>> {
    let whole = fs::read(path).unwrap();
    let mut bytes = whole.clone();
    bytes[whole.windows(text.len()).position(|part| part == text.as_bytes())?] ^= 1;
    fs::write(path, bytes).unwrap();
    Some(whole)
}

fn offline(words: &str, dir: &Path) -> (bool, String) {
    let Output { status, stdout, stderr } =
        corelog().args(words.split(' ')).arg(dir).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[track_caller]
pub fn wait_for_log(cluster: &Cluster, id: i32, text: &str) {
    wait_until(text, || cluster.node(id).process.stderr().contains(text));
}

#[test]
fn damaged_segments_of_leaders_and_followers_are_repaired_from_other_replicas() {
    let mut cluster = Cluster::start(3, &RETURN_LEADERSHIP);
    let topic = cluster.create_topic(1, 1, &[]);
    let leader = cluster.leader(1, &topic, 0).0;
    let (follower, third) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    let values = fill(&cluster, 1, &topic, 0..20);

    cluster.node_mut(leader).stop();
    let segment = first_segment(&cluster, leader, &topic);
    let whole = flip(&segment, "value 005").unwrap();
    flip(&segment, "value 019").unwrap();
    cluster.revive(leader);
    cluster.wait_for_partition(leader, &topic, 0, |it| it.leader_id.0 == leader);
    let mut client = cluster.leader(leader, &topic, 0).1;
    assert_eq!(client.fetch(&topic, 0, 5).error_code, KafkaStorageError.code());
    wait_for_log(&cluster, leader, "has been repaired from another replica");
    assert_eq!(client.read_values(&topic, 0), values);
    assert_eq!(fs::read(&segment).unwrap(), whole);
    assert_eq!(cluster.node(leader).scrape().sum("corelog_damaged_segments"), 0.0);
    fill(&cluster, 1, &topic, 20..22);

    // No reader comes to a follower, so it takes the scrub to find the damage.
    cluster.node_mut(follower).stop();
    let segment = first_segment(&cluster, follower, &topic);
    let whole = flip(&segment, "value 021").unwrap();
    let scrub = ["--set", "corelog.scrub.interval.ms=200"].map(String::from);
    cluster.node_mut(follower).serve.args.extend(scrub);
    cluster.revive(follower);
    wait_for_log(&cluster, follower, "has been repaired from another replica");
    assert_eq!(fs::read(&segment).unwrap(), whole);

    // The leader is left with a record that it must truncate, and cannot read.
    cluster.node_mut(follower).kill();
    cluster.node_mut(third).kill();
    let request = produce(&topic, [(0, Batch::of(["unacknowledged"]).encode())]);
    let answer = client.call(PRODUCE, &request.with_timeout_ms(100));
    assert_ne!(answer.responses[0].partition_responses[0].error_code, 0);
    cluster.node_mut(leader).stop();
    flip(&data(&cluster, leader).join(format!("{}-0/{:020}.log", topic.name, 20)), "unack")
        .unwrap();
    [follower, third].into_iter().for_each(|id| cluster.node_mut(id).start_again());
    cluster.wait_for_partition(third, &topic, 0, |it| it.isr_nodes.len() == 2);
    fill(&cluster, third, &topic, 22..23);
    cluster.revive(leader);
    wait_for_log(&cluster, leader, "is copied anew");

    // What no replica has is reported as on a broker of its own.
    for id in [follower, third, leader] {
        cluster.node_mut(id).stop();
    }
    for id in [follower, third, leader] {
        flip(&first_segment(&cluster, id, &topic), "value 007").unwrap();
        cluster.node_mut(id).start_again();
    }
    wait_until("the loss to be reported", || {
        cluster.leader(1, &topic, 0).1.fetch(&topic, 0, 7).error_code == CorruptMessage.code()
    });
}

#[test]
fn a_compacted_segment_is_repaired_from_a_replica_that_has_not_compacted() {
    let mut cluster = Cluster::plan(3, &["--set", "log.retention.check.interval.ms=100"]);
    for id in 1..=3 {
        let backoff = format!("log.cleaner.backoff.ms={}", if id == 1 { 50 } else { 3_600_000 });
        let serve = cluster.serve(id).args(&["--set", "corelog.scrub.interval.ms=200"]);
        cluster.launch(serve.args(&["--set", &backoff]));
    }
    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "200"), ("min.cleanable.dirty.ratio", "0")];
    let topic = cluster.create_topic(1, 1, &settings);
    for number in 0..10 {
        let record = Record { key: Some("k".into()), ..Record::new(value(number)) };
        cluster.produce(1, &topic, 0, &Batch::new(&[record]));
    }
    let segment = first_segment(&cluster, 1, &topic);
    let is_compacted = || {
        let text = String::from_utf8_lossy(&fs::read(&segment).unwrap_or_default()).into_owned();
        text.contains("value 009") && text.matches("value").count() == 1
    };
    wait_until("compaction", is_compacted);

    cluster.node_mut(1).stop();
    flip(&segment, "value 009").unwrap();
    cluster.revive(1);
    wait_for_log(&cluster, 1, "has been repaired from another replica");
    wait_until("compaction to start over", is_compacted);
    cluster.node_mut(1).stop();
    assert!(offline("verify", &data(&cluster, 1)).0);
}

#[test]
fn a_node_with_damaged_files_starts_if_the_cluster_can_do_without_them() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    fill(&cluster, 1, &topic, 0..20);

    cluster.node_mut(1).kill();
    let journals = fs::read_dir(data(&cluster, 1).join("journal")).unwrap();
    assert!(journals.filter_map(|file| flip(&file.unwrap().path(), "value 005")).count() > 0);
    cluster.revive(1);
    wait_for_log(&cluster, 1, "set-aside/1");
    assert!(data(&cluster, 1).join("set-aside/1/journal").exists());
    assert!(!data(&cluster, 1).join("set-aside/1/quorum").exists());

    cluster.node_mut(2).stop();
    flip(&data(&cluster, 2).join("quorum/vote"), "term").unwrap();
    let (passed, report) = offline("verify", &data(&cluster, 2));
    assert!(!passed && report.contains("quorum/vote"), "{report}");
    cluster.revive(2);
    wait_for_log(&cluster, 2, "drops its damaged part of the quorum");
    assert!(!data(&cluster, 2).join("set-aside").exists());
    let values = fill(&cluster, 2, &topic, 20..25);

    // The repaired nodes vote, and have every record.
    cluster.node_mut(3).stop();
    assert_eq!(cluster.read_values(1, &topic, 0), values);
    cluster.revive(3);

    let created = cluster.node(1).run("topic create single --partitions 3 --replication-factor 1");
    assert!(created.status.success(), "{created:?}");
    fill(&cluster, 1, &cluster.create_topic(3, 1, &[]), 0..1);
    cluster.node_mut(3).stop();
    let dir = data(&cluster, 3);
    flip(&dir.join("quorum/member"), "seat").unwrap();
    let refusal = cluster.node(3).serve.refusal();
    assert!(refusal.contains("no other replica of single-"), "{refusal}");
    assert!(refusal.contains("corelog repair") && !dir.join("set-aside").exists());

    // A repair leaves a filler where the others have a record, so the replica is copied anew.
    let segment = first_segment(&cluster, 3, &topic);
    let whole = flip(&segment, "value 010").unwrap();
    for name in ["partitions.state", "partitions.state.copy"] {
        fs::remove_file(dir.join(name)).unwrap();
    }
    let (repaired, report) = offline("repair --yes", &dir);
    assert!(repaired && report.contains("empty the node's directories"), "{report}");
    assert_eq!(report.matches("are given up").count(), 1, "{report}");
    assert!(offline("verify", &dir).0);
    cluster.revive(3);
    cluster.wait_for_partition(3, &topic, 0, |it| it.isr_nodes.len() == 3);
    cluster.node_mut(3).stop();
    assert_eq!(fs::read(&segment).unwrap(), whole);
}

#[test]
fn an_interrupted_rebuild_keeps_the_node_from_starting_until_it_is_run_again() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let values = fill(&cluster, 1, &topic, 0..20);
    (1..=3).for_each(|id| cluster.node_mut(id).kill());
    let dir = data(&cluster, 1);
    let rebuild = |flag: &str| offline(&format!("cluster rebuild-quorum {flag} --data-dir"), &dir);
    let old_vote = fs::read(dir.join("quorum/vote")).unwrap();

    // A file in the way stops it at its last step, and one earlier step is then undone.
    fs::write(dir.join("repair.originals"), "").unwrap();
    assert!(!rebuild("--yes").0);
    fs::remove_file(dir.join("repair.originals")).unwrap();
    fs::rename(dir.join("quorum/vote"), dir.join("repair.pending/new/quorum/vote")).unwrap();

    assert!(cluster.node(1).serve.refusal().contains("cut short"));
    assert!(rebuild("--dry-run").1.contains("finish it without --dry-run"));
    let (finished, report) = rebuild("--yes");
    assert!(finished && report.contains("Rebuilt."), "{report}");
    assert_eq!(fs::read(dir.join("repair.originals/1/quorum/vote")).unwrap(), old_vote);
    assert!(!dir.join("repair.originals/2").exists());
    cluster.revive(1);
    assert_eq!(cluster.read_values(1, &topic, 0), values);
}

#[test]
fn a_quorum_is_rebuilt_on_the_last_node_and_no_acknowledged_record_is_lost() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let values = fill(&cluster, 1, &topic, 0..20);
    let producer = cluster.node(1).connect().new_producer_id();
    let epoch = cluster.wait_for_partition(3, &topic, 0, |it| it.isr_nodes.len() == 3).leader_epoch;
    cluster.destroy(1);
    cluster.destroy(2);

    // It learns of the old quorum, which cannot let it in.
    cluster.node_mut(1).start_again();
    wait_for_log(&cluster, 1, "it is registering");
    cluster.node_mut(1).kill();
    cluster.node_mut(3).kill();

    let dir = data(&cluster, 3);
    let rebuild = |flags: &str| offline(&format!("cluster rebuild-quorum {flags}--data-dir"), &dir);
    let (_, shown) = rebuild("--dry-run ");
    assert!(shown.contains(&format!("topic {}: 1 of 1 partitions", topic.name)), "{shown}");
    assert!(rebuild("").1.contains("add --yes") && !dir.join("repair.originals").exists());
    let outcome: Value = serde_json::from_str(&rebuild("--yes --json ").1).unwrap();
    assert_eq!((&outcome["rebuilt"], &outcome["nodes"]), (&json!(true), &json!([1, 2, 3])));
    assert!(dir.join("repair.originals/1/quorum/vote").exists());
    assert!(rebuild("--yes ").1.contains("already"));
    assert!(offline("inspect", &dir.join("quorum")).1.contains("rebuilds"));

    cluster.revive(3);
    assert_eq!(cluster.read_values(3, &topic, 0), values);
    assert!(cluster.node(3).connect().new_producer_id() > producer + 1_000_000);
    cluster.revive(1);
    cluster.revive(2);
    let restored = cluster.wait_for_partition(3, &topic, 0, |it| it.isr_nodes.len() == 3);
    assert!(restored.leader_epoch > epoch + 1000);
    let values = fill(&cluster, 3, &topic, 20..25);

    cluster.destroy(3);
    assert_eq!(cluster.read_values(1, &topic, 0), values);

    // A second survivor keeps its records, and joins the quorum that was rebuilt without it.
    cluster.node_mut(1).kill();
    cluster.node_mut(2).kill();
    assert!(offline("cluster rebuild-quorum --yes --data-dir", &data(&cluster, 1)).0);
    cluster.revive(1);
    cluster.revive(2);
    wait_for_log(&cluster, 2, "this node joins the new one");
    let values = fill(&cluster, 2, &topic, 25..26);
    assert_eq!(cluster.read_values(2, &topic, 0), values);
}

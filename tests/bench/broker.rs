//! `corelog bench broker`, against a real broker.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Output, Stdio};

use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use serde_json::Value;

use crate::support::requests::{batches, text};
use crate::support::{Broker, StoredBatch, Topic, corelog};

const SMALL_LOAD: &str = "--partitions 1 --batch-size 8KiB --max-bytes 64KiB --warm-up 0s";

fn bench(broker: &Broker, flags: &str) -> Command {
    let mut command = corelog();
    command.args(["bench", "broker", "--json", "--bootstrap", &broker.address()]);
    command.args(flags.split_whitespace());
    command
}

#[track_caller]
fn result(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["results"][0].take()
}

#[track_caller]
fn run(broker: &Broker, flags: &str) -> Value {
    result(bench(broker, flags).output().unwrap())
}

/// What a partition holds, if that is less than 1 MiB.
fn stored(broker: &Broker, topic: &str, partition: i32) -> Vec<StoredBatch> {
    let topic = Topic { name: topic.to_owned(), ..Topic::unused() };
    batches(&broker.connect().fetch(&topic, partition, 0))
}

fn committed(broker: &Broker, group: usize) -> Vec<(i32, i64)> {
    broker.connect().committed(&text(&format!("corelog-bench-group-{group}")).into())
}

/// Runs a load, calls `meddle` before it is verified, and expects a failure.
fn failure_after(broker: &mut Broker, flags: &str, meddle: impl FnOnce(&mut Broker)) -> String {
    let mut command = bench(broker, &format!("{flags} --pause"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    writeln!(stdin).unwrap();
    assert!((&mut stderr).lines().any(|line| line.unwrap().starts_with("paused after")));

    meddle(broker);
    drop(stdin);

    let mut message = String::new();
    stderr.read_to_string(&mut message).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1), "{message}");
    message
}

#[test]
fn the_bytes_reported_are_the_records_that_the_broker_holds() {
    let broker = Broker::start();

    let flags = "--producers 5 --partitions 7 --record-size 100 --batch-size 1KiB --keyed";
    let result = run(&broker, &format!("{flags} --warm-up 0s --max-bytes 256KiB"));

    let consume = ["consume", "corelog-bench", "--json"];
    let held = corelog().args(consume).args(["--bootstrap", &broker.address()]).output().unwrap();
    let records = held.stdout.lines().count() as u64;
    assert_eq!(result["records"], records, "{}", String::from_utf8_lossy(&held.stderr));
    assert_eq!(result["bytes"], records * 100);
    assert!((256 << 10..260 << 10).contains(&(records * 100)));
    assert_eq!(result["verified_partitions"], 7);
    assert_eq!(result["produce_latency"]["count"], result["batches"].as_u64().unwrap() / 4);
}

#[test]
fn a_used_topic_takes_large_batches_with_every_kind_of_acknowledgement() {
    let broker = Broker::start();
    for acks in ["all", "1", "0"] {
        let result = run(&broker, &format!("--acks {acks} --max-bytes 8MiB --verify-partitions 5"));

        assert_eq!(result["reached_max_bytes"], true);
        assert_eq!(result["verified_partitions"], 5);
    }
}

#[test]
fn tailing_consumers_time_every_batch_while_others_replay_a_backlog() {
    let broker = Broker::start();

    let load = "--rate 400 --batch-size 1 --producers 2 --duration 500ms --warm-up 50ms";
    let result = run(&broker, &format!("{load} --consumers 2 --replayers 2 --backlog 2MiB"));

    let batches = result["batches"].as_u64().unwrap();
    assert!((1..=200).contains(&batches), "{batches}");
    assert_eq!(result["end_to_end_latency"]["count"], 2 * batches);
    assert!(result["replayed_bytes_per_second"].as_f64().unwrap() > 0.0);
}

#[test]
fn drainers_read_each_record_of_a_backlog_once() {
    let broker = Broker::start();

    let result = run(&broker, "--drainers 3 --backlog 6MiB");

    let consume = ["consume", "corelog-bench-backlog", "--json"];
    let held = corelog().args(consume).args(["--bootstrap", &broker.address()]).output().unwrap();
    assert_eq!(result["records"], held.stdout.lines().count());
    assert!(result["bytes"].as_u64().unwrap() >= 6 << 20);
}

#[test]
fn each_producer_numbers_its_records_in_each_partition() {
    let broker = Broker::start();

    let load = "--producers 3 --partitions 5 --partitions-per-request 2 --batch-records 7";
    run(&broker, &format!("{load} --record-size 100 --warm-up 0s --max-bytes 256KiB"));

    let mut producers = BTreeSet::new();
    for partition in 0..5 {
        let mut last_sequences = BTreeMap::new();
        for batch in stored(&broker, "corelog-bench", partition) {
            *last_sequences.entry(batch.producer_id).or_insert(-1) += 7;
        }
        let topic = TopicRequest::default()
            .with_name(text("corelog-bench").into())
            .with_partition_indexes(vec![partition]);
        let request = DescribeProducersRequest::default().with_topics(vec![topic]);
        let known = broker.connect().call(0, &request).topics.remove(0).partitions.remove(0);
        let known = known.active_producers.iter().map(|it| (it.producer_id.0, it.last_sequence));
        assert_eq!(BTreeMap::from_iter(known), last_sequences);
        producers.extend(last_sequences.into_keys());
    }
    assert_eq!(producers.len(), 3);
    assert!(!producers.contains(&-1));
}

#[test]
fn producers_are_idempotent_unless_a_flag_rules_it_out() {
    let broker = Broker::start();
    for (topic, flags, is_idempotent, is_explained) in [
        ("default", "", true, false),
        ("off", "--no-idempotence", false, false),
        ("one", "--acks 1", false, true),
        ("zero", "--acks 0", false, true),
        ("deep", "--in-flight 6", false, true),
    ] {
        let output = bench(&broker, &format!("{SMALL_LOAD} --topic {topic} {flags}")).output();
        let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();

        assert_eq!(report["parameters"]["idempotent"], is_idempotent, "{flags}");
        assert_eq!(report.to_string().contains("were not idempotent"), is_explained, "{flags}");
        assert_eq!(stored(&broker, topic, 0)[0].producer_id >= 0, is_idempotent, "{flags}");
    }
}

#[test]
fn each_codec_stores_json_and_reports_its_size_before_and_after_compression() {
    let broker = Broker::start();
    let load =
        "--partitions 1 --record-size 300 --batch-records 25 --max-bytes 150000 --warm-up 0s";
    for (id, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let payload = if codec == "none" { "--payload json" } else { "" };
        let result =
            run(&broker, &format!("{load} --topic {codec} --compression {codec} {payload}"));

        let stored = stored(&broker, codec, 0);
        let topic = Topic { name: codec.to_owned(), ..Topic::unused() };
        let wire_bytes = broker.connect().fetch(&topic, 0, 0).records.unwrap().len();
        assert_eq!(result["bytes"], 150_000);
        assert_eq!(result["wire_bytes"], wire_bytes);
        assert_eq!(wire_bytes < 100_000, codec != "none", "{codec}: {wire_bytes}");
        assert_eq!(Vec::from_iter(stored.iter().map(|it| it.attributes)), [id; 20]);
        for record in stored.iter().flat_map(|it| &it.records) {
            assert_eq!(record.text().len(), 300);
            assert!(serde_json::from_str::<Value>(&record.text()).unwrap()["user_id"].is_u64());
        }
    }
}

#[test]
fn groups_follow_compressed_batches_and_commit_the_ends_of_the_partitions() {
    let broker = Broker::start();

    let load = "--compression lz4 --partitions 3 --batch-records 10 --max-bytes 512KiB --keyed";
    let result = run(&broker, &format!("{load} --consumers 2 --commit-interval 5ms"));

    let end = |index| (index, stored(&broker, "corelog-bench", index).pop().unwrap().next_offset());
    for group in 0..2 {
        assert_eq!(committed(&broker, group), [0, 1, 2].map(end));
    }
    assert_eq!(result["verified_groups"], 2);
    assert_eq!(result["commit_latency"]["count"], result["commits"]);
    assert_eq!(result["end_to_end_latency"]["count"], 2 * result["batches"].as_u64().unwrap());
}

#[test]
fn each_reported_commit_moves_a_group_on_by_one() {
    let broker = Broker::start();
    let mut commits = 0;
    for _ in 0..2 {
        let result = run(&broker, "--committers 5 --partitions 2 --duration 100ms --warm-up 0s");

        commits += result["commits"].as_i64().unwrap();
        assert_eq!((0..5).map(|group| committed(&broker, group)[1].1).sum::<i64>(), commits);
    }
    assert_eq!(stored(&broker, "corelog-bench", 0).len(), 0);
}

#[test]
fn an_offset_that_a_group_did_not_commit_last_fails_the_run() {
    let committers = "--committers 2 --partitions 1 --duration 10ms --warm-up 10ms";
    for flags in [committers, &format!("{SMALL_LOAD} --consumers 2 --commit-interval 1h")] {
        let message = failure_after(&mut Broker::start(), flags, |broker| {
            broker.stdout_of("group reset corelog-bench-group-1 --to start");
        });

        assert!(message.contains("-group-1\" has offset 0 for partition 0"), "{message}");
    }
}

#[test]
fn a_record_that_was_not_acknowledged_fails_the_run() {
    let message = failure_after(&mut Broker::start(), SMALL_LOAD, |broker| {
        run(broker, "--partitions 1 --batch-size 1 --max-bytes 1 --warm-up 0s");
    });

    assert!(message.contains("ends at offset 71, and should end at 70"), "{message}");
}

#[test]
fn other_records_at_the_acknowledged_offsets_fail_the_run() {
    for flags in [SMALL_LOAD, &format!("{SMALL_LOAD} --compression zstd")] {
        let message = failure_after(&mut Broker::start(), flags, |broker| {
            broker.stop();
            fs::remove_dir_all(&broker.serve.data_dirs[0]).unwrap();
            broker.start_again();
            run(broker, flags);
        });

        assert!(message.contains("has bytes that were not sent at offset 0"), "{message}");
    }
}

#[test]
fn impossible_loads_are_refused_with_a_remedy() {
    let broker = Broker::start();
    run(&broker, "--partitions 2 --max-bytes 1 --warm-up 0s");

    for (flags, remedy) in [
        ("--record-size 20 --keyed", "give --record-size 32 or more"),
        ("--partitions 3", "choose another --topic"),
        ("--duration 0s", "write 1ms or more"),
        ("--drainers 17", "1..=16"),
        ("--drainers 2 --rate 100", "cannot be used with"),
        ("--compression brotli", "zstd"),
        ("--batch-records 100000", "lower --batch-records"),
        ("--batch-records 5 --batch-size 1KiB", "cannot be used with"),
        ("--commit-interval 1s", "--consumers"),
        ("--commit-interval 1s --consumers 0", "give --consumers 1 or more"),
        ("--committers 2 --compression lz4", "cannot be used with"),
        ("--committers 2 --drainers 2", "cannot be used with"),
        ("--backlog 1MiB", "--drainers"),
    ] {
        let output = bench(&broker, flags).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(remedy), "{flags}");
    }
}

//! `corelog bench broker`, against a real broker.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use crate::support::{Broker, corelog};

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

/// Runs a small load on one partition, calls `meddle` before it is verified, and expects a failure.
fn failure_after(broker: &mut Broker, meddle: impl FnOnce(&mut Broker)) -> String {
    let flags = "--partitions 1 --batch-size 8KiB --max-bytes 64KiB --warm-up 0s --pause";
    let mut command = bench(broker, flags);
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
fn a_record_that_was_not_acknowledged_fails_the_run() {
    let message = failure_after(&mut Broker::start(), |broker| {
        run(broker, "--partitions 1 --batch-size 1 --max-bytes 1 --warm-up 0s");
    });

    assert!(message.contains("ends at offset 71, and should end at 70"), "{message}");
}

#[test]
fn other_records_at_the_acknowledged_offsets_fail_the_run() {
    let message = failure_after(&mut Broker::start(), |broker| {
        broker.stop();
        fs::remove_dir_all(&broker.serve.data_dirs[0]).unwrap();
        broker.start_again();
        run(broker, "--partitions 1 --batch-size 8KiB --max-bytes 64KiB --warm-up 0s");
    });

    assert!(message.contains("has bytes that were not sent at offset 0"), "{message}");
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
        ("--backlog 1MiB", "--drainers"),
    ] {
        let output = bench(&broker, flags).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(remedy), "{flags}");
    }
}

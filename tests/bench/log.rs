//! `corelog bench log`.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{Process, corelog, scratch_dir, wait_until};

fn command(dir: &Path, flags: &str) -> Command {
    let mut command = corelog();
    command.args(["bench", "log", "--json", "--memory", "32MiB", "--journal-max-bytes", "16MiB"]);
    command.arg("--dir").arg(dir).args(flags.split(' '));
    command
}

/// Runs the benchmark, and checks that it leaves nothing behind.
fn run(flags: &str) -> Output {
    let dir = scratch_dir();
    let output = command(dir.path(), flags).output().unwrap();
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    output
}

fn results(flags: &str) -> Vec<Value> {
    let output = run(flags);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["results"].as_array().unwrap().clone()
}

fn number(result: &Value, key: &str) -> f64 {
    result[key].as_f64().unwrap_or_else(|| panic!("no {key} in {result}"))
}

#[test]
fn appends_count_acknowledged_payload_and_leave_no_work_owed() {
    let [result] =
        &results("--partitions 3 --batch-size 1KiB --journal-rounds 1 --duration 1ms")[..]
    else {
        panic!("one value each gives one result");
    };

    assert_eq!(result["batch_bytes"], 1024);
    assert!(result["cpus"][0].is_u64(), "{result}");
    let rate = number(result, "bytes") / number(result, "seconds");
    assert!((rate / number(result, "bytes_per_second") - 1.0).abs() < 1e-6);
    assert!((number(result, "bytes") / number(result, "operations") - 1024.0).abs() < 1.0);
    assert!(number(result, "unflushed_bytes_after") <= number(result, "unflushed_bytes_before"));
    assert!(number(result, "write_amplification") > 1.0);
    assert!(number(result, "cpu_nanoseconds_per_byte") > 0.0);
}

#[test]
fn every_workload_runs_and_a_backlog_is_read_from_the_disk() {
    let names = ["append", "tail", "catch-up", "seek", "mixed"];

    let results = results(&format!("--workload {} --backlog 16MiB --duration 1s", names.join(",")));

    assert_eq!(results.iter().map(|result| &result["workload"]).collect::<Vec<_>>(), names);
    assert!(results.iter().all(|result| number(result, "bytes_per_second") > 0.0));
    assert!(results[2..].iter().all(|result| number(result, "segment_read_bytes") > 0.0));
    assert!(number(&results[4], "tail_bytes_per_second") > 0.0);
}

#[test]
fn a_rate_is_not_exceeded() {
    let result = &results("--batch-size 100 --rate 200 --warm-up 0 --duration 500ms")[0];

    assert!(number(result, "operations_per_second") < 300.0, "{result}");
}

#[test]
fn the_bound_on_space_ends_a_long_run() {
    let result = &results("--batch-size 512KiB --duration 1h --space 256MiB")[0];

    assert_eq!(result["out_of_space"], true);
    assert!(number(result, "bytes") < f64::from(256 << 20));
}

#[test]
fn discarded_writes_are_not_called_durable_and_leave_nothing_to_read() {
    // With more in flight, the appends would bypass the journal.
    let load = "--batch-size 1KiB --in-flight 16 --journal-rounds 1 --duration 1ms";
    let output = run(&format!("{load} --discard --share-cores"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["parameters"]["durable"], false);
    assert!(number(&report["results"][0], "journal_recycles") >= 1.0);

    let stderr = String::from_utf8(run("--workload seek --discard").stderr).unwrap();
    assert!(stderr.contains("give --workload append"), "{stderr}");
}

#[test]
fn too_little_space_is_refused_with_the_remedy() {
    let stderr = String::from_utf8(run("--workload append --space 1MiB").stderr).unwrap();

    assert!(stderr.contains("give it at least 80MiB"), "{stderr}");
}

#[test]
fn ctrl_c_cleans_up() {
    let dir = scratch_dir();
    let entries = || dir.path().read_dir().unwrap().count();
    let mut process = Process::spawn(command(dir.path(), "--rate 10 --duration 1h"));
    wait_until("the benchmark to start", || entries() == 1);

    assert!(!process.end_with(libc::SIGINT).success());

    assert_eq!(entries(), 0);
}

//! Preparing a machine with `corelog doctor` and `corelog tune`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::sandboxes::fail_ring_setup;
use crate::support::{Batch, Serve, corelog, scratch_dir};

/// The exit status, and the checks that failed.
fn diagnose(mut doctor: Command) -> (i32, Vec<Value>) {
    let output = doctor.arg("--json").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["can_serve"], output.status.success());
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|it| it["fix"].is_string() == (it["status"] != "ok")));
    let failed = findings.iter().filter(|finding| finding["status"] == "failure");
    (output.status.code().unwrap(), failed.map(|finding| finding["check"].clone()).collect())
}

#[test]
fn doctor_passes_where_the_broker_runs_and_changes_nothing() {
    let dir = scratch_dir();
    let modified = || dir.path().metadata().unwrap().modified().unwrap();
    let (before, mut doctor) = (modified(), corelog());
    doctor.current_dir(&dir).args(["doctor", "--data-dir", "a", "--data-dir", "b/c"]);

    assert_eq!(diagnose(doctor), (0, vec![]));

    assert_eq!((dir.path().read_dir().unwrap().count(), modified()), (0, before));
}

#[test]
fn doctor_fails_with_every_reason_why_the_broker_would() {
    let (dir, mut doctor) = (scratch_dir(), corelog());
    fs::write(dir.path().join("file"), "").unwrap();
    doctor.current_dir(&dir).args(["doctor", "--data-dir", "file", "--memory", "1MiB"]);
    doctor.args(["--set", "corelog.io=io_uring"]);
    fail_ring_setup(&mut doctor, libc::EPERM);

    let expected = ["io_uring", "settings", "direct_io"].map(Value::from);
    assert_eq!(diagnose(doctor), (1, expected.into()));
}

#[test]
fn doctor_passes_without_io_uring_and_names_the_back_end() {
    let (dir, mut doctor) = (scratch_dir(), corelog());
    doctor.current_dir(&dir).args(["doctor", "--json"]);
    fail_ring_setup(&mut doctor, libc::EPERM);

    let report: Value = serde_json::from_slice(&doctor.output().unwrap().stdout).unwrap();

    assert_eq!((&report["can_serve"], &report["io_backend"]), (&true.into(), &"epoll".into()));
}

#[test]
fn tune_writes_a_file_that_serve_reads_and_replaces_it_only_when_told() {
    let dir = scratch_dir();
    let path = dir.path().join("corelog.toml");
    let tune =
        |flags: &[&str]| corelog().current_dir(&dir).arg("tune").args(flags).output().unwrap();
    fs::write(&path, "mine").unwrap();

    assert!(String::from_utf8(tune(&[]).stderr).unwrap().contains("add --force"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "mine");

    let output = tune(&["--duration", "3s", "--force", "--json"]);

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["results"][0]["pairs"].as_u64() > Some(0));
    let depth = report["parameters"]["corelog.queue.depth"].as_str().unwrap();
    let config = fs::read_to_string(&path).unwrap();
    assert!(config.contains(&format!("\ncorelog.queue.depth = {depth}\n")), "{config}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    let broker = Serve::new().args(&["--config", path.to_str().unwrap()]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
}

//! `corelog serve --ephemeral`, as a test suite runs it.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::starting::{assert_one_message, tmpfs_dir};
use crate::support::{Batch, Connection, Serve, corelog, scratch_dir, wait_until};

fn ephemeral(temporary: &Path) -> Command {
    let mut command = corelog();
    command.args(["serve", "--ephemeral", "--listen", "127.0.0.1:0", "--set", "corelog.shards=1"]);
    command.env("TMPDIR", temporary).current_dir(temporary);
    command
}

/// It is killed when it is dropped.
struct Fixture(Child);

impl Fixture {
    fn start(temporary: &Path) -> (Fixture, Connection) {
        let mut command = ephemeral(temporary);
        let mut fixture =
            Fixture(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(fixture.0.stdout.take().unwrap()).lines().next().unwrap();
        (fixture, Connection::open(line.unwrap().parse().unwrap()))
    }

    /// Returns the log.
    fn end_with(mut self, signal: &str) -> String {
        let kill = format!("kill -{signal} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let mut log = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        log
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn names(dir: &Path) -> Vec<String> {
    dir.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn it_serves_from_tmpfs_forms_groups_at_once_and_leaves_nothing() {
    let temporary = tmpfs_dir();
    let (fixture, mut client) = Fixture::start(temporary.path());
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a"])).unwrap();
    assert_eq!(client.read_values(&topic, 0), ["a"]);
    // Kafka's default delay is 3 s.
    wait_until("a group to form without delay", || {
        let (group, began) = (client.new_group(), Instant::now());
        client.join_alone(&group);
        began.elapsed() < Duration::from_secs(3)
    });
    assert_eq!(names(temporary.path()).len(), 1);

    let log = fixture.end_with("TERM");

    assert_one_message(&log, &["keeps nothing"]);
    assert_eq!(names(temporary.path()), [""; 0]);
}

#[test]
fn a_killed_broker_leaves_nothing_and_removes_only_its_own_directory() {
    let temporary = scratch_dir();
    std::fs::create_dir(temporary.path().join("corelog-mine")).unwrap();
    let (other, mut survivor) = Fixture::start(temporary.path());
    for signal in ["KILL", "HUP"] {
        let (fixture, mut client) = Fixture::start(temporary.path());
        let topic = client.create_topic(1);
        client.produce(&topic, 0, &Batch::of(["a"])).unwrap();

        fixture.end_with(signal);

        wait_until("its directory to go", || names(temporary.path()).len() == 2);
    }
    let topic = survivor.create_topic(1);
    assert_eq!(survivor.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
    other.end_with("INT");
    assert_eq!(names(temporary.path()), ["corelog-mine"]);
}

#[test]
fn settings_that_expect_lasting_data_are_refused_from_every_source() {
    let temporary = scratch_dir();
    let cluster = ["--set", "cluster-listen=127.0.0.1:1", "--set", "peers=1@127.0.0.1:1"];
    for (args, variable, named) in [
        (&["--data-dir", "kept"][..], "", "--data-dir"),
        (&["--peers", "1@127.0.0.1:1"], "", "--peers"),
        (&cluster, "", "corelog.cluster.peers"),
        (&[], "kept", "log.dirs"),
    ] {
        let mut command = ephemeral(temporary.path());
        command.args(args).env("CORELOG_DATA_DIR", variable);

        assert_one_message(&Serve::refusal_of(command), &["error", "--ephemeral", named]);
        assert_eq!(names(temporary.path()), [""; 0]);
    }
}

#[test]
fn a_temporary_directory_that_is_missing_is_named() {
    let temporary = scratch_dir();
    let mut command = ephemeral(temporary.path());
    command.env("TMPDIR", temporary.path().join("missing"));

    assert_one_message(&Serve::refusal_of(command), &["missing", "TMPDIR"]);
}

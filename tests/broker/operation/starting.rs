//! Start-up that cannot succeed ends with one message that names the cause and the remedy.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::support::{Batch, Broker, Serve, allowed_cpus};

/// Checks that exactly one line holds all of these words.
#[track_caller]
pub fn assert_one_message(stderr: &str, words: &[&str]) {
    let matching = stderr.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    assert_eq!(matching.count(), 1, "expected one line with {words:?} in:\n{stderr}");
}

/// The size and the time of the last change of everything under `dir`.
pub fn inventory(dir: &Path) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            found.extend(inventory(&entry.path()));
        }
        found.insert(entry.path(), (metadata.len(), metadata.modified().unwrap()));
    }
    found
}

pub fn tmpfs_dir() -> tempfile::TempDir {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let remedy = "the test needs a writable tmpfs at /dev/shm; mount one there";
    assert!(mounts.contains(" /dev/shm tmpfs "), "{remedy}");
    tempfile::tempdir_in("/dev/shm").expect(remedy)
}

#[test]
fn a_directory_that_is_in_use() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["before"])).unwrap();

    let stderr = broker.serve.refusal();

    let dir = broker.serve.data_dirs[0].to_str().unwrap();
    assert_one_message(
        &stderr,
        &[dir, "in use", &broker.process.pid().to_string(), "choose another"],
    );
    client.produce(&topic, 0, &Batch::of(["after"])).unwrap();
    assert_eq!(client.read_values(&topic, 0), ["before", "after"]);
}

#[test]
fn a_port_that_is_in_use() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();

    let stderr = Serve::new().listen(&address).refusal();

    assert_one_message(&stderr, &[&address, "in use", "--listen"]);
}

#[test]
fn a_cpu_that_does_not_exist() {
    let allowed = allowed_cpus();
    let unknown = (0..1000).rev().find(|cpu| !allowed.contains(cpu)).unwrap();
    let mut serve = Serve::new();
    serve.cores = vec![allowed[0], unknown];

    assert_one_message(&serve.refusal(), &[&format!("CPU {unknown}"), "choose cores from"]);
}

#[test]
fn a_file_system_in_memory() {
    let dir = tmpfs_dir();
    let mut serve = Serve::new();
    serve.data_dirs = vec![dir.path().to_owned()];

    assert_one_message(&serve.refusal(), &[dir.path().to_str().unwrap(), "tmpfs", "on a drive"]);
}

#[test]
fn a_data_directory_that_is_a_file() {
    let serve = Serve::new();
    fs::write(&serve.data_dirs[0], "not a directory").unwrap();

    assert_one_message(&serve.refusal(), &[serve.data_dirs[0].to_str().unwrap()]);
    assert_eq!(fs::read_to_string(&serve.data_dirs[0]).unwrap(), "not a directory");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["kept"])).unwrap();
    // After a kill there is a journal to replay, which must not happen either.
    broker.kill();
    let dir = broker.serve.data_dirs[0].clone();
    let identity = fs::read_to_string(dir.join("corelog.id")).unwrap();
    let rest = identity.strip_prefix("corelog identity 1\n").expect("the format's version");
    fs::write(dir.join("corelog.id"), format!("corelog identity 99\n{rest}")).unwrap();
    let before = inventory(&dir);

    let stderr = broker.serve.refusal();

    assert_one_message(&stderr, &[dir.to_str().unwrap(), "99", "newer"]);
    assert_eq!(inventory(&dir), before);
    fs::write(dir.join("corelog.id"), identity).unwrap();
    broker.start_again();
    assert_eq!(broker.connect().read_values(&topic, 0), ["kept"]);
}

//! Where the running nodes cannot know that they are behind, the node that does know deletes
//! nothing, says so, and `corelog cluster recover` gives the cluster back what it holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use super::damage::wait_for_log;
use super::set_aside::{recover, total};
use super::stale::{assign, fill, hand_to};
use crate::support::requests::{PRODUCE, produce};
use crate::support::{Batch, Cluster, Snapshot, Topic, corelog, wait_until};

#[track_caller]
fn recovered(cluster: &Cluster, id: i32, via: i32, flags: &str) -> u64 {
    let (succeeded, report) = recover(cluster, id, via, &format!("--json {flags}"));
    assert!(succeeded, "{report}");
    total(&serde_json::from_str(&report).unwrap(), "recovered")
}

fn named(name: &str) -> Topic {
    Topic { name: name.into(), ..Topic::unused() }
}

fn segments(dirs: &[PathBuf]) -> BTreeMap<PathBuf, Vec<u8>> {
    let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().map(|it| it.unwrap().path());
    let files = dirs.iter().flat_map(|dir| list(dir)).flat_map(|it| Vec::from_iter(list(&it)));
    let segments = files.filter(|it| it.extension().is_some_and(|it| it == "log"));
    segments.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Waits until the node's log, its metric and the status that node `via` gives all report it.
#[track_caller]
fn expect_alarm(cluster: &Cluster, id: i32, via: i32, metric: &str, value: f64) {
    let node = cluster.node(id);
    wait_until("the log", || node.process.stderr().contains("corelog cluster recover"));
    wait_until(metric, || node.scrape().sum(metric) == value);
    wait_until("the status", || {
        let Output { stdout, stderr, .. } = cluster.node(via).run("cluster status");
        String::from_utf8([stdout, stderr].concat()).unwrap().contains("corelog cluster recover")
    });
}

/// Node 3 was killed before the snapshot of node 2 was taken, so neither knows that it is behind.
fn go_on_without_node_1(cluster: &mut Cluster, old: &Snapshot) {
    (1..=2).for_each(|id| cluster.node_mut(id).process.signal(libc::SIGSTOP));
    (1..=2).for_each(|id| cluster.node_mut(id).kill());
    cluster.node(2).restore(old);
    (2..=3).for_each(|id| cluster.node_mut(id).start_again());
    (2..=3).for_each(|id| cluster.wait_until_ready(id));
}

#[test]
fn a_node_that_two_others_went_on_without_keeps_its_files_and_is_recovered() {
    let mut cluster = Cluster::plan(3, &[]);
    cluster.launch(cluster.serve(1).data_dirs(&["first", "second"]));
    (2..=3).for_each(|id| cluster.launch(cluster.serve(id)));
    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    let topic = cluster.create_topic(1, 1, &[]);
    fill(&cluster, 1, &topic, 0..100);
    cluster.node_mut(3).kill();
    let old = cluster.node_mut(2).snapshot();
    let mut values = fill(&cluster, 1, &topic, 100..1100);
    cluster.node(1).stdout_of("topic create later --replication-factor 2");
    cluster.produce(1, &named("later"), 0, &Batch::of(["in the later topic"]));
    go_on_without_node_1(&mut cluster, &old);
    let producer = cluster.node(2).connect().new_producer_id();
    cluster.produce(2, &topic, 0, &Batch::of(["since"]).sequenced(producer, 0, 0));
    values.insert(100, "since".into());

    cluster.node_mut(1).start_again();
    // Opening has replayed the journals into them.
    let dirs = cluster.node(1).serve.data_dirs.clone();
    let before = segments(&dirs);
    expect_alarm(&cluster, 1, 1, "corelog_diverged", 1.0);
    expect_alarm(&cluster, 1, 2, "corelog_diverged", 1.0);
    assert_ne!(cluster.node(1).get("/ready").0, 200);
    assert!(before.len() >= 2 && segments(&dirs) == before);
    assert!(recover(&cluster, 1, 2, "--yes").1.contains("stop it first"));
    // It never shows clients an empty cluster, and they go on to another node.
    let list = |ids: &[i32]| {
        let addresses = Vec::from_iter(ids.iter().map(|id| cluster.node(*id).address()));
        let flags = ["topic", "list", "--timeout", "3s", "--bootstrap", &addresses.join(",")];
        corelog().args(flags).output().unwrap()
    };
    assert!(String::from_utf8(list(&[1]).stderr).unwrap().contains("corelog cluster status"));
    assert!(String::from_utf8(list(&[1, 2]).stdout).unwrap().contains(&topic.name));

    cluster.node_mut(1).stop();
    cluster.node_mut(1).serve.data_dirs.pop();
    assert!(recover(&cluster, 1, 2, "--yes").1.contains("give each as --data-dir"));
    cluster.node_mut(1).serve.data_dirs = dirs.clone();
    let foreseen = recover(&cluster, 1, 2, "--dry-run --json").1;
    assert_eq!(total(&serde_json::from_str(&foreseen).unwrap(), "missing"), 1001);
    assert!(recover(&cluster, 1, 2, "").1.contains("add --yes"));
    assert!(recover(&cluster, 1, 2, "--discard --yes").1.contains("without --discard first"));
    assert!(dirs.iter().all(|dir| !dir.join("set-aside").exists()));
    assert_eq!(recovered(&cluster, 1, 2, "--yes"), 1001);

    cluster.revive(1);
    assert_eq!(recovered(&cluster, 1, 1, ""), 0);
    assert_eq!(cluster.read_values(1, &topic, 0), values);
    assert_eq!(cluster.read_values(1, &named("later"), 0), ["in the later topic"]);
    assert_eq!(cluster.node(1).scrape().sum("corelog_diverged"), 0.0);
    cluster.wait_for_partition(1, &topic, 0, |it| it.isr_nodes.len() == 3);
    recovered(&cluster, 1, 1, "--discard --yes");
    assert!(dirs.iter().all(|dir| !dir.join("set-aside/1").exists()));
}

/// Leaves node 1 down with 900 records that the cluster lacks. Returns what must be served.
fn elect_a_lone_restored_leader() -> (Cluster, Topic, Vec<String>) {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    assign(&cluster, 1, &topic, &[2, 1]);
    hand_to(&cluster, 2, &topic);
    fill(&cluster, 1, &topic, 0..100);
    let old = cluster.node_mut(2).snapshot();
    let mut values = fill(&cluster, 1, &topic, 100..1000);
    (1..=3).for_each(|id| cluster.node_mut(id).process.signal(libc::SIGSTOP));
    (1..=3).for_each(|id| cluster.node_mut(id).kill());
    cluster.node(2).restore(&old);
    (2..=3).for_each(|id| cluster.node_mut(id).start_again());
    let request = produce(&topic, [(0, Batch::of(["since"]).encode())]).with_acks(1);
    let answer = cluster.leader(2, &topic, 0).1.call(PRODUCE, &request);
    assert_eq!(answer.responses[0].partition_responses[0].base_offset, 100);
    values.insert(100, "since".into());
    (cluster, topic, values)
}

#[test]
fn a_replica_that_was_moved_away_after_an_unchecked_election_is_recovered() {
    let (mut cluster, topic, values) = elect_a_lone_restored_leader();
    assign(&cluster, 2, &topic, &[2, 3]);

    cluster.revive(1);
    wait_until("the metric", || cluster.node(1).scrape().sum("corelog_set_aside_records") > 0.0);

    assert_eq!(recovered(&cluster, 1, 3, ""), 900);
    assert_eq!(cluster.read_values(1, &topic, 0), values);
}

#[test]
fn a_damaged_drive_that_has_missed_an_unchecked_election_is_recovered() {
    let (mut cluster, topic, values) = elect_a_lone_restored_leader();
    let dir = cluster.node(1).serve.data_dirs[0].clone();
    fs::write(dir.join("corelog.id"), "damaged").unwrap();

    cluster.revive(1);
    wait_for_log(&cluster, 1, "run `corelog cluster recover` before you delete them");
    let (_, report) = recover(&cluster, 1, 3, "");

    assert!(report.contains("Recovered 900 records"), "{report}");
    assert_eq!(cluster.read_values(1, &topic, 0), values);
}

#[test]
fn records_that_a_lone_restored_leader_lacks_are_set_aside_and_recovered() {
    let (mut cluster, topic, values) = elect_a_lone_restored_leader();

    cluster.revive(1);
    expect_alarm(&cluster, 1, 3, "corelog_set_aside_records", 900.0);
    assert_eq!(recovered(&cluster, 1, 3, ""), 900);

    assert_eq!(cluster.read_values(1, &topic, 0), values);
    wait_until("the metric", || cluster.node(1).scrape().sum("corelog_set_aside_records") == 0.0);
}

#[test]
fn a_topic_that_a_rebuilt_quorum_does_not_know_is_set_aside_and_recovered_once() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.node_mut(3).stop();
    let create = "topic create later --partitions 2 --replication-factor 2 --set retention.ms=-1";
    cluster.node(1).stdout_of(create);
    let later = named("later");
    let values = fill(&cluster, 1, &later, 0..1000);
    (1..=2).for_each(|id| cluster.node_mut(id).kill());
    let mut rebuild = corelog();
    rebuild.args(["cluster", "rebuild-quorum", "--yes", "--data-dir"]);
    assert!(rebuild.arg(&cluster.node(3).serve.data_dirs[0]).output().unwrap().status.success());
    [3, 1, 2].into_iter().for_each(|id| cluster.revive(id));

    (1..=2).for_each(|id| expect_alarm(&cluster, id, 3, "corelog_set_aside_records", 1000.0));
    assert_eq!([1, 2].map(|id| recovered(&cluster, id, 3, "")), [1000, 0]);

    assert_eq!(cluster.read_values(3, &later, 0), values);
    let mut client = cluster.node(3).connect();
    assert_eq!(client.describe("later").partitions.len(), 2);
    assert_eq!(client.own_settings(&later), ["retention.ms=-1"]);
}

#[test]
fn a_partition_that_only_the_diverged_node_held_is_recovered_once_it_has_a_leader() {
    let mut cluster = Cluster::start(3, &[]);
    let [single, other] = [0; 2].map(|_| cluster.create_topic(1, 1, &[]));
    assign(&cluster, 1, &single, &[1]);
    cluster.wait_for_partition(3, &single, 0, |it| it.replica_nodes.len() == 1);
    cluster.node_mut(3).kill();
    let old = cluster.node_mut(2).snapshot();
    let [values, _] = [&single, &other].map(|topic| fill(&cluster, 1, topic, 0..100));
    go_on_without_node_1(&mut cluster, &old);
    cluster.wait_for_partition(2, &single, 0, |it| it.leader_id.0 < 0);
    cluster.leader(2, &other, 0);
    cluster.node_mut(1).start_again();
    expect_alarm(&cluster, 1, 2, "corelog_diverged", 1.0);
    cluster.node_mut(1).stop();

    let force = format!("cluster force-leader {} 0", single.name);
    let (succeeded, report) = recover(&cluster, 1, 2, "--yes");
    assert!(!succeeded && report.contains(&force), "{report}");
    assert_eq!(cluster.read_values(2, &other, 0), values);

    cluster.revive(1);
    cluster.node(2).stdout_of(&format!("{force} --yes"));
    cluster.leader(2, &single, 0);
    assert_eq!(recovered(&cluster, 1, 2, ""), 100);
    assert_eq!(cluster.read_values(2, &single, 0), values);
}

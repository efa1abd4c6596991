//! What an operator sees of an outage, in `corelog cluster status` and in the metrics.

use serde_json::json;

use crate::support::{Broker, Cluster, wait_until};

const MISSING: &str = "corelog_controller_missing";

/// What a failing `cluster status` prints on stdout and on stderr.
#[track_caller]
fn failing_status(broker: &Broker) -> (String, String) {
    let output = broker.run("cluster status");
    assert_eq!(output.status.code(), Some(1));
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn wait_for_controller_missing(broker: &Broker, expected: f64) {
    wait_until("the gauge to change", || broker.scrape().values(MISSING, &[]) == [expected]);
}

#[track_caller]
fn assert_no_controller(broker: &Broker) {
    assert_eq!(broker.scrape().values(MISSING, &[]), [1.0]);
    assert_eq!(broker.cluster_status()["controller"], json!(null));
    let (shown, error) = failing_status(broker);
    assert!(shown.contains("NO CONTROLLER") && !shown.contains("0 offline"), "{shown}");
    assert!(error.contains("reaches no controller"), "{error}");
}

#[test]
fn a_lost_quorum_shows_on_any_survivor_and_after_its_restart() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.create_topic(1, 3, &[]);

    for survivor_was_controller in [true, false] {
        (1..=3).for_each(|id| wait_for_controller_missing(cluster.node(id), 0.0));
        let controller = cluster.node(1).cluster_status()["controller"].as_i64().unwrap() as i32;
        let survivor = if survivor_was_controller { controller } else { controller % 3 + 1 };
        let others = || (1..=3).filter(|id| *id != survivor);

        others().for_each(|id| cluster.node_mut(id).kill());
        wait_for_controller_missing(cluster.node(survivor), 1.0);
        assert_no_controller(cluster.node(survivor));

        cluster.node_mut(survivor).kill_and_restart();
        let log = || cluster.node(survivor).process.stderr();
        assert_no_controller(cluster.node(survivor));
        wait_until("it to read its quorum's files", || log().contains("it is registering"));
        assert_no_controller(cluster.node(survivor));
        assert!(!log().contains("ready: cores"));

        others().for_each(|id| cluster.node_mut(id).start_again());
        (1..=3).for_each(|id| cluster.wait_until_ready(id));
    }
}

#[test]
fn a_founder_that_waits_for_the_others_has_no_controller() {
    let mut cluster = Cluster::plan(3, &[]);
    cluster.launch(cluster.serve(1));
    assert_no_controller(cluster.node(1));
}

#[test]
fn a_partition_without_a_leader_fails_the_status_and_a_missing_copy_does_not() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.create_topic(1, 1, &[]);
    cluster.node_mut(3).stop();
    wait_until("a copy to be missed", || {
        let status = cluster.node(1).cluster_status();
        status["controller"].is_number() && status["under_replicated"] != json!([])
    });
    cluster.revive(3);
    cluster.node(1).stdout_of("topic create single --partitions 3 --replication-factor 1");

    cluster.node_mut(3).stop();

    let via = cluster.node(1);
    wait_until("no leader", || via.scrape().sum("corelog_offline_partitions") == 1.0);
    wait_for_controller_missing(via, 0.0);
    assert_eq!(via.cluster_status()["offline"][0]["topic"], "single");
    let (shown, error) = failing_status(via);
    assert!(shown.contains("1 offline"), "{shown}");
    assert!(error.contains("no leader for 1 partition;"), "{error}");
}

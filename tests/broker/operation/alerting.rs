//! The dashboard and the alert rules, and the metrics that they rest on.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kafka_protocol::messages::GroupId;

use crate::support::groups::commit;
use crate::support::requests::text;
use crate::support::{Batch, Broker, Serve, wait_until};

/// A broker with five records in partition 0 of a topic, of which `groups` have read two.
fn broker_with_groups(groups: &[&str]) -> (Broker, String) {
    let broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d", "e"])).unwrap();
    client.fetch(&topic, 0, 0);
    client.new_group();
    for group in groups {
        let request = commit(&GroupId(text(group)), &topic, &[(0, 2, "")]);
        assert_eq!(client.commit(8, &request)[&0], None);
    }
    (broker, topic.name)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("corelog_")).collect()
}

#[test]
fn the_dashboard_and_the_rules_name_only_metrics_that_have_series() {
    let (broker, topic) = broker_with_groups(&["readers"]);
    broker.stdout_of(&format!("consume {topic} --share workers --count 1"));
    broker.try_run(&format!("topic create {topic}")).unwrap_err();
    let (_, page) = broker.get("/metrics");
    let series = page.lines().filter(|line| !line.starts_with('#'));
    let served: BTreeSet<_> = series.flat_map(metric_names).collect();

    for name in ["dashboard.json", "alerts.yml"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging").join(name);
        let text = fs::read_to_string(path).unwrap();
        let named = metric_names(&text);
        assert!(named.len() > 10, "{name} names only {named:?}");
        assert_eq!(Vec::from_iter(named.difference(&served).copied()), [""; 0], "in {name}");
    }
}

#[test]
fn a_groups_lag_is_the_end_less_its_offset() {
    let (broker, topic) = broker_with_groups(&["readers"]);
    let metrics = broker.scrape();
    let place = [("topic", topic.as_str()), ("partition", "0")];
    assert_eq!(metrics.values("corelog_group_committed_offset", &place), [2.0]);
    assert_eq!(metrics.values("corelog_partition_end_offset", &place), [5.0]);
    assert_eq!(metrics.sum("corelog_partition_end_offset"), 5.0);
    assert_eq!(metrics.sum("corelog_offsets_partial"), 0.0);
}

#[test]
fn a_groups_name_is_escaped_or_if_it_is_too_long_left_out() {
    let (_, page) = broker_with_groups(&["a\"} 1\n\\", &"long".repeat(100)]).0.get("/metrics");
    let series: Vec<_> = page.lines().filter(|it| it.starts_with("corelog_group_")).collect();
    assert_eq!(series.len(), 1);
    assert!(series[0].contains(r#"{group="a\"} 1\n\\",topic="#), "{series:?}");
    assert!(page.ends_with("corelog_offsets_partial 1\n"));
}

#[test]
fn the_series_of_groups_are_bounded() {
    let broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(101);
    let offsets: Vec<_> = (0..101).map(|index| (index, 0, "")).collect();
    client.new_group();
    for group in 0..100 {
        client.commit(8, &commit(&GroupId(text(&group.to_string())), &topic, &offsets));
    }
    wait_until("a scrape that the groups answer in time", || {
        let (_, page) = broker.get("/metrics");
        let series = page.lines().filter(|it| it.starts_with("corelog_group_"));
        series.count() == 10_000 && page.ends_with("corelog_offsets_partial 1\n")
    });
}

#[test]
fn stages_and_writes_are_timed() {
    let metrics = broker_with_groups(&[]).0.scrape();
    for stage in ["check", "dispatch", "commit", "read", "send"] {
        let count = metrics.values("corelog_request_stage_seconds_count", &[("stage", stage)]);
        assert!(count[0] >= 1.0, "{stage}: {count:?}");
    }
    assert!(metrics.values("corelog_request_stage_seconds_sum", &[("stage", "commit")])[0] > 0.0);
    assert!(metrics.values("corelog_drive_write_seconds_sum", &[("drive", "0")])[0] > 0.0);
}

#[test]
fn checkpoints_lag_while_appends_are_only_in_the_journal() {
    let broker = Serve::monitored(2).args(&["--memory", "32MiB"]).start();
    let mut client = broker.connect();
    let topic = client.create_topic(32);
    wait_until("checkpoints to be behind", || {
        (0..32)
            .for_each(|index| _ = client.produce(&topic, index, &Batch::filler(20_000)).unwrap());
        broker.scrape().sum("corelog_drive_checkpoint_lag_ratio") > 0.0
    });
}

#[test]
fn a_broker_on_its_own_raises_none_of_a_clusters_alarms() {
    let metrics = Serve::monitored(2).start().scrape();
    assert_eq!(metrics.values("corelog_controller_missing", &[]), [0.0]);
    assert_eq!(metrics.values("corelog_diverged", &[]), [0.0]);
    for committed in ["true", "false"] {
        assert_eq!(metrics.values("corelog_set_aside_records", &[("committed", committed)]), [0.0]);
    }
}

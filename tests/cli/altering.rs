//! Changing and deleting topics, and reading what retention and compaction leave.

use serde_json::{Value, json};

use crate::support::{Serve, wait_until};
use crate::{Cli, start};

fn shape(cli: &Cli) -> (usize, Value) {
    let topic = cli.json("topic describe t").remove(0);
    (topic["partitions"].as_array().unwrap().len(), topic["settings"].clone())
}

#[test]
fn a_topic_gains_partitions_and_its_settings_are_set_and_unset() {
    let (_broker, cli) = start();
    cli.run("topic create t --set segment.bytes=2MiB --set max.message.bytes=5000");

    assert_eq!(
        cli.run("topic alter t -p 3 --set retention.ms=1h --unset segment.bytes"),
        "Altered t:\n  partitions from 1 to 3\n  set retention.ms=3600000\n  unset segment.bytes\n"
    );

    assert_eq!(shape(&cli), (3, json!({"max.message.bytes": "5000", "retention.ms": "3600000"})));
}

#[test]
fn a_dry_run_or_one_bad_change_alters_nothing() {
    let (_broker, cli) = start();
    cli.run("topic create t -p 2");

    assert_eq!(
        cli.json("topic alter t -p 3 --set retention.ms=1s --dry-run"),
        [json!({"topic": "t", "previous_partitions": 2, "partitions": 3, "dry_run": true,
                "settings": {"retention.ms": "1000"}})]
    );
    cli.fails("topic alter t -p 3 --set cleanup.policy=shred", "", &["cleanup.policy", "shred"]);
    cli.fails("topic alter t -p 1 --set retention.ms=1s", "", &["has 2 partitions"]);
    cli.fails("topic alter t --set retention.ms=1s --unset retention.ms", "", &["twice"]);
    cli.fails("topic alter nope -p 3", "", &["no topic \"nope\""]);

    assert_eq!(shape(&cli), (2, json!({})));
}

#[test]
fn a_deleted_topic_starts_empty_and_a_wrong_name_deletes_nothing() {
    let (_broker, cli) = start();
    cli.feed("produce t", "old");

    cli.fails("topic delete t typo", "", &["no topic \"typo\""]);
    assert_eq!(cli.run("consume t"), "old\n");
    assert_eq!(cli.json("topic delete t typo --if-exists"), [json!({"deleted": ["t"]})]);

    cli.feed("produce t", "new");
    assert_eq!(cli.run("consume t"), "new\n");
}

#[test]
fn a_compacted_topic_is_read_across_its_gaps_to_its_end() {
    let often = ["--set=log.cleaner.backoff.ms=20", "--set=log.retention.check.interval.ms=20"];
    let broker =
        Serve::new().args(&often).args(&["--set=group.initial.rebalance.delay.ms=0"]).start();
    let cli = Cli(broker.address());
    cli.run("topic create t");
    for lines in ["a:1\nb:1", "c:1\na:2\nb:2", "b:3"] {
        cli.feed("produce t --key-separator :", lines);
    }
    cli.run(
        "topic alter t --set cleanup.policy=compact --set segment.ms=1 --set \
         max.compaction.lag.ms=1",
    );

    wait_until("compaction", || cli.run("consume t --key-separator :") == "c:1\na:2\nb:3\n");

    assert_eq!(cli.run("consume t --from 4"), "3\n");
    assert_eq!(cli.run("consume t --group g -n 2"), "1\n2\n");
    assert_eq!(cli.json("group describe g")[0]["partitions"][0]["committed_offset"], 5);
    assert_eq!(cli.run("consume t --group g"), "3\n");
    assert_eq!(cli.json("group describe g")[0]["lag"], 0);
}

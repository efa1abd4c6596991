//! `corelog placement`: where partitions are, that they stay there, and rebalancing.

use serde_json::{Value, json};

use crate::support::{Batch, Broker, Serve, Topic};

/// One field of every partition, in the order of their numbers.
fn shown(broker: &Broker, field: &str) -> Value {
    let report = broker.json_of("placement show --window 10ms");
    let mut partitions = report["partitions"].as_array().unwrap().clone();
    partitions.sort_by_key(|partition| partition["partition"].as_u64());
    partitions.iter().map(|partition| partition[field].clone()).collect()
}

fn order(broker: &Broker, verb: &str, topic: &Topic, rest: &str) -> Value {
    broker.json_of(&format!("placement {verb} {} {rest}", topic.name))
}

#[test]
fn placement_outlives_a_stop_and_a_kill() {
    let mut broker = Serve::monitored(3).start();
    let topic = broker.connect().create_topic(3);
    let write = |broker: &Broker, value: &str| {
        for partition in 0..3 {
            broker.connect().produce(&topic, partition, &Batch::of([value])).unwrap();
        }
    };
    write(&broker, "a");
    let moved = order(&broker, "move", &topic, "0 --shard 2");
    assert_eq!((&moved["from"]["shard"], &moved["to"]["shard"]), (&json!(0), &json!(2)));
    order(&broker, "pin", &topic, "1");
    write(&broker, "b");

    broker.restart();
    assert_eq!(shown(&broker, "shard"), json!([2, 1, 2]));
    assert_eq!(shown(&broker, "pinned"), json!([false, true, false]));

    write(&broker, "c");
    order(&broker, "pin", &topic, "2 --shard 0");
    order(&broker, "unpin", &topic, "1");
    write(&broker, "d");

    broker.kill_and_restart();
    assert_eq!(shown(&broker, "shard"), json!([2, 1, 0]));
    assert_eq!(shown(&broker, "pinned"), json!([false, false, true]));
    for partition in 0..3 {
        assert_eq!(broker.connect().read_values(&topic, partition), ["a", "b", "c", "d"]);
    }
}

#[test]
fn with_other_cores_a_pin_holds_while_its_cpu_is_used() {
    let mut broker = Serve::monitored(2).start();
    let (first, last) = (broker.serve.cores[0], *broker.serve.cores.last().unwrap());
    assert_ne!(first, last, "the test needs two CPUs; allow it more, as with `taskset`");
    let topic = broker.connect().create_topic(4);
    order(&broker, "pin", &topic, &format!("0 --core {last}"));
    order(&broker, "pin", &topic, &format!("1 --core {first}"));
    assert_eq!(shown(&broker, "core"), json!([last, first, first, last]));

    broker.serve.cores = vec![last];
    broker.serve.args.extend(["--set".into(), "corelog.shards=4".into()]);
    broker.restart();

    assert_eq!(shown(&broker, "pinned"), json!([true, false, false, false]));
    assert_eq!(shown(&broker, "core"), json!([last, last, last, last]));
    assert_eq!(shown(&broker, "shard"), json!([0, 1, 2, 3]));
}

#[test]
fn show_names_each_partitions_drive_and_load() {
    let broker = Serve::monitored(2).data_dirs(&["first", "second"]).start();
    let topic = broker.connect().create_topic(2);

    let (report, text) = broker.under_load(&topic, &[1], || {
        (broker.json_of("placement"), broker.stdout_of("placement show --window 10ms"))
    });

    let partitions = report["partitions"].as_array().unwrap();
    let is_busy = |partition: &Value| partition["in_bytes_per_second"].as_f64().unwrap() > 0.0;
    assert_eq!(partitions.iter().map(is_busy).collect::<Vec<_>>(), [false, true]);
    assert!(report["total"]["cross_core_share"].is_number());
    let rows: Vec<_> = text.lines().filter(|line| line.contains(&topic.name)).collect();
    assert!(rows[0].ends_with("/first") && rows[1].ends_with("/second"), "{text}");
}

#[test]
fn rebalancing_spreads_skewed_load_around_a_pin() {
    let broker = Serve::monitored(2).start();
    let topic = broker.connect().create_topic(4);
    order(&broker, "pin", &topic, "0");
    let rebalance = |flags: &str| broker.json_of(&format!("placement rebalance {flags}"));
    assert_eq!(rebalance("--window 10ms")["moves"], json!([]));

    broker.under_load(&topic, &[0, 2], || {
        let proposed = rebalance("--dry-run");
        assert_eq!(proposed["moves"].as_array().unwrap().len(), 1, "{proposed}");
        assert_eq!(proposed["busiest_share_before"], 1.0);
        assert_eq!(shown(&broker, "shard"), json!([0, 1, 0, 1]));

        assert_eq!(rebalance("--window 2s")["moves"], proposed["moves"]);
        assert_eq!(shown(&broker, "shard"), json!([0, 1, 1, 1]));

        assert_eq!(rebalance("--window 500ms")["moves"], json!([]));
    });
}

#[test]
fn a_wrong_order_is_explained_and_changes_nothing() {
    let broker = Serve::monitored(2).start();
    broker.stdout_of("topic create t -p 2");
    broker.stdout_of("placement pin t 1");
    for (line, status, message) in [
        ("placement move nope 0 --shard 1", 1, "there is no topic \"nope\""),
        ("placement unpin \x1b[2J 0", 1, "there is no topic \"\\u{1b}[2J\""),
        ("placement move t 2 --shard 1", 1, "no partition 2; choose one from 0 to 1"),
        ("placement pin t 0 --shard 2", 1, "no shard 2; choose one from 0 to 1"),
        ("placement pin t 0 --core 99999", 1, "does not run on core 99999; choose from"),
        ("placement move t 1 --shard 0", 1, "is pinned to core"),
        ("placement move t 0", 2, "--core"),
        ("placement move t 0 --core 0 --shard 0", 2, "cannot be used with"),
        ("placement move t first --core 0", 2, "invalid value"),
        ("placement rebalance --window 0", 2, "write 10ms to 5m"),
        ("top --count 0", 2, "invalid value"),
    ] {
        let output = broker.run(line);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{line}: {stderr}");
        assert!(stderr.contains(message), "{line}: {stderr}");
    }
    assert_eq!(shown(&broker, "shard"), json!([0, 1]));
    assert_eq!(shown(&broker, "pinned"), json!([false, true]));
}

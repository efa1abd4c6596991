//! `corelog get`, `scan`, `history` and `put`.

use crate::support::admin::SET;
use crate::support::{Batch, Broker, Record, Serve, Topic, corelog, wait_until};

/// Runs a command on the topic, and returns its output or its error.
fn run(broker: &Broker, topic: &Topic, line: &str) -> String {
    let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
    let output = corelog()
        .args([command, &topic.name, "--bootstrap", &broker.address()])
        .args(rest.split_whitespace())
        .output()
        .unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn at(timestamp: i64, key: &'static str, value: Option<&'static str>) -> Batch {
    Batch::new(&[Record {
        key: Some(key.into()),
        value: value.map(Into::into),
        ..Record::at(timestamp)
    }])
}

#[test]
fn an_existing_topic_becomes_a_table_whose_keys_are_found_in_any_partition_and_at_any_point() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(3, &[("retention.ms", "-1")]);
    let writes = [
        (0, "ada", Some("1")),
        (0, "bo", Some("2")),
        (2, "ada", Some("3")),
        (1, "al", Some("4")),
        (0, "bo", None),
    ];
    for (second, (partition, key, value)) in (1..).zip(writes) {
        client.produce(&topic, partition, &at(1000 * second, key, value)).unwrap();
    }
    let run = |line| run(&broker, &topic, line);
    assert!(run("get ada").contains("corelog.table=true"));

    assert_eq!(client.edit(topic.resource(), &[("corelog.table", SET, "true")]), Ok(()));

    assert_eq!(run("get ada"), "3\n");
    assert!(
        run("get ada --json")
            .contains(r#""partition":2,"offset":0,"timestamp":3000,"key":"ada","value":"3""#)
    );
    assert!(run("get al bo").starts_with("al\t4\nerror: "));
    assert_eq!(run("scan"), "ada\t3\nal\t4\n");
    assert_eq!(run("scan ad"), "ada\t3\n");
    assert_eq!(run("scan --as-of 1970-01-01T00:00:02.5Z"), "ada\t1\nbo\t2\n");
    assert_eq!(run("get bo --as-of 1 --partition 0"), "2\n");
    assert!(run("get bo --as-of 1").contains("name one"));
    assert_eq!(
        run("history bo"),
        "0\t1\t1970-01-01T00:00:02.000Z\t2\n0\t2\t1970-01-01T00:00:05.000Z\t(deleted)\n"
    );

    client.trim(&topic, 0, 2).unwrap();
    for line in ["get bo --as-of 1 --partition 0", "get bo --as-of 1970-01-01T00:00:03Z"] {
        assert!(run(line).contains("the earliest is offset 2, or the time @5000"), "{}", run(line));
    }
    assert!(!run("scan --as-of @5000 -p 0").contains("earliest"));
}

#[test]
fn put_writes_only_while_the_key_is_as_expected() {
    let broker = Broker::start();
    let topic = broker.connect().create_topic_with(1, &[("corelog.table", "true")]);
    let run = |line| run(&broker, &topic, line);

    assert_eq!(run("put seat ada --if-absent"), "stored at offset 0 of partition 0\n");
    assert!(run("put seat bo --if-absent").contains("has changed"));
    assert!(run("put seat bo --if-offset 0").starts_with("stored"));
    assert!(run("put seat --delete --if-offset 0").contains("has changed"));
    assert_eq!(run("get seat"), "bo\n");
}

#[test]
fn put_goes_to_the_partition_that_has_the_key() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(2, &[("corelog.table", "true"), ("retention.ms", "-1")]);
    let run = |line: &str| run(&broker, &topic, line);
    // Some of these are not where `put` would have placed them.
    for (offset, key) in ["a", "b", "c", "d"].into_iter().enumerate() {
        client.produce(&topic, 1, &at(1000, key, Some("old"))).unwrap();

        assert!(run(&format!("put {key} new --if-absent")).contains("has changed"));
        let stored = run(&format!("put {key} new --if-offset {}", 2 * offset));
        assert_eq!(stored, format!("stored at offset {} of partition 1\n", 2 * offset + 1));
    }
}

#[test]
fn neither_retention_nor_expiry_in_one_partition_changes_what_counts_in_another() {
    let broker = Serve::new().set(&["log.retention.check.interval.ms=100"]).start();
    let client = &mut broker.connect();
    let topic = client.create_topic_with(2, &[("corelog.table", "true"), ("retention.ms", "-1")]);
    let expiring = vec![("corelog.expires".to_owned(), Some("5".into()))];
    let brief = Record { key: Some("later".into()), headers: expiring, ..Record::at(1) };
    let now = crate::support::batch::now_ms();
    for batch in [at(1, "gone", Some("old")), at(now - 1000, "later", Some("kept"))] {
        client.produce(&topic, 0, &batch).unwrap();
    }
    for batch in [at(2, "gone", None), Batch::new(&[brief])] {
        client.produce(&topic, 1, &batch).unwrap();
    }
    wait_until("the expired key's tombstone", || client.end_offset(&topic, 1) == 3);
    assert_eq!(run(&broker, &topic, "scan"), "later\tkept\n");

    client.edit(topic.resource(), &[("retention.ms", SET, "3600000")]).unwrap();

    wait_until("retention", || client.start_offset(&topic, 1) == 3);
    assert_eq!(run(&broker, &topic, "scan"), "later\tkept\n");
}

//! Deleted records leave every file within `file.delete.delay.ms`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::admin::{SET, delete_records};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Record, Serve, wait_until};

const TABLE: (&str, &str) = ("corelog.table", "true");

fn start(delay: &str) -> Broker {
    let often = ["log.retention.check.interval.ms=100", "log.cleaner.backoff.ms=100"];
    let small = "corelog.journal.max.bytes=16MiB";
    Serve::new().set(&often).set(&[small, &format!("log.segment.delete.delay.ms={delay}")]).start()
}

fn files_with(path: &Path, text: &str) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        let contents = fs::read(path).unwrap_or_default();
        let is_there = memchr::memmem::find(&contents, text.as_bytes()).is_some();
        return Vec::from_iter(is_there.then(|| path.into()));
    };
    entries.flatten().flat_map(|entry| files_with(&entry.path(), text)).collect()
}

#[track_caller]
fn wait_until_erased(broker: &Broker, text: &str) {
    let what = format!("{text} to leave the files");
    wait_until(&what, || files_with(&broker.serve.data_dirs[0], text).is_empty());
}

fn keyed(key: &'static str, value: Option<&'static str>) -> Batch {
    let value = value.map(Into::into);
    Batch::new(&[Record { key: Some(key.into()), value, ..Record::new("") }])
}

#[test]
fn a_deleted_topic_leaves_the_journal_of_a_shard_that_it_has_moved_from() {
    let mut broker = start("1000");
    let client = &mut broker.connect();
    let (deleted, kept) = (client.create_topic(1), client.create_topic(2));
    for index in 0..2 {
        broker.stdout_of(&format!("placement move {} 0 --shard {index}", deleted.name));
        client.produce(&deleted, 0, &Batch::of(["top secret"])).unwrap();
        client.produce(&kept, index, &Batch::of(["innocent"])).unwrap();
    }
    assert!(files_with(&broker.serve.data_dirs[0].join("journal"), "top secret").len() >= 2);

    assert_eq!(client.delete_topic(&deleted.name), None);

    wait_until_erased(&broker, "top secret");
    broker.kill_and_restart();
    assert_eq!([0, 1].map(|at| broker.connect().read_values(&kept, at)), [["innocent"]; 2]);
}

#[test]
fn what_compaction_and_retention_remove_leaves_the_journal_and_the_index_of_keys() {
    let broker = start("1000");
    let client = &mut broker.connect();
    let eager =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let compacted = client.create_topic_with(2, &[&eager[..], &[TABLE]].concat());
    let expiring = client.create_topic_with(2, &[TABLE]);
    for (key, value) in [("Xkey", Some("Xvalue")), ("a", Some("1")), ("Xkey", None)] {
        client.produce(&compacted, 0, &keyed(key, value)).unwrap();
    }
    client.produce(&expiring, 0, &keyed("Ykey", Some("Yvalue"))).unwrap();

    wait_until_erased(&broker, "Xvalue");
    let is_indexed = |path: &PathBuf| path.extension().is_some_and(|it| it == "keys");
    wait_until("the index", || {
        files_with(&broker.serve.data_dirs[0], "Xkey").iter().any(is_indexed)
    });
    client.edit(compacted.resource(), &[("delete.retention.ms", SET, "0")]).unwrap();
    client.edit(expiring.resource(), &[("retention.ms", SET, "1")]).unwrap();

    ["Xkey", "Ykey", "Yvalue"].into_iter().for_each(|text| wait_until_erased(&broker, text));
    assert_eq!(broker.stdout_of(&format!("get {} a", compacted.name)), "1\n");
}

#[test]
fn a_stop_or_a_kill_before_the_delay_has_passed_keeps_nothing() {
    for is_killed in [false, true] {
        let mut broker = start("1000");
        let client = &mut broker.connect();
        let topic = client.create_topic_with(1, &[("file.delete.delay.ms", "3600000")]);
        client.produce(&topic, 0, &Batch::of(["top secret"])).unwrap();
        assert_eq!(client.delete_topic(&topic.name), None);

        if is_killed {
            broker.kill_and_restart()
        } else {
            broker.stop()
        }

        wait_until_erased(&broker, "top secret");
    }
}

#[test]
fn deleting_a_tombstone_brings_back_no_value_of_another_partition_even_from_a_transaction() {
    let broker = start("1000");
    let (client, admin) = (&mut broker.connect(), &mut broker.connect());
    let (topic, mut producer) =
        (client.create_topic_with(2, &[TABLE]), Transactor::new(client, Generation::Second));
    let record = |key: &'static str, value: Option<&'static str>, time| Record {
        key: Some(key.into()),
        value: value.map(Into::into),
        ..Record::at(time)
    };
    client
        .produce(
            &topic,
            0,
            &Batch::new(&[record("plain", Some("old"), 1), record("kept", Some("1"), 1)]),
        )
        .unwrap();
    producer.write(client, &topic, 0, record("open", Some("old"), 1)).unwrap();
    client
        .produce(&topic, 1, &Batch::new(&[record("plain", None, 2), record("open", None, 2)]))
        .unwrap();

    let deletion = admin.send(2, &delete_records(&topic, 1, 2));
    wait_until("the plain key's own tombstone", || client.end_offset(&topic, 0) == 4);
    assert_eq!(client.start_offset(&topic, 1), 0);
    producer.end(client, true).unwrap();

    assert_eq!(admin.receive(deletion).topics[0].partitions[0].low_watermark, 2);
    assert_eq!(broker.stdout_of(&format!("scan {}", topic.name)), "kept\t1\n");
}

//! What a table's lookups cost, what its past shows, and how its files are looked after.

use std::fs;
use std::path::PathBuf;

use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Record, Serve, Topic, corelog, wait_until};

const TABLE: (&str, &str) = ("corelog.table", "true");

fn keyed(key: &str, value: &str) -> Record {
    Record { key: Some(key.to_owned().into()), ..Record::new(value) }
}

fn files(broker: &Broker, topic: &Topic, extension: &str) -> Vec<PathBuf> {
    let directory = broker.serve.data_dirs[0].join(format!("{}-0", topic.name));
    let all = fs::read_dir(directory).into_iter().flatten().map(|it| it.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// 40,000 keys in batches of 230 KB.
fn filled() -> (Broker, Topic) {
    let broker = Serve::monitored(2).args(&["--memory", "128MiB"]).start();
    let (mut client, value) = (broker.connect(), "v".repeat(100));
    let topic = client.create_topic_with(1, &[TABLE]);
    for first in (0..40_000).step_by(2000) {
        let records = (first..first + 2000).map(|key| keyed(&format!("k{key}"), &value));
        client.produce(&topic, 0, &Batch::new(&Vec::from_iter(records))).unwrap();
    }
    let is_whole = |path: &PathBuf| fs::metadata(path).unwrap().len() >= 8 * 4096;
    wait_until("the map", || files(&broker, &topic, "map").iter().any(is_whole));
    wait_until("a run", || files(&broker, &topic, "keys").len() > 1);
    (broker, topic)
}

#[test]
fn a_lookup_reads_a_piece_of_its_batch_and_checks_it() {
    let (mut broker, topic) = filled();
    broker.restart();
    let keys = Vec::from_iter((0..100).map(|it| format!("k{}", 301 * it)));
    let read = || broker.scrape().sum("corelog_segment_read_bytes_total");
    let mut round = 0;
    wait_until("short reads", || {
        round += 1;
        let (before, keys) = (read(), keys.iter().map(|key| format!(" {key}{}", round % 10)));
        let keys: String = keys.skip(1).take(10).collect();
        assert_eq!(broker.stdout_of(&format!("get {}{keys}", topic.name)).lines().count(), 10);
        (1.0..10.0 * 8192.0).contains(&(read() - before))
    });

    broker.stop();
    let segment = files(&broker, &topic, "log").remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(6).position(|it| it == b"k12345").unwrap();
    bytes[at + 20] ^= 1;
    fs::write(segment, bytes).unwrap();
    broker.start_again();

    let damaged = broker.run(&format!("get {} k12345", topic.name));
    assert!(damaged.stdout.is_empty() && !damaged.status.success(), "{damaged:?}");
}

#[test]
fn the_index_counts_as_used_space_and_verify_names_its_damaged_files() {
    let (mut broker, topic) = filled();
    let size = |extension| {
        let sizes = files(&broker, &topic, extension).into_iter().flat_map(fs::metadata);
        sizes.map(|it| it.len() as f64).sum::<f64>()
    };
    let records = || broker.scrape().sum("corelog_appended_bytes_total");
    wait_until("the count", || {
        broker.scrape().sum("corelog_drive_used_bytes") > records() + 1.5 * size("keys")
    });
    broker.stop();
    let verify = || {
        let output = corelog().arg("verify").args(&broker.serve.data_dirs).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(!verify().contains("table's index"), "{}", verify());

    for extension in ["keys", "map"] {
        for path in files(&broker, &topic, extension) {
            let mut bytes = fs::read(&path).unwrap();
            bytes.iter_mut().take(100).for_each(|byte| *byte ^= 1);
            fs::write(path, bytes).unwrap();
        }
        assert!(verify().contains(&format!(".{extension}")), "{}", verify());
    }
    broker.start_again();
    assert_eq!(broker.stdout_of(&format!("get {} k7", topic.name)), "v".repeat(100) + "\n");
}

#[test]
fn a_past_point_is_answered_only_when_its_transactions_have_ended() {
    let broker = Broker::start();
    let kafka = &mut broker.connect();
    let topic = kafka.create_topic_with(1, &[TABLE]);
    let mut producer = Transactor::new(kafka, Generation::Second);
    kafka.produce(&topic, 0, &Batch::new(&[keyed("a", "old")])).unwrap();
    for value in ["1", "2", "3"] {
        producer.write(kafka, &topic, 0, keyed("a", value)).unwrap();
        kafka.produce(&topic, 0, &Batch::new(&[keyed("b", value)])).unwrap();
    }
    let get = |line: &str| broker.stdout_of(&format!("get {} {line}", topic.name));
    assert_eq!(["a", "a --as-of 0", "b --as-of 4"].map(get), ["old\n", "old\n", "2\n"]);

    std::thread::scope(|scope| {
        let past = scope.spawn(|| get("a --as-of 4"));
        std::thread::sleep(std::time::Duration::from_millis(300));
        producer.end(kafka, true).unwrap();
        assert_eq!(past.join().unwrap(), "2\n");
    });
}

#[test]
fn a_scan_merges_partitions_and_orders_keys_of_any_length() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(7, &[TABLE]);
    let keys = Vec::from_iter((0..2100).map(|it| format!("{}{it:04}", "k".repeat(it / 700 * 500))));
    for (place, some) in keys.chunks(100).enumerate() {
        let records = Vec::from_iter(some.iter().map(|key| keyed(key, "v")));
        client.produce(&topic, place as i32 % 7, &Batch::new(&records)).unwrap();
    }

    let expected: String = keys.iter().map(|key| format!("{key}\tv\n")).collect();
    assert!(broker.stdout_of(&format!("scan {}", topic.name)) == expected);
}

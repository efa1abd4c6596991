//! Transactions across restarts, retention and compaction, and their readers besides Kafka's.

use std::fs;

use corelog::{Engine, Offset, Wait};

use super::retention::eager_broker;
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Record, StoredBatch, corelog, wait_for, wait_until};

#[test]
fn open_and_aborted_transactions_and_their_offsets_survive_a_kill_and_a_stop() {
    let mut broker = Broker::start();
    let client = &mut broker.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    let mut producer = Transactor::new(client, Generation::Second);
    producer.run(client, &topic, Record::new("aborted"), false);
    producer.write(client, &topic, 0, Record::new("before")).unwrap();
    producer.commit_offset(client, &group, &topic, 9).unwrap();

    broker.kill_and_restart();
    broker.restart();

    let client = &mut broker.connect();
    assert_eq!(client.fetch_committed(&topic, 0, 0).last_stable_offset, 2);
    assert!(client.stable_offset(&group, &topic).is_err());
    producer.run(client, &topic, Record::new("after"), true);
    broker.kill_and_restart();
    let client = &mut broker.connect();
    assert_eq!(client.read_settled(&topic, 0, 0), ["before", "after"]);
    assert_eq!(wait_for("the marker", || client.stable_offset(&group, &topic).ok()), 9);
}

#[test]
fn an_abandoned_transaction_times_out_even_if_a_topic_of_it_is_gone() {
    let mut broker = Broker::start();
    let client = &mut broker.connect();
    let (kept, deleted) = (client.create_topic(1), client.create_topic(1));
    let mut producer = Transactor::named(client, "leaving", Generation::First, 5000);
    for topic in [&kept, &deleted] {
        producer.write(client, topic, 0, Record::new("abandoned")).unwrap();
    }
    client.produce(&kept, 0, &Batch::of(["plain"])).unwrap();
    assert_eq!(client.delete_topic(&deleted.name), None);

    broker.kill_and_restart();

    let client = &mut broker.connect();
    assert_eq!(client.read_settled(&kept, 0, 0), ["plain"]);
    assert_eq!(Transactor::named(client, "leaving", Generation::First, 5000).epoch, 2);
}

#[test]
fn compaction_drops_aborted_records_and_in_the_end_the_markers_that_have_none() {
    let broker = eager_broker();
    let client = &mut broker.connect();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ];
    let (topic, mut producer) =
        (client.create_topic_with(1, &settings), Transactor::new(client, Generation::First));
    let keyed = |value| Record { key: Some("key".into()), ..Record::new(value) };
    for (value, commits) in
        [("replaced", true), ("aborted", false), ("kept", true), ("aborted", false)]
    {
        producer.run(client, &topic, keyed(value), commits);
    }
    producer.write(client, &topic, 0, keyed("open")).unwrap();

    wait_until("only the kept record and its marker to be left", || {
        let batches = StoredBatch::decode_compacted(client.fetch(&topic, 0, 0).records.unwrap());
        let stable = client.read_committed(&topic, 0, 0);
        assert_eq!(stable.last().map(String::as_str), Some("kept"));
        // The open transaction keeps its whole segment from being compacted.
        producer.end(client, false).unwrap();
        let rest = StoredBatch::decode_compacted(client.fetch(&topic, 0, 6).records.unwrap());
        batches.iter().flat_map(|batch| &batch.offsets).eq(&[4, 5])
            && rest.last().unwrap().next_offset() == 10
    });
}

#[test]
fn thousands_of_aborts_stay_hidden_without_their_index_files_which_go_with_the_records() {
    let mut broker = Broker::start();
    let (topic, address) = (broker.connect().create_topic(1), broker.listeners[0]);
    std::thread::scope(|scope| {
        for _ in 0..25 {
            scope.spawn(|| {
                let client = &mut crate::support::Connection::open(address);
                let mut producer = Transactor::new(client, Generation::Second);
                for number in 0..100 {
                    let commits = number % 10 == 0;
                    producer.run(client, &topic, Record::new(commits.to_string()), commits);
                }
            });
        }
    });
    let directory = broker.serve.path("data").join(format!("{}-0", topic.name));
    let pages = || {
        let files = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|it| it == "aborted")).collect::<Vec<_>>()
    };
    assert_eq!(broker.connect().read_settled(&topic, 0, 0), ["true"; 250]);
    broker.stop();

    fs::write(&pages()[0], "damaged").unwrap();
    broker.start_again();

    let client = &mut broker.connect();
    assert_eq!(client.read_committed(&topic, 0, 0), ["true"; 250]);
    assert!(fs::metadata(&pages()[0]).unwrap().len() > 1024 * 24);
    client.trim(&topic, 0, 5000).unwrap();
    assert_eq!(pages().len(), 0);
}

#[test]
fn the_command_and_the_embedded_reader_can_leave_out_what_is_not_committed() {
    let mut broker = Broker::start();
    let client = &mut broker.connect();
    let (topic, mut producer) =
        (client.create_topic(1), Transactor::new(client, Generation::First));
    producer.run(client, &topic, Record::new("aborted"), false);
    producer.run(client, &topic, Record::new("committed"), true);
    producer.write(client, &topic, 0, Record::new("open")).unwrap();
    let consume = |flags: &[&str]| {
        let command = corelog()
            .args(["consume", &topic.name, "--bootstrap", &broker.address()])
            .args(flags)
            .output();
        String::from_utf8(command.unwrap().stdout).unwrap()
    };

    assert_eq!(consume(&[]), "aborted\ncommitted\nopen\n");
    assert_eq!(consume(&["--committed"]), "committed\n");
    assert_eq!(consume(&["--committed", "--group", "readers"]), "committed\n");

    broker.stop();
    let engine = Engine::open(broker.serve.path("data")).wait().unwrap();
    let log = engine.log(&topic.name, 0).unwrap();
    let offsets = |log: &corelog::Log| {
        Vec::from_iter(log.read(Offset(0), 1 << 20).wait().unwrap().iter().map(|it| it.offset.0))
    };
    assert_eq!((offsets(&log), offsets(&log.committed_only())), (vec![0, 2, 4], vec![2]));
    assert_eq!(log.committed_only().bounds().wait().unwrap().end, Offset(4));
}

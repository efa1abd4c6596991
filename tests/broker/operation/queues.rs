//! Share groups beside crashes, retention, compaction, transactions, moves and backups.

use kafka_protocol::ResponseError;
use serde_json::{Value, json};

use super::backup::back_up;
use super::retention::eager_broker;
use crate::support::admin::{GROUP, SET};
use crate::support::batch::now_ms;
use crate::support::requests::{CREATE_TOPICS, create_topics, new_topic};
use crate::support::share_group::{ACCEPT, REJECT, RELEASE, Sharer};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Codec, Record, Serve, Topic, wait_for, wait_until};

const DAY_MS: i64 = 86_400_000;
const DEAD_LETTERS: (&str, &str) = ("errors.deadletterqueue.topic.name", "dlq.jobs");

fn delayed(due: impl ToString) -> Record {
    let header = ("corelog.deliver.at".into(), Some(due.to_string().into()));
    Record { headers: vec![header], ..Record::new("later") }
}

fn keyed(key: &'static str, record: Record) -> Record {
    Record { key: Some(key.into()), ..record }
}

/// A topic, and a member of the group `g`.
fn queue(broker: &Broker, of_topic: &[(&str, &str)], of_group: &[(&str, &str)]) -> (Topic, Sharer) {
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, of_topic);
    client.configure_sharing("g", of_group);
    let sharer = Sharer::join(client, "g", &topic);
    (topic, sharer)
}

fn counts(broker: &Broker, fields: &[&str]) -> Value {
    let queue = &broker.json_of("group describe g")["partitions"][0];
    fields.iter().map(|field| queue[field].clone()).collect()
}

#[test]
fn accepted_records_stay_accepted_and_all_others_come_again_after_a_kill() {
    let mut broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    let batch = Batch::of((0..6).map(|it| it.to_string())).compressed(Codec::Zstd);
    broker.connect().produce(&topic, 0, &batch).unwrap();
    assert_eq!(sharer.take(5), [0, 1, 2, 3, 4]);
    sharer.exchange(&[(1, ACCEPT), (2, RELEASE), (3, REJECT)], 0, 0).unwrap();

    broker.kill_and_restart();

    let mut sharer = Sharer::new(broker.connect(), "g", &topic);
    assert_eq!(sharer.exchange(&[], 9, 20_000), Ok(vec![(0, 1), (2, 2), (4, 1), (5, 1)]));
    assert_eq!(sharer.exchange(&[(1, ACCEPT)], 0, 0), Err(ResponseError::InvalidRecordState));
    assert_eq!(counts(&broker, &["in_flight", "dropped"]), json!([4, 1]));
}

#[test]
fn delayed_records_outlast_a_kill_and_none_comes_early() {
    let mut broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    // More than the index keeps in memory.
    let far = Batch::new(&Vec::from_iter(
        (0..10_000).map(|it| delayed(now_ms() + DAY_MS + it * 7919 % 10_000)),
    ));
    (0..8).for_each(|_| assert!(broker.connect().produce(&topic, 0, &far).is_ok()));
    let due = now_ms() + 5000;
    let near = Batch::new(&[delayed(due + 500), Record::new("now"), delayed(due)]);
    broker.connect().produce(&topic, 0, &near).unwrap();
    let mut got = sharer.take(1);
    sharer.answer(&got, ACCEPT);

    broker.kill_and_restart();

    let mut sharer = Sharer::new(broker.connect(), "g", &topic);
    got.extend([sharer.take(1), sharer.take(1)].concat());
    assert!(now_ms() >= due + 500);
    got.sort();
    assert_eq!(got, [80_000, 80_001, 80_002]);
    sharer.assert_idle();
    assert_eq!(counts(&broker, &["start_offset", "waiting", "removed"]), json!([0, 80_000, 0]));
}

#[test]
fn a_bad_time_is_refused_with_its_cause() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    for (due, cause) in
        [("10m".to_owned(), "decimal digits"), ((now_ms() * 1000).to_string(), "366 days")]
    {
        let refused = client.produce_bytes(&topic, 0, Batch::new(&[delayed(due)]).encode());
        assert_eq!(refused.error_code, ResponseError::InvalidRecord.code());
        assert!(refused.error_message.unwrap().contains(cause));
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn retention_by_age_stops_at_a_delayed_record_and_what_it_removes_is_counted() {
    let mut broker = eager_broker();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    sharer.assert_idle();
    broker.restart();
    let (mut client, far) = (broker.connect(), now_ms() + DAY_MS);
    for record in [Record::new("old"), delayed(1), delayed(far), Record::new("behind it")] {
        client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
    }
    broker.kill_and_restart();
    let mut client = broker.connect();

    client.edit(topic.resource(), &[("retention.ms", SET, "1")]).unwrap();

    wait_until("retention", || client.start_offset(&topic, 0) > 0);
    assert_eq!(Sharer::new(broker.connect(), "g", &topic).take(9), [3]);
    assert_eq!(counts(&broker, &["start_offset", "waiting", "removed"]), json!([2, 1, 2]));
    wait_until("the warning", || broker.process.stderr().contains("has missed 2 records"));
    client.edit(topic.resource(), &[("retention.bytes", SET, "0")]).unwrap();
    wait_until("retention by size", || client.start_offset(&topic, 0) == 4);
}

#[test]
fn a_key_waits_for_its_earlier_records_while_others_go_on() {
    let broker = Broker::start();
    let settings = [("corelog.share.key.order", "true"), ("share.partition.max.record.locks", "2")];
    let (topic, mut sharer) = queue(&broker, &[], &settings);
    let mut records = vec![keyed("a", delayed(now_ms() + DAY_MS))];
    records.extend(vec![keyed("a", Record::new("")); 5000]);
    records.extend(["b", "b", "c"].map(|key| keyed(key, Record::new(""))));
    broker.connect().produce(&topic, 0, &Batch::new(&records)).unwrap();

    assert_eq!(sharer.take(9), [5001, 5003]);
    assert_eq!(sharer.exchange(&[(5001, RELEASE), (5003, ACCEPT)], 9, 0), Ok(vec![(5001, 2)]));
    assert_eq!(sharer.exchange(&[(5001, ACCEPT)], 9, 0), Ok(vec![(5002, 1)]));
    broker.connect().edit((GROUP, "g"), &[("corelog.share.key.order", SET, "false")]).unwrap();
    let mut other = Sharer::new(broker.connect(), "g", &topic);
    assert_eq!(wait_for("the order to end", || other.exchange(&[], 9, 1000).ok()?.pop()), (1, 1));
}

#[test]
fn dead_letters_wait_for_their_topic_and_stall_nothing() {
    let mut broker = Serve::monitored(2).start();
    let copies = ("errors.deadletterqueue.copy.record.enable", "true");
    let settings = [DEAD_LETTERS, copies, ("share.partition.max.record.locks", "2")];
    let (topic, mut sharer) = queue(&broker, &[], &settings);
    let values = ["a".to_owned(), "b".repeat(5000), "c".into(), "d".into()];
    broker.connect().produce(&topic, 0, &Batch::of(&values)).unwrap();
    for kind in [REJECT, ACCEPT] {
        let offsets = sharer.take(9);
        sharer.answer(&offsets, kind);
    }
    assert_eq!(broker.scrape().sum("corelog_queue_dying_records"), 2.0);
    wait_until("the warning", || broker.process.stderr().contains("dlq.jobs: it does not exist"));
    broker.kill_and_restart();

    let mut client = broker.connect();
    let own = [("errors.deadletterqueue.group.enable", "true"), ("max.message.bytes", "2000")];
    let created = client.call(CREATE_TOPICS, &create_topics([new_topic("dlq.jobs", 1, &own)]));

    wait_until("the letters", || counts(&broker, &["dead_lettered", "lag"]) == json!([2, 0]));
    let letters =
        client.read_all(&Topic { name: "dlq.jobs".into(), id: created.topics[0].topic_id }, 0);
    let values = Vec::from_iter(letters.iter().map(|it| it.value.clone()));
    assert_eq!(values, [Some("a".into()), None]);
    assert_eq!(letters[1].headers[2], ("__dlq.errors.offset".into(), Some("1".into())));
}

#[test]
fn a_record_that_runs_out_of_attempts_gets_a_topic_made_for_it() {
    let creates = "errors.deadletterqueue.auto.create.topics.enable=true";
    let broker = Serve::new().args(&["--set", creates]).start();
    let settings = [
        DEAD_LETTERS,
        ("share.delivery.count.limit", "2"),
        ("share.record.lock.duration.ms", "100"),
    ];
    let (topic, mut sharer) = queue(&broker, &[], &settings);
    broker.connect().produce(&topic, 0, &Batch::of(["poison"])).unwrap();

    assert_eq!([sharer.take(1), sharer.take(1)], [[0], [0]]);

    wait_until("the letter", || counts(&broker, &["dead_lettered"]) == json!([1]));
    assert!(broker.stdout_of("consume dlq.jobs --json").contains("exceeded the threshold"));
}

#[test]
fn a_fetch_that_is_sent_ahead_does_not_hold_up_the_acknowledgements_behind_it() {
    let broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[("share.partition.max.record.locks", "1")]);
    broker.connect().produce(&topic, 0, &Batch::of(["a", "b"])).unwrap();
    assert_eq!(sharer.take(9), [0]);

    // It would outlast the connection's time-out.
    assert_eq!(sharer.exchange(&[], 9, 600_000), Ok(vec![]));
    assert_eq!(sharer.exchange(&[(0, ACCEPT)], 9, 600_000), Ok(vec![(1, 1)]));
}

#[test]
fn under_key_order_a_record_stays_locked_when_its_connection_breaks() {
    let broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[("corelog.share.key.order", "true")]);
    broker.connect().produce(&topic, 0, &Batch::new(&[keyed("a", Record::new(""))])).unwrap();
    assert_eq!(sharer.take(9), [0]);

    drop(sharer);

    Sharer::new(broker.connect(), "g", &topic).assert_idle();
}

#[test]
fn what_is_deleted_between_a_reset_and_the_first_fetch_is_counted() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c"])).unwrap();
    broker.stdout_of(&format!("consume {} --share g", topic.name));
    broker.stdout_of("group reset g --to start");

    client.trim(&topic, 0, 2).unwrap();

    assert_eq!(counts(&broker, &["ready", "removed"]), json!([1, 2]));
}

#[test]
fn open_records_that_are_deleted_leave_the_lag() {
    let broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    let mut client = broker.connect();
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d"])).unwrap();
    assert_eq!(sharer.take(1), [0]);

    client.trim(&topic, 0, 3).unwrap();

    assert_eq!(counts(&broker, &["ready", "in_flight", "removed"]), json!([1, 1, 2]));
    sharer.answer(&[0], ACCEPT);
    assert_eq!(sharer.take(9), [3]);
}

#[test]
fn only_committed_records_are_delivered_even_after_their_delay() {
    let broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[("share.isolation.level", "read_committed")]);
    let mut client = broker.connect();
    let mut writer = Transactor::new(&mut client, Generation::Second);
    for commits in [false, true] {
        writer.run(&mut client, &topic, delayed(now_ms() + 300), commits);
    }

    assert_eq!(sharer.take(9), [2]);
    sharer.answer(&[2], ACCEPT);
    sharer.assert_idle();
    assert_eq!(counts(&broker, &["lag", "removed"]), json!([0, 0]));
}

#[test]
fn what_compaction_removes_undelivered_is_counted() {
    let mut broker = eager_broker();
    let of_topic =
        [("cleanup.policy", "compact"), ("segment.ms", "50"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, mut sharer) = queue(&broker, &of_topic, &[]);
    sharer.assert_idle();
    broker.restart();
    let (mut client, records) =
        (broker.connect(), ["a", "b", "a"].map(|key| keyed(key, Record::new(key))));
    client.produce(&topic, 0, &Batch::new(&records)).unwrap();
    wait_until("compaction", || broker.stdout_of(&format!("consume {}", topic.name)) == "b\na\n");

    assert_eq!(Sharer::new(client, "g", &topic).take(9), [1, 2]);
    assert_eq!(counts(&broker, &["removed"]), json!([1]));
}

#[test]
fn a_lock_outlasts_a_move_to_another_core_and_ends_with_its_connection() {
    let broker = Serve::monitored(2).start();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    broker.connect().produce(&topic, 0, &Batch::of(["a", "b"])).unwrap();
    assert_eq!(sharer.take(9), [0, 1]);

    for shard in [0, 1] {
        broker.stdout_of(&format!("placement move {} 0 --shard {shard}", topic.name));
    }

    sharer.answer(&[0], ACCEPT);
    drop(sharer);
    assert_eq!(
        Sharer::new(broker.connect(), "g", &topic).exchange(&[], 9, 20_000),
        Ok(vec![(1, 2)])
    );
}

#[test]
fn a_backup_has_what_the_group_had_finished() {
    let broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    let records =
        [Record::new("a"), Record::new("b"), delayed(now_ms() + DAY_MS), Record::new("d")];
    broker.connect().produce(&topic, 0, &Batch::new(&records)).unwrap();
    assert_eq!(sharer.take(2), [0, 1]);
    sharer.answer(&[1], ACCEPT);

    let restored = back_up(&broker).start();

    assert_eq!(restored.stdout_of(&format!("consume {} --share g", topic.name)), "a\nd\n");
    assert_eq!(counts(&restored, &["lag", "waiting"]), json!([1, 1]));
}

#[test]
fn a_hot_key_leaves_memory_for_other_queues() {
    let broker = Serve::new().args(&["--memory", "128MiB"]).start();
    let ordered = [("corelog.share.key.order", "true")];
    let (hot, mut stuck) = queue(&broker, &[], &ordered);
    let many = Batch::new(&vec![keyed("a", Record::new("")); 10_000]);
    (0..30).for_each(|_| assert!(broker.connect().produce(&hot, 0, &many).is_ok()));
    assert_eq!(stuck.take(1), [0]);
    wait_until("the warning", || broker.process.stderr().contains("takes in no more records"));

    let mut client = broker.connect();
    let other = client.create_topic(1);
    client.configure_sharing("h", &ordered);
    client.produce(&other, 0, &many).unwrap();
    client.produce(&other, 0, &Batch::of(["free"])).unwrap();

    assert_eq!(Sharer::join(client, "h", &other).take(2), [0, 10_000]);
}

#[test]
fn closing_a_session_answers_for_no_partition_that_was_not_named() {
    let broker = Broker::start();
    let (topic, mut sharer) = queue(&broker, &[], &[]);
    sharer.assert_idle();

    assert_eq!(broker.connect().delete_topic(&topic.name), None);

    assert_eq!(sharer.close(), 0);
}

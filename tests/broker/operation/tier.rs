//! History in an object store, restoring from it, and read replicas. The store is a directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use kafka_protocol::ResponseError::*;
use kafka_protocol::error::ParseResponseErrorCode;
use serde_json::json;

use crate::support::admin::SET;
use crate::support::batch::now_ms;
use crate::support::groups::commit;
use crate::support::requests::{
    self, CREATE_TOPICS, LIST_OFFSETS, create_topics, new_topic, values,
};
use crate::support::share_group::Sharer;
use crate::support::tier::{OFFLOADED, Store, local_start, wait_for_offload};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Record, Serve, SetOnDrop, Topic, corelog, wait_until};

fn keyed(key: &str, value: Option<&str>) -> Batch {
    let value = value.map(|it| it.to_owned().into());
    Batch::new(&[Record { key: Some(key.to_owned().into()), value, ..Record::new("") }])
}

/// A topic whose records, the numbers up to `count`, are each in an object and not on the drive.
fn offloaded(broker: &Broker, count: i64) -> Topic {
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &OFFLOADED);
    for number in 0..count {
        client.produce(&topic, 0, &Batch::of([number.to_string()])).unwrap();
        wait_for_offload(&mut client, &topic, number + 1);
    }
    topic
}

fn copy_directory(from: &Path, to: PathBuf) {
    assert!(
        std::process::Command::new("cp").arg("-a").args([from, &to]).status().unwrap().success()
    );
}

#[test]
fn offloaded_records_are_read_by_offset_and_by_time_after_a_kill() {
    let store = Store::new();
    let mut broker = store.serve().start();
    let mut client = broker.connect();
    let (topic, began) = (client.create_topic_with(1, &OFFLOADED), now_ms() - 1000);
    let value =
        |number: i64| format!("{number:8}").repeat(if number % 3 == 0 { 50_000 } else { 1 });
    // More objects than a manifest lists itself, and some of several blocks.
    for number in 0..100 {
        let record = Record { timestamp: began + number, ..Record::new(value(number)) };
        client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
        if number < 20 || number == 99 {
            wait_for_offload(&mut client, &topic, number + 1);
        }
    }
    client.edit(topic.resource(), &[("local.retention.ms", SET, "-1")]).unwrap();
    client
        .produce(&topic, 0, &Batch::new(&[Record { timestamp: began, ..Record::new(value(100)) }]))
        .unwrap();

    broker.kill_and_restart();

    let mut client = broker.connect();
    assert!(client.read_values(&topic, 0) == Vec::from_iter((0..=100).map(value)));
    assert_eq!(values(&client.fetch(&topic, 0, 58))[0], value(58));
    assert_eq!(
        [0, 7, 58, 100].map(|it| client.list_offset(&topic, 0, began + it).offset),
        [0, 7, 58, -1]
    );
    let mut special = |query| {
        client.call(11, &requests::list_offsets(&topic, [(0, query)])).topics[0].partitions[0]
            .offset
    };
    wait_until("the last upload", || special(-5) == 100);
    assert_eq!([-2, -3, -4, -6].map(special), [0, 99, 100, 101]);
    assert!(broker.scrape().sum("corelog_tier_stored_bytes") > 13e6);
    broker.stop();
    assert!(
        corelog().arg("verify").args(&broker.serve.data_dirs).output().unwrap().status.success()
    );
}

#[test]
fn an_existing_topic_uploads_its_past_and_then_needs_its_store() {
    let (store, mut broker) = (Store::new(), Broker::start());
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &OFFLOADED);
    client.produce(&topic, 0, &Batch::of(["old"])).unwrap();
    let request = create_topics([new_topic("asks", 1, &[("remote.storage.enable", "true")])]);
    assert!(
        client.call(CREATE_TOPICS, &request).topics[0]
            .error_message
            .as_ref()
            .unwrap()
            .contains("--tier")
    );

    broker.serve.args = store.serve().args;
    broker.restart();

    wait_for_offload(&mut broker.connect(), &topic, 1);
    assert_eq!(broker.connect().read_values(&topic, 0), ["old"]);
    broker.stop();
    broker.serve.args.clear();
    assert!(broker.serve.refusal().contains(&format!("add --tier {}", store.url())));
    let other = Store::new();
    broker.serve.args = other.serve().args;
    assert!(broker.serve.refusal().contains(&format!("which was {}", store.url())));
}

#[test]
fn a_transaction_that_is_aborted_after_its_upload_stays_hidden() {
    let store = Store::new();
    let broker = store.serve().start();
    let client = &mut broker.connect();
    let topic = client.create_topic_with(1, &OFFLOADED);
    let mut producer = Transactor::new(client, Generation::Second);
    producer.run(client, &topic, Record::new("aborted at once"), false);
    producer.write(client, &topic, 0, Record::new("aborted later")).unwrap();
    for _ in 0..20 {
        let offset = client.produce(&topic, 0, &Batch::of(["plain"])).unwrap();
        wait_until("the upload", || {
            client.call(9, &requests::list_offsets(&topic, [(0, -5)])).topics[0].partitions[0]
                .offset
                == offset
        });
    }
    assert!(local_start(client, &topic) <= 2);

    producer.end(client, false).unwrap();
    producer.run(client, &topic, Record::new("committed"), true);

    wait_for_offload(client, &topic, 26);
    assert_eq!(
        client.read_committed(&topic, 0, 0),
        [vec!["plain"; 20], vec!["committed"]].concat()
    );
}

#[test]
fn what_is_deleted_expired_or_compacted_leaves_the_store() {
    let store = Store::new();
    let mut broker = store.serve().args(&["--set", "log.cleaner.backoff.ms=100"]).start();
    let mut client = broker.connect();
    let [trimmed, expiring, deleted, untiered] =
        [(); 4].map(|()| client.create_topic_with(1, &OFFLOADED));
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        OFFLOADED[0],
    ];
    let compacted = client.create_topic_with(1, &settings);
    for topic in [&trimmed, &expiring, &deleted, &untiered, &compacted] {
        client
            .produce(topic, 0, &keyed("key", Some(&format!("secret of {}", topic.name))))
            .unwrap();
        wait_until("the upload", || store.holds(&format!("secret of {}", topic.name)));
    }
    [&trimmed, &expiring, &untiered]
        .into_iter()
        .for_each(|it| wait_for_offload(&mut client, it, 1));

    client.produce(&trimmed, 0, &Batch::of(["kept"])).unwrap();
    assert_eq!(client.trim(&trimmed, 0, 1), Ok(1));
    client.edit(expiring.resource(), &[("retention.ms", SET, "1")]).unwrap();
    assert_eq!(client.delete_topic(&deleted.name), None);
    let off = ("remote.storage.enable", SET, "false");
    assert!(client.edit(untiered.resource(), &[off]).is_err());
    client
        .edit(untiered.resource(), &[off, ("remote.log.delete.on.disable", SET, "true")])
        .unwrap();
    client.produce(&compacted, 0, &keyed("key", Some("new"))).unwrap();
    broker.kill_and_restart();

    wait_until("the objects to go", || !store.holds("secret") && store.holds("kept"));
    let mut client = broker.connect();
    assert_eq!([&trimmed, &expiring, &untiered].map(|it| client.start_offset(it, 0)), [1; 3]);
    assert_eq!(
        (values(&client.fetch(&trimmed, 0, 1)), local_start(&mut client, &compacted)),
        (vec!["kept".into()], 0)
    );
}

#[test]
fn retention_by_size_counts_the_store_and_an_idle_broker_makes_no_requests() {
    let store = Store::new();
    let broker = store.serve().args(&["--set", "corelog.tier.deletion.delay.ms=1h"]).start();
    let (topic, mut client) = (offloaded(&broker, 20), broker.connect());
    let limit = (3 * Batch::of(["10"]).encode().len()).to_string();

    client.edit(topic.resource(), &[("retention.bytes", SET, &limit)]).unwrap();

    wait_until("retention", || client.start_offset(&topic, 0) == 17);
    assert_eq!(client.fetch(&topic, 0, 16).error_code.err(), Some(OffsetOutOfRange));
    wait_until("a second without requests", || {
        let before = broker.scrape().sum("corelog_tier_requests_total");
        thread::sleep(std::time::Duration::from_secs(1));
        broker.scrape().sum("corelog_tier_requests_total") == before
    });
}

#[test]
fn while_the_store_is_away_writes_go_on_and_old_reads_are_retriable() {
    let store = Store::new();
    let mut broker = store.serve().start();
    let (topic, away) = (offloaded(&broker, 1), store.path.with_extension("away"));
    fs::rename(&store.path, &away).unwrap();
    broker.kill_and_restart();
    let mut client = broker.connect();

    assert_eq!(client.produce(&topic, 0, &Batch::of(["1"])), Ok(1));

    wait_until("the lag", || broker.scrape().sum("corelog_tier_lag_seconds") > 1.0);
    assert_eq!(client.fetch(&topic, 0, 0).error_code.err(), Some(KafkaStorageError));
    assert_eq!(
        (values(&client.fetch(&topic, 0, 1)), client.start_offset(&topic, 0)),
        (vec!["1".into()], 0)
    );
    fs::rename(&away, &store.path).unwrap();
    wait_for_offload(&mut client, &topic, 2);
    assert_eq!(client.read_values(&topic, 0), ["0", "1"]);
}

#[test]
fn a_damaged_object_is_reported_and_never_served() {
    let store = Store::new();
    let broker = store.serve().start();
    let topic = offloaded(&broker, 1);
    let [path] = &store.objects()[..] else { panic!("{:?}", store.objects()) };
    let mut bytes = fs::read(path).unwrap();
    // The batch's own checksum does not cover its offset.
    bytes[7] ^= 1;
    fs::write(path, bytes).unwrap();

    assert_eq!(broker.connect().fetch(&topic, 0, 0).error_code.err(), Some(CorruptMessage));
    wait_until("the warning", || {
        broker.process.stderr().contains(&format!("{} is damaged", path.display()))
    });
}

#[test]
fn a_prefix_is_refused_to_another_cluster_and_to_an_old_copy() {
    let store = Store::new();
    let mut broker = store.serve().start();
    let (topic, copy) = (offloaded(&broker, 1), store.serve());
    broker.stop();
    copy_directory(&broker.serve.data_dirs[0], copy.data_dirs[0].clone());
    broker.start_again();
    for number in 1..3 {
        broker.connect().produce(&topic, 0, &Batch::of([number.to_string()])).unwrap();
        wait_for_offload(&mut broker.connect(), &topic, number + 1);
    }

    assert!(store.serve().refusal().contains("belongs to another cluster"));
    let copy = copy.start();

    assert!(copy.process.stderr().contains("another copy of this broker"));
    assert_eq!(broker.connect().read_values(&topic, 0), ["0", "1", "2"]);
}

#[test]
fn s3_without_credentials_is_refused_before_any_request() {
    let mut command = Serve::new().args(&["--tier", "s3://logs/prod"]).command();
    command
        .env_clear()
        .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        .env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1");
    command.current_dir(env!("CARGO_TARGET_TMPDIR"));
    assert!(Serve::refusal_of(command).contains("set AWS_ACCESS_KEY_ID"));
}

#[test]
fn a_restore_has_topics_settings_groups_and_tables_and_leaves_the_original_alone() {
    let store = Store::new();
    let broker = store.serve().start();
    let (topic, client) = (offloaded(&broker, 3), &mut broker.connect());
    let (table, group) =
        (client.create_topic_with(1, &[("corelog.table", "true")]), client.new_group());
    client.produce(&table, 0, &keyed("ada", Some("1815"))).unwrap();
    client.commit(8, &commit(&group, &topic, &[(0, 2, "")]));
    let mut producer = Transactor::new(client, Generation::Second);
    producer.write(client, &topic, 0, Record::new("open")).unwrap();
    store.wait_until_restorable(&broker);

    let (serve, report) = store.restore(&[]);
    let mut restored = serve.start();

    assert_eq!(
        json!([report["topics"], report["groups"], report["aborted_transactions"]]),
        json!([2, 1, 1])
    );
    let copy = &mut restored.connect();
    assert_eq!(copy.produce(&topic, 0, &Batch::of(["new"])), Ok(5));
    wait_for_offload(copy, &topic, 6);
    restored.kill_and_restart();
    let copy = &mut restored.connect();
    assert_eq!(copy.read_committed(&topic, 0, 0), ["0", "1", "2", "new"]);
    assert_eq!(
        (copy.committed(&group), copy.own_settings(&topic)),
        (vec![(0, 2)], client.own_settings(&topic))
    );
    assert_eq!(restored.stdout_of(&format!("get {} ada", table.name)), "1815\n");
    assert_eq!(copy.delete_topic(&topic.name), None);
    wait_until("the drill's own object to go", || !store.holds("new"));
    producer.end(client, true).unwrap();
    assert_eq!(client.read_settled(&topic, 0, 0), ["0", "1", "2", "open"]);
}

#[test]
fn a_restore_of_the_latest_uploads_can_download_them_and_do_without_the_store() {
    let store = Store::new();
    let mut broker = store.serve().start();
    let topic = offloaded(&broker, 3);
    broker.stop();

    let (serve, _) = store.restore(&["--latest", "--download"]);
    drop(store);

    assert_eq!(serve.start().connect().read_values(&topic, 0), ["0", "1", "2"]);
}

#[test]
fn a_restore_goes_back_to_a_time_and_a_takeover_fences_the_original() {
    let store = Store::new();
    let broker = store.serve().args(&["--set", "corelog.tier.deletion.delay.ms=1h"]).start();
    let (topic, mut client) = (offloaded(&broker, 2), broker.connect());
    store.wait_until_restorable(&broker);
    let before = format!("@{}", now_ms());
    assert_eq!(client.delete_topic(&topic.name), None);
    let other = offloaded(&broker, 1);
    assert!(
        store
            .try_restore(&Serve::new(), &["--as-of", "1h"])
            .unwrap_err()
            .contains("the earliest time that works is 20")
    );

    let restored = store.restore(&["--as-of", &before, "--take-over"]).0.start();

    assert_eq!(restored.connect().read_values(&topic, 0), ["0", "1"]);
    assert!(!restored.stdout_of("topic list").contains(&other.name));
    client.produce(&other, 0, &Batch::of(["late"])).unwrap();
    wait_until("the warning", || {
        broker.process.stderr().contains("belongs to another cluster")
            || broker.process.stderr().contains("another node has written")
    });
    assert_eq!(local_start(&mut client, &other), 1);
}

#[test]
fn every_restore_point_has_whole_transactions_with_their_offsets() {
    let store = Store::new();
    let broker = store.serve().args(&["--set", "corelog.tier.deletion.delay.ms=1h"]).start();
    let client = &mut broker.connect();
    let [debits, credits] = [(); 2].map(|()| client.create_topic_with(1, &OFFLOADED));
    let (group, done) = (client.new_group(), AtomicBool::new(false));
    let mut producer = Transactor::new(client, Generation::Second);

    let restores: Vec<_> = thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        scope.spawn(|| {
            for count in (1..).take_while(|_| !done.load(Relaxed)) {
                for topic in [&debits, &credits] {
                    producer.write(client, topic, 0, Record::new("1")).unwrap();
                }
                producer.commit_offset(client, &group, &debits, count).unwrap();
                producer.end(client, true).unwrap();
            }
        });
        wait_until("a commit", || !broker.connect().committed(&group).is_empty());
        let restore = |_| {
            store.wait_until_restorable(&broker);
            store.restore(&[]).0
        };
        (0..8).map(restore).collect()
    });

    for serve in restores {
        let restored = serve.start();
        let copy = &mut restored.connect();
        let counts = [&debits, &credits].map(|topic| copy.read_settled(topic, 0, 0).len() as i64);
        assert_eq!(counts, [copy.committed(&group)[0].1; 2]);
    }
}

#[test]
fn a_read_replica_follows_the_store_keeps_its_own_offsets_and_takes_no_writes() {
    let store = Store::new();
    let mut broker = store.serve().start();
    let (topic, client) = (offloaded(&broker, 2), &mut broker.connect());
    let mut replica = store.serve().args(&["--read-only"]).start();
    let reader = &mut replica.connect();
    assert_eq!(reader.read_values(&topic, 0), ["0", "1"]);
    let group = reader.new_group();
    reader.commit(8, &commit(&group, &topic, &[(0, 1, "")]));

    let mut producer = Transactor::new(client, Generation::Second);
    producer.write(client, &topic, 0, Record::new("aborted")).unwrap();
    wait_until("the upload", || reader.end_offset(&topic, 0) == 3);
    assert_eq!(reader.fetch_committed(&topic, 0, 2).last_stable_offset, 2);
    producer.end(client, false).unwrap();
    client.produce(&topic, 0, &Batch::of(["last"])).unwrap();
    let gone = offloaded(&broker, 1);
    reader.wait_for_topic(&gone.name);
    assert_eq!(client.delete_topic(&gone.name), None);
    wait_until("the deletion", || reader.describe(&gone.name).error_code != 0);
    broker.kill();

    assert_eq!(reader.produce(&topic, 0, &Batch::of(["x"])), Err(PolicyViolation));
    assert_eq!(
        (reader.delete_topic(&topic.name), reader.trim(&topic, 0, 1)),
        (Some(PolicyViolation), Err(PolicyViolation))
    );
    replica.kill_and_restart();
    let reader = &mut replica.connect();
    assert_eq!(reader.read_committed(&topic, 0, 0), ["0", "1", "last"]);
    assert_eq!(reader.committed(&group), [(0, 1)]);
    assert_eq!(
        reader.call(LIST_OFFSETS, &requests::list_offsets(&topic, [(0, 0)])).topics[0].partitions
            [0]
        .offset,
        0
    );
    let mut own = broker.serve.clone().args(&["--read-only"]);
    own.listen = Some("127.0.0.1:0".into());
    assert!(own.refusal().contains("has topics of its own"));
}

#[test]
fn queues_tables_and_backups_read_offloaded_records() {
    let store = Store::new();
    let broker = store.serve().start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &OFFLOADED);
    let due = ("corelog.deliver.at".into(), Some((now_ms() + 1500).to_string().into()));
    let record = Record { key: Some("ada".into()), headers: vec![due], ..Record::new("1815") };
    client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
    wait_for_offload(&mut client, &topic, 1);

    client.edit(topic.resource(), &[("corelog.table", SET, "true")]).unwrap();
    client.configure_sharing("g", &[]);

    assert_eq!(broker.stdout_of(&format!("get {} ada", topic.name)), "1815\n");
    assert_eq!(Sharer::join(client, "g", &topic).take(9), [0]);
    assert_eq!(super::backup::back_up(&broker).start().connect().read_values(&topic, 0), ["1815"]);
}

#[test]
fn a_repair_that_has_lost_the_states_keeps_the_history() {
    let store = Store::new();
    let mut broker = store.serve().start();
    let (topic, mut client) = (offloaded(&broker, 2), broker.connect());
    client.edit(topic.resource(), &[("local.retention.ms", SET, "-1")]).unwrap();
    client.produce(&topic, 0, &Batch::of(["2"])).unwrap();
    broker.stop();
    for entry in fs::read_dir(&broker.serve.data_dirs[0]).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("partitions.") {
            fs::write(entry.path(), "damaged").unwrap();
        }
    }

    let repaired =
        corelog().args(["repair", "--yes"]).args(&broker.serve.data_dirs).output().unwrap();

    assert!(repaired.status.success(), "{repaired:?}");
    broker.start_again();
    assert_eq!(broker.connect().read_values(&topic, 0), ["0", "1", "2"]);
}

//! Backing up a broker while it is in use, and starting another from the copy.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::retention::eager_broker;
use crate::support::admin::{BROKER, SET};
use crate::support::groups::commit;

use crate::support::transactions::{Generation, Transactor};
use crate::support::{
    Batch, Broker, Record, Serve, SetOnDrop, StoredBatch, Topic, corelog, wait_until,
};

/// Backs `broker` up, checks the files, and returns the command line of a broker on them.
pub fn back_up(broker: &Broker) -> Serve {
    let serve = Serve::new().data_dirs(&["restored"]);
    let backup = serve.path("backup");
    broker.stdout_of(&format!("backup {}", backup.display()));
    let verified = corelog().arg("verify").arg(&backup).output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
    fs::rename(backup, &serve.data_dirs[0]).unwrap();
    serve
}

#[test]
fn a_backup_under_load_restores_to_a_prefix_of_every_partition() {
    let broker = Broker::start();
    let (mut client, mut writer) = (broker.connect(), broker.connect());
    let topic = client.create_topic_with(4, &[("segment.bytes", "1048576")]);
    let (group, done) = (client.new_group(), AtomicBool::new(false));
    let mut ends = || [0, 1, 2, 3].map(|index| client.end_offset(&topic, index));

    let (before, serve) = thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        scope.spawn(|| {
            for number in (0..).take_while(|_| !done.load(Relaxed)) {
                let (index, value) = (number % 4, format!("{number:8}").repeat(2000));
                let first = writer.produce(&topic, index, &Batch::of([&value, &value])).unwrap();
                writer.commit(8, &commit(&group, &topic, &[(index, first + 2, "")]));
            }
        });
        wait_until("several segments", || ends().iter().all(|end| *end > 80));
        (ends(), back_up(&broker))
    });

    let mut restored = serve.start();
    let mut copy = restored.connect();
    let committed = copy.committed(&group);
    assert_eq!(committed.len(), 4);
    for (index, offset) in committed {
        let (kept, all) = (copy.read_values(&topic, index), client.read_values(&topic, index));
        let (end, acknowledged) = (kept.len() as i64, before[index as usize]);
        assert!(all.starts_with(&kept) && kept.len() < all.len(), "partition {index}");
        assert!([acknowledged - 2, offset, end].is_sorted() && end >= acknowledged);
        assert_eq!(copy.produce(&topic, index, &Batch::of(["new"])), Ok(end));
    }
    restored.kill_and_restart();
    assert_eq!(restored.connect().read_values(&topic, 3).last().unwrap(), "new");
}

#[test]
fn settings_and_start_offsets_are_kept() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(3, &[("max.message.bytes", "5000")]);
    client.edit((BROKER, ""), &[("log.retention.ms", SET, "-1")]).unwrap();
    for (index, start) in [(0, 1), (1, 3)] {
        client.produce(&topic, index, &Batch::of(["a", "b", "c"])).unwrap();
        client.trim(&topic, index, start).unwrap();
    }

    let restored = back_up(&broker).start();

    let mut copy = restored.connect();
    assert_eq!(copy.settings(topic.resource()), client.settings(topic.resource()));
    let bounds = [0, 1, 2].map(|at| (copy.start_offset(&topic, at), copy.end_offset(&topic, at)));
    assert_eq!(bounds, [(1, 3), (3, 3), (0, 0)]);
    assert_eq!(copy.fetch(&topic, 0, 1).records, client.fetch(&topic, 0, 1).records);
    assert_eq!(copy.produce(&topic, 1, &Batch::of(["d"])), Ok(3));
}

#[test]
fn an_open_transaction_is_aborted_and_ended_ones_keep_their_outcomes() {
    let broker = Broker::start();
    let client = &mut broker.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    let mut producer = Transactor::new(client, Generation::Second);
    producer.run(client, &topic, Record::new("aborted"), false);
    producer.run(client, &topic, Record::new("committed"), true);
    producer.write(client, &topic, 0, Record::new("open")).unwrap();
    producer.commit_offset(client, &group, &topic, 4).unwrap();
    client.produce(&topic, 0, &Batch::of(["plain"])).unwrap();

    let restored = back_up(&broker).start();

    let copy = &mut restored.connect();
    Transactor::new(copy, Generation::Second).run(copy, &topic, Record::new("new"), true);
    assert_eq!(copy.read_settled(&topic, 0, 0), ["committed", "plain", "new"]);
    assert_eq!(copy.stable_offset(&group, &topic), Ok(-1));
}

fn stored(broker: &Broker, topic: &Topic) -> Vec<(i64, String)> {
    let (mut client, mut next, mut all) = (broker.connect(), 0, Vec::new());
    while next < client.end_offset(topic, 0) {
        for batch in StoredBatch::decode_compacted(client.fetch(topic, 0, next).records.unwrap()) {
            all.extend(batch.offsets.iter().copied().zip(batch.records.iter().map(Record::text)));
            next = batch.next_offset();
        }
    }
    all
}

#[test]
fn compacted_records_keep_their_offsets() {
    let broker = eager_broker();
    let mut client = broker.connect();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("corelog.table", "true"),
    ];
    let topic = client.create_topic_with(1, &settings);
    let mut write = |key: &'static str| {
        let record = Record { key: Some(key.into()), ..Record::new(key) };
        client.produce(&topic, 0, &Batch::new(&[record])).unwrap()
    };
    write("often");
    write("once");
    let mut last = 0;
    wait_until("compaction", || {
        last = write("often");
        stored(&broker, &topic)[0].0 > 0
    });

    let restored = back_up(&broker).start();

    let kept = stored(&restored, &topic);
    assert_eq!(restored.stdout_of(&format!("get {} once", topic.name)), "once\n");
    assert_eq!(kept.first(), Some(&(1, "once".into())));
    assert_eq!(kept.last(), Some(&(last, "often".into())));
}

#[test]
fn a_backup_overwrites_nothing_and_an_unfinished_one_is_not_served() {
    let broker = Broker::start();
    let serve = back_up(&broker);
    let again = broker.run(&format!("backup {}", serve.data_dirs[0].display()));
    assert!(String::from_utf8_lossy(&again.stderr).contains("is not empty"), "{again:?}");

    fs::remove_file(serve.data_dirs[0].join("corelog.id")).unwrap();
    assert!(serve.refusal().contains("corelog.id"));
}

#[test]
fn every_backup_has_whole_transactions_with_their_offsets_and_no_effect_without_its_cause() {
    let broker = Broker::start();
    let client = &mut broker.connect();
    let [debits, credits, causes, effects] = [(); 4].map(|()| client.create_topic(1));
    let (group, done) = (client.new_group(), AtomicBool::new(false));
    let mut producer = Transactor::new(client, Generation::Second);

    let backups: Vec<_> = thread::scope(|scope| {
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
        scope.spawn(|| {
            let mut client = broker.connect();
            while !done.load(Relaxed) {
                for topic in [&causes, &effects] {
                    client.produce(topic, 0, &Batch::of(["1"])).unwrap();
                }
            }
        });
        wait_until("a commit", || !broker.connect().committed(&group).is_empty());
        (0..15).map(|_| back_up(&broker)).collect()
    });

    for serve in backups {
        let restored = serve.start();
        let copy = &mut restored.connect();
        let counts = [&debits, &credits].map(|topic| copy.read_settled(topic, 0, 0).len() as i64);
        assert_eq!(counts, [copy.committed(&group)[0].1; 2]);
        let unanswered = copy.end_offset(&causes, 0) - copy.end_offset(&effects, 0);
        assert!((0..=1).contains(&unanswered), "{unanswered}");
    }
}

#[test]
fn a_backup_holds_users_acls_and_quotas_and_needs_a_super_user() {
    let broker = Serve::new().guarded().start();
    broker.try_with("produce open --user admin", "a\n").unwrap();
    broker.try_run("acl add ada --operation all --topic open --user admin").unwrap();
    let entity =
        EntityData::default().with_entity_type("user".into()).with_entity_name(Some("ada".into()));
    let rate = OpData::default().with_key("producer_byte_rate".into()).with_value(1e6);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![rate]);
    broker
        .connect_as("admin")
        .call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]));

    let refusal = broker.try_run("backup part --user ada").unwrap_err();
    broker.try_run("backup all --user admin").unwrap();

    assert!(
        refusal.contains("only a super user") && !broker.serve.path("part").exists(),
        "{refusal}"
    );
    let mut serve = Serve::new();
    serve.args = broker.serve.args.clone();
    fs::rename(broker.serve.path("all"), &serve.data_dirs[0]).unwrap();
    let restored = serve.start();
    assert_eq!(restored.try_run("consume open --from start --count 1 --user ada").unwrap(), "a\n");
    let quotas = |broker: &Broker| {
        broker.connect_as("admin").call(1, &DescribeClientQuotasRequest::default()).entries
    };
    assert_eq!((quotas(&restored), quotas(&broker).unwrap().len()), (quotas(&broker), 1));
}

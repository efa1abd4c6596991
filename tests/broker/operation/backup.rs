//! Backing up a broker while it is in use, and starting another from the copy.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::retention::eager_broker;
use crate::support::admin::{BROKER, SET};
use crate::support::groups::commit;
use crate::support::security::{Authority, PASSWORD};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{
    Batch, Broker, Record, Serve, SetOnDrop, StoredBatch, Topic, corelog, wait_until,
};

/// Backs `broker` up, checks the files, and returns the command line of a broker on them.
fn back_up(broker: &Broker) -> Serve {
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

const ONLY_VISIBLE: &str =
    "The backup holds only the topics and groups that this user may describe.\n";
const NO_USERS: &str = "Users, ACLs and quotas are not in the backup.\n";

#[test]
fn a_backup_says_what_it_lacks_and_fails_for_a_user_who_sees_nothing() {
    let broker = Serve::new().guarded().file("password", PASSWORD).start();
    let back_up_as = |user: &str, name: &str| {
        let [dir, password] = [name, "password"].map(|it| broker.serve.path(it));
        let (dir, password) = (dir.display(), password.display());
        let output = broker.run(&format!("backup {dir} --user {user} --password-file {password}"));
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let has = |path| broker.serve.path(path).exists();
    for topic in ["open", "hidden"] {
        broker.try_with(&format!("produce {topic} --user admin"), "a\n").unwrap();
    }

    let (code, error) = back_up_as("ada", "none");
    assert!(error.contains("there is no topic that this user may describe"), "{error}");
    assert_eq!((code, has("none")), (Some(1), false));

    broker.try_run("acl add ada --operation all --topic open --user admin").unwrap();
    let noted = (Some(0), format!("{ONLY_VISIBLE}{NO_USERS}"));
    assert_eq!(back_up_as("ada", "part"), noted);
    assert_eq!(back_up_as("admin", "all"), noted);
    assert_eq!(["part/open-0", "part/hidden-0", "all/hidden-0"].map(has), [true, false, true]);
}

#[test]
fn a_certificate_makes_a_user_and_an_anonymous_backup_may_be_empty() {
    let authority = Authority::new("ca");
    let serve = Serve::new().tls(&authority).certificate(&authority, "ada", 2200);
    let broker = serve.set(&["ssl.client.auth=requested", "corelog.tls.ca=ca.crt"]).start();
    let [dir, ca] = ["empty", "ca.crt"].map(|name| broker.serve.path(name));

    let known = broker.try_run("backup b --tls-ca ca.crt --tls-cert ada.crt --tls-key ada.key");
    let anonymous = broker.run(&format!("backup {} --tls-ca {}", dir.display(), ca.display()));

    assert!(known.unwrap_err().contains("there is no topic that this user may describe"));
    assert_eq!((anonymous.status.code(), anonymous.stderr), (Some(0), NO_USERS.into()));
}

//! Which records `corelog cluster recover` produces, and which it leaves out.
//!
//! A cluster of one node is put back to a snapshot. What it had written since is placed in
//! `set-aside`, as a file of records or as a copy of the whole directory.

use std::fs;
use std::path::PathBuf;
use std::process::Output;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use serde_json::{Value, json};

use crate::support::requests;
use crate::support::requests::text;
use crate::support::security::Authority;
use crate::support::transactions::{Generation, Transactor};
use crate::support::{
    Batch, Cluster, Codec, Connection, Record, Snapshot, Topic, corelog, wait_until,
};

/// Runs the command on the files of node `id`. Returns whether it succeeded, and then its stdout,
/// or else all that it printed.
pub fn recover(cluster: &Cluster, id: i32, via: i32, flags: &str) -> (bool, String) {
    let mut command = corelog();
    command.args(["cluster", "recover", "--bootstrap", &cluster.node(via).address()]);
    for dir in &cluster.node(id).serve.data_dirs {
        command.arg("--data-dir").arg(dir);
    }
    let Output { status, stdout, stderr } =
        command.args(flags.split_whitespace()).output().unwrap();
    let printed = if status.success() { stdout } else { [stdout, stderr].concat() };
    (status.success(), String::from_utf8(printed).unwrap())
}

/// One count of a JSON report, over all its partitions.
pub fn total(report: &Value, count: &str) -> u64 {
    report["partitions"].as_array().unwrap().iter().map(|it| it[count].as_u64().unwrap()).sum()
}

pub fn keyed(key: &str, value: &str) -> Record {
    Record { key: Some(key.to_owned().into()), ..Record::new(value) }
}

struct Rewound {
    cluster: Cluster,
    topic: Topic,
}

/// Batches as a follower would have cut them off.
struct Tail {
    offsets: std::ops::Range<i64>,
    batches: Bytes,
}

impl Rewound {
    fn start(settings: &[(&str, &str)]) -> Rewound {
        let (mut cluster, nodes) = (Cluster::plan(1, &[]), Authority::new("nodes"));
        let serve =
            cluster.serve(1).file("nodes.crt", nodes.pem()).certificate(&nodes, "node", 2200);
        cluster.launch(serve.set(&[
            "authorizer.enabled=true",
            "super.users=User:ANONYMOUS",
            "corelog.cluster.tls.ca=nodes.crt",
            "corelog.cluster.tls.cert=node.crt",
            "corelog.cluster.tls.key=node.key",
            "log.retention.check.interval.ms=100",
            "log.cleaner.backoff.ms=50",
            "transaction.state.log.num.partitions=1",
        ]));
        cluster.wait_until_ready(1);
        Rewound { topic: cluster.create_topic(1, 1, settings), cluster }
    }

    fn client(&self) -> Connection {
        self.cluster.leader(1, &self.topic, 0).1
    }

    fn produce(&self, records: &[Record]) {
        self.cluster.produce(1, &self.topic, 0, &Batch::new(records));
    }

    fn values(&self) -> Vec<String> {
        let start = self.client().start_offset(&self.topic, 0);
        self.client().read_settled(&self.topic, 0, start)
    }

    fn snapshot(&mut self) -> Snapshot {
        self.cluster.node_mut(1).snapshot()
    }

    fn tail(&self, first: i64) -> Tail {
        let (mut client, mut batches, mut next) = (self.client(), Vec::new(), first);
        let end = client.end_offset(&self.topic, 0);
        while next < end {
            let request = requests::as_stored(requests::fetch(&self.topic, [(0, next)]));
            let mut fetched = client.call(requests::FETCH, &request).responses.remove(0);
            let mut rest = fetched.partitions.remove(0).records.unwrap();
            batches.extend_from_slice(&rest);
            while !rest.is_empty() {
                let (base, len) = (rest.get_i64(), rest.get_u32());
                let last_offset_delta = rest.split_to(len as usize).slice(11..).get_i32();
                next = base + i64::from(last_offset_delta) + 1;
            }
        }
        Tail { offsets: first..next, batches: batches.into() }
    }

    /// Returns the files that the node had. It is killed, so some records are only in its journal.
    fn rewind(&mut self, to: &Snapshot) -> Snapshot {
        self.cluster.node_mut(1).kill();
        let later = self.snapshot();
        self.cluster.node(1).restore(to);
        self.cluster.revive(1);
        later
    }

    fn aside(&self, name: &str) -> PathBuf {
        self.cluster.node(1).serve.data_dirs[0].join("set-aside").join(name)
    }

    /// Returns the path of the batches.
    fn place(&self, Tail { offsets, batches }: &Tail) -> PathBuf {
        let body = json!({
            "partition": {"topic": self.topic.id.to_string(), "index": 0}, "name": self.topic.name,
            "first": offsets.start, "next": offsets.end, "committed": offsets.end, "topic": null,
        });
        let (body, path) = (body.to_string(), self.aside("records/tail.log"));
        let crc = crc_fast::crc32_iscsi(body.as_bytes());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, batches).unwrap();
        fs::write(path.with_extension("json"), format!("corelog set-aside 1\n{crc:08x}\n{body}"))
            .unwrap();
        path
    }

    #[track_caller]
    fn recover(&self, flags: &str) -> Value {
        let (succeeded, report) = recover(&self.cluster, 1, 1, &format!("--json {flags}"));
        assert!(succeeded, "{report}");
        serde_json::from_str(&report).unwrap()
    }

    #[track_caller]
    fn refusal(&self, flags: &str) -> String {
        let (succeeded, report) = recover(&self.cluster, 1, 1, flags);
        assert!(!succeeded, "{report}");
        report
    }
}

#[test]
fn records_are_recovered_as_they_were_and_once_however_often_it_is_run() {
    let mut it = Rewound::start(&[]);
    assert!(recover(&it.cluster, 1, 1, "").1.contains("Nothing is set aside"));
    let twin = Record::new("twin");
    it.produce(std::slice::from_ref(&twin));
    let old = it.snapshot();
    let headers = vec![("a".into(), Some("1".into())), ("a".into(), None)];
    let full = Record { headers, timestamp: 1234, ..keyed("key", "full") };
    let large = Record::new(vec![b'x'; 2 << 20]);
    let lost = [twin.clone(), twin.clone(), full, Record { value: None, ..keyed("", "") }, large];
    it.cluster.produce(1, &it.topic, 0, &Batch::new(&lost).compressed(Codec::Zstd));
    let tail = it.tail(1);
    let later = it.rewind(&old);
    // The cluster goes on, and a run that was cut short has stored the first record.
    let since = Record::new("since");
    it.produce(&[since.clone(), twin.clone()]);
    let file = it.place(&tail);

    let foreseen = it.recover("--dry-run");
    assert_eq!(["missing", "present", "recovered"].map(|it| total(&foreseen, it)), [4, 1, 0]);
    assert!(file.exists() && it.client().end_offset(&it.topic, 0) == 3);
    let (succeeded, report) = recover(&it.cluster, 1, 1, "");
    assert!(succeeded && report.contains("Recovered 4 records. They have new offsets"), "{report}");
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 0);

    // Other nodes hold the same records.
    it.place(&tail);
    later.copy_to(&it.aside("1"));
    let again = it.recover("");
    assert_eq!(["present", "recovered"].map(|it| total(&again, it)), [10, 0]);
    assert_eq!(again["deletable"], json!([it.aside("1")]));
    assert!(it.client().read_all(&it.topic, 0) == [&[twin, since], &lost[..]].concat());
    it.recover("--discard --yes");
    assert!(!it.aside("1").exists());
}

#[test]
fn a_topic_that_stamps_records_itself_gets_each_once() {
    let mut it = Rewound::start(&[("message.timestamp.type", "LogAppendTime")]);
    let old = it.snapshot();
    it.produce(&[Record::new("lost")]);
    it.rewind(&old).copy_to(&it.aside("1"));

    assert_eq!([0; 2].map(|_| total(&it.recover(""), "recovered")), [1, 0]);
    assert_eq!(it.values(), ["lost"]);
}

#[test]
fn more_records_than_are_compared_at_a_time_keep_their_order() {
    let mut it = Rewound::start(&[("segment.bytes", "1048576")]);
    let records = Vec::from_iter((0..230_000).map(|number| Record::new(number.to_string())));
    it.produce(&records[..10_000]);
    let old = it.snapshot();
    records[10_000..].chunks(10_000).for_each(|some| it.produce(some));
    it.rewind(&old).copy_to(&it.aside("1"));
    records[10_000..220_000].chunks(10_000).for_each(|some| it.produce(some));

    assert_eq!(total(&it.recover(""), "recovered"), 10_000);
    assert!(it.client().read_all(&it.topic, 0) == records);
}

#[test]
fn committed_transactions_are_recovered_whole_and_others_not_at_all() {
    let mut it = Rewound::start(&[]);
    let (client, topic) = (&mut it.client(), &it.topic.clone());
    let [mut straddling, mut other] =
        ["straddling", "other"].map(|id| Transactor::named(client, id, Generation::First, 120_000));
    straddling.run(client, topic, Record::new("aborted before"), false);
    straddling.write(client, topic, 0, Record::new("early")).unwrap();
    other.write(client, topic, 0, Record::new("aborted early")).unwrap();
    let (first, old) = (client.end_offset(topic, 0), it.snapshot());
    straddling.run(client, topic, Record::new("late"), true);
    other.run(client, topic, Record::new("aborted late"), false);
    other.run(client, topic, Record::new("committed"), true);
    it.produce(&[Record::new("plain")]);
    assert_eq!(it.values(), ["early", "late", "committed", "plain"]);
    other.write(client, topic, 0, Record::new("unfinished")).unwrap();
    let tail = it.tail(first);
    let later = it.rewind(&old);
    it.place(&tail);

    assert!(it.refusal("").contains("is still open in the cluster"));
    for id in ["straddling", "other"] {
        Transactor::named(&mut it.client(), id, Generation::First, 120_000);
    }
    assert_eq!(it.values(), [""; 0]);
    let report = it.recover("");
    assert_eq!(["recovered", "uncommitted"].map(|it| total(&report, it)), [4, 2]);

    later.copy_to(&it.aside("1"));
    let again = it.recover("");
    assert_eq!(["present", "recovered"].map(|it| total(&again, it)), [4, 0]);
    assert_eq!(again["internal_topics"], json!(["__transaction_state"]));
    assert_eq!(it.values(), ["early", "late", "committed", "plain"]);
}

#[test]
fn a_key_that_the_cluster_has_written_since_keeps_that_value() {
    // The shorter side is held in memory, so each is made the shorter once.
    [0, 10].into_iter().for_each(recover_keys_after);
}

fn recover_keys_after(other_records: usize) {
    let mut it = Rewound::start(&[("cleanup.policy", "compact")]);
    it.produce(&[keyed("lost", "shared")]);
    let old = it.snapshot();
    let begun = keyed("begun", "begun 1");
    it.produce(&[begun.clone(), keyed("changed", "stale"), keyed("deleted", "stale")]);
    it.produce(&[keyed("lost", "lost 1"), keyed("begun", "begun 2"), keyed("lost", "lost 2")]);
    let tail = it.tail(1);
    it.rewind(&old);
    it.produce(&[keyed("changed", "fresh"), Record { value: None, ..keyed("deleted", "") }, begun]);
    (0..other_records).for_each(|_| it.produce(&[keyed("other", "other")]));
    it.place(&tail);

    let report = it.recover("");

    assert_eq!(["recovered", "present", "superseded"].map(|it| total(&report, it)), [3, 1, 2]);
    let records = it.client().read_all(&it.topic, 0);
    assert_eq!(
        Vec::from_iter(records[4 + other_records..].iter().map(Record::text)),
        ["lost 1", "begun 2", "lost 2"]
    );
}

#[test]
fn a_value_that_the_node_had_compacted_away_does_not_supersede_its_successor() {
    let mut it = Rewound::start(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let at_once = |key, value| Record { timestamp: 1, ..keyed(key, value) };
    it.produce(&[at_once("cold", "cold")]);
    it.produce(&[at_once("key", "older")]);
    let old = it.snapshot();
    it.produce(&[at_once("key", "newer")]);
    wait_until("the older value to go", || {
        it.produce(&[keyed("filler", "filler")]);
        std::thread::sleep(std::time::Duration::from_millis(150));
        !it.values().contains(&"older".into())
    });
    let tail = it.tail(0);
    it.rewind(&old);
    let file = it.place(&tail);

    assert!(it.refusal("").contains("may have deleted 1 record, replaced") && file.exists());
    assert_eq!(total(&it.recover("--force"), "recovered"), 1);
    assert_eq!(it.values().last().unwrap(), "newer");
}

#[test]
fn a_key_whose_tombstone_the_node_has_removed_is_deleted_again() {
    let mut it = Rewound::start(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ]);
    for key in ["certain", "rewritten", "kept", "unclear"] {
        it.produce(&[keyed(key, key)]);
    }
    let old = it.snapshot();
    for key in ["certain", "rewritten", "unclear"] {
        it.produce(&[Record { value: None, ..keyed(key, "") }]);
    }
    wait_until("the tombstones to go", || {
        it.produce(&[keyed("filler", "filler")]);
        std::thread::sleep(std::time::Duration::from_millis(150));
        !it.tail(0).batches.windows(7).any(|part| part == b"unclear")
    });
    it.rewind(&old).copy_to(&it.aside("1"));
    it.produce(&[keyed("rewritten", "since")]);
    let table = |it: &Rewound| {
        let (node, name) = (it.cluster.node(1), &it.topic.name);
        node.stdout_of(&format!("topic alter {name} --set corelog.table=true"));
        ["certain", "rewritten", "kept", "unclear"]
            .map(|key| node.stdout_of(&format!("scan {name}")).contains(key))
    };

    assert!(it.refusal("").contains("that this node has probably deleted"));
    assert_eq!(table(&it), [false, true, true, true]);
    it.recover("--force");
    assert_eq!(table(&it), [false, true, true, false]);
}

#[test]
fn a_key_is_not_superseded_by_an_open_transaction_or_by_a_record_from_before_it() {
    let mut it = Rewound::start(&[("cleanup.policy", "compact")]);
    let old = it.snapshot();
    let lost = keyed("key", "lost");
    it.produce(std::slice::from_ref(&lost));
    let tail = it.tail(0);
    it.rewind(&old);
    let file = it.place(&tail);
    let (client, topic) = (&mut it.client(), &it.topic);
    let mut open = Transactor::named(client, "open", Generation::First, 120_000);
    open.write(client, topic, 0, keyed("key", "aborted")).unwrap();

    assert!(it.refusal("").contains("still open in the cluster") && file.exists());

    Transactor::named(client, "open", Generation::First, 120_000);
    it.produce(&[Record { timestamp: lost.timestamp - 1, ..keyed("key", "recovered earlier") }]);
    assert!(it.refusal("").contains("add --force") && file.exists());
    it.recover("--force");
    assert_eq!(it.values(), ["recovered earlier", "lost"]);
}

#[test]
fn records_whose_transaction_the_cluster_has_committed_without_them_are_kept() {
    let mut it = Rewound::start(&[]);
    let (client, topic) = (&mut it.client(), &it.topic.clone());
    let mut transactor = Transactor::named(client, "late", Generation::First, 120_000);
    transactor.write(client, topic, 0, Record::new("early")).unwrap();
    let old = it.snapshot();
    transactor.write(client, topic, 0, Record::new("lost")).unwrap();
    let tail = it.tail(1);
    it.rewind(&old);
    transactor.end(&mut it.client(), true).unwrap();
    assert_eq!(it.values(), ["early"]);
    let file = it.place(&tail);

    assert!(it.refusal("").contains("add --force") && file.exists());
    it.recover("--force");
    assert_eq!(it.values(), ["early", "lost"]);
}

#[test]
fn a_key_whose_tombstone_may_be_gone_is_recovered_only_by_force() {
    let mut it = Rewound::start(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ]);
    let old = it.snapshot();
    it.produce(&[keyed("deleted", "stale")]);
    let tail = it.tail(0);
    it.rewind(&old);
    it.produce(&[Record { value: None, ..keyed("deleted", "") }]);
    wait_until("the tombstone to go", || {
        it.produce(&[keyed("kept", "kept")]);
        std::thread::sleep(std::time::Duration::from_millis(150));
        let batches = it.tail(0).batches;
        !batches.windows(7).any(|part| part == b"deleted")
    });
    let file = it.place(&tail);

    assert!(it.refusal("").contains("may have deleted 1 record"));
    assert!(file.exists() && !it.values().contains(&"stale".into()));
    assert_eq!(total(&it.recover("--force"), "recovered"), 1);
}

#[test]
fn records_that_the_cluster_has_deleted_stay_deleted() {
    let mut it = Rewound::start(&[]);
    ["deleted", "shared"].iter().for_each(|value| it.produce(&[Record::new(value)]));
    let old = it.snapshot();
    it.produce(&[Record::new("lost")]);
    let tail = it.tail(2);
    it.rewind(&old).copy_to(&it.aside("1"));
    it.client().trim(&it.topic, 0, 1).unwrap();

    assert!(it.refusal("--discard --yes").contains("it is kept") && it.aside("1").exists());
    assert_eq!(total(&it.recover(""), "recovered"), 1);
    assert_eq!(it.values(), ["shared", "lost"]);

    it.client().trim(&it.topic, 0, 3).unwrap();
    assert!(it.refusal("").contains("may have deleted 3 records"));
    assert_eq!(it.values(), [""; 0]);

    // Another topic by the same name gets nothing of the old one.
    fs::remove_dir_all(it.aside("1")).unwrap();
    it.topic.id = Topic::unused().id;
    let file = it.place(&tail);
    assert!(it.refusal("").contains("no longer has the topic"));
    assert!(it.refusal("--discard").contains("add --yes") && file.exists());
    assert_eq!(it.recover("--discard --yes")["deleted"], json!([file]));
    assert!(!file.exists() && it.client().end_offset(&it.topic, 0) == 3);
}

#[test]
fn a_copy_gives_back_topics_and_partitions_and_only_lists_access_and_settings() {
    let mut it = Rewound::start(&[]);
    let old = it.snapshot();
    let node = it.cluster.node(1);
    node.stdout_of("topic create later --partitions 2 --set retention.ms=-1");
    node.stdout_of(&format!("topic alter {} --partitions 2 --set segment.ms=9000", it.topic.name));
    node.stdout_of("acl add ada --operation read --topic later");
    let entity = EntityData::default().with_entity_type(text("user")).with_entity_name(None);
    let limit = |rate: f64| {
        let op = OpData::default().with_key(text("producer_byte_rate")).with_value(rate);
        let entry = EntryData::default().with_entity(vec![entity.clone()]).with_ops(vec![op]);
        AlterClientQuotasRequest::default().with_entries(vec![entry])
    };
    assert_eq!(it.client().call(1, &limit(1e9)).entries[0].error_code, 0);
    let later = Topic { name: "later".into(), ..Topic::unused() };
    for topic in [&later, &it.topic] {
        it.cluster.produce(1, topic, 1, &Batch::of(["lost"]));
    }
    it.rewind(&old).copy_to(&it.aside("1"));

    assert_eq!(it.client().call(1, &limit(2e9)).entries[0].error_code, 0);
    it.cluster.node(1).stdout_of("topic create revived");

    let foreseen = it.recover("--dry-run");
    assert_eq!((total(&foreseen, "missing"), foreseen["topics"].as_array().unwrap().len()), (2, 2));
    let unasked = it.refusal("");
    assert!(unasked.contains("topic later was not created"), "{unasked}");
    assert!(unasked.contains("topic revived is not in the copy"), "{unasked}");
    assert!(unasked.contains("only the copy has the ACL that allows User:ada read"), "{unasked}");
    for (side, rate) in [("copy", 1e9), ("cluster", 2e9)] {
        let line =
            format!("only the {side} has the quota producer_byte_rate={rate} for the default");
        assert!(unasked.contains(&line), "{unasked}");
    }
    assert!(unasked.contains(r#"has the settings {"segment.ms":"9000"}"#), "{unasked}");
    assert_eq!(it.cluster.read_values(1, &it.topic, 1), ["lost"]);
    assert_eq!(total(&it.recover("--yes"), "recovered"), 1);
    assert_eq!(total(&it.recover(""), "recovered"), 0);

    assert_eq!(it.cluster.read_values(1, &later, 1), ["lost"]);
    assert_eq!(it.client().own_settings(&later), ["retention.ms=-1"]);
    assert_eq!(it.cluster.node(1).json_of("acl list")["acls"], json!([]));
}

#[test]
fn damage_is_reported_and_the_records_around_it_are_recovered() {
    let mut it = Rewound::start(&[]);
    let old = it.snapshot();
    ["first", "second", "third"].iter().for_each(|value| it.produce(&[Record::new(value)]));
    let mut tail = it.tail(0);
    it.rewind(&old);
    let mut bytes = tail.batches.to_vec();
    let place = bytes.windows(6).position(|part| part == b"second").unwrap();
    bytes[place] ^= 1;
    tail.batches = bytes.into();
    let file = it.place(&tail);

    assert!(it.refusal("").contains("it is damaged (offsets 1 to 1"));
    assert!(file.exists());
    assert_eq!(it.values(), ["first", "third"]);
}

#[test]
fn a_copy_with_damaged_metadata_is_reported_and_its_records_are_recovered() {
    let mut it = Rewound::start(&[]);
    it.produce(&[Record::new("shared")]);
    let old = it.snapshot();
    it.produce(&[Record::new("lost")]);
    it.cluster.node_mut(1).restart();
    it.rewind(&old).copy_to(&it.aside("1"));
    fs::write(it.aside("1/metadata"), "damaged").unwrap();

    assert!(it.refusal("").contains("set-aside/1/metadata: it is damaged"));
    assert_eq!(it.values(), ["shared", "lost"]);
    assert!(it.refusal("--discard --yes").contains("it is kept"));
}

#[test]
fn another_cluster_is_given_nothing() {
    let mut other = Rewound::start(&[]);
    other.produce(&[Record::new("foreign")]);
    let (foreign, name) = (other.snapshot(), other.topic.name.clone());
    drop(other);
    let it = Rewound::start(&[]);
    foreign.copy_to(&it.aside("1"));

    assert!(it.refusal("--yes").contains("the files are of cluster"));
    assert_ne!(it.client().describe(&name).error_code, 0);
}

//! Which records `corelog cluster recover` produces, and which it leaves out.
//!
//! A cluster of one node is put back to a snapshot. What it had written since is placed in
//! `set-aside`, as a file of records or as a copy of the whole directory.

mod copies;
mod keys;
mod records;
mod transactions;

use std::fs;
use std::path::PathBuf;
use std::process::Output;

use bytes::{Buf, Bytes};
use serde_json::{Value, json};

use crate::support::requests;
use crate::support::security::Authority;
use crate::support::{Batch, Cluster, Connection, Record, Snapshot, Topic, corelog};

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

/// The batches that a follower would have truncated.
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

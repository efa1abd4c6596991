//! The broker or the cluster that serves an unpacked archive.

use serde_json::Value;

use crate::expected::Expected;
use crate::files::Files;
use crate::support::security::Authority;
use crate::support::{Broker, Cluster, Connection, Serve, Topic};

const SETTINGS: [&str; 8] = [
    "corelog.journal.max.bytes=16MiB",
    "offsets.retention.minutes=2147483647",
    "producer.id.expiration.ms=365d",
    "group.consumer.session.timeout.ms=30m",
    "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
    "connection.failed.authentication.delay.ms=0",
    "authorizer.enabled=true",
    "super.users=User:ANONYMOUS",
];

const CLUSTER_SETTINGS: [&str; 5] = [
    // Leaders stay where they are, also on a busy machine.
    "auto.leader.rebalance.enable=false",
    "broker.session.timeout.ms=10s",
    "corelog.cluster.tls.ca=nodes.crt",
    "corelog.cluster.tls.cert=node.crt",
    "corelog.cluster.tls.key=node.key",
];

pub enum Site {
    Single(Box<Broker>),
    Cluster(Cluster),
}

impl Site {
    /// Each node's first listener lets anyone do anything, and its second asks for a login.
    pub fn start(files: &Files, expected: &Expected) -> Site {
        let on = |dirs: &[String], mut serve: Serve| {
            serve.data_dirs = dirs.iter().map(|it| files.path(it)).collect();
            serve.cores.truncate(1);
            let serve = serve.listen("PLAINTEXT://127.0.0.1:0");
            serve.args(&["--listen", "SASL_PLAINTEXT://127.0.0.1:0"]).set(&SETTINGS)
        };
        if let [dirs] = &expected.nodes[..] {
            return Site::Single(Box::new(on(dirs, Serve::monitored(2)).start()));
        }

        let (count, authority) = (expected.nodes.len() as i32, Authority::new("nodes"));
        let mut cluster = Cluster::plan(count, &[]);
        let addresses = (1..=count).map(|id| cluster.peer_address(id));
        let moves = expected.peers.iter().map(String::as_str).zip(addresses).collect();
        for (id, dirs) in (1..).zip(&expected.nodes) {
            files.readdress(&dirs[0], &moves);
            let serve = on(dirs, cluster.serve(id)).set(&CLUSTER_SETTINGS);
            let serve = serve.file("nodes.crt", authority.pem());
            cluster.launch(serve.certificate(&authority, "node", 9999));
        }
        (1..=count).for_each(|id| cluster.wait_until_ready(id));
        Site::Cluster(cluster)
    }

    pub fn end(&mut self) {
        match self {
            Site::Single(broker) => broker.stop(),
            Site::Cluster(cluster) => (1..=3).for_each(|id| cluster.node_mut(id).kill()),
        }
    }

    /// Node 1.
    pub fn broker(&self) -> &Broker {
        match self {
            Site::Single(broker) => broker,
            Site::Cluster(cluster) => cluster.node(1),
        }
    }

    pub fn topic(&self, name: &str) -> Topic {
        Topic { name: name.to_owned(), id: self.broker().connect().describe(name).topic_id }
    }

    #[track_caller]
    pub fn leader(&self, topic: &Topic, index: i32) -> Connection {
        match self {
            Site::Single(broker) => broker.connect(),
            Site::Cluster(cluster) => cluster.leader(1, topic, index).1,
        }
    }

    /// The node of an internal topic's only partition.
    pub fn coordinator(&self, topic: &str) -> Connection {
        self.leader(&self.topic(topic), 0)
    }

    /// The list that a command prints under `field`.
    #[track_caller]
    pub fn list(&self, line: &str, field: &str) -> Vec<Value> {
        self.broker().json_of(line)[field].as_array().unwrap().clone()
    }
}

//! Several `corelog serve` that form a cluster, and a client that finds each partition's leader.

use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use socket2::{Domain, Socket, Type};

use super::requests::{CREATE_TOPICS, METADATA, create_topics, metadata, new_topic};
use super::{Batch, Broker, Connection, Serve, Topic, wait_for, wait_until};

/// Clusters take turns, since nodes that are starved of CPU fence each other.
static TURN: Mutex<()> = Mutex::new(());

/// Node `n` has the id `n`, from 1.
pub struct Cluster {
    nodes: Vec<Broker>,
    /// Each node's port for peers, which stays reserved while the node is down.
    ports: Vec<Socket>,
    args: Vec<String>,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// Founds a cluster, with `args` for every node, and waits until all are ready.
    pub fn start(count: i32, args: &[&str]) -> Cluster {
        let mut cluster = Cluster::plan(count, args);
        (1..=count).for_each(|id| cluster.launch(cluster.serve(id)));
        (1..=count).for_each(|id| cluster.wait_until_ready(id));
        cluster
    }

    /// Has addresses for `count` founders, and starts none.
    pub fn plan(count: i32, args: &[&str]) -> Cluster {
        let _turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let args = args.iter().map(|arg| arg.to_string()).collect();
        Cluster {
            nodes: Vec::new(),
            ports: (0..count).map(|_| reserve_port()).collect(),
            args,
            _turn,
        }
    }

    pub fn peer_address(&self, id: i32) -> String {
        self.ports[id as usize - 1].local_addr().unwrap().as_socket().unwrap().to_string()
    }

    pub fn peers(&self) -> String {
        let peers: Vec<_> = (1..=self.ports.len() as i32)
            .map(|id| format!("{id}@{}", self.peer_address(id)))
            .collect();
        peers.join(",")
    }

    /// The command line of node `id`, with an empty data directory.
    pub fn serve(&self, id: i32) -> Serve {
        let mut serve = Serve::monitored(2).args(&[
            "--memory",
            "128MiB",
            "--set",
            "corelog.journal.max.bytes=16MiB",
        ]);
        serve.args.extend(self.args.iter().cloned());
        let (id, address, peers) = (id.to_string(), self.peer_address(id), self.peers());
        serve.args(&["--node-id", &id, "--cluster-listen", &address, "--peers", &peers])
    }

    /// Starts the next node that has an address, and does not wait for the cluster.
    pub fn launch(&mut self, serve: Serve) {
        self.nodes.push(serve.start());
    }

    /// Adds a node to the running cluster, and returns its id.
    pub fn add_node(&mut self, args: &[&str]) -> i32 {
        self.ports.push(reserve_port());
        let id = self.ports.len() as i32;
        self.launch(self.serve(id).args(args));
        self.wait_until_ready(id);
        id
    }

    pub fn node(&self, id: i32) -> &Broker {
        &self.nodes[id as usize - 1]
    }

    pub fn node_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.nodes[id as usize - 1]
    }

    pub fn bootstrap(&self) -> String {
        self.nodes.iter().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    #[track_caller]
    pub fn wait_until_ready(&self, id: i32) {
        wait_until(&format!("node {id} to be ready"), || self.node(id).get("/ready").0 == 200);
    }

    /// Starts a node that has ended, and waits until it is in sync.
    #[track_caller]
    pub fn revive(&mut self, id: i32) {
        self.node_mut(id).start_again();
        self.wait_until_ready(id);
    }

    /// Kills a node, and removes all its data.
    pub fn destroy(&mut self, id: i32) {
        self.node_mut(id).kill();
        self.node(id).serve.data_dirs.iter().for_each(|dir| std::fs::remove_dir_all(dir).unwrap());
    }

    /// Creates a topic through node `via`, with the default number of replicas.
    #[track_caller]
    pub fn create_topic(&self, via: i32, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let name = Topic::unused().name;
        let request =
            create_topics([new_topic(&name, partitions, settings).with_replication_factor(-1)]);
        let created = self.node(via).connect().call(CREATE_TOPICS, &request).topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        Topic { name, id: created.topic_id }
    }

    /// A partition as node `via` has it, once `condition` holds for it.
    #[track_caller]
    pub fn wait_for_partition(
        &self,
        via: i32,
        topic: &Topic,
        index: i32,
        condition: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> MetadataResponsePartition {
        let partition = || {
            // A node that has not joined yet hangs up.
            let answer = self.node(via).connect().try_call(METADATA, &metadata(&[&topic.name]))?;
            answer.topics[0].partitions.get(index as usize).cloned().filter(&condition)
        };
        wait_for("the partition to change", partition)
    }

    /// The id of a partition's leader and a connection to it, once it knows its end.
    #[track_caller]
    pub fn leader(&self, via: i32, topic: &Topic, index: i32) -> (i32, Connection) {
        wait_for("a leader", || {
            let id =
                self.wait_for_partition(via, topic, index, |it| it.leader_id.0 > 0).leader_id.0;
            std::net::TcpStream::connect(self.node(id).listeners[0]).ok()?;
            let mut client = self.node(id).connect();
            (client.list_offset(topic, index, -1).error_code == 0).then_some((id, client))
        })
    }

    /// Produces at the leader that node `via` names until it is acknowledged. After an error the
    /// batch may be stored twice, unless it is sequenced.
    #[track_caller]
    pub fn produce(&self, via: i32, topic: &Topic, index: i32, batch: &Batch) -> i64 {
        wait_for("an acknowledgement", || {
            self.leader(via, topic, index).1.produce(topic, index, batch).ok()
        })
    }

    #[track_caller]
    pub fn read_values(&self, via: i32, topic: &Topic, index: i32) -> Vec<String> {
        self.leader(via, topic, index).1.read_values(topic, index)
    }
}

/// A socket that is bound but does not listen shares its port with SO_REUSEADDR.
fn reserve_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket
}

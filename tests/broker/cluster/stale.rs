//! A node that returns with old files neither destroys what the others hold, nor brings back what
//! they have removed. No operator helps.

use std::thread;
use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;

use super::operating::{elect_preferred, reassign};
use super::set_aside::keyed;
use crate::support::requests::text;
use crate::support::transactions::{Generation, Transactor};
use crate::support::{
    Batch, Cluster, Connection, Record, StoredBatch, Topic, wait_for, wait_until,
};

/// Longer than two voters take to elect a controller, and that takes to elect leaders. They may
/// rightly refuse to, so there is nothing to wait for.
const ELECTIONS: Duration = Duration::from_secs(5);

/// Produces the numbers in batches of a hundred, and returns all from 0 up to the last.
pub fn fill(cluster: &Cluster, via: i32, topic: &Topic, to: std::ops::Range<i32>) -> Vec<String> {
    let producer = cluster.node(via).connect().new_producer_id();
    let values: Vec<_> = (0..to.end).map(|number| number.to_string()).collect();
    for (sequence, some) in (0..).step_by(100).zip(values[to.start as usize..].chunks(100)) {
        cluster.produce(via, topic, 0, &Batch::of(some).sequenced(producer, 0, sequence));
    }
    values
}

/// Moves partition 0, and waits until the move has ended.
pub fn assign(cluster: &Cluster, via: i32, topic: &Topic, replicas: &[i32]) {
    assert_eq!(reassign(&mut cluster.node(via).connect(), topic, Some(replicas)), None);
    cluster.wait_for_partition(via, topic, 0, |it| {
        it.replica_nodes.iter().map(|id| &id.0).eq(replicas)
    });
}

/// Hands partition 0 to its first replica, `id`, once that is in sync.
pub fn hand_to(cluster: &Cluster, id: i32, topic: &Topic) {
    let mut client = cluster.node(id).connect();
    wait_until(&format!("node {id} to lead"), || {
        elect_preferred(&mut client, topic);
        cluster.leader(id, topic, 0).0 == id
    });
}

/// Each replica must have the records itself.
#[track_caller]
fn expect_everywhere(cluster: &Cluster, topic: &Topic, values: &[String]) {
    let served = cluster.read_values(1, topic, 0);
    assert_eq!(served.len(), values.len(), "the number of records that are served");
    assert_eq!(served, values);
    cluster.wait_for_partition(1, topic, 0, |it| it.isr_nodes.len() == 3);
    for id in 1..=3 {
        cluster.wait_until_ready(id);
        let mut client = cluster.node(id).connect();
        let end = values.len() as i64;
        wait_until("the replica to catch up", || client.fetch(topic, 0, 0).high_watermark == end);
        assert_eq!(client.read_values(topic, 0), values, "on node {id}");
    }
}

#[test]
fn a_restored_voter_and_one_that_was_down_do_not_outvote_the_one_that_has_everything() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    cluster.node_mut(2).stop();
    let old = cluster.node_mut(2).snapshot();
    cluster.revive(2);
    cluster.wait_for_partition(3, &topic, 0, |it| it.isr_nodes.len() == 3);
    cluster.node_mut(3).kill();
    let values = fill(&cluster, 1, &topic, 0..1000);
    cluster.node(1).stdout_of("topic create later --replication-factor 2");
    cluster.node_mut(1).kill();
    cluster.node_mut(2).kill();

    cluster.node(2).restore(&old);
    cluster.node_mut(2).start_again();
    cluster.node_mut(3).start_again();
    thread::sleep(ELECTIONS);
    cluster.node_mut(1).start_again();
    cluster.wait_until_ready(1);

    let has_topic = cluster.node(1).connect().describe("later").error_code == 0;
    let count = cluster.read_values(1, &topic, 0).len();
    assert_eq!((count, has_topic), (1000, true), "the records, and whether the topic exists");
    expect_everywhere(&cluster, &topic, &values);
}

#[test]
fn a_leader_from_a_snapshot_does_not_make_its_followers_truncate_after_an_outage() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    fill(&cluster, 1, &topic, 0..100);
    // In this order, an election that compared no logs would pass over `third`, which is down but
    // not yet fenced, and end with the restored replica.
    let leader = cluster.node(1).json_of("cluster status")["controller"].as_i64().unwrap() as i32;
    let (other, third) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    assign(&cluster, 1, &topic, &[leader, third, other]);
    hand_to(&cluster, leader, &topic);
    let old = cluster.node_mut(leader).snapshot();
    let values = fill(&cluster, 1, &topic, 100..1000);
    expect_everywhere(&cluster, &topic, &values);
    // All at once, so that none sees another go.
    (1..=3).for_each(|id| cluster.node_mut(id).process.signal(libc::SIGSTOP));
    (1..=3).for_each(|id| cluster.node_mut(id).kill());

    cluster.node(leader).restore(&old);
    cluster.node_mut(leader).start_again();
    cluster.node_mut(other).start_again();
    thread::sleep(ELECTIONS);
    cluster.node_mut(third).start_again();
    (1..=3).for_each(|id| cluster.wait_until_ready(id));

    expect_everywhere(&cluster, &topic, &values);
}

/// A compacted topic with a key that is to be deleted, and perhaps a transaction that is to abort.
struct Removal {
    cluster: Cluster,
    topic: Topic,
    transactor: Option<Transactor>,
}

const TRANSACTIONAL_ID: &str = "writer";

impl Removal {
    fn begin(with_transaction: bool) -> Removal {
        let settings = [
            "log.retention.check.interval.ms=100",
            "log.cleaner.backoff.ms=50",
            "transaction.state.log.num.partitions=1",
        ];
        let cluster = Cluster::start(3, &settings.map(|it| ["--set", it]).concat());
        let eager = [
            ("cleanup.policy", "compact"),
            ("segment.ms", "100"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", "100"),
        ];
        let topic = cluster.create_topic(1, 1, &eager);
        let mut it = Removal { cluster, topic, transactor: None };
        it.produce(keyed("deleted", "the deleted key"));
        if with_transaction {
            let client = &mut it.coordinator();
            it.transactor =
                Some(Transactor::named(client, TRANSACTIONAL_ID, Generation::First, 120_000));
            it.write(keyed("aborted", "the aborted record"));
        }
        it
    }

    fn coordinator(&self) -> Connection {
        let find =
            FindCoordinatorRequest::default().with_key(text(TRANSACTIONAL_ID)).with_key_type(1);
        wait_for("a coordinator", || {
            let found = self.cluster.node(1).connect().call(3, &find);
            (found.error_code == 0).then(|| self.cluster.node(found.node_id.0).connect())
        })
    }

    fn produce(&self, record: Record) {
        self.cluster.produce(1, &self.topic, 0, &Batch::new(&[record]));
    }

    /// Writes in the transaction.
    fn write(&mut self, record: Record) {
        let (mut coordinator, mut leader) =
            (self.coordinator(), self.cluster.leader(1, &self.topic, 0).1);
        let transactor = self.transactor.as_mut().unwrap();
        transactor.add(&mut coordinator, &self.topic, 0).unwrap();
        transactor.produce(&mut leader, &self.topic, 0, record).unwrap();
    }

    fn end(&mut self, commits: bool) {
        let mut coordinator = self.coordinator();
        self.transactor.as_mut().unwrap().end(&mut coordinator, commits).unwrap();
    }

    /// Aborts, deletes the key, and waits until these nodes hold no tombstone and no marker.
    fn remove(&mut self, nodes: &[i32]) {
        if self.transactor.is_some() {
            self.end(false);
            self.cluster.leader(1, &self.topic, 0).1.read_settled(&self.topic, 0, 0);
        }
        self.produce(Record { value: None, ..keyed("deleted", "") });
        let is_clean = |id: &i32| {
            let fetched = self.cluster.node(*id).connect().fetch(&self.topic, 0, 0);
            let batches = StoredBatch::decode_compacted(fetched.records.unwrap());
            let mut records = batches.iter().flat_map(|batch| &batch.records).peekable();
            records.peek().is_some() && records.all(|it| it.key.as_deref() == Some(b"kept"))
        };
        wait_until("compaction to remove the tombstone and the marker", || {
            self.produce(keyed("kept", "kept"));
            thread::sleep(Duration::from_millis(150));
            nodes.iter().all(is_clean)
        });
    }

    /// Node 3 leads, the producer commits, and a consumer reads all that is committed.
    fn expect_nothing_back(mut self) {
        self.cluster.wait_for_partition(1, &self.topic, 0, |it| it.isr_nodes.len() == 3);
        hand_to(&self.cluster, 3, &self.topic);
        self.cluster.wait_for_partition(1, &self.topic, 0, |it| it.leader_id.0 == 3);
        let mut expected = vec!["kept"];
        if self.transactor.is_some() {
            self.write(keyed("committed", "committed"));
            self.end(true);
            expected.push("committed");
        }
        let mut served = self.cluster.leader(3, &self.topic, 0).1.read_settled(&self.topic, 0, 0);
        served.dedup();
        assert_eq!(served, expected);
    }
}

fn reassign_away_and_back(with_transaction: bool) {
    let mut it = Removal::begin(with_transaction);
    it.cluster.node_mut(3).kill();
    it.cluster.wait_for_partition(1, &it.topic, 0, |it| it.isr_nodes.len() == 2);
    assign(&it.cluster, 1, &it.topic, &[1, 2]);
    it.remove(&[1, 2]);

    assert_eq!(reassign(&mut it.cluster.node(1).connect(), &it.topic, Some(&[3, 1, 2])), None);
    it.cluster.revive(3);

    it.expect_nothing_back();
}

#[test]
fn a_replica_that_was_moved_away_and_back_while_its_node_was_down_revives_no_key() {
    reassign_away_and_back(false);
}

#[test]
fn a_replica_that_was_moved_away_and_back_revives_neither_a_key_nor_an_aborted_record() {
    reassign_away_and_back(true);
}

fn restore_a_follower(with_transaction: bool) {
    let mut it = Removal::begin(with_transaction);
    it.cluster.node_mut(3).stop();
    let old = it.cluster.node_mut(3).snapshot();
    it.cluster.revive(3);
    assign(&it.cluster, 1, &it.topic, &[1, 2, 3]);
    hand_to(&it.cluster, 1, &it.topic);
    it.remove(&[1, 2, 3]);

    it.cluster.node_mut(3).stop();
    it.cluster.node(3).restore(&old);
    it.cluster.revive(3);
    assign(&it.cluster, 1, &it.topic, &[3, 1, 2]);

    it.expect_nothing_back();
}

#[test]
fn a_follower_from_an_older_copy_revives_no_key() {
    restore_a_follower(false);
}

#[test]
fn a_follower_from_an_older_copy_revives_neither_a_key_nor_an_aborted_record() {
    restore_a_follower(true);
}

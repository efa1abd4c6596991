//! Changing a cluster while it serves: with `corelog cluster`, and with Kafka's requests.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use futures_lite::future::block_on;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::{Value, json};

use crate::support::admin::{BROKER, DELETE, SET, delete_records};
use crate::support::requests::{FETCH, fetch, metadata, text, values};
use crate::support::{Batch, Broker, Cluster, Connection, SetOnDrop, Topic, wait_until};

const RATE: &str = "leader.replication.throttled.rate";

pub fn reassign(
    client: &mut Connection,
    topic: &Topic,
    to: Option<&[i32]>,
) -> Option<ResponseError> {
    let replicas = to.map(|ids| ids.iter().copied().map(BrokerId).collect());
    let partitions = vec![ReassignablePartition::default().with_replicas(replicas)];
    let topic =
        ReassignableTopic::default().with_name(topic.wire_name()).with_partitions(partitions);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    client.call(1, &request).responses[0].partitions[0].error_code.err()
}

pub fn elect_preferred(client: &mut Connection, topic: &Topic) -> Option<ResponseError> {
    let named = TopicPartitions::default().with_topic(topic.wire_name()).with_partitions(vec![0]);
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![named]));
    client.call(2, &request).replica_election_results[0].partition_result[0].error_code.err()
}

/// One field of each node in the status.
fn column(broker: &Broker, field: &str) -> Value {
    let status = broker.cluster_status();
    status["nodes"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

#[track_caller]
fn refusal(broker: &Broker, line: &str) -> String {
    let output = broker.run(line);
    assert_eq!(output.status.code(), Some(1), "{line}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn nodes_come_and_go_under_a_producer_and_no_record_is_lost() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 4, &[]);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap()).set("enable.idempotence", "true");
    let (producer, done) = (config.create::<FutureProducer>().unwrap(), AtomicBool::new(false));
    let send = |number: i32| {
        let value = number.to_string();
        let record = FutureRecord::<(), _>::to(&topic.name).partition(number % 4).payload(&value);
        block_on(producer.send_result(record).unwrap()).unwrap().unwrap();
    };
    (0..4).for_each(send);

    let sent = thread::scope(|scope| {
        let sender = scope.spawn(|| (4..).take_while(|_| !done.load(Relaxed)).map(send).count());
        let stop = SetOnDrop(&done);
        assert!(refusal(cluster.node(2), "cluster drain 1").contains("add a node"));
        cluster.add_node(&[]);
        let via = cluster.node(2);
        assert_ne!(via.json_of("cluster rebalance --dry-run")["moves"], json!([]));
        assert_eq!(column(via, "replicas"), json!([4, 4, 4, 0]));
        via.stdout_of("cluster throttle 1KiB");
        via.stdout_of("cluster rebalance --throttle 10MiB");
        assert_eq!(column(via, "replicas"), json!([3, 3, 3, 3]));
        assert_eq!(via.json_of("cluster status")["throttle_bytes_per_second"], 1024);
        via.stdout_of("cluster throttle --clear");
        assert_eq!(via.json_of("cluster status")["throttle_bytes_per_second"], Value::Null);

        assert!(refusal(via, "cluster remove 1").contains("has not been drained"));
        via.stdout_of("cluster drain 1");
        assert_eq!(column(via, "replicas"), json!([0, 4, 4, 4]));
        assert_eq!(column(via, "voter"), json!([false, true, true, true]));
        assert_eq!(via.json_of("cluster voters 1,2,4")["voters"], json!([1, 2, 4]));
        cluster.node(1).stdout_of("cluster remove 1");
        assert_eq!(via.json_of("cluster voters 2,3,4")["voters"], json!([2, 3, 4]));
        assert_eq!(column(via, "node"), json!([2, 3, 4]));
        wait_until("node 1 to stop", || cluster.node_mut(1).process.exit_status().is_some());
        drop(stop);
        4 + sender.join().unwrap() as i32
    });

    for index in 0..4 {
        let expected: Vec<_> = (index..sent).step_by(4).map(|number| number.to_string()).collect();
        assert_eq!(cluster.read_values(2, &topic, index), expected);
    }
}

#[test]
fn a_partition_is_moved_at_a_pace_read_from_a_follower_and_forced_after_a_loss() {
    let mut cluster = Cluster::plan(3, &["--set", "auto.leader.rebalance.enable=false"]);
    for id in 1..=3 {
        cluster.launch(cluster.serve(id).args(&["--set", &format!("broker.rack=r{id}")]));
    }
    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    let topic = cluster.create_topic(1, 1, &[("min.insync.replicas", "1")]);
    let client = &mut cluster.node(1).connect();
    assert_eq!(reassign(client, &topic, Some(&[1, 7])), Some(InvalidReplicaAssignment));
    assert_eq!(reassign(client, &topic, Some(&[1])), None);
    cluster.wait_for_partition(1, &topic, 0, |it| it.replica_nodes.len() == 1);
    cluster.produce(1, &topic, 0, &Batch::of(["first"]));
    (0..20).for_each(|_| _ = cluster.produce(1, &topic, 0, &Batch::filler(200_000)));

    client.edit((BROKER, "1"), &[(RATE, SET, "1024")]).unwrap();
    assert_eq!(client.settings((BROKER, "1"))[RATE].value, Some(text("1024")));
    assert_eq!(reassign(client, &topic, Some(&[2, 1])), None);
    let all = ListPartitionReassignmentsRequest::default().with_topics(None);
    assert_eq!(client.call(0, &all).topics[0].partitions[0].adding_replicas, [BrokerId(2)]);
    let moving = &cluster.node(1).json_of("cluster status")["moves"][0];
    assert!(moving["total_bytes"].as_u64() > Some(4_000_000), "{moving}");
    assert!(moving["copied_bytes"].as_u64() < Some(2_000_000), "{moving}");
    assert_eq!(reassign(client, &topic, None), None);
    assert_eq!(reassign(client, &topic, None), Some(NoReassignmentInProgress));
    assert_eq!(reassign(client, &topic, Some(&[2, 1])), None);
    client.edit((BROKER, "1"), &[(RATE, DELETE, "")]).unwrap();
    assert!(!client.settings((BROKER, "1")).contains_key(RATE));
    wait_until("the move to end", || client.call(0, &all).topics.is_empty());

    let from_rack = fetch(&topic, [(0, 0)]).with_rack_id(text("r2"));
    let read_bytes = || cluster.node(1).scrape().sum("corelog_read_bytes_total");
    let before = read_bytes();
    let answer = client.call(FETCH, &from_rack).responses.remove(0).partitions.remove(0);
    assert_eq!((answer.high_watermark, read_bytes()), (21, before));
    assert_eq!((answer.preferred_read_replica, values(&answer)), (BrokerId(2), vec![]));
    let follower = &mut cluster.node(2).connect();
    wait_until("the follower to serve", || {
        let answer = follower.call(FETCH, &from_rack).responses.remove(0).partitions.remove(0);
        answer.records.is_some_and(|records| !records.is_empty())
    });
    let errors = [21, 22].map(|offset| follower.fetch(&topic, 0, offset).error_code.err());
    assert_eq!(errors, [None, Some(OffsetOutOfRange)]);
    assert_eq!(elect_preferred(client, &topic), None);
    assert_eq!(elect_preferred(client, &topic), Some(ElectionNotNeeded));

    cluster.node_mut(1).stop();
    assert_eq!(cluster.produce(2, &topic, 0, &Batch::of(["lost"])), 21);
    assert_eq!(cluster.node(2).scrape().sum("corelog_under_replicated_partitions"), 1.0);
    cluster.destroy(2);
    wait_until("the quorum to be missed", || {
        cluster.node(3).cluster_status()["controller"].is_null()
    });
    cluster.node_mut(1).start_again();
    let via = cluster.node(3);
    wait_until("no leader", || via.scrape().sum("corelog_offline_partitions") == 1.0);
    wait_until("node 1 to be back", || column(via, "live") == json!([true, false, true]));
    let with_fenced = DescribeClusterRequest::default().with_include_fenced_brokers(true);
    let brokers = via.connect().call(2, &with_fenced).brokers;
    let fenced: Vec<_> = brokers.iter().map(|it| (it.broker_id.0, it.is_fenced)).collect();
    assert_eq!(fenced, [(1, false), (3, false), (2, true)]);

    let force = format!("cluster force-leader {} 0", topic.name);
    let warning = refusal(via, &force);
    assert!(
        warning.contains("from offset 21 on are lost") && warning.contains("--yes"),
        "{warning}"
    );
    assert_eq!(via.json_of(&format!("{force} --yes"))["leader"], 1);
    assert_eq!(cluster.produce(3, &topic, 0, &Batch::of(["next"])), 21);
    assert!(via.scrape().sum("corelog_leader_changes_total") >= 2.0);
}

#[test]
fn a_new_replica_starts_where_its_leader_was_trimmed_even_within_a_batch() {
    let cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let move_to = |node: i32| {
        assert_eq!(reassign(&mut cluster.node(node).connect(), &topic, Some(&[node])), None);
        cluster.wait_for_partition(node, &topic, 0, |it| it.replica_nodes == [BrokerId(node)]);
        cluster.leader(node, &topic, 0).1
    };
    let mut client = move_to(1);
    client.produce(&topic, 0, &Batch::of(["a", "b"])).unwrap();
    client.produce(&topic, 0, &Batch::of(["c", "d", "e"])).unwrap();

    // Within a batch, and then at the end, where there is no batch to copy.
    for (start, node, kept) in [(3, 2, &["c", "d", "e"][..]), (5, 3, &[])] {
        assert_eq!(client.trim(&topic, 0, start), Ok(start));
        client = move_to(node);

        assert_eq!((client.start_offset(&topic, 0), client.end_offset(&topic, 0)), (start, 5));
        assert_eq!(client.fetch(&topic, 0, start - 1).error_code.err(), Some(OffsetOutOfRange));
        assert_eq!(values(&client.fetch(&topic, 0, start)), kept);
    }
    assert_eq!(client.produce(&topic, 0, &Batch::of(["f"])), Ok(5));
}

#[test]
fn deleting_records_waits_for_a_stalled_follower_only_until_the_time_out() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    cluster.produce(1, &topic, 0, &Batch::of(["a", "b"]));
    let (leader, mut client) = cluster.leader(1, &topic, 0);
    let follower = &mut cluster.node_mut(leader % 3 + 1).process;

    follower.signal(libc::SIGSTOP);
    let answer = client.call(2, &delete_records(&topic, 0, 1).with_timeout_ms(100));
    follower.signal(libc::SIGCONT);

    assert_eq!(answer.topics[0].partitions[0].error_code.err(), Some(RequestTimedOut));
    assert_eq!(client.trim(&topic, 0, 1), Ok(1));
}

#[test]
fn a_client_is_not_sent_to_a_node_that_lacks_its_listener() {
    let mut cluster = Cluster::plan(3, &["--set", "auto.leader.rebalance.enable=false"]);
    cluster.launch(cluster.serve(1).args(&["--listen", "OUTSIDE://127.0.0.1:0"]));
    (2..=3).for_each(|id| cluster.launch(cluster.serve(id).args(&["--set", "broker.rack=far"])));
    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    let topic = cluster.create_topic(1, 3, &[]);
    let led_by = |node| (0..3).find(|index| cluster.leader(1, &topic, *index).0 == node).unwrap();
    let (here, elsewhere) = (led_by(1), led_by(2));
    let outside = &mut Connection::open(cluster.node(1).listeners[1]);

    for (version, error) in [(5, LeaderNotAvailable), (6, ListenerNotFound)] {
        let answer = outside.call(version, &metadata(&[&topic.name])).topics.remove(0);
        let told = [here, elsewhere].map(|index| &answer.partitions[index as usize]);
        assert_eq!(
            told.map(|it| (it.leader_id.0, it.error_code.err())),
            [(1, None), (-1, Some(error))]
        );
    }

    cluster.produce(1, &topic, here, &Batch::of(["a"]));
    let from_rack = fetch(&topic, [(here, 0)]).with_rack_id(text("far"));
    let answer = outside.call(FETCH, &from_rack).responses.remove(0).partitions.remove(0);
    assert_eq!((answer.preferred_read_replica.0, values(&answer)), (-1, vec!["a".to_owned()]));
}

#[test]
fn a_node_on_its_own_has_nothing_to_move_or_elect() {
    let broker = Broker::start();
    let client = &mut broker.connect();
    let topic = client.create_topic(1);

    assert_eq!(reassign(client, &topic, Some(&[1])), None);
    assert_eq!(reassign(client, &topic, Some(&[2])), Some(InvalidReplicaAssignment));
    assert_eq!(reassign(client, &Topic::unused(), None), Some(UnknownTopicOrPartition));
    assert_eq!(elect_preferred(client, &topic), Some(ElectionNotNeeded));
    client.edit((BROKER, "1"), &[(RATE, SET, "1024")]).unwrap();
    assert_eq!(client.edit(topic.resource(), &[(RATE, SET, "1")]).unwrap_err().0, InvalidConfig);
    assert!(refusal(&broker, "cluster status").contains("in no cluster"));
}

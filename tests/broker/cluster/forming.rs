//! How nodes find each other, and which are refused.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::ResponseError::*;

use crate::support::admin::SET;
use crate::support::groups::commit;
use crate::support::requests::{METADATA, metadata};
use crate::support::{Batch, Broker, Cluster, Serve, wait_for, wait_until};

/// Waits for a node to end by itself, and returns what it printed.
#[track_caller]
fn rejection(mut broker: Broker) -> String {
    let status = wait_for("the node to give up", || broker.process.exit_status());
    assert_eq!(status.code(), Some(1));
    broker.process.stderr()
}

#[test]
fn three_nodes_share_one_view_and_any_takes_admin_requests() {
    let cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(2, 6, &[]);

    let partitions: Vec<_> = (0..6)
        .map(|index| cluster.wait_for_partition(3, &topic, index, |it| it.isr_nodes.len() == 3))
        .collect();
    let led_by = |id| partitions.iter().filter(|it| it.leader_id.0 == id).count();
    assert_eq!([1, 2, 3].map(led_by), [2, 2, 2]);
    let views = [1, 2, 3].map(|id| cluster.node(id).connect().call(METADATA, &metadata(&[])));
    assert!(
        views.iter().all(|view| view.cluster_id == views[0].cluster_id && view.brokers.len() == 3)
    );
    let ids = BTreeSet::from([1, 2, 3].map(|id| cluster.node(id).connect().new_producer_id()));
    assert_eq!(ids.len(), 3);

    let follower = cluster.leader(1, &topic, 0).0 % 3 + 1;
    let mut client = cluster.node(follower).connect();
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Err(NotLeaderOrFollower));
    assert_eq!(cluster.produce(1, &topic, 0, &Batch::of(["a"])), 0);
    wait_until("the follower to serve it", || client.fetch(&topic, 0, 0).high_watermark == 1);
    assert_eq!(client.read_values(&topic, 0), ["a"]);

    client.edit(topic.resource(), &[("retention.ms", SET, "5000000")]).unwrap();
    wait_until("the setting", || cluster.node(1).connect().own_settings(&topic).len() == 1);
    assert_eq!(cluster.node(3).connect().delete_topic(&topic.name), None);
    wait_until("the topic to go", || {
        [1, 2, 3].iter().all(|id| {
            cluster
                .node(*id)
                .connect()
                .call(METADATA, &metadata(&[]).with_topics(None))
                .topics
                .is_empty()
        })
    });
}

#[test]
fn founding_logs_no_warning_and_a_node_logs_ready_only_once_it_is() {
    let mut cluster = Cluster::plan(3, &[]);
    let log = |cluster: &Cluster, id| cluster.node(id).process.stderr();
    (1..=2).for_each(|id| cluster.launch(cluster.serve(id)));
    for id in 1..=2 {
        wait_until("it to miss node 3", || log(&cluster, id).contains("node 3 does not answer"));
        assert!(!log(&cluster, id).contains("ready: cores"));
    }

    cluster.launch(cluster.serve(3));

    for id in 1..=3 {
        wait_until("the line", || log(&cluster, id).contains("ready: cores"));
        assert_eq!(cluster.node(id).get("/ready").0, 200);
    }
    let topic = cluster.create_topic(1, 1, &[]);
    cluster.produce(1, &topic, 0, &Batch::of(["a"]));
    for log in [1, 2, 3].map(|id| log(&cluster, id)) {
        // The tests also run where io_uring is blocked.
        let log = log.replacen("WARN using epoll", "", 1);
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
        assert_eq!(log.matches("ready: cores").count(), 1, "{log}");
    }
}

#[test]
fn a_node_with_data_grows_into_a_cluster_and_never_runs_alone_again() {
    let mut cluster = Cluster::plan(3, &["--set", "offsets.topic.num.partitions=1"]);
    let member = cluster.serve(2);
    let mut alone = member.clone();
    alone.args = ["--set", "offsets.topic.num.partitions=1"].map(Into::into).into();
    let mut broker = alone.clone().start();
    let mut client = broker.connect();
    let (topic, group, old_id) =
        (client.create_topic(1), client.new_group(), client.new_producer_id());
    client.produce(&topic, 0, &Batch::of(["before"])).unwrap();
    client.commit(8, &commit(&group, &topic, &[(0, 1, "")]));
    let cluster_id = client.call(METADATA, &metadata(&[])).cluster_id;
    broker.stop();

    for serve in [cluster.serve(1), member, cluster.serve(3)] {
        cluster.launch(serve);
    }

    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    assert_eq!(cluster.produce(1, &topic, 0, &Batch::of(["after"])), 1);
    assert_eq!(cluster.read_values(3, &topic, 0), ["before", "after"]);
    let mut client = cluster.node(3).connect();
    assert_eq!(client.call(METADATA, &metadata(&[])).cluster_id, cluster_id);
    assert!(client.new_producer_id() > old_id);
    let offsets = crate::support::Topic { name: "__consumer_offsets".into(), ..topic };
    cluster.wait_for_partition(1, &offsets, 0, |it| it.isr_nodes.len() == 3);
    cluster.node_mut(2).stop();
    assert_eq!(super::failover::committed(&cluster, 1, &group), [(0, 1)]);
    assert!(alone.refusal().contains("belongs to a cluster"));
}

#[test]
fn a_cluster_that_is_founded_on_a_backup_gives_each_topic_its_replicas_again() {
    let original = Cluster::start(3, &[]);
    let topic = original.create_topic(1, 2, &[]);
    original.produce(1, &topic, 1, &Batch::of(["kept"]));
    original.node(1).stdout_of("topic create single --replicas 1");
    let scratch = crate::support::scratch_dir();
    let backup = scratch.path().join("backup");
    original.node(2).stdout_of(&format!("backup {}", backup.display()));
    drop(original);
    let mut cluster = Cluster::plan(3, &[]);
    let serves = [1, 2, 3].map(|id| cluster.serve(id));
    std::fs::rename(&backup, &serves[0].data_dirs[0]).unwrap();

    serves.into_iter().for_each(|serve| cluster.launch(serve));

    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    for index in 0..2 {
        cluster.wait_for_partition(2, &topic, index, |it| it.isr_nodes.len() == 3);
    }
    let mut client = cluster.node(2).connect();
    crate::support::wait_until("the setting to go", || client.own_settings(&topic).is_empty());
    assert_eq!(client.describe("single").partitions[0].replica_nodes.len(), 1);
    cluster.node_mut(1).kill();
    assert_eq!(cluster.read_values(2, &topic, 1), ["kept"]);
}

#[test]
fn foreign_nodes_duplicate_ids_and_other_versions_are_refused_with_the_reason() {
    let cluster = Cluster::start(2, &["--set", "broker.session.timeout.ms=1500"]);
    let joining = |serve: Serve, id| {
        serve.args(&[
            "--node-id",
            id,
            "--cluster-listen",
            "127.0.0.1:0",
            "--peers",
            &format!("{},9@127.0.0.1:1", cluster.peers()),
        ])
    };

    let mut lone = Broker::start();
    lone.connect().create_topic(1);
    lone.stop();
    assert!(
        rejection(joining(lone.serve.clone(), "9").start())
            .contains("holds the topics of another cluster")
    );

    let mut other = Serve::monitored(2)
        .args(&["--node-id", "9", "--cluster-listen", "127.0.0.1:0", "--peers", "9@127.0.0.1:1"])
        .start();
    wait_until("a cluster of one", || other.get("/ready").0 == 200);
    other.stop();
    other.serve.args.clear();
    assert!(
        rejection(joining(other.serve.clone(), "9").start()).contains("belongs to another cluster")
    );

    assert!(rejection(joining(Serve::new(), "2").start()).contains("node 2 is running already"));

    let (mut stream, mut answer) =
        (TcpStream::connect(cluster.peer_address(1)).unwrap(), Vec::new());
    stream.write_all(b"\0\0\0\x19{\"oldest\":98,\"newest\":99}").unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("98 to 99; upgrade the older one"));
    cluster.wait_until_ready(2);
}

#[test]
fn half_a_cluster_on_the_command_line_is_refused() {
    for (args, named) in [
        (&["--peers", "1@127.0.0.1:1"][..], "--cluster-listen"),
        (&["--cluster-listen", "127.0.0.1:0"], "--peers"),
        (&["--cluster-listen", "127.0.0.1:0", "--peers", "1@a:1,1@b:1"], "node 1 is listed twice"),
        (&["--cluster-listen", "127.0.0.1:0", "--peers", "a:1"], "ID@HOST:PORT"),
    ] {
        assert!(Serve::new().args(args).refusal().contains(named), "{args:?}");
    }
}

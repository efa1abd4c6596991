//! A cluster with an object store.

use crate::support::admin::SET;

use crate::support::requests::batches;
use crate::support::tier::{OFFLOADED, Store, local_start, wait_for_offload};
use crate::support::{Batch, Cluster, wait_until};

#[test]
fn a_wiped_node_copies_only_the_local_part_and_the_store_outlives_the_cluster() {
    let store = Store::new();
    let mut cluster = Cluster::start(3, &[&Store::EAGER[..], &["--tier", &store.url()]].concat());
    let topic = cluster.create_topic(1, 1, &OFFLOADED);
    cluster.produce(1, &topic, 0, &Batch::of(["old"]).sequenced(7, 0, 0));
    let (leader, mut client) = cluster.leader(1, &topic, 0);
    wait_for_offload(&mut client, &topic, 1);
    client.edit(topic.resource(), &[("local.retention.ms", SET, "-1")]).unwrap();
    cluster.produce(1, &topic, 0, &Batch::of(["new"]).sequenced(7, 0, 1));
    let followers = [1, 2, 3].into_iter().filter(|it| *it != leader);

    for id in followers.clone() {
        cluster.destroy(id);
        cluster.revive(id);
        cluster.wait_for_partition(id, &topic, 0, |it| it.isr_nodes.len() == 3);
    }
    cluster.node_mut(leader).stop();

    let via = followers.min().unwrap();
    cluster.wait_for_partition(via, &topic, 0, |it| it.leader_id.0 != leader);
    let (_, mut client) = cluster.leader(via, &topic, 0);
    assert_eq!((client.start_offset(&topic, 0), local_start(&mut client, &topic)), (0, 1));
    assert_eq!(client.read_values(&topic, 0), ["old", "new"]);
    cluster.produce(via, &topic, 0, &Batch::of(["last"]).sequenced(7, 0, 2));
    wait_until("the upload", || store.holds("last"));
    store.wait_until_restorable(cluster.node(via));
    drop(cluster);

    for serve in [store.restore(&["--take-over"]).0, store.serve().args(&["--read-only"])] {
        let broker = serve.start();
        assert_eq!(broker.connect().read_values(&topic, 0), ["old", "new", "last"]);
        assert_eq!(batches(&broker.connect().fetch(&topic, 0, 2))[0].leader_epoch, 0);
    }
}

#[test]
fn a_node_that_is_wiped_while_the_store_is_away_does_not_begin_a_second_history() {
    let store = Store::new();
    let mut cluster = Cluster::start(3, &[&Store::EAGER[..], &["--tier", &store.url()]].concat());
    let topic = cluster.create_topic(1, 1, &OFFLOADED);
    cluster.produce(1, &topic, 0, &Batch::of(["old"]).sequenced(7, 0, 0));
    wait_for_offload(&mut cluster.leader(1, &topic, 0).1, &topic, 1);
    let (path, away) = (store.path.clone(), store.path.with_extension("away"));

    // Node 1 is the one that writes manifests.
    cluster.destroy(1);
    std::fs::rename(&path, &away).unwrap();

    let ended = cluster.node(1).serve.command().output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("the other nodes use"));
    assert!(!path.exists());
    std::fs::rename(&away, &path).unwrap();
    cluster.revive(1);
    cluster.wait_for_partition(1, &topic, 0, |it| it.isr_nodes.len() == 3);
    cluster.produce(2, &topic, 0, &Batch::of(["new"]).sequenced(7, 0, 1));
    let (_, mut client) = cluster.leader(2, &topic, 0);
    wait_for_offload(&mut client, &topic, 2);
    assert_eq!(client.read_values(&topic, 0), ["old", "new"]);
}

//! A transaction outlives the nodes that it began on.

use kafka_protocol::messages::FindCoordinatorRequest;

use crate::support::requests::text;
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Cluster, Record, wait_for};

const ID: &str = "copier";

fn coordinator(cluster: &Cluster, via: i32, not: i32) -> i32 {
    let find = FindCoordinatorRequest::default().with_key(text(ID)).with_key_type(1);
    wait_for("a coordinator", || {
        let found = cluster.node(via).connect().call(3, &find);
        (found.error_code == 0 && found.node_id.0 != not).then_some(found.node_id.0)
    })
}

#[test]
fn a_transaction_commits_after_its_coordinator_and_a_leader_are_destroyed() {
    let mut cluster = Cluster::start(3, &["--set", "transaction.state.log.num.partitions=3"]);
    let (topic, first) = (cluster.create_topic(1, 3, &[]), coordinator(&cluster, 1, -1));
    let client = &mut cluster.node(first).connect();
    let mut producer = Transactor::named(client, ID, Generation::Second, 120_000);
    for value in ["aborted", "before"] {
        for index in 0..3 {
            producer
                .write(&mut cluster.leader(1, &topic, index).1, &topic, index, Record::new(value))
                .unwrap();
        }
        if value == "aborted" {
            producer.end(client, false).unwrap();
        }
    }

    cluster.destroy(first);

    let via = first % 3 + 1;
    let client = &mut cluster.node(coordinator(&cluster, via, first)).connect();
    for index in 0..3 {
        let leader = &mut cluster.leader(via, &topic, index).1;
        producer.write(leader, &topic, index, Record::new("after")).unwrap();
        assert_eq!(leader.read_committed(&topic, index, 0), [""; 0]);
    }
    producer.end(client, true).unwrap();
    for index in 0..3 {
        assert_eq!(
            cluster.leader(via, &topic, index).1.read_settled(&topic, index, 0),
            ["before", "after"]
        );
    }
}

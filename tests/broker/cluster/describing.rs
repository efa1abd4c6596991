//! What any node tells Kafka's clients about the quorum and about leaders.

use kafka_protocol::ResponseError::NotLeaderOrFollower;
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};

use crate::support::requests::{self, text};
use crate::support::{Batch, Cluster, wait_until};

#[test]
fn every_node_names_the_voters_and_the_leader_of_a_partition() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, 1, &[]);
    let leader = cluster.leader(1, &topic, 0).0;
    let log = TopicData::default().with_topic_name(text("__cluster_metadata").into());
    let log = log.with_partitions(vec![PartitionData::default()]);
    let quorum = DescribeQuorumRequest::default().with_topics(vec![log]);

    for node in 1..=3 {
        wait_until("three voters that have caught up", || {
            let answer = cluster.node(node).connect().call(2, &quorum);
            let it = &answer.topics[0].partitions[0];
            let current =
                it.current_voters.iter().filter(|v| v.log_end_offset >= it.high_watermark);
            current.map(|it| it.replica_id.0).eq(1..=3) && answer.nodes.len() == 3
        });
    }

    let (other, port) = (leader % 3 + 1, i32::from(cluster.node(leader).listeners[0].port()));
    let epoch =
        cluster.wait_for_partition(other, &topic, 0, |it| it.leader_id == leader).leader_epoch;
    let mut client = cluster.node(other).connect();
    let written = client.call(13, &requests::produce(&topic, [(0, Batch::of(["a"]).encode())]));
    let refusal = &written.responses[0].partition_responses[0];
    assert_eq!(refusal.error_code, NotLeaderOrFollower.code());
    assert_eq!(
        (refusal.current_leader.leader_id.0, refusal.current_leader.leader_epoch),
        (leader, epoch)
    );
    assert_eq!(Vec::from_iter(written.node_endpoints.iter().map(|it| it.port)), [port]);

    let mut fetch = requests::fetch(&topic, [(0, 0)]);
    fetch.topics[0].partitions[0].current_leader_epoch = epoch;
    cluster.node_mut(leader).stop();
    let next =
        cluster.wait_for_partition(other, &topic, 0, |it| ![leader, -1].contains(&it.leader_id.0));
    wait_until("a fetch with the old epoch to name the new leader", || {
        let read = cluster.node(other).connect().call(16, &fetch);
        read.responses[0].partitions[0].current_leader.leader_id == next.leader_id
            && read.node_endpoints.iter().map(|it| it.node_id).eq([next.leader_id])
    });
}

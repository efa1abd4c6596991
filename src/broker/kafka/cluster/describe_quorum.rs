//! DescribeQuorum. A broker on its own appears as a quorum of one.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse, TopicName};

use crate::base::access::{Operation, Resource};
use crate::base::types::NodeId;
use crate::broker::connection::Connection;
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::cluster::controller::Image;
use crate::cluster::quorum::{QuorumProgress, ReplicaProgress};
use crate::runtime::io;
use crate::settings::HostPort;

/// The partition that Kafka keeps its metadata in, and by which requests name the quorum.
const TOPIC: &str = "__cluster_metadata";
const FIRST_VERSION_WITH_NODES: i16 = 2;

pub async fn describe_quorum(
    connection: &Connection,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    let (catalog, response) = (&connection.core.broker.catalog, DescribeQuorumResponse::default());
    if let Err(error) = connection.who().check(Operation::Describe, Resource::Cluster) {
        return with_outcome!(response, Err::<(), _>(Rejection::from(error)));
    }
    let image = catalog.image();
    let progress = match (&request.topics[..], catalog.cluster()) {
        ([topic], cluster)
            if *topic.topic_name == *TOPIC
                && topic.partitions.iter().map(|it| it.partition_index).eq([0]) =>
        {
            let found = match cluster {
                Some(cluster) => cluster.quorum_progress().await,
                None => Some(alone(catalog.id, &image)),
            };
            let cause = "no controller answers; see `corelog cluster status`";
            found.ok_or_else(|| Rejection::new(ResponseError::NotLeaderOrFollower, cause))
        }
        _ => {
            let refused = |index| {
                let partition = PartitionData::default().with_partition_index(index);
                partition.with_error_code(ResponseError::UnknownTopicOrPartition.code())
            };
            let topics = request.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| refused(it.partition_index));
                TopicData::default()
                    .with_partitions(partitions.collect())
                    .with_topic_name(topic.topic_name)
            });
            return response.with_topics(topics.collect());
        }
    };
    let partition = progress.as_ref().map(|it| describe(it, &image)).unwrap_or_default();
    let topic = TopicData::default().with_topic_name(TopicName(TOPIC.into()));
    let response =
        response.with_topics(vec![topic.with_partitions(vec![with_outcome!(partition, progress)])]);

    let voters = progress
        .iter()
        .flat_map(|it| &it.replicas)
        .filter(|it| it.votes && version >= FIRST_VERSION_WITH_NODES);
    let nodes = voters.map(|voter| {
        let address = image.registration(voter.node).and_then(|it| it.address.parse().ok());
        let HostPort { host, port } =
            address.unwrap_or_else(|| HostPort::clone(&connection.client.advertised));
        let listener = Listener::default()
            .with_name("CONTROLLER".into())
            .with_host(host.into())
            .with_port(port);
        Node::default().with_node_id(voter.node.0.into()).with_listeners(vec![listener])
    });
    response.with_nodes(nodes.collect())
}

fn alone(node: NodeId, image: &Image) -> QuorumProgress {
    let replicas = vec![ReplicaProgress { node, votes: true, end: Some(image.revision) }];
    QuorumProgress { leader: node, term: 1, committed: image.revision, replicas }
}

/// The controller keeps no times, so only a live node that has all that is committed gets any.
fn describe(progress: &QuorumProgress, image: &Image) -> PartitionData {
    let state = |replica: &ReplicaProgress| {
        let is_current = image.is_live(replica.node) && replica.end >= Some(progress.committed);
        let time = if is_current { io::wall_time().0 } else { -1 };
        ReplicaState::default()
            .with_replica_id(replica.node.0.into())
            .with_log_end_offset(replica.end.map_or(-1, |end| end as i64))
            .with_last_fetch_timestamp(time)
            .with_last_caught_up_timestamp(time)
    };
    let those =
        |votes| progress.replicas.iter().filter(|it| it.votes == votes).map(state).collect();
    PartitionData::default()
        .with_leader_id(progress.leader.0.into())
        .with_leader_epoch(progress.term as i32)
        .with_high_watermark(progress.committed as i64)
        .with_current_voters(those(true))
        .with_observers(those(false))
}

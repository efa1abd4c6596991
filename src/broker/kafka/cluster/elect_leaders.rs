//! ElectLeaders: of the preferred replica, or of any that is running where there is no leader.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::controller;
use crate::base::access::{Operation, Resource};
use crate::base::types::PartitionId;
use crate::broker::kafka::rejection::with_outcome;
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::Request;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn elect_leaders(
    core: &Core,
    who: &Caller,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let (catalog, kind) = (&core.broker.catalog, request.election_type);
    let is_known =
        [PREFERRED, UNCLEAN].contains(&kind).then_some(()).ok_or(ResponseError::InvalidRequest);
    if let Err(error) = who.check(Operation::Alter, Resource::Cluster).and(is_known) {
        let refused = |index| {
            PartitionResult::default().with_partition_id(index).with_error_code(error.code())
        };
        let topics = request.topic_partitions.into_iter().flatten().map(|it| {
            let results = it.partitions.into_iter().map(refused).collect();
            ReplicaElectionResult::default().with_topic(it.topic).with_partition_result(results)
        });
        return ElectLeadersResponse::default()
            .with_error_code(error.code())
            .with_replica_election_results(topics.collect());
    }
    let is_for_all = request.topic_partitions.is_none();
    if !catalog.is_current().await && is_for_all {
        let late = ResponseError::RequestTimedOut.code();
        return ElectLeadersResponse::default().with_error_code(late);
    }
    let topics: Vec<(TopicName, Vec<i32>)> = match request.topic_partitions {
        Some(topics) => topics.into_iter().map(|it| (it.topic, it.partitions)).collect(),
        None => (core.node().routes.load().sorted().iter())
            .map(|route| {
                let indexes = 0..route.partitions.len() as i32;
                (TopicName(route.name.to_string().into()), indexes.collect())
            })
            .collect(),
    };

    let named = topics.iter().flat_map(|(name, all)| all.iter().map(move |index| (name, *index)));
    let ids = named.map(|(name, index)| controller::find(core, name, index)).collect();
    let election = |ids: Vec<PartitionId>| match kind {
        PREFERRED => Request::ElectPreferred(ids),
        _ => Request::ForceLeaders(ids.into_iter().map(|id| (id, None)).collect()),
    };
    let mut outcomes = controller::submit(core, ids, election).await.into_iter();
    let results = topics.into_iter().map(|(name, indexes)| {
        let results = indexes.into_iter().zip(&mut outcomes).filter_map(|(index, outcome)| {
            let result =
                with_outcome!(PartitionResult::default(), outcome).with_partition_id(index);
            // As in Kafka, a request for all partitions lists only those that needed it.
            let is_needed = result.error_code != ResponseError::ElectionNotNeeded.code();
            (!is_for_all || is_needed).then_some(result)
        });
        ReplicaElectionResult::default().with_topic(name).with_partition_result(results.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(results.collect())
}

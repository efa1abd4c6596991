//! WriteTxnMarkers, by which an operator ends a transaction in one partition.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::producer;
use crate::base::access::{Operation, Resource};
use crate::base::record::Outcome;
use crate::base::types::{Producer, TRANSACTIONS_TOPIC};
use crate::broker::kafka::codes::{code, error_code};
use crate::broker::kafka::target;
use crate::broker::state::{Caller, Core};

pub async fn write_markers(
    core: &Core,
    who: &Caller,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let allowed = match who.may(Operation::ClusterAction, Resource::Cluster) {
        true => who.check(Operation::ClusterAction, Resource::Cluster),
        false => who.check(Operation::Alter, Resource::Cluster),
    };
    let allowed = allowed.and(core.broker.check_writable().or(Err(ResponseError::PolicyViolation)));
    let mut markers = Vec::new();
    for marker in request.markers {
        let outcome = if marker.transaction_result { Outcome::Commit } else { Outcome::Abort };
        let (producer, mut topics) =
            (producer(marker.producer_id, marker.producer_epoch), Vec::new());
        for topic in marker.topics {
            let mut partitions = Vec::new();
            for index in topic.partition_indexes {
                let written = match allowed {
                    Ok(()) => write(core, &topic.name, index, producer, outcome).await,
                    Err(error) => Err(error),
                };
                let result =
                    WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                partitions.push(result.with_error_code(error_code(&written)));
            }
            let result = WritableTxnMarkerTopicResult::default().with_name(topic.name);
            topics.push(result.with_partitions(partitions));
        }
        let result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        markers.push(result.with_topics(topics));
    }
    WriteTxnMarkersResponse::default().with_markers(markers)
}

async fn write(
    core: &Core,
    topic: &str,
    index: i32,
    producer: Producer,
    outcome: Outcome,
) -> Result<(), ResponseError> {
    let route = core.node().routes.load().by_name(topic).cloned();
    let route = route.ok_or(ResponseError::UnknownTopicOrPartition)?;
    let (id, _) = target::locate(&route, index)?;
    if producer.id.0 < 0 || producer.epoch < 0 || &*route.name == TRANSACTIONS_TOPIC {
        return Err(ResponseError::InvalidRequest);
    }
    let marked = core.broker.transactions.mark(id, producer, outcome, None).await;
    marked.map_err(|error| code(core, &error))
}

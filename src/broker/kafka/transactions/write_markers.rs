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
use crate::wire::protocol::TopicRef;

pub async fn write_markers(
    core: &Core,
    who: &Caller,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let allowed = match who.may(Operation::ClusterAction, Resource::Cluster) {
        true => Ok(()),
        false => who.check(Operation::Alter, Resource::Cluster),
    };
    let mut markers = Vec::new();
    for marker in request.markers {
        let outcome = if marker.transaction_result { Outcome::Commit } else { Outcome::Abort };
        let (producer, mut topics) =
            (producer(marker.producer_id, marker.producer_epoch), Vec::new());
        for topic in marker.topics {
            let (name, mut partitions) = (TopicRef::Name(topic.name.0.clone()), Vec::new());
            for index in topic.partition_indexes {
                let written = match allowed {
                    Ok(()) => write(core, (&name, index), producer, outcome).await,
                    Err(error) => Err(error),
                };
                let result =
                    WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                partitions.push(result.with_error_code(error_code(&written)));
            }
            topics.push(
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions),
            );
        }
        markers.push(
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics),
        );
    }
    WriteTxnMarkersResponse::default().with_markers(markers)
}

async fn write(
    core: &Core,
    (topic, index): (&TopicRef, i32),
    producer: Producer,
    outcome: Outcome,
) -> Result<(), ResponseError> {
    let route = target::find(&core.node().routes.load(), topic)?.clone();
    let (id, _) = target::locate(&route, index)?;
    if producer.id.0 < 0 || producer.epoch < 0 || &*route.name == TRANSACTIONS_TOPIC {
        return Err(ResponseError::InvalidRequest);
    }
    core.broker
        .transactions
        .mark(id, producer, outcome, None)
        .await
        .map_err(|error| code(core, &error))
}

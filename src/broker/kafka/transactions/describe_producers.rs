//! DescribeProducers: the producers that partitions remember, and their open transactions.

use std::collections::HashSet;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, ProducerId};

use crate::base::access::Operation;
use crate::base::types::LeaderEpoch;
use crate::broker::kafka::{owners, target};
use crate::broker::state::{Caller, Core};
use crate::storage::log::ProducerInfo;

pub async fn describe_producers(
    core: &Core,
    who: &Caller,
    mut request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    // An answer can be large, so what is named twice is answered once.
    let mut seen = HashSet::new();
    for TopicRequest { name, partition_indexes, .. } in &mut request.topics {
        partition_indexes.retain(|index| seen.insert((name.clone(), *index)));
    }
    let (routes, mut plans) = (core.node().routes.load_full(), Vec::new());
    for topic in &request.topics {
        let route = who.named(Operation::Read, &routes, &topic.name);
        let plan = |index: &i32| Ok((target::locate(route?, *index)?, ()));
        plans.extend(topic.partition_indexes.iter().map(plan));
    }
    let answers = owners::ask(core, plans, |partition, ()| async move {
        partition.replica.check_replica(LeaderEpoch::UNKNOWN)?;
        partition.producer_files.describe().await
    });
    let mut answers = answers.await.into_iter();
    let topic = |topic: TopicRequest| {
        let partitions = topic.partition_indexes.iter().zip(&mut answers).map(|(index, answer)| {
            let response =
                PartitionResponse::default().with_partition_index(*index).with_error_message(None);
            match answer {
                Ok(producers) => {
                    response.with_active_producers(producers.into_iter().map(describe).collect())
                }
                Err(error) => response.with_error_code(error.code()),
            }
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    };
    DescribeProducersResponse::default()
        .with_topics(request.topics.into_iter().map(topic).collect())
}

fn describe(info: ProducerInfo) -> ProducerState {
    ProducerState::default()
        .with_producer_id(ProducerId(info.producer.id.0))
        .with_producer_epoch(info.producer.epoch.into())
        .with_last_sequence(info.last_sequence.unwrap_or(-1))
        .with_last_timestamp(info.last_write.0)
        .with_coordinator_epoch(info.last_ended.map_or(-1, |serial| serial.number() as i32))
        .with_current_txn_start_offset(info.open.map_or(-1, |first| first.0))
}

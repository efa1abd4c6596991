//! DescribeTransactions. What is named twice is answered once.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ProducerId, TopicName,
};

use crate::base::access::{Operation, Resource};
use crate::broker::kafka::codes::unavailable;
use crate::broker::kafka::rejection::once;
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::{Answer, State};

pub async fn describe_transactions(
    core: &Core,
    who: &Caller,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    for id in once(request.transactional_ids, Clone::clone) {
        let described = match find(core, who, &id).await {
            Ok(state) => describe(core, who, state),
            Err(error) => TransactionState::default().with_error_code(error.code()),
        };
        states.push(described.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn find(core: &Core, who: &Caller, id: &str) -> Answer<State> {
    who.check(Operation::Describe, Resource::TransactionalId(id))?;
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let own = id.to_owned();
    let found =
        core.broker.transactions.coordinator.call(id, move |table, _| table.get(&own).cloned());
    found
        .await
        .map_err(|cause| unavailable(core, cause))?
        .ok_or(ResponseError::TransactionalIdNotFound)
}

fn describe(core: &Core, who: &Caller, state: State) -> TransactionState {
    let (routes, partitions) = (core.node().routes.load(), Vec::from_iter(state.partitions));
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|run| {
        let route = routes.by_id(run[0].topic).filter(|it| who.sees(&it.name));
        let name = TopicName(route?.name.to_string().into());
        Some(
            TopicData::default()
                .with_topic(name)
                .with_partitions(run.iter().map(|it| it.index as i32).collect()),
        )
    });
    TransactionState::default()
        .with_transaction_state(state.phase.name().into())
        .with_transaction_timeout_ms(state.timeout_ms)
        .with_transaction_start_time_ms(state.began.0)
        .with_producer_id(ProducerId(state.producer.id.0))
        .with_producer_epoch(state.producer.epoch)
        .with_topics(topics.collect())
}

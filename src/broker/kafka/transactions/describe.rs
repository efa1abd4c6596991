//! DescribeTransactions and ListTransactions.

use std::collections::HashSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse, ProducerId, TopicName, TransactionalId,
};
use regex::bytes::Regex;

use crate::base::access::{Operation, Resource};
use crate::base::types::Timestamp;
use crate::broker::coordinator::whole_match;
use crate::broker::kafka::codes::unavailable;
use crate::broker::kafka::rejection::once;
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::{Answer, Phase, State};

/// An id that is named twice is answered once.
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
    let coordinator = &core.broker.transactions.coordinator;
    let found = coordinator.call(id, move |ids, _| ids.get(&own).cloned()).await;
    found.map_err(|cause| unavailable(core, cause))?.ok_or(ResponseError::TransactionalIdNotFound)
}

fn describe(core: &Core, who: &Caller, state: State) -> TransactionState {
    let (routes, partitions) = (core.node().routes.load(), Vec::from_iter(state.partitions));
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|run| {
        let route = routes.by_id(run[0].topic).filter(|it| who.sees(&it.name));
        let name = TopicName(route?.name.to_string().into());
        let indexes = run.iter().map(|it| it.index as i32).collect();
        Some(TopicData::default().with_topic(name).with_partitions(indexes))
    });
    TransactionState::default()
        .with_transaction_state(state.phase.name().into())
        .with_transaction_timeout_ms(state.timeout_ms)
        .with_transaction_start_time_ms(state.began.0)
        .with_producer_id(ProducerId(state.producer.id.0))
        .with_producer_epoch(state.producer.epoch)
        .with_topics(topics.collect())
}

/// An empty set lets everything through.
struct Filter {
    phases: HashSet<String>,
    producers: HashSet<i64>,
    older_than_ms: i64,
    pattern: Option<Regex>,
}

impl Filter {
    fn passes(&self, id: &str, state: &State, now: Timestamp) -> bool {
        (self.phases.is_empty() || self.phases.contains(state.phase.name()))
            && (self.producers.is_empty() || self.producers.contains(&state.producer.id.0))
            && (self.older_than_ms < 0 || now.since(state.began) > self.older_than_ms)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id.as_bytes()))
    }
}

/// Lists the ids that this node coordinates.
pub async fn list_transactions(
    core: &Core,
    who: &Caller,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let pattern = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|it| whole_match(&it, true)).transpose() else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let filter = Arc::new(Filter {
        phases: request.state_filters.iter().map(|it| it.to_string()).collect(),
        producers: request.producer_id_filters.iter().map(|id| id.0).collect(),
        older_than_ms: request.duration_filter,
        pattern,
    });
    let listed = core.broker.transactions.coordinator.call_all(move |table, context| {
        let passing = table.all().filter(|(id, state)| filter.passes(id, state, context.wall_time));
        let describe = |(id, state): (&Arc<str>, &State)| {
            Listed::default()
                .with_transactional_id(TransactionalId(id.to_string().into()))
                .with_producer_id(ProducerId(state.producer.id.0))
                .with_transaction_state(state.phase.name().into())
        };
        passing.map(describe).collect::<Vec<_>>()
    });
    let unknown = request.state_filters.into_iter().filter(|name| !Phase::NAMES.contains(&&**name));
    let is_shown =
        |it: &Listed| who.may(Operation::Describe, Resource::TransactionalId(&it.transactional_id));
    match listed.await {
        Ok(listed) => response
            .with_unknown_state_filters(unknown.collect())
            .with_transaction_states(listed.into_iter().flatten().filter(is_shown).collect()),
        Err(cause) => response.with_error_code(match unavailable(core, cause) {
            ResponseError::NotCoordinator => ResponseError::CoordinatorLoadInProgress.code(),
            error => error.code(),
        }),
    }
}

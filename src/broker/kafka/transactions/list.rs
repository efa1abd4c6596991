//! ListTransactions: the ids that this node coordinates.

use std::collections::HashSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, ProducerId, TransactionalId,
};
use regex::bytes::Regex;

use crate::base::access::{Operation, Resource};
use crate::base::types::Timestamp;
use crate::broker::coordinator::whole_match;
use crate::broker::kafka::codes::unavailable;
use crate::broker::state::{Caller, Core};
use crate::broker::transaction::{Phase, State};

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
            TransactionState::default()
                .with_transactional_id(TransactionalId(id.to_string().into()))
                .with_producer_id(ProducerId(state.producer.id.0))
                .with_transaction_state(state.phase.name().into())
        };
        passing.map(describe).collect::<Vec<_>>()
    });
    let unknown = request.state_filters.into_iter().filter(|name| !Phase::NAMES.contains(&&**name));
    match listed.await {
        Ok(listed) => {
            response.with_unknown_state_filters(unknown.collect()).with_transaction_states(
                listed
                    .into_iter()
                    .flatten()
                    .filter(|it| {
                        who.may(
                            Operation::Describe,
                            Resource::TransactionalId(&it.transactional_id),
                        )
                    })
                    .collect(),
            )
        }
        Err(cause) => response.with_error_code(match unavailable(core, cause) {
            ResponseError::NotCoordinator => ResponseError::CoordinatorLoadInProgress.code(),
            error => error.code(),
        }),
    }
}

//! Asks many partitions one kind of question, with one message to each shard that owns any.

use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use kafka_protocol::ResponseError;

use super::codes::code;
use super::target::{ByShard, ShardWork};
use crate::base::types::{PartitionId, Result, ShardId};
use crate::broker::state::Core;
use crate::storage::engine::Shard;
use crate::storage::log::Partition;

/// The partitions that one request works on at a time on a shard.
const CONCURRENCY: usize = 64;

/// A partition, its owner and what to ask it; or the answer, if that is an error already.
pub type Plan<Q> = Result<((PartitionId, ShardId), Q), ResponseError>;

/// The answers, in the order of the plans. While the caller holds the routes that the plans were
/// made from, each partition stays with its owner. Before a question that may take long it should
/// drop them, so as to hold up no move; a partition that moves then gives an error.
pub async fn ask<Q, A, F>(
    core: &Core,
    plans: impl IntoIterator<Item = Plan<Q>>,
    question: fn(Rc<Partition>, Q) -> F,
) -> Vec<Result<A, ResponseError>>
where
    Q: Send + 'static,
    A: Clone + Default + Send + 'static,
    F: Future<Output = Result<A>> + 'static,
{
    ask_few(core, CONCURRENCY, plans, question).await
}

/// As [`ask`], for a question so costly that a shard works on only `at_once` at a time.
pub async fn ask_few<Q, A, F>(
    core: &Core,
    at_once: usize,
    plans: impl IntoIterator<Item = Plan<Q>>,
    question: fn(Rc<Partition>, Q) -> F,
) -> Vec<Result<A, ResponseError>>
where
    Q: Send + 'static,
    A: Clone + Default + Send + 'static,
    F: Future<Output = Result<A>> + 'static,
{
    let plans = plans.into_iter();
    let mut shares = ByShard::new(plans.size_hint().0, core.node().ports.len());
    let assign = |(place, plan): (usize, Plan<Q>)| {
        plan.map(|((id, shard), query)| shares.add(shard, place, (id, query)))
            .map(|()| A::default())
    };
    let mut answers: Vec<_> = plans.enumerate().map(assign).collect();
    let send = |ShardWork { shard, places, items }| {
        core.on(shard, move |shard| ask_all(shard, at_once, items, question))
            .map(|found| (places, found))
    };
    for (places, found) in join_all(shares.ending_with(core.shard.id).into_iter().map(send)).await {
        let found = found.unwrap_or_else(|error| vec![Err(error); places.len()]);
        for (place, answer) in places.into_iter().zip(found) {
            answers[place] = answer.map_err(|error| code(core, &error));
        }
    }
    answers
}

async fn ask_all<Q, A, F: Future<Output = Result<A>>>(
    shard: Rc<Shard>,
    at_once: usize,
    queries: Vec<(PartitionId, Q)>,
    question: fn(Rc<Partition>, Q) -> F,
) -> Result<Vec<Result<A>>> {
    let ask = async |(id, query)| question(shard.readable(id).await?, query).await;
    Ok(stream::iter(queries).map(&ask).buffered(at_once).collect().await)
}

//! Running commands on the partitions of their keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::cluster::Replicas;
use crate::controller::Target;
use crate::metadata::NewTopic;
use crate::redis::{Combine, Reply, Step};
use crate::server::broker::Core;
use crate::server::tables::{Answer, Call};
use crate::shard::Route;
use crate::types::{Error, PartitionId, Refusal, Result, TopicSettings, partition_for_key};

const TABLE: &str = "corelog.table";

/// The topic that the port serves. It is made, or made a table, if need be.
pub async fn topic(core: &Core) -> Result<Arc<Route>> {
    let (name, catalog) = (&core.broker.settings.redis_topic, &core.broker.catalog);
    let find = || core.node().routes.load().by_name(name).cloned();
    if let Some(route) = find().filter(|route| route.config.table) {
        return Ok(route);
    }
    let prepare = async {
        let _growing = core.broker.growing.lock().await;
        catalog.is_current().await;
        let made = match find() {
            Some(route) if route.settings.contains_key(TABLE) => Ok(()),
            Some(route) => {
                let change = |settings: &mut TopicSettings| {
                    settings.insert(TABLE.into(), "true".into());
                    Ok(())
                };
                catalog.configure(Target::Topic(route.id), change, false).await
            }
            None => {
                let settings = [(TABLE, "true"), ("cleanup.policy", "compact")]
                    .map(|(key, value)| (key.into(), value.into()));
                let partitions =
                    core.broker.settings.num_partitions.max(core.node().ports.len() as u32);
                let topic = NewTopic { name: name.clone(), partitions, settings: settings.into() };
                catalog
                    .create_topics(vec![(topic, Replicas::default())], false)
                    .await?
                    .remove(0)
                    .map(drop)
            }
        };
        // Another node may have come first.
        let route =
            find().ok_or_else(|| made.err().unwrap_or(Error::UnknownTopic(name.clone())))?;
        route.check_table().map(|()| route)
    };
    Box::pin(prepare).await
}

/// After `TRYAGAIN`, nothing has been written.
pub(super) fn failure(error: &Error) -> Reply {
    match error.refusal() {
        Some(
            Refusal::NotLeader | Refusal::NoQuorum | Refusal::Overtaken | Refusal::TooFewReplicas,
        ) => Reply::failure("TRYAGAIN", error),
        _ => Reply::error(error),
    }
}

pub(super) async fn run(core: &Core, mut commands: Vec<(Vec<Step>, Combine)>) -> Vec<Reply> {
    let route = match topic(core).await {
        Ok(route) => route,
        Err(error) => return vec![failure(&error); commands.len()],
    };
    let index_of = |(key, _): &Step| partition_for_key(key, route.partitions.len() as u32);
    let id = |index| PartitionId { topic: route.id, index };
    if let [(steps, combine)] = &mut commands[..]
        && let [step] = &steps[..]
    {
        let (id, steps) = (id(index_of(step)), std::mem::take(steps));
        return vec![combine.apply(run_on(core, id, steps, &[0]).await.into_iter())];
    }

    // Each partition's steps, and the command of each.
    let mut shares = BTreeMap::<u32, (Vec<Step>, Vec<usize>)>::new();
    let mut places = Vec::new();
    for (number, (steps, combine)) in commands.into_iter().enumerate() {
        let indexes: Vec<_> = steps.iter().map(index_of).collect();
        for (step, index) in steps.into_iter().zip(&indexes) {
            let (steps, numbers) = shares.entry(*index).or_default();
            steps.push(step);
            numbers.push(number);
        }
        places.push((indexes, combine));
    }
    let run = async |(index, (steps, numbers)): (u32, (_, Vec<_>))| {
        (index, run_on(core, id(index), steps, &numbers).await.into_iter())
    };
    let mut replies = BTreeMap::from_iter(join_all(shares.into_iter().map(&run)).await);
    let combine = |(indexes, combine): (Vec<u32>, Combine)| {
        combine.apply(indexes.iter().filter_map(|index| replies.get_mut(index)?.next()))
    };
    places.into_iter().map(combine).collect()
}

/// A reply for each step. `commands` tells which steps belong together.
async fn run_on(core: &Core, id: PartitionId, steps: Vec<Step>, commands: &[usize]) -> Vec<Reply> {
    let call = Call::Redis(steps);
    let error = match core.broker.tables.call(&core.shard, id, &call).await {
        Ok(Answer::Redis(replies)) => return replies,
        Ok(_) => unreachable!("steps have replies"),
        Err(error) => error,
    };
    let is_too_much =
        matches!(error, Error::InvalidRecords(_)) || error.refusal() == Some(Refusal::Invalid);
    match call {
        // One command that is too large does not fail those that came with it.
        Call::Redis(steps) if is_too_much && commands.first() != commands.last() => {
            let (mut steps, mut replies) = (steps.into_iter(), Vec::new());
            for own in commands.chunk_by(usize::eq) {
                replies.extend(
                    Box::pin(run_on(core, id, steps.by_ref().take(own.len()).collect(), own)).await,
                );
            }
            replies
        }
        _ => vec![failure(&error); commands.len()],
    }
}

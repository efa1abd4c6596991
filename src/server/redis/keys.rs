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

const USUAL_PIPELINE: usize = 16;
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
        let route = find()
            .ok_or_else(|| made.err().unwrap_or(Error::UnknownTopic { topic: name.clone() }))?;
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

/// Commands that name keys, and have arrived together.
#[derive(Default)]
pub(super) struct Keyed {
    steps: Vec<Step>,
    /// The command that each step is of.
    numbers: Vec<usize>,
    pub commands: Vec<Combine>,
}

impl Keyed {
    pub fn push(&mut self, steps: impl IntoIterator<Item = Step>, combine: Combine) {
        if self.commands.len() == 1 {
            // It is a pipeline.
            self.steps.reserve(USUAL_PIPELINE);
            self.numbers.reserve(USUAL_PIPELINE);
        }
        self.steps.extend(steps);
        self.numbers.resize(self.steps.len(), self.commands.len());
        self.commands.push(combine);
    }

    /// A reply for each command.
    pub async fn run(self, core: &Core) -> Vec<Reply> {
        let Keyed { steps, numbers, commands } = self;
        let route = match topic(core).await {
            Ok(route) => route,
            Err(error) => return vec![failure(&error); commands.len()],
        };
        let count = route.partitions.len() as u32;
        let id =
            |(key, _): &Step| PartitionId { topic: route.id, index: partition_for_key(key, count) };
        let first = id(&steps[0]);
        let replies = match count == 1 || steps[1..].iter().all(|step| id(step) == first) {
            true => run_on(core, first, steps, &numbers).await,
            false => Box::pin(spread(core, steps.iter().map(id).collect(), steps, &numbers)).await,
        };
        if commands.iter().all(|combine| *combine == Combine::First)
            && replies.len() == commands.len()
        {
            return replies;
        }
        let (mut replies, own) = (replies.into_iter(), numbers.chunk_by(usize::eq));
        own.zip(commands).map(|(own, it)| it.apply(replies.by_ref().take(own.len()))).collect()
    }
}

/// A reply for each step, from its own one of the partitions `ids`.
async fn spread(
    core: &Core,
    ids: Vec<PartitionId>,
    steps: Vec<Step>,
    commands: &[usize],
) -> Vec<Reply> {
    let mut shares = BTreeMap::<_, (Vec<Step>, Vec<usize>)>::new();
    for ((id, step), command) in ids.iter().zip(steps).zip(commands) {
        shares.entry(*id).or_default().extend([(step, *command)]);
    }
    let run = async |(id, (steps, commands)): (_, (_, Vec<_>))| {
        (id, run_on(core, id, steps, &commands).await.into_iter())
    };
    let mut replies = BTreeMap::from_iter(join_all(shares.into_iter().map(&run)).await);
    ids.iter().filter_map(|id| replies.get_mut(id)?.next()).collect()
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
        matches!(error, Error::InvalidRecords { .. }) || error.refusal() == Some(Refusal::Invalid);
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

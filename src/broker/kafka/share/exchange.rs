//! One member's request, taken to the queues of its partitions on all their cores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::base::access::Operation;
use crate::base::types::{Error, PartitionId, Refusal, ShardId};
use crate::broker::connection::Connection;
use crate::broker::kafka::codes::code;
use crate::broker::kafka::target::{self, ByShard, ShardWork};
use crate::broker::kafka::topology::Topology;
use crate::broker::queue::{Confirmation, Visit, Visited, Wanted};
use crate::broker::state::{Core, SessionKey};
use crate::storage::log::Watch;
use crate::wire::protocol::TopicRef;
use crate::wire::protocol::queues::{Failure, SharedPartition};

/// A fetch that has only errors to tell waits this long, as clients ask again at once.
const ERROR_WAIT: Duration = Duration::from_millis(100);
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// The parts of a partition's answer that something concerns.
#[derive(Clone, Copy)]
struct Concerns {
    acknowledgements: bool,
    fetch: bool,
}

pub struct Exchange<'a> {
    connection: &'a Connection,
    key: &'a SessionKey,
    answers: BTreeMap<PartitionId, SharedPartition>,
    /// Each with whether it is for acknowledgements.
    unconfirmed: Vec<(PartitionId, bool, Confirmation)>,
    /// Of the records so far.
    pub bytes: usize,
    /// Set if the fetch is to be answered sooner than it asks, even if it has no records.
    pub longest_wait: Option<Duration>,
}

impl<'a> Exchange<'a> {
    pub fn new(connection: &'a Connection, key: &'a SessionKey) -> Exchange<'a> {
        Exchange {
            connection,
            key,
            answers: BTreeMap::new(),
            unconfirmed: Vec::new(),
            bytes: 0,
            longest_wait: None,
        }
    }

    pub fn answer(&mut self, id: PartitionId) -> &mut SharedPartition {
        self.answers.entry(id).or_insert_with(|| SharedPartition::new(id))
    }

    /// Whether there is something to tell that waiting cannot improve.
    pub fn is_final(&self) -> bool {
        self.bytes > 0 || self.answers.values().any(|it| it.acknowledge_failure.is_some())
    }

    fn limit_wait(&mut self, wait: Duration) {
        self.longest_wait = Some(self.longest_wait.map_or(wait, |it| it.min(wait)));
    }

    fn fail(&mut self, id: PartitionId, concerns: Concerns, failure: Failure) {
        self.limit_wait(ERROR_WAIT);
        let answer = self.answer(id);
        if concerns.acknowledgements {
            answer.acknowledge_failure = answer.acknowledge_failure.take().or(failure.clone());
        }
        if concerns.fetch {
            (answer.failure, answer.batches, answer.acquired) = (failure, Vec::new(), Vec::new());
        }
    }

    fn locate(&self, id: PartitionId) -> Result<ShardId, ResponseError> {
        let routes = self.connection.core.node().routes.load();
        let route =
            self.connection.who().find(Operation::Read, &routes, &TopicRef::Id(id.topic))?;
        target::locate(route, id.index as i32).map(|(_, shard)| shard)
    }

    /// Visits the partitions, one shard after another, starting with the first one's.
    pub async fn visit(
        &mut self,
        visits: Vec<(PartitionId, Visit)>,
        mut wanted: Wanted,
        watch: Option<&Arc<Watch>>,
    ) {
        let core = &*self.connection.core;
        let (mut shares, mut kinds) =
            (ByShard::new(visits.len(), core.node().ports.len()), Vec::new());
        for (place, (id, visit)) in visits.into_iter().enumerate() {
            let kind = Concerns {
                acknowledgements: !visit.acknowledgements.is_empty(),
                fetch: visit.fetches,
            };
            kinds.push((id, kind));
            match self.locate(id) {
                Ok(shard) => shares.add(shard, place, (id, visit)),
                Err(error) => self.fail(id, kind, Some((error, None))),
            }
        }
        let mut shares = shares.ending_with(core.shard.id);
        shares.sort_by_key(|share| share.places[0]);
        for ShardWork { shard, places, items } in shares {
            let (queues, (group, member), watch) =
                (core.broker.queues.clone(), self.key.clone(), watch.cloned());
            let visit = core.on(shard, move |shard| async move {
                let all = queues
                    .visit(&shard, (&group, member), &items, &mut wanted, watch.as_ref())
                    .await;
                Ok((all, wanted))
            });
            let failed =
                |error: Error| (places.iter().map(|_| Err(error.clone())).collect(), wanted);
            let (outcomes, left) = visit.await.unwrap_or_else(failed);
            let before = self.bytes;
            places.into_iter().zip(outcomes).for_each(|(place, it)| self.note(kinds[place], it));
            self.connection.count_traffic(shard, self.bytes - before);
            wanted = left;
        }
    }

    fn note(&mut self, (id, kind): (PartitionId, Concerns), outcome: Result<Visited, Error>) {
        let core = &*self.connection.core;
        let Visited { refusal, confirmation, delivery, failure: unread, holding_for } =
            match outcome {
                Ok(visited) => visited,
                Err(error) => return self.fail(id, kind, failure(core, &error)),
            };
        self.unconfirmed.extend(confirmation.map(|it| (id, kind.acknowledgements, it)));
        // A client that fetches ahead cannot acknowledge until this is answered, and what it holds
        // may be what keeps other records from it.
        holding_for.inspect(|time| self.limit_wait(SHORTEST_WAIT.max(*time / 2)));
        if let Some(message) = refusal {
            self.fail(
                id,
                Concerns { fetch: false, ..kind },
                Some((ResponseError::InvalidRecordState, Some(message.into()))),
            );
        }
        if let Some(error) = unread {
            self.fail(id, Concerns { acknowledgements: false, ..kind }, failure(core, &error));
        } else if !delivery.acquired.is_empty() {
            self.bytes += delivery.bytes;
            let acquired = delivery.acquired.into_iter().map(|it| (it.offsets, it.deliveries));
            let answer = self.answer(id);
            (answer.failure, answer.batches, answer.acquired) =
                (None, delivery.batches, acquired.collect());
        }
    }

    /// Waits until all that was done is durable.
    pub async fn finish(mut self) -> Vec<SharedPartition> {
        for (id, acknowledges, confirmation) in std::mem::take(&mut self.unconfirmed) {
            if let Err(error) = confirmation.wait().await {
                self.fail(
                    id,
                    Concerns { acknowledgements: acknowledges, fetch: true },
                    failure(&self.connection.core, &error),
                );
            }
        }
        for answer in self.answers.values_mut() {
            if let Some((error, _)) =
                answer.failure.as_ref().or(answer.acknowledge_failure.as_ref())
            {
                let partition = (&TopicRef::Id(answer.id.topic), answer.id.index as i32);
                answer.leader = Topology::of(self.connection).new_leader(partition, Some(*error));
            }
        }
        self.answers.into_values().collect()
    }
}

/// Clients know only a few codes here, and give up on any other.
fn failure(core: &Core, error: &Error) -> Failure {
    use ResponseError::*;
    if error.refusal() == Some(Refusal::Invalid) {
        core.warn(format_args!("a share consumer was refused: {error}"));
    }
    let code = match (error, code(core, error)) {
        // The partition has moved to another shard.
        (Error::UnknownTopic { .. }, _) => NotLeaderOrFollower,
        (_, InvalidRecord) => CorruptMessage,
        (_, InvalidRequest) => UnknownServerError,
        (_, known @ (UnknownTopicOrPartition | KafkaStorageError | CorruptMessage)) => known,
        _ => NotLeaderOrFollower,
    };
    Some((code, Some(error.to_string().chars().take(1000).collect())))
}

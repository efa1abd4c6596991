//! One pass over a fetch's partitions, on all their cores at once, within its limits.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all};
use kafka_protocol::ResponseError;

use super::session::{Session, View};
use crate::base::access::Operation;
use crate::base::types::{LeaderEpoch, Offset, PartitionId, Result};
use crate::broker::connection::Connection;
use crate::broker::kafka::codes::code;
use crate::broker::kafka::target::{self, ByShard, ShardWork};
use crate::broker::state::{Pool, Reservation};
use crate::runtime::io;
use crate::storage::engine::Shard;
use crate::storage::log::{Fetched, Partition, Watch};

/// What a fetch shrinks to under pressure, and the least that is worth asking one more core for.
const LEAST_BYTES: usize = 256 << 10;
/// The first batch comes whole however little was asked for, so this much is always reserved.
const USUAL_LARGEST_BATCH: usize = 1 << 20;

/// How long the other partitions wait for one in the object store. Its download goes on.
const STORE_WAIT: Duration = Duration::from_millis(500);

/// What a fetch that may wait is waiting for.
#[derive(Clone)]
pub struct LongPoll {
    pub min_bytes: usize,
    pub watch: Arc<Watch>,
}

pub struct Found {
    /// In the session's order.
    pub outcomes: Vec<Result<Fetched, ResponseError>>,
    pub bytes: usize,
    /// Whether waiting is of no use: there is an error, or more than the limits let through.
    pub is_final: bool,
    pub memory: Reservation,
}

struct Wanted {
    id: PartitionId,
    epoch: LeaderEpoch,
    offset: Offset,
    /// `None` if the client is sent to a follower, and gets only the log's bounds.
    max_bytes: Option<usize>,
    /// Whether the fetch has other partitions.
    is_one_of_many: bool,
}

pub async fn gather(
    connection: &Connection,
    session: &Session,
    max_bytes: usize,
    long_poll: Option<LongPoll>,
) -> Found {
    let mut outcomes = Vec::with_capacity(session.partitions.len());
    let mut shares = ByShard::new(session.partitions.len(), connection.core.node().ports.len());
    let (core, who, view) = (&connection.core, connection.who(), session.view);
    let (mut memory, allowed) = reserve(&core.memory.responses, max_bytes).await;
    let routes = core.node().routes.load_full();
    for (place, ((topic, index), position)) in session.partitions.iter().enumerate() {
        let route = who.find(Operation::Read, &routes, topic);
        outcomes.push(route.and_then(|route| target::locate(route, *index)).map(|(id, shard)| {
            let (epoch, offset) = (position.leader_epoch, position.offset);
            let max_bytes = position.nearer.is_none().then_some(position.max_bytes);
            shares.add(
                shard,
                place,
                Wanted {
                    id,
                    epoch,
                    offset,
                    max_bytes,
                    is_one_of_many: session.partitions.len() > 1,
                },
            );
            Fetched::default()
        }));
    }

    let mut shares = shares.ending_with(core.shard.id);
    // Each core reads a batch at least, so with little memory only a few read at a time.
    let width = (allowed / LEAST_BYTES).max(2);
    if shares.len() > width {
        shares.sort_by_key(|share| share.places[0]);
    }
    let mut taken = 0;
    while !shares.is_empty() {
        let is_full = taken > 0 && taken >= allowed / 2;
        let wave = if is_full { shares.len() } else { width.min(shares.len()) };
        // The data is seldom even over the cores, so each may read twice its part.
        let left = allowed.saturating_sub(taken);
        let budget = (!is_full).then(|| left.min(2 * left / wave));
        let read = |ShardWork { shard, places, items }| {
            let long_poll = long_poll.clone();
            core.on(shard, move |shard| read_all(shard, items, view, budget, long_poll))
                .map(move |read| (shard, places, read))
        };
        for (shard, places, read) in join_all(shares.drain(..wave).map(read)).await {
            let read =
                read.unwrap_or_else(|error| places.iter().map(|_| Err(error.clone())).collect());
            let bytes = read.iter().flatten().map(|fetched| fetched.len).sum();
            connection.count_traffic(shard, bytes);
            taken += bytes;
            for (place, outcome) in places.into_iter().zip(read) {
                outcomes[place] = outcome.map_err(|error| code(core, &error));
            }
        }
    }

    let (bytes, is_final) = fit(&mut outcomes, session, allowed);
    memory.resize(bytes);
    Found { outcomes, bytes, is_final, memory }
}

/// Shortens what was read to the limits, which only the first partition with records may exceed.
/// Returns the bytes that are left, and [`Found::is_final`].
fn fit(
    outcomes: &mut [Result<Fetched, ResponseError>],
    session: &Session,
    allowed: usize,
) -> (usize, bool) {
    let (mut bytes, mut is_final) = (0, false);
    for (outcome, position) in outcomes.iter_mut().zip(session.partitions.values()) {
        let Ok(fetched) = outcome else {
            is_final = true;
            continue;
        };
        let limit = position.max_bytes.min(allowed.saturating_sub(bytes));
        if bytes > 0 && fetched.len > limit {
            fetched.shorten(limit);
        }
        bytes += fetched.len;
        is_final |= fetched.next < fetched.end(session.view.isolation);
    }
    (bytes, is_final)
}

/// Reserves memory, and returns it with the bytes to read. Those shrink as the pool fills, so that
/// half of the pool serves many small fetches before any has to wait.
pub async fn reserve(pool: &Rc<Pool>, wanted: usize) -> (Reservation, usize) {
    let mut memory = pool.reserve(USUAL_LARGEST_BATCH.min(pool.limit() / 2)).await;
    let generous = (pool.limit() / 2).saturating_sub(pool.used() - memory.bytes()) / 2;
    let allowed = wanted.min(generous.max(LEAST_BYTES));
    memory.resize(memory.bytes().max(allowed));
    (memory, allowed)
}

/// Reads one shard's partitions. What is in memory is taken at once, and the rest is read side by
/// side. With no `budget`, not even a first batch is read.
async fn read_all(
    shard: Rc<Shard>,
    wanted: Vec<Wanted>,
    View { from_followers, isolation, as_stored }: View,
    budget: Option<usize>,
    long_poll: Option<LongPoll>,
) -> Result<Vec<Result<Fetched>>> {
    let mut partitions = Vec::with_capacity(wanted.len());
    for wanted in &wanted {
        let check = |partition: Rc<Partition>| match from_followers {
            true => partition.replica.check_replica(wanted.epoch).map(|()| partition),
            false => partition.replica.check_leader(wanted.epoch).map(|_| partition),
        };
        partitions.push(shard.readable(wanted.id).await.and_then(check));
    }
    let (mut outcomes, mut reading) = (Vec::with_capacity(wanted.len()), Vec::new());
    let (mut in_memory, mut is_first, mut budget) = (0, budget.is_some(), budget.unwrap_or(0));
    for (place, (partition, &Wanted { offset, max_bytes, is_one_of_many, .. })) in
        partitions.iter().zip(&wanted).enumerate()
    {
        let reader = match partition {
            Ok(partition) => &partition.reader,
            Err(error) => {
                outcomes.push(Err(error.clone()));
                continue;
            }
        };
        if let Some(outcome) = reader.read_nothing(isolation, offset) {
            outcomes.push(outcome);
            continue;
        }
        let (limit, at_least_one) = max_bytes
            .map_or((0, false), |bytes| (bytes.min(budget), std::mem::take(&mut is_first)));
        let most = reader.readable_bytes(offset).min(limit);
        let mut read = Box::pin(match as_stored {
            true => Either::Left(reader.read_as(isolation, offset, limit, at_least_one)),
            false => Either::Right(reader.read_records(isolation, offset, limit, at_least_one)),
        });
        let outcome = futures_lite::future::poll_once(&mut read).await;
        let len = outcome.as_ref().map(|outcome| outcome.as_ref().map_or(0, |fetched| fetched.len));
        budget = budget.saturating_sub(len.unwrap_or(most));
        in_memory += len.unwrap_or(0);
        outcomes.push(outcome.unwrap_or_else(|| {
            let may_defer = is_one_of_many && offset < reader.sources.segments.local_start();
            reading.push(async move {
                let outcome = if may_defer {
                    io::timeout_at(io::now() + STORE_WAIT, read).await
                } else {
                    Some(read.await)
                };
                match outcome {
                    Some(outcome) => (place, outcome),
                    None => (place, Box::pin(reader.read_as(isolation, offset, 0, false)).await),
                }
            });
            Ok(Fetched::default())
        }));
    }
    // Nothing has been committed since the reads began, so the watch misses nothing.
    if let Some(LongPoll { watch, .. }) = long_poll.filter(|it| in_memory < it.min_bytes) {
        partitions.iter().flatten().for_each(|it| it.replica.watch(&watch, isolation));
    }
    for (place, outcome) in join_all(reading).await {
        outcomes[place] = outcome;
    }
    Ok(outcomes)
}

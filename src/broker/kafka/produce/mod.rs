//! Produce, in four steps:
//!
//! 1. [`Checking`] validates the batches on the connection's core.
//! 2. [`dispatch`] sends each shard the batches of the partitions that it owns.
//! 3. [`append`] starts the appends there, and the last one to complete sends all their outcomes.
//! 4. [`Pending::finish`] waits for every shard's outcomes, and encodes the response.
//!
//! Whatever `acks` is, the response, if there is one, waits until the batches are durable on every
//! in-sync replica. `acks=all` also requires at least `min.insync.replicas` of those.

mod check;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use self::check::{Checking, Round};
use super::codes::{code, count_errors};
use super::replies::{Reply, Response};
use super::target::{ByShard, ShardWork};
use super::topology::Topology;
use super::transactions::{self, Admission};
use crate::base::metrics::{Stage, Stopwatch};
use crate::base::record::Batch;
use crate::base::types::{Error, Offset, PartitionId, Refusal, Result};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::Core;
use crate::runtime::io;
use crate::settings::HostPort;
use crate::storage::engine::Shard;
use crate::storage::log::{Appended, Origin};
use crate::wire::protocol::{
    ProduceRequest, ProducedPartition, Request, RequestHeader, encode_produce_response,
};

/// The longest that a client has a request in flight, by default.
const IN_FLIGHT: Duration = Duration::from_secs(30);

const UNVERIFIED: &str = "the transaction's coordinator has not confirmed the partition";
const LATE: &str = "a replica in sync did not answer in time; try again";

/// For each batch, its first offset and that of its log.
type Outcomes = Vec<Result<(Offset, Offset)>>;
/// The memory of a request, and of what its batches have grown by.
type Held = (Arc<OwnedSemaphorePermit>, Option<Arc<OwnedSemaphorePermit>>);

/// Starts the appends, in order with those of the connection's earlier requests.
pub async fn produce(
    connection: &Connection,
    request: Request,
    admitted: OwnedSemaphorePermit,
) -> Result<Reply, CloseReason> {
    let (header, body) = (request.header, ProduceRequest::parse(&request)?);
    let (core, acks, began) = (&connection.core, body.acks, io::now());
    let stages = &core.metrics().request_stage_seconds;
    let mut stopwatch = stages.start(Stage::Check);
    let admission = match &body.transactional_id {
        Some(id) => Box::pin(transactions::admit(connection, id, &body, header.version)).await,
        None => Admission::default(),
    };
    let after_refusal = connection.unknown_topic.get().is_some_and(|at| began - at < IN_FLIGHT);
    let origin =
        Origin::Producer { all: acks == -1, transaction: admission.transaction, after_refusal };
    // The time-out applies only to waiting for other nodes.
    let timeout = Duration::from_millis(body.timeout_ms.max(0) as u64);
    let deadline = (core.node().options.replicated && !timeout.is_zero()).then(|| began + timeout);
    let (mut started, admitted) = (Vec::new(), Arc::new(admitted));
    let (mut checking, mut room) = (Checking::new(body, header.version, admission), None);
    loop {
        // Held until the jobs are sent, so that a move cannot reorder them.
        let routes = core.node().routes.load_full();
        let Round { shares, grown, lacks } = checking.round(connection, &routes, room).await;
        stages.lap(Stage::Check, &mut stopwatch);
        let held = (admitted.clone(), grown.map(Arc::new));
        dispatch(connection, shares, origin, held, &mut started).await;
        stages.lap(Stage::Dispatch, &mut stopwatch);
        drop(routes);
        let Some(bytes) = lacks else { break };
        room = Box::pin(core.memory.grown.clone().acquire_many_owned(bytes)).await.ok();
    }
    let answers = checking.answers;

    let (core, unverified, cost) = (core.clone(), admission.refusal, answers.len() + 1);
    let advertised = connection.client.advertised.clone();
    let pending = Pending {
        core,
        advertised,
        header,
        acks,
        unverified,
        began,
        deadline,
        stopwatch,
        answers,
        started,
    };
    Ok(Reply { response: Box::pin(pending.finish()), cost })
}

/// One shard's appends, which have been sent to it.
struct Started {
    /// The positions of their answers in the response.
    places: Vec<usize>,
    outcomes: oneshot::Receiver<Outcomes>,
}

/// Sends each shard its batches. Their memory stays reserved until the last append is complete.
async fn dispatch(
    connection: &Connection,
    shares: ByShard<(PartitionId, Batch)>,
    origin: Origin,
    admitted: Held,
    started: &mut Vec<Started>,
) {
    let core = &connection.core;
    let shares = shares.ending_with(core.shard.id);
    started.reserve_exact(shares.len());
    for ShardWork { shard, places, items } in shares {
        connection.count_traffic(shard, items.iter().map(|(_, batch)| batch.header.size()).sum());
        let (reply, outcomes) = oneshot::channel();
        let admitted = admitted.clone();
        if shard == core.shard.id {
            append(&core.shard, origin, items, reply, admitted);
        } else {
            let job = move |shard: &Rc<Shard>| append(shard, origin, items, reply, admitted);
            // A shard that has stopped drops the job, and `finish` sees the dropped reply.
            let _ = core.node().mailbox(shard).send(job).await;
        }
        started.push(Started { places, outcomes });
    }
}

fn append(
    shard: &Shard,
    origin: Origin,
    batches: Vec<(PartitionId, Batch)>,
    reply: oneshot::Sender<Outcomes>,
    admitted: Held,
) {
    let acks = Rc::new(RefCell::new(Acks {
        outcomes: batches.iter().map(|_| Err(Error::Closed)).collect(),
        outstanding: batches.len(),
        reply: Some(reply),
        _admitted: admitted,
    }));
    for (index, (id, batch)) in batches.into_iter().enumerate() {
        match shard.partition(id) {
            Ok(partition) => {
                let is_arriving = partition.context.is_arriving();
                let start = if is_arriving { Offset(-1) } else { partition.bounds().start };
                let acks = acks.clone();
                let ack = move |result: Result<Appended>| {
                    acks.borrow_mut().complete(index, result.map(|it| (it.first, start)));
                };
                partition.append_from(origin, batch, Box::new(ack));
            }
            Err(error) => acks.borrow_mut().complete(index, Err(error)),
        }
    }
}

/// The outcomes of one request's appends on one shard.
struct Acks {
    outcomes: Outcomes,
    /// The appends that have no outcome yet.
    outstanding: usize,
    reply: Option<oneshot::Sender<Outcomes>>,
    _admitted: Held,
}

impl Acks {
    fn complete(&mut self, index: usize, outcome: Result<(Offset, Offset)>) {
        self.outcomes[index] = outcome;
        self.outstanding -= 1;
        if let Some(reply) = self.reply.take_if(|_| self.outstanding == 0) {
            // The records stay in the log even if the client has left.
            let _ = reply.send(std::mem::take(&mut self.outcomes));
        }
    }
}

/// A request whose appends have started.
struct Pending {
    core: Rc<Core>,
    advertised: Arc<HostPort>,
    header: RequestHeader,
    acks: i16,
    /// Why the transaction's coordinator has not confirmed the partitions.
    unverified: Option<ResponseError>,
    began: Instant,
    deadline: Option<Instant>,
    stopwatch: Stopwatch,
    answers: Vec<ProducedPartition>,
    started: Vec<Started>,
}

impl Pending {
    async fn finish(mut self) -> Result<Response, CloseReason> {
        for Started { places, outcomes } in std::mem::take(&mut self.started) {
            // The sender is dropped if an append is, as when its shard stops. Clients retry then.
            let answer = outcomes.map(|outcomes| outcomes.map_err(|_| Error::Closed));
            let outcomes = match self.deadline {
                Some(deadline) => io::timeout_at(deadline, answer)
                    .await
                    .unwrap_or_else(|| Err(Refusal::TimedOut.because(LATE).into())),
                None => answer.await,
            };
            let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); places.len()]);
            for (place, outcome) in places.into_iter().zip(outcomes) {
                self.record_outcome(place, outcome);
            }
        }
        let metrics = self.core.metrics();
        metrics.produce_seconds.record(io::now() - self.began);
        metrics.request_stage_seconds.lap(Stage::Commit, &mut self.stopwatch);
        count_errors(&self.core, self.header.api, self.answers.iter().filter_map(|it| it.error));
        if self.acks != 0 {
            return Ok(encode_produce_response(&self.header, &self.answers)?.into());
        }
        // Closing the connection is the only way to make such a producer refresh its metadata.
        let failed = self.answers.into_iter().find_map(|it| Some((it.error?, it.error_message)));
        failed.map_or(Ok(Response::default()), |(error, message)| {
            Err(CloseReason::Unacknowledged(message.unwrap_or(error.to_string())))
        })
    }

    fn record_outcome(&mut self, place: usize, outcome: Result<(Offset, Offset)>) {
        let answer = &mut self.answers[place];
        match outcome {
            Ok((first, start)) => {
                (answer.error, answer.base_offset, answer.log_start_offset) = (None, first, start)
            }
            Err(error) => {
                let own = code(&self.core, &error);
                (answer.error, answer.error_message) = match self.unverified {
                    Some(cause) if own == ResponseError::InvalidTxnState => {
                        (Some(cause), Some(UNVERIFIED.into()))
                    }
                    _ => (Some(own), Some(error.to_string())),
                };
                answer.log_append_time = None;
                let topology = Topology::at(&self.core, &self.advertised);
                answer.leader = topology.new_leader((&answer.topic, answer.index), answer.error);
            }
        }
    }
}

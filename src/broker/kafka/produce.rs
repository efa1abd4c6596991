//! Produce, in the order of this file:
//!
//! 1. [`check`] validates the batches on the connection's core.
//! 2. [`dispatch`] sends each shard the batches of the partitions that it owns.
//! 3. [`append`] starts the appends there, and the last one to complete sends all their outcomes.
//! 4. [`Pending::finish`] waits for every shard's outcomes, and encodes the response.
//!
//! Whatever `acks` is, the response, if there is one, waits until the batches are durable on every
//! in-sync replica. `acks=all` also requires at least `min.insync.replicas` of those.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::codes::code;
use super::replies::{Reply, Response};
use super::target::{self, ByShard, ShardWork};
use super::topology::Topology;
use super::transactions::{self, Admission};
use crate::base::access::Operation;
use crate::base::metrics::{Stage, Stopwatch};
use crate::base::record::{Batch, BatchError, BatchHeader, Compression, Fault, Rules};
use crate::base::types::{Error, Offset, PartitionId, Refusal, Result, ShardId, is_internal};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::Core;
use crate::runtime::io;
use crate::runtime::shard::{Route, Routes};
use crate::settings::HostPort;
use crate::storage::engine::Shard;
use crate::storage::log::{Appended, Origin};
use crate::wire::protocol::{
    ProduceRequest, ProducedPartition, Request, RequestHeader, TopicRef, batch_error_code,
    encode_produce_response,
};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// The core's other work runs after this many compressed bytes have been checked.
const COMPRESSED_PER_YIELD: usize = 128 << 10;
/// What may be held of an expanded batch on the smallest core.
const LEAST_HELD: usize = 4 << 20;
/// The most bad records that one response lists.
const MAX_BAD_RECORDS: usize = 100_000;

/// The longest that a client has a request in flight, by default.
const IN_FLIGHT: Duration = Duration::from_secs(30);

const UNVERIFIED: &str = "the transaction's coordinator has not confirmed the partition";
const LATE: &str = "a replica in sync did not answer in time; try again";

/// For each batch, its first offset and that of its log.
type Outcomes = Vec<Result<(Offset, Offset)>>;
/// Why a batch is not appended.
struct Invalid {
    error: ResponseError,
    message: Option<String>,
    bad_records: Vec<(i32, Fault)>,
}

impl From<(ResponseError, Option<String>)> for Invalid {
    fn from((error, message): (ResponseError, Option<String>)) -> Invalid {
        Invalid { error, message, bad_records: Vec::new() }
    }
}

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
    // Held until the jobs are sent, so that a move cannot reorder them.
    let routes = core.node().routes.load_full();
    let (answers, shares) = check(connection, &routes, header.version, body, admission).await;
    stages.lap(Stage::Check, &mut stopwatch);
    let started = dispatch(connection, shares, origin, admitted).await;
    stages.lap(Stage::Dispatch, &mut stopwatch);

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

/// Returns an answer for each batch, and the valid batches by shard. The answer for a valid one
/// stays an error until its append has succeeded.
async fn check(
    connection: &Connection,
    routes: &Routes,
    version: i16,
    body: ProduceRequest,
    admission: Admission,
) -> (Vec<ProducedPartition>, ByShard<(PartitionId, Batch)>) {
    let mut answers = Vec::with_capacity(body.partitions.len());
    let mut shares = ByShard::new(body.partitions.len(), connection.core.node().ports.len());
    let mut current: Option<(TopicRef, _)> = None;
    let (core, who, mut compressed, mut listed) = (&*connection.core, connection.who(), 0, 0);
    for (place, partition) in body.partitions.into_iter().enumerate() {
        current.take_if(|(topic, _)| *topic != partition.topic);
        let (topic, route) = current.get_or_insert_with(|| {
            (target::detach(&partition.topic), who.find(Operation::Write, routes, &partition.topic))
        });
        let sent = partition.records.as_ref().map_or(0, Bytes::len);
        let checked = match *route {
            _ if !(-1..=1).contains(&body.acks) => {
                Err((ResponseError::InvalidRequiredAcks, None).into())
            }
            _ if admission.is_denied => {
                Err((ResponseError::TransactionalIdAuthorizationFailed, None).into())
            }
            Ok(route) => {
                check_one(core, route, partition.index, partition.records, version, &admission)
            }
            Err(error) => Err((error, None).into()),
        };
        let unfinished = ResponseError::UnknownServerError;
        let mut answer =
            ProducedPartition::refused(topic.clone(), partition.index, unfinished, None);
        match checked {
            Ok((shard, id, batch)) => {
                let header = &batch.header;
                answer.log_append_time =
                    header.is_log_append_time().then(|| header.max_timestamp());
                let is_plain = header.compression() == Ok(Compression::None);
                compressed += if is_plain && header.size() == sent { 0 } else { sent };
                shares.add(shard, place, (id, batch));
            }
            Err(Invalid { error, message, mut bad_records }) => {
                (answer.error, answer.error_message) = (Some(error), message);
                bad_records.truncate(MAX_BAD_RECORDS - listed);
                listed += bad_records.len();
                answer.bad_records = bad_records.into();
                if let ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId =
                    error
                {
                    connection.unknown_topic.set(Some(io::now()));
                }
                // A refused batch may have cost as much work as a valid one.
                compressed += COMPRESSED_PER_YIELD / 8;
            }
        }
        answers.push(answer);
        if compressed >= COMPRESSED_PER_YIELD {
            compressed = 0;
            io::yield_now().await;
        }
    }
    (answers, shares)
}

fn check_one(
    core: &Core,
    route: &Route,
    index: i32,
    records: Option<Bytes>,
    version: i16,
    admission: &Admission,
) -> Result<(ShardId, PartitionId, Batch), Invalid> {
    let (id, shard) = target::locate(route, index).map_err(|error| (error, None))?;
    if is_internal(&route.name) {
        let message = "only the broker writes to this topic; commit offsets through a consumer";
        return Err((ResponseError::InvalidTopicException, Some(message.into())).into());
    }
    let records = records.unwrap_or_default();
    let is_zstd =
        || BatchHeader::parse(&records).and_then(|it| it.compression()) == Ok(Compression::Zstd);
    if version < FIRST_VERSION_WITH_ZSTD && is_zstd() {
        let message = "zstd needs Produce version 7; use a newer client, or another codec";
        return Err((ResponseError::UnsupportedCompressionType, Some(message.into())).into());
    }
    let batch = validate(core, route, records)?;
    if batch.header.size() as u64 > route.config.segment_bytes {
        let message = "the batch is larger than a segment; send less, or raise segment.bytes";
        return Err((ResponseError::RecordListTooLarge, Some(message.into())).into());
    }
    admission.check(&batch.header)?;
    Ok((shard, id, batch))
}

/// A core expands one batch at a time, in pieces. A part of its memory bounds what has to be held
/// whole: a block of snappy, and later a batch that is compacted or indexed.
fn validate(core: &Core, route: &Route, records: Bytes) -> Result<Batch, Invalid> {
    let (mut rules, len) = (Rules::of(&route.config, io::wall_time()), records.len());
    let held = core.node().options.transit_bytes().max(LEAST_HELD).max(rules.max_bytes);
    let (most, limits) = (rules.expansion.total, &mut rules.expansion);
    limits.block = held.min(most);
    if route.config.compact || route.config.table {
        limits.total = limits.block;
    }
    Batch::validate(records, &rules).map_err(|error| {
        let (code, too_large) = (batch_error_code(&error), ResponseError::MessageTooLarge);
        let message = match error {
            BatchError::TooLarge { limit, .. } if len > rules.max_bytes => format!(
                "the batch takes {len} bytes and the limit is {limit}; send smaller batches, or \
                 raise max.message.bytes"
            ),
            BatchError::TooLarge { limit, .. } => format!(
                "the batch expands to more than {limit} bytes; send smaller batches{}",
                if limit < most { ", or raise max.message.bytes or --memory" } else { "" }
            ),
            _ => error.to_string(),
        };
        if code == too_large {
            core.warn(format_args!("refused a batch for {}: {message}", route.name));
        }
        let bad_records = if let BatchError::BadRecords(bad) = error { bad.listed } else { vec![] };
        Invalid { error: code, message: Some(message), bad_records }
    })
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
    admitted: OwnedSemaphorePermit,
) -> Vec<Started> {
    let (core, admitted) = (&connection.core, Arc::new(admitted));
    let shares = shares.ending_with(core.shard.id);
    let mut started = Vec::with_capacity(shares.len());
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
    started
}

fn append(
    shard: &Shard,
    origin: Origin,
    batches: Vec<(PartitionId, Batch)>,
    reply: oneshot::Sender<Outcomes>,
    admitted: Arc<OwnedSemaphorePermit>,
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
    _admitted: Arc<OwnedSemaphorePermit>,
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

//! Produce. Batches are checked on the connection's core, and appended on their owners'.
//!
//! Whatever `acks` is, the reply, if there is one, waits until the batches are durable on every
//! replica that is in sync. `acks=all` also demands that these are `min.insync.replicas`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::codes::code;
use super::target::{self, Share, Shares};
use super::transactions::{self, Admission};
use crate::base::access::Operation;
use crate::base::metrics::{Stage, Stopwatch};
use crate::base::record::{Batch, BatchError, Compression, Rules};
use crate::base::types::{Error, Offset, PartitionId, Refusal, Result, ShardId, is_internal};
use crate::broker::server::broker::Core;
use crate::broker::server::connection::{Connection, Hangup};
use crate::broker::server::replies::{Reply, Response};
use crate::runtime::io;
use crate::runtime::shard::{Route, Routes};
use crate::storage::engine::Shard;
use crate::storage::log::{Appended, Origin};
use crate::wire::protocol::{
    ProduceRequest, ProducedPartition, Request, RequestHeader, TopicRef, batch_error_code,
    encode_produce_response,
};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// The core's other work runs after this many compressed bytes have been checked.
const COMPRESSED_PER_TURN: usize = 128 << 10;
/// What a batch may expand to on the smallest core.
const LEAST_DECOMPRESSED: usize = 4 << 20;

/// The longest that a client has a request in flight, by default.
const IN_FLIGHT: Duration = Duration::from_secs(30);

const UNVOUCHED: &str = "the transaction's coordinator has not confirmed the partition";
const LATE: &str = "a replica in sync did not answer in time; try again";

/// For each batch, its first offset and that of its log.
type Outcomes = Vec<Result<(Offset, Offset)>>;
/// Why a batch is not appended.
type Flaw = (ResponseError, Option<String>);

/// Starts the appends, in order with those of the connection's earlier requests.
pub async fn produce(
    connection: &Connection,
    request: Request,
    admitted: OwnedSemaphorePermit,
) -> Result<Reply, Hangup> {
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
    // Only other nodes are worth giving up on.
    let patience = Duration::from_millis(body.timeout_ms.max(0) as u64);
    let deadline =
        (core.node().options.replicated && !patience.is_zero()).then(|| began + patience);
    // Held until the jobs are sent, so that a move cannot reorder them.
    let routes = core.node().routes.load_full();
    let (answers, shares) = check(connection, &routes, header.version, body, admission).await;
    stages.lap(Stage::Check, &mut stopwatch);
    let started = dispatch(connection, shares, origin, admitted).await;
    stages.lap(Stage::Dispatch, &mut stopwatch);

    let (core, unvouched, weight) = (core.clone(), admission.refusal, answers.len() + 1);
    let pending =
        Pending { core, header, acks, unvouched, began, deadline, stopwatch, answers, started };
    Ok(Reply { response: Box::pin(pending.finish()), weight })
}

/// Returns an answer for each batch, and the good batches by their owners. The answer for a good
/// one is an error until its append has succeeded.
async fn check(
    connection: &Connection,
    routes: &Routes,
    version: i16,
    body: ProduceRequest,
    admission: Admission,
) -> (Vec<ProducedPartition>, Shares<(PartitionId, Batch)>) {
    let (mut answers, mut shares) = (Vec::with_capacity(body.partitions.len()), Shares::new());
    let mut current: Option<(TopicRef, _)> = None;
    let (core, who, mut compressed) = (&*connection.core, connection.who(), 0);
    for (place, partition) in body.partitions.into_iter().enumerate() {
        current.take_if(|(topic, _)| *topic != partition.topic);
        let (topic, route) = current.get_or_insert_with(|| {
            (target::detach(&partition.topic), who.find(Operation::Write, routes, &partition.topic))
        });
        let checked = match *route {
            _ if !(-1..=1).contains(&body.acks) => Err((ResponseError::InvalidRequiredAcks, None)),
            _ if admission.is_denied => {
                Err((ResponseError::TransactionalIdAuthorizationFailed, None))
            }
            Ok(route) => {
                check_one(core, route, partition.index, partition.records, version, &admission)
            }
            Err(error) => Err((error, None)),
        };
        let mut answer = ProducedPartition::refused(
            topic.clone(),
            partition.index,
            ResponseError::UnknownServerError,
            None,
        );
        match checked {
            Ok((shard, id, batch)) => {
                let header = &batch.header;
                answer.log_append_time =
                    header.is_log_append_time().then(|| header.max_timestamp());
                compressed +=
                    if header.compression() == Ok(Compression::None) { 0 } else { header.size() };
                shares.add(shard, place, (id, batch));
            }
            Err((error, message)) => {
                (answer.error, answer.error_message) = (Some(error), message);
                if matches!(
                    error,
                    ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId
                ) {
                    connection.unknown_topic.set(Some(io::now()));
                }
                // A refusal can follow as much work as any batch takes.
                compressed += COMPRESSED_PER_TURN / 8;
            }
        }
        answers.push(answer);
        if compressed >= COMPRESSED_PER_TURN {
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
) -> Result<(ShardId, PartitionId, Batch), Flaw> {
    let (id, shard) = target::locate(route, index).map_err(|error| (error, None))?;
    if is_internal(&route.name) {
        let message = "only the broker writes to this topic; commit offsets through a consumer";
        return Err((ResponseError::InvalidTopicException, Some(message.into())));
    }
    let batch = validate(core, route, records.unwrap_or_default())?;
    if version < FIRST_VERSION_WITH_ZSTD && batch.header.compression() == Ok(Compression::Zstd) {
        let message = "zstd needs Produce version 7; use a newer client, or another codec";
        return Err((ResponseError::UnsupportedCompressionType, Some(message.into())));
    }
    if batch.header.size() as u64 > route.config.segment_bytes {
        let message = "the batch is larger than a segment; send less, or raise segment.bytes";
        return Err((ResponseError::RecordListTooLarge, Some(message.into())));
    }
    admission.check(&batch.header)?;
    Ok((shard, id, batch))
}

/// A core expands one batch at a time, so a part of its memory bounds that.
fn validate(core: &Core, route: &Route, records: Bytes) -> Result<Batch, Flaw> {
    let (mut rules, len) = (Rules::of(&route.config, io::wall_time()), records.len());
    let affordable = (core.node().options.transit_bytes() / 2).max(LEAST_DECOMPRESSED);
    rules.max_decompressed_bytes =
        rules.max_decompressed_bytes.min(affordable.max(rules.max_bytes));
    Batch::validate(records, &rules).map_err(|error| {
        let BatchError::TooLarge { limit, .. } = error else {
            return (batch_error_code(&error), Some(error.to_string()));
        };
        let message = match len > rules.max_bytes {
            true => format!(
                "the batch takes {len} bytes and the limit is {limit}; send smaller batches, or \
                 raise max.message.bytes"
            ),
            false => format!(
                "the batch expands to more than {limit} bytes; send smaller batches, or raise \
                 max.message.bytes or --memory"
            ),
        };
        core.warn(format_args!("refused a batch for {}: {message}", route.name));
        (batch_error_code(&error), Some(message))
    })
}

/// One shard's appends, on their way.
struct Started {
    shard: ShardId,
    /// Where their answers are.
    places: Vec<usize>,
    outcomes: oneshot::Receiver<Result<Outcomes>>,
}

/// Hands each owner its batches. Their memory stays admitted until the last is acknowledged.
async fn dispatch(
    connection: &Connection,
    shares: Shares<(PartitionId, Batch)>,
    origin: Origin,
    admitted: OwnedSemaphorePermit,
) -> Vec<Started> {
    let (core, admitted, mut started) = (&connection.core, Arc::new(admitted), Vec::new());
    for Share { shard, places, items } in shares.ending_with(core.shard.id) {
        connection.count_traffic(shard, items.iter().map(|(_, batch)| batch.header.size()).sum());
        let (reply, outcomes) = oneshot::channel();
        let acks =
            Acks { outcomes: RefCell::default(), reply: Some(reply), _admitted: admitted.clone() };
        if shard == core.shard.id {
            append(&core.shard, origin, items, acks);
        } else {
            // If the shard has stopped, the reply says why.
            let mailbox = core.node().mailbox(shard);
            let _ = mailbox.send(move |shard| append(shard, origin, items, acks)).await;
        }
        started.push(Started { shard, places, outcomes });
    }
    started
}

/// Collects a shard's outcomes, and sends them when the last append lets go of it.
struct Acks {
    outcomes: RefCell<Outcomes>,
    reply: Option<oneshot::Sender<Result<Outcomes>>>,
    _admitted: Arc<OwnedSemaphorePermit>,
}

impl Drop for Acks {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take().filter(|_| !self.outcomes.get_mut().is_empty()) {
            // The appends stand even if the client has left.
            let _ = reply.send(Ok(self.outcomes.take()));
        }
    }
}

fn append(shard: &Shard, origin: Origin, batches: Vec<(PartitionId, Batch)>, acks: Acks) {
    // This stays the outcome of an append that is dropped with its shard.
    acks.outcomes.replace(batches.iter().map(|_| Err(Error::Closed)).collect());
    let acks = Rc::new(acks);
    for (index, (id, batch)) in batches.into_iter().enumerate() {
        match shard.partition(id) {
            Ok(partition) => {
                let start =
                    if partition.is_arriving() { Offset(-1) } else { partition.bounds().start };
                let acks = acks.clone();
                let ack = move |result: Result<Appended>| {
                    acks.outcomes.borrow_mut()[index] =
                        result.map(|appended| (appended.first, start));
                };
                partition.append_from(origin, batch, Box::new(ack));
            }
            Err(error) => acks.outcomes.borrow_mut()[index] = Err(error),
        }
    }
}

/// A request whose appends have started.
struct Pending {
    core: Rc<Core>,
    header: RequestHeader,
    acks: i16,
    /// Why the transaction's coordinator has not confirmed the partitions.
    unvouched: Option<ResponseError>,
    began: Instant,
    deadline: Option<Instant>,
    stopwatch: Stopwatch,
    answers: Vec<ProducedPartition>,
    started: Vec<Started>,
}

impl Pending {
    async fn finish(mut self) -> Result<Response, Hangup> {
        for Started { shard, places, outcomes } in std::mem::take(&mut self.started) {
            let answer = self.core.node().mailbox(shard).answer(outcomes);
            let outcomes = match self.deadline {
                Some(deadline) => io::timeout_at(deadline, answer)
                    .await
                    .unwrap_or_else(|| Err(Refusal::TimedOut.because(LATE).into())),
                None => answer.await,
            };
            let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); places.len()]);
            for (place, outcome) in places.into_iter().zip(outcomes) {
                self.note(place, outcome);
            }
        }
        let metrics = self.core.metrics();
        metrics.produce_seconds.record(io::now() - self.began);
        metrics.request_stage_seconds.lap(Stage::Commit, &mut self.stopwatch);
        if self.acks != 0 {
            return Ok(encode_produce_response(&self.header, &self.answers)?.into());
        }
        // Closing the connection is the only way to tell such a producer to look again.
        let failed = self.answers.into_iter().find_map(|it| Some((it.error?, it.error_message)));
        failed.map_or(Ok(Response::default()), |(error, message)| {
            Err(Hangup::Unacknowledged(message.unwrap_or(error.to_string())))
        })
    }

    fn note(&mut self, place: usize, outcome: Result<(Offset, Offset)>) {
        let answer = &mut self.answers[place];
        match outcome {
            Ok((first, start)) => {
                (answer.error, answer.base_offset, answer.log_start_offset) = (None, first, start)
            }
            Err(error) => {
                let own = code(&self.core, &error);
                (answer.error, answer.error_message) = match self.unvouched {
                    Some(cause) if own == ResponseError::InvalidTxnState => {
                        (Some(cause), Some(UNVOUCHED.into()))
                    }
                    _ => (Some(own), Some(error.to_string())),
                };
                answer.log_append_time = None;
            }
        }
    }
}

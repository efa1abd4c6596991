//! Validating a request's batches, and giving them their topic's codec.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::OwnedSemaphorePermit;

use crate::base::access::Operation;
use crate::base::record::{
    Batch, BatchError, BatchHeader, Compression, Fault, Rules, is_slow, looks_compressed,
};
use crate::base::types::{PartitionId, ShardId, is_internal};
use crate::broker::connection::Connection;
use crate::broker::kafka::target::{self, ByShard};
use crate::broker::kafka::transactions::Admission;
use crate::broker::state::Core;
use crate::cluster::controller::WITH_QUEUES;
use crate::runtime::io;
use crate::runtime::shard::{Route, Routes};
use crate::wire::protocol::{
    ProducePartition, ProduceRequest, ProducedPartition, TopicRef, batch_error_code,
};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// The core's other work runs after this much time has gone into codecs and refusals.
const TIME_PER_YIELD: Duration = Duration::from_micros(500);
/// What may be held of an expanded batch on the smallest core.
const LEAST_HELD: usize = 4 << 20;
/// The most bad records that one response lists.
const MAX_BAD_RECORDS: usize = 100_000;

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

/// A request whose batches are being checked.
pub struct Checking {
    rest: std::vec::IntoIter<ProducePartition>,
    /// The answer for a valid batch stays an error until its append has succeeded.
    pub answers: Vec<ProducedPartition>,
    /// The bad records in the answers.
    listed: usize,
    version: i16,
    acks: i16,
    admission: Admission,
}

/// The valid batches up to the end of the request, or up to one that must wait for memory.
pub struct Round {
    pub shares: ByShard<(PartitionId, Batch)>,
    /// The memory by which they have grown.
    pub grown: Option<OwnedSemaphorePermit>,
    /// What the next batch may grow by.
    pub lacks: Option<u32>,
}

impl Checking {
    pub fn new(request: ProduceRequest, version: i16, admission: Admission) -> Checking {
        let (answers, acks) = (Vec::with_capacity(request.partitions.len()), request.acks);
        Checking {
            rest: request.partitions.into_iter(),
            answers,
            listed: 0,
            version,
            acks,
            admission,
        }
    }

    /// `room` is what the last round lacked.
    pub async fn round(
        &mut self,
        connection: &Connection,
        routes: &Routes,
        mut room: Option<OwnedSemaphorePermit>,
    ) -> Round {
        let (core, who, mut spent) = (&*connection.core, connection.who(), Duration::ZERO);
        let shares = ByShard::new(self.rest.len(), core.node().ports.len());
        let mut round = Round { shares, grown: None, lacks: None };
        let mut current: Option<(TopicRef, Result<&Route, _>)> = None;
        while let Some(next) = self.rest.as_slice().first() {
            current.take_if(|(topic, _)| *topic != next.topic);
            let (topic, route) = current.get_or_insert_with(|| {
                (
                    target::detach(&next.topic),
                    who.find(Operation::Write, routes, &next.topic).map(|it| &**it),
                )
            });
            let is_compressed = looks_compressed(next.records.as_deref().unwrap_or_default());
            let recoded = route.ok().filter(|it| it.config.compression.is_some());
            if !is_compressed && recoded.is_none() {
                if self.check_next(connection, (topic, *route), None, &mut round.shares).is_some() {
                    continue;
                }
                spent += TIME_PER_YIELD / 8;
            } else {
                if let Some(route) = recoded.filter(|_| is_compressed && room.is_none()) {
                    let most = route.config.max_message_bytes.min(core.memory.most_grown) as u32;
                    room = core.memory.grown.clone().try_acquire_many_owned(most).ok();
                    if room.is_none() {
                        return Round { lacks: Some(most), ..round };
                    }
                }
                let (began, mut valid) = (Instant::now(), None);
                let slow =
                    recoded.map(|it| rules(core, it)).filter(|it| it.codec.is_some_and(is_slow));
                if let Some(rules) = slow {
                    let records = next.records.clone().unwrap_or_default();
                    let validate = move || Box::new(Batch::validate(records, &rules));
                    valid = Some(Box::pin(core.side_thread.run(validate)).await);
                }
                let growth = self.check_next(connection, (topic, *route), valid, &mut round.shares);
                room.take().into_iter().for_each(|room| round.keep(room, growth.unwrap_or(0)));
                spent += began.elapsed();
            }
            if spent >= TIME_PER_YIELD {
                spent = Duration::ZERO;
                io::yield_now().await;
            }
        }
        round
    }

    /// Returns the bytes by which the batch has grown, unless it is refused. `valid` is the outcome
    /// of its validation, if that is known already.
    fn check_next(
        &mut self,
        connection: &Connection,
        (topic, route): (&TopicRef, Result<&Route, ResponseError>),
        valid: Option<Box<Result<Batch, BatchError>>>,
        shares: &mut ByShard<(PartitionId, Batch)>,
    ) -> Option<usize> {
        let ProducePartition { index, records, .. } = self.rest.next()?;
        let (core, records) = (&*connection.core, records.unwrap_or_default());
        let (len, place, unfinished) =
            (records.len(), self.answers.len(), ResponseError::UnknownServerError);
        let mut answer = ProducedPartition::refused(topic.clone(), index, unfinished, None);
        let check = || {
            if !(-1..=1).contains(&self.acks) {
                return Err((ResponseError::InvalidRequiredAcks, None).into());
            } else if self.admission.is_denied {
                return Err((ResponseError::TransactionalIdAuthorizationFailed, None).into());
            }
            let route = route.map_err(|error| (error, None))?;
            let (shard, id) = locate(route, index, &records, self.version)?;
            let batch =
                valid.map_or_else(|| Batch::validate(records, &rules(core, route)), |it| *it);
            let batch = batch.map_err(|error| refusal(core, route, len, error))?;
            admit(core, route, &self.admission, &batch)?;
            let header = &batch.header;
            answer.log_append_time = header.is_log_append_time().then(|| header.max_timestamp());
            let growth = header.size().saturating_sub(len);
            shares.add(shard, place, (id, batch));
            Ok(growth)
        };
        let growth = check().map_err(|invalid| self.refuse(connection, &mut answer, invalid)).ok();
        self.answers.push(answer);
        growth
    }

    fn refuse(&mut self, connection: &Connection, answer: &mut ProducedPartition, why: Invalid) {
        let Invalid { error, message, mut bad_records } = why;
        (answer.error, answer.error_message) = (Some(error), message);
        bad_records.truncate(MAX_BAD_RECORDS - self.listed);
        self.listed += bad_records.len();
        answer.bad_records = bad_records.into();
        if let ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId = error {
            connection.unknown_topic.set(Some(io::now()));
        }
    }
}

impl Round {
    /// Keeps `bytes` of `room`, and gives the rest back.
    fn keep(&mut self, mut room: OwnedSemaphorePermit, bytes: usize) {
        let used = room.split(bytes).unwrap_or(room);
        match &mut self.grown {
            Some(grown) => grown.merge(used),
            None => self.grown = Some(used),
        }
    }
}

fn locate(
    route: &Route,
    index: i32,
    records: &Bytes,
    version: i16,
) -> Result<(ShardId, PartitionId), Invalid> {
    let (id, shard) = target::locate(route, index).map_err(|error| (error, None))?;
    if is_internal(&route.name) {
        let message = "only the broker writes to this topic; commit offsets through a consumer";
        return Err((ResponseError::InvalidTopicException, Some(message.into())).into());
    }
    let is_zstd =
        || BatchHeader::parse(records).and_then(|it| it.compression()) == Ok(Compression::Zstd);
    if version < FIRST_VERSION_WITH_ZSTD && is_zstd() {
        let message = "zstd needs Produce version 7; use a newer client, or another codec";
        return Err((ResponseError::UnsupportedCompressionType, Some(message.into())).into());
    }
    Ok((shard, id))
}

fn admit(core: &Core, route: &Route, admission: &Admission, batch: &Batch) -> Result<(), Invalid> {
    if let Err(error) = core.broker.check_writable() {
        return Err((ResponseError::PolicyViolation, Some(error.to_string())).into());
    }
    if batch.header.size() as u64 > route.config.segment_bytes {
        let message = "the batch is larger than a segment; send less, or raise segment.bytes";
        return Err((ResponseError::RecordListTooLarge, Some(message.into())).into());
    }
    if batch.header.has_delays() {
        check_delays_known(core, route)?;
    }
    Ok(admission.check(&batch.header)?)
}

/// An older follower would not note that retention must look out for a delayed record.
#[cold]
fn check_delays_known(core: &Core, route: &Route) -> Result<(), Invalid> {
    let image = core.broker.catalog.image();
    if !image.topics.contains_key(&route.id) {
        // The node has just started, and has yet to learn the cluster's version.
        return Err((ResponseError::NotLeaderOrFollower, None).into());
    }
    let known = image.check_version(WITH_QUEUES, "delayed records");
    Ok(known.map_err(|it| (ResponseError::InvalidRecord, Some(it.to_string())))?)
}

/// A core expands one batch at a time, in pieces. A part of its memory bounds what has to be held
/// whole: a block of snappy, and later a batch that is compacted or indexed.
fn rules(core: &Core, route: &Route) -> Rules {
    let mut rules = Rules::of(&route.config, io::wall_time());
    let held = core.node().options.transit_bytes().max(LEAST_HELD).max(rules.max_bytes);
    let (most, limits) = (rules.expansion.total, &mut rules.expansion);
    limits.block = held.min(most);
    if route.config.compact || route.config.table {
        limits.total = limits.block;
    }
    rules
}

/// `len` is the batch's size as sent.
fn refusal(core: &Core, route: &Route, len: usize, error: BatchError) -> Invalid {
    let rules = Rules::of(&route.config, io::wall_time());
    let most = rules.expansion.total;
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
}

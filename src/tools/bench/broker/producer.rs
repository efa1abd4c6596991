//! Producers: connections that keep requests in flight, at full speed or on a schedule.
//!
//! On a schedule, a request is tagged with the time at which it was due, however late it leaves, so
//! a stall counts against every request that it delays.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join;

use super::digest::Digest;
use super::idempotence::{MAX_IN_FLIGHT, Sequence};
use super::link::{Link, ReceiveBuffer};
use super::target::Target;
use super::template::{TIMESTAMP_SERIALS, Tag};
use super::wire::{self, MISMATCH, SendBuffer};
use crate::base::types::Offset;
use crate::runtime::io::{Signal, now, sleep, yield_now};
use crate::tools::bench::Latency;

/// Requests that are due together share a send, up to about this size.
const SEND_BYTES: usize = 256 << 10;

/// How producers send.
#[derive(Clone, Copy)]
pub struct Sending {
    pub producers: usize,
    pub partitions_per_request: usize,
    pub in_flight: usize,
    /// As on the wire: 0, 1, or -1 for all.
    pub acks: i16,
    /// Records per second, over all producers. `None` means no limit.
    pub rate: Option<f64>,
    /// Whether to be idempotent if `acks` and `in_flight` allow it.
    pub wants_idempotence: bool,
}

impl Sending {
    /// A producer writes to a partition over one connection, so `in_flight` also bounds the
    /// requests in flight for a partition.
    pub fn is_idempotent(&self) -> bool {
        self.wants_idempotence && self.acks == -1 && self.in_flight <= MAX_IN_FLIGHT
    }
}

/// When producers stop sending: at whichever comes first.
#[derive(Clone, Copy)]
pub struct Limit {
    pub duration: Duration,
    pub bytes: u64,
}

/// What the producers of one phase share.
pub struct Production<'a> {
    pub target: &'a Target,
    pub sending: Sending,
    pub limit: Limit,
    pub started: Instant,
    /// Batches that have been sent, which also numbers them.
    pub sent: Cell<u64>,
    pub acknowledged: RefCell<Vec<Digest>>,
    pub latency: RefCell<Latency>,
    /// When the latest batches were due, by stored serial number, if they cannot hold that time.
    pub due_nanos: RefCell<Vec<u64>>,
}

impl Production<'_> {
    pub fn sent_bytes(&self) -> u64 {
        self.sent.get() * self.target.template.payload
    }

    /// The time since a batch that a consumer has read was meant to be sent.
    pub fn since_due_of_stored(&self, tag: Tag) -> Duration {
        let noted = self.due_nanos.borrow().get(tag.serial as usize).copied();
        self.since(noted.unwrap_or(tag.due_nanos))
    }

    fn since(&self, due_nanos: u64) -> Duration {
        self.started.elapsed().saturating_sub(Duration::from_nanos(due_nanos))
    }

    /// Must be called in the order of the serial numbers.
    fn note_due(&self, tag: Tag) {
        if !self.target.template.has_trailer {
            let mut times = self.due_nanos.borrow_mut();
            match times.get_mut((tag.serial % TIMESTAMP_SERIALS) as usize) {
                Some(time) => *time = tag.due_nanos,
                None => times.push(tag.due_nanos),
            }
        }
    }

    fn record_sent(&self, partition: i32, tag: Tag, offset: Option<Offset>) {
        let (tag, records) = (self.target.template.stored(tag), self.target.template.records);
        self.acknowledged.borrow_mut()[partition as usize].add(tag, offset, records);
    }
}

/// One producer's connection to one leader.
pub struct Producer<'a> {
    link: Link,
    /// Requests take these in turn.
    partitions: &'a [i32],
    /// Its place among the producers, from 0 to 1, which staggers their partitions and times.
    place: f64,
    /// That of its first batch in each partition.
    sequence: Sequence,
    in_flight: RefCell<VecDeque<Request>>,
    has_sent_all: Cell<bool>,
    changed: Signal,
}

#[derive(Clone, Copy)]
struct Request {
    due_nanos: u64,
    /// Of the first batch. The others have the serial numbers and partitions that follow.
    serial: u64,
    first_partition: usize,
    /// The batches that this connection sent before it.
    batches_before: usize,
}

impl<'a> Producer<'a> {
    pub fn new(link: Link, partitions: &'a [i32], place: f64, sequence: Sequence) -> Producer<'a> {
        let (in_flight, has_sent_all, changed) = Default::default();
        Producer { link, partitions, place, sequence, in_flight, has_sent_all, changed }
    }

    /// Sends until the limit, and waits for the last acknowledgement.
    pub async fn run(&self, production: &Production<'_>) -> Result<()> {
        let batches = production.sending.partitions_per_request.min(self.partitions.len());
        try_join(self.send(production, batches), self.receive(production, batches)).await?;
        Ok(())
    }

    async fn send(&self, production: &Production<'_>, batches: usize) -> Result<()> {
        let Production { target, sending, limit, started, .. } = production;
        let timeout_ms = target.timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let mut buffer =
            SendBuffer::new(&target.template, &target.topic, sending.acks, batches, timeout_ms);
        let requests_per_send = (SEND_BYTES / (batches * target.template.size())).max(1);
        let interval = sending.rate.map(|rate| {
            let share =
                self.partitions.len() as f64 / (target.partitions * sending.producers) as f64;
            (batches as u64 * target.template.records) as f64 / (rate * share)
        });
        let scheduled = |count: usize| {
            let seconds = interval? * (count as f64 + self.place);
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        };
        let can_send = || self.in_flight.borrow().len() < sending.in_flight;
        let has_budget = || production.sent_bytes() < limit.bytes;
        let origin = (self.place * self.partitions.len() as f64) as usize;
        let mut count = 0;
        loop {
            self.changed.until(can_send).await;
            let elapsed = started.elapsed();
            let due = |count| scheduled(count).unwrap_or(elapsed);
            if elapsed >= limit.duration || !has_budget() {
                break;
            }
            if due(count) > elapsed {
                let until = due(count).min(limit.duration);
                sleep(until.saturating_sub(now().saturating_duration_since(*started))).await;
                continue;
            }
            let last = count + requests_per_send;
            while count < last && due(count) <= elapsed && can_send() && has_budget() {
                let serial = production.sent.replace(production.sent.get() + batches as u64);
                let request = Request {
                    due_nanos: due(count).as_nanos() as u64,
                    serial,
                    batches_before: count * batches,
                    first_partition: (origin + count * batches) % self.partitions.len(),
                };
                buffer.start_request();
                for (partition, tag) in (0..batches).map(|nth| self.batch(target, request, nth)) {
                    production.note_due(tag);
                    buffer.put_batch(partition, tag);
                    if sending.acks == 0 {
                        production.record_sent(partition, tag, None);
                    }
                }
                if sending.acks != 0 {
                    self.in_flight.borrow_mut().push_back(request);
                }
                count += 1;
            }
            self.changed.notify();
            self.link.send(&mut buffer.slices()).await?;
            buffer.clear();
            if can_send() {
                yield_now().await;
            }
        }
        self.has_sent_all.set(true);
        self.changed.notify();
        Ok(())
    }

    async fn receive(&self, production: &Production<'_>, batches: usize) -> Result<()> {
        let mut input = ReceiveBuffer::default();
        let oldest = || self.in_flight.borrow().front().copied();
        loop {
            self.changed.until(|| oldest().is_some() || self.has_sent_all.get()).await;
            let Some(request) = oldest() else { return Ok(()) };
            let response = self.link.receive(&mut input).await?;
            production.latency.borrow_mut().record(production.since(request.due_nanos));

            let mut answered = 0;
            for answer in wire::produced(response)? {
                let answer = answer?;
                production.target.check_code("write to", answer.partition, answer.error)?;
                // Kafka answers for the partitions in any order.
                let len = self.partitions.len();
                let at = self.partitions.binary_search(&answer.partition).ok().context(MISMATCH)?;
                let (partition, tag) = self.batch(
                    production.target,
                    request,
                    (at + len - request.first_partition) % len,
                );
                production.record_sent(partition, tag, Some(answer.value));
                answered += 1;
            }
            ensure!(answered == batches, MISMATCH);
            self.in_flight.borrow_mut().pop_front();
            self.changed.notify();
        }
    }

    fn batch(&self, target: &Target, request: Request, nth: usize) -> (i32, Tag) {
        let partition = self.partitions[(request.first_partition + nth) % self.partitions.len()];
        // The partitions take turns, so each has had one batch in every full round.
        let rounds = (request.batches_before + nth) / self.partitions.len();
        let sequence = self.sequence.after(rounds as u64 * target.template.records);
        let serial = request.serial + nth as u64;
        (partition, Tag { due_nanos: request.due_nanos, serial, sequence })
    }
}

//! One partition's producer, consumer and audit.
//!
//! A batch has one record, whose value follows from its partition and offset. The producer is
//! idempotent, and repeats what a kill left unanswered, so nothing needs to be remembered but counts.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use crate::rig::MIB;
use crate::support::requests::{self, EARLIEST, FETCH, PRODUCE};
use crate::support::{Batch, Connection, Topic};

/// A consumer reconnects after this many fetches, so that a leak in connections would show.
const FETCHES_PER_CONNECTION: usize = 100;

static NOISE: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::iter::repeat_with(|| fastrand::u8(..)).take(4 * MIB).collect());

/// What the producers have been told since the window began.
#[derive(Default)]
pub struct Acknowledged {
    pub bytes: usize,
    pub waits: Vec<Duration>,
}

pub struct Stream {
    partition: i32,
    producer_id: i64,
    /// The offset after the last record that was acknowledged.
    acknowledged: AtomicI64,
    /// The offset after the last record that the consumer has seen.
    consumed: AtomicI64,
}

impl Stream {
    pub fn new(partition: i32, producer_id: i64) -> Stream {
        Stream { partition, producer_id, acknowledged: 0.into(), consumed: 0.into() }
    }

    /// One in eight is large enough to bypass the journal.
    fn value(&self, offset: i64) -> &'static [u8] {
        let mut random = fastrand::Rng::with_seed((offset << 8 | i64::from(self.partition)) as u64);
        let len = random.usize(if offset % 8 == 0 { MIB / 4..MIB / 2 } else { 100..MIB / 16 });
        &NOISE[random.usize(..NOISE.len() - len)..][..len]
    }

    /// Writes `rate` bytes a second, until the connection breaks.
    pub fn produce(
        &self,
        address: SocketAddr,
        topic: &Topic,
        rate: usize,
        tally: &Mutex<Acknowledged>,
        over: &AtomicBool,
    ) -> Option<()> {
        let (mut connection, mut due) = (Connection::try_open(address)?, Instant::now());
        while !over.load(SeqCst) {
            let offset = self.acknowledged.load(SeqCst);
            let value = self.value(offset);
            let batch = Batch::of([value]).sequenced(self.producer_id, 0, offset as i32);
            let request = requests::produce(topic, [(self.partition, batch.encode())]);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            due += Duration::from_secs_f64(value.len() as f64 / rate as f64);
            let sent = Instant::now();
            let response = connection.try_call(PRODUCE, &request)?;
            let answer = &response.responses[0].partition_responses[0];
            assert_eq!((answer.error_code, answer.base_offset), (0, offset), "{answer:?}");
            self.acknowledged.store(offset + 1, SeqCst);
            let mut tally = tally.lock().unwrap();
            tally.bytes += value.len();
            tally.waits.push(sent.elapsed());
        }
        Some(())
    }

    /// Checks each record as it arrives, until the connection breaks.
    pub fn follow(&self, address: SocketAddr, topic: &Topic, over: &AtomicBool) -> Option<()> {
        while !over.load(SeqCst) {
            let mut connection = Connection::try_open(address)?;
            for _ in 0..FETCHES_PER_CONNECTION {
                let mut offset = self.consumed.load(SeqCst);
                let request = requests::fetch(topic, [(self.partition, offset)]);
                let request = request.with_max_wait_ms(100).with_min_bytes(MIB as i32 / 4);
                let response = connection.try_call(FETCH, &request)?;
                self.check(&response.responses[0].partitions[0], &mut offset);
                self.consumed.store(offset, SeqCst);
            }
        }
        Some(())
    }

    /// Reads all that is in range, and returns its size. Retention may not have taken too much.
    pub fn audit(&self, connection: &mut Connection, topic: &Topic, retention: usize) -> usize {
        let promised = self.acknowledged.load(SeqCst).max(self.consumed.load(SeqCst));
        let end = connection.end_offset(topic, self.partition);
        assert!(end >= promised, "partition {} ends at {end}, not {promised}", self.partition);
        let (mut start, mut offset) = (0, 0);
        while offset < end {
            let data = connection.fetch(topic, self.partition, offset);
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                start = connection.list_offset(topic, self.partition, EARLIEST).offset;
                assert!(start > offset, "offset {offset} is in range, and cannot be read");
                offset = start;
            } else {
                assert!(self.check(&data, &mut offset), "the fetch at {offset} made no progress");
            }
        }
        // Retention counts the headers too, which are under 100 bytes a batch.
        let bytes = (start..end).map(|offset| self.value(offset).len() + 100).sum();
        assert!(start == 0 || bytes >= retention, "retention has left only {bytes} bytes");
        bytes
    }

    /// Moves `offset` past the records, and returns whether there were any.
    fn check(&self, data: &PartitionData, offset: &mut i64) -> bool {
        assert_eq!(data.error_code, 0, "at offset {offset} of partition {}", self.partition);
        let batches = requests::batches(data);
        for batch in &batches {
            assert_eq!((batch.base_offset, batch.records.len()), (*offset, 1));
            let is_right = batch.records[0].value.as_deref() == Some(self.value(*offset));
            assert!(is_right, "offset {offset} of partition {} has changed", self.partition);
            *offset += 1;
        }
        !batches.is_empty()
    }
}

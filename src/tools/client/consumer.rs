//! Reads chosen partitions of one topic.
//!
//! Offsets may have gaps, and batches may be empty: a cursor moves by what each batch spans.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::cluster::{Cluster, Topic, millis, topic_name};
use super::error::{Backoff, ClientError, Result, check};
use super::offsets::OffsetSpec;
use crate::base::record::{self, BatchError, BatchHeader, StoredRecord};
use crate::base::types::{Offset, Timestamp};

const PARTITION_BYTES: i32 = 1 << 20;
/// What `first_times` asks for at a time: it needs just one record of each partition.
const PEEK_BYTES: i32 = 16 << 10;
const PEEK_PARTITIONS: usize = 64;
const FETCH_BYTES: i32 = 16 << 20;
const LONG_POLL: Duration = Duration::from_millis(500);

/// How far one partition has been read.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub partition: i32,
    pub next: Offset,
    /// The first offset not to read, or `None` to follow the partition as it grows.
    pub end: Option<Offset>,
}

pub struct Consumer {
    topic: Topic,
    partition_bytes: i32,
    cursors: BTreeMap<i32, Cursor>,
    /// Fetched, but not yet opened. One batch is decompressed at a time, which bounds memory.
    fetched: Vec<PartitionData>,
    rounds: usize,
}

impl Consumer {
    pub fn new(topic: Topic, cursors: Vec<Cursor>) -> Consumer {
        let cursors = cursors.into_iter().map(|cursor| (cursor.partition, cursor)).collect();
        let partition_bytes = PARTITION_BYTES;
        Consumer { topic, partition_bytes, cursors, fetched: Vec::new(), rounds: 0 }
    }

    /// The offset after all that `next_batch` has given of a partition.
    pub fn position(&self, partition: i32) -> Option<Offset> {
        self.cursors.get(&partition).map(|cursor| cursor.next)
    }

    pub fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        self.cursors.values()
    }

    /// Reads these partitions instead, and drops what has been fetched.
    pub fn assign(&mut self, cursors: impl IntoIterator<Item = Cursor>) {
        self.cursors = cursors.into_iter().map(|cursor| (cursor.partition, cursor)).collect();
        self.fetched.clear();
    }

    /// The time of the first record that each cursor would read, where there is one.
    pub fn first_times(
        cluster: &mut Cluster,
        topic: Topic,
        cursors: &[Cursor],
    ) -> Result<BTreeMap<i32, Timestamp>> {
        let mut times = BTreeMap::new();
        let mut reader = Consumer::new(topic, Vec::new());
        reader.partition_bytes = PEEK_BYTES;
        for some in cursors.chunks(PEEK_PARTITIONS) {
            reader.assign(some.iter().copied());
            while !reader.is_finished() {
                reader.fetch(cluster)?;
                if reader.fetched.is_empty() {
                    break;
                }
                while let Some((partition, records)) = reader.next_batch()? {
                    if let Some(first) = records.first() {
                        times.insert(partition, first.timestamp);
                        reader.cursors.remove(&partition);
                    }
                }
            }
        }
        Ok(times)
    }

    /// Whether every partition has been read to its end.
    pub fn is_finished(&self) -> bool {
        self.cursors.values().all(Cursor::is_finished)
    }

    /// The next batch's partition and records, or `None` when all that was fetched has been taken.
    pub fn next_batch(&mut self) -> Result<Option<(i32, Vec<StoredRecord>)>> {
        while let Some(data) = self.fetched.last_mut() {
            if let Some(cursor) = self.cursors.get_mut(&data.partition_index) {
                let Cursor { partition, next: offset, .. } = *cursor;
                let bad_batch = |cause| ClientError::BadBatch { partition, offset, cause };
                if let Some(records) = cursor.take_batch(data).map_err(bad_batch)? {
                    return Ok(Some((partition, records)));
                }
            }
            self.fetched.pop();
        }
        Ok(None)
    }

    /// Fetches more, once `next_batch` has returned `None`. It may wait briefly, and still find
    /// nothing.
    pub fn fetch(&mut self, cluster: &mut Cluster) -> Result<()> {
        let mut backoff = Backoff::new(cluster.timeout());
        // Asking without a wait first keeps an idle broker from slowing the reads of a busy one.
        let mut wait = Duration::ZERO;
        while self.fetched.is_empty() && !self.is_finished() {
            match self.fetch_round(cluster, wait) {
                Ok(()) if wait.is_zero() => wait = LONG_POLL.min(cluster.timeout() / 2),
                Ok(()) => break,
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    if !self.skip_deleted(cluster)? {
                        return Err(error);
                    }
                }
                Err(error) => {
                    // A partition that is between leaders does not hold up the others' records.
                    if !error.is_retriable() || self.fetched.is_empty() {
                        backoff.after(error)?;
                    }
                    cluster.refresh(&mut self.topic);
                }
            }
        }
        self.fetched.sort_by_key(|data| std::cmp::Reverse(data.partition_index));
        Ok(())
    }

    /// Moves the cursors that retention has overtaken. Returns whether there were any.
    fn skip_deleted(&mut self, cluster: &mut Cluster) -> Result<bool> {
        let partitions: Vec<_> = self.cursors.keys().copied().collect();
        let starts = cluster.offsets(&self.topic.name, &partitions, OffsetSpec::Start)?;
        let mut any = false;
        for (cursor, start) in self.cursors.values_mut().zip(starts) {
            if let Some(start) = start.filter(|&it| it > cursor.next && !cursor.is_finished()) {
                tracing::warn!(
                    "partition {} lost its records from offset {} before they were read; going on \
                     from {start}",
                    cursor.partition,
                    cursor.next,
                );
                cursor.next = start;
                any = true;
            }
        }
        Ok(any)
    }

    /// Asks every leader at once, and returns the first failure after hearing from them all.
    fn fetch_round(&mut self, cluster: &mut Cluster, wait: Duration) -> Result<()> {
        let mut outcome = Ok(());
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for cursor in self.cursors.values().filter(|cursor| !cursor.is_finished()) {
            let wanted = FetchPartition::default()
                .with_partition(cursor.partition)
                .with_fetch_offset(cursor.next.0)
                .with_partition_max_bytes(self.partition_bytes);
            let leader = self.topic.leader(cursor.partition);
            outcome =
                outcome.and(leader.map(|node| by_leader.entry(node).or_default().push(wanted)));
        }
        let mut requests = Vec::new();
        for (node, mut partitions) in by_leader {
            // A response fills up in the order of its request, so the first place rotates.
            let turn = self.rounds % partitions.len();
            partitions.rotate_left(turn);
            let topic = FetchTopic::default()
                .with_topic(topic_name(&self.topic.name))
                .with_partitions(partitions);
            let request = FetchRequest::default()
                .with_max_wait_ms(millis(wait))
                .with_isolation_level(cluster.committed_only.into())
                .with_min_bytes(1)
                .with_max_bytes(FETCH_BYTES)
                .with_topics(vec![topic]);
            requests.push((node, cluster.send(node, &request)));
        }
        for (node, pending) in requests {
            let response = pending.and_then(|pending| cluster.receive(node, pending));
            outcome = outcome.and(response.and_then(|response| self.keep(response)));
        }
        self.rounds += usize::from(!self.fetched.is_empty());
        outcome
    }

    fn keep(&mut self, response: FetchResponse) -> Result<()> {
        let action = format_args!("read {:?}", self.topic.name);
        let mut outcome = check(response.error_code, &None, action);
        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let (code, partition) = (data.error_code, data.partition_index);
            if code == ResponseError::CorruptMessage.code()
                && let Some(cursor) = self.cursors.get(&partition)
            {
                let topic = self.topic.name.clone();
                outcome = Err(ClientError::Damaged { topic, partition, offset: cursor.next });
            } else if let Err(error) = self.topic.check(code, "read", partition) {
                outcome = outcome.and(Err(error));
            } else if data.records.as_ref().is_some_and(|records| !records.is_empty()) {
                self.fetched.push(data);
            }
        }
        outcome
    }
}

impl Cursor {
    fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }

    /// Takes the first whole batch off `data`, and moves past it.
    fn take_batch(
        &mut self,
        data: &mut PartitionData,
    ) -> Result<Option<Vec<StoredRecord>>, BatchError> {
        let Some(bytes) = data.records.as_mut().filter(|_| !self.is_finished()) else {
            return Ok(None);
        };
        let Some(batch) = record::batches(bytes.clone()).next().transpose()? else {
            return Ok(None);
        };
        *bytes = bytes.slice(batch.header.size()..);
        batch.verify()?;
        let is_hidden = is_aborted(data, &batch.header) || batch.header.is_control();
        let mut records = if is_hidden { Vec::new() } else { batch.records()? };
        records.retain(|r| r.offset >= self.next && self.end.is_none_or(|end| r.offset < end));
        // What lies past the end was not given out, so the cursor must not pass it.
        let after = batch.header.next_offset();
        self.next = self.next.max(self.end.map_or(after, |end| end.min(after)));
        Ok(Some(records))
    }
}

/// Batches must come in order: an aborted transaction is removed from the list at its marker.
fn is_aborted(data: &mut PartitionData, header: &BatchHeader) -> bool {
    let batch = header.producer().filter(|_| header.is_transactional());
    let (Some(batch), Some(aborted)) = (batch, &mut data.aborted_transactions) else {
        return false;
    };
    let place = aborted
        .iter()
        .position(|it| it.producer_id.0 == batch.id.0 && it.first_offset <= header.last_offset().0);
    place.filter(|_| header.is_control()).map(|place| aborted.remove(place));
    place.is_some()
}

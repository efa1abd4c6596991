//! Reads chosen partitions of one topic, without a group. It sees uncommitted records too.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::backoff::Backoff;
use super::cluster::{Cluster, Topic, topic_name};
use super::error::{ClientError, Refusal, Result};
use crate::record::{self, BatchError, StoredRecord};
use crate::types::Offset;

const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 16 << 20;
const LONG_POLL: Duration = Duration::from_millis(500);

/// How far one partition has been read.
pub struct Cursor {
    pub partition: i32,
    pub next: Offset,
    /// The first offset not to read, or `None` to follow the partition as it grows.
    pub end: Option<Offset>,
}

pub struct Consumer {
    cluster: Cluster,
    topic: Topic,
    cursors: BTreeMap<i32, Cursor>,
    /// Fetched, but not yet opened. One batch is decompressed at a time, which bounds memory.
    fetched: Vec<PartitionData>,
    rounds: usize,
}

impl Consumer {
    pub fn new(cluster: Cluster, topic: Topic, cursors: Vec<Cursor>) -> Consumer {
        let cursors = cursors.into_iter().map(|cursor| (cursor.partition, cursor)).collect();
        Consumer { cluster, topic, cursors, fetched: Vec::new(), rounds: 0 }
    }

    /// Whether every partition has been read to its end.
    pub fn is_finished(&self) -> bool {
        self.cursors.values().all(Cursor::is_finished)
    }

    /// The next batch's partition and records, or `None` when all that was fetched has been taken.
    pub fn next_batch(&mut self) -> Result<Option<(i32, Vec<StoredRecord>)>> {
        while let Some(data) = self.fetched.last_mut() {
            if let Some(cursor) = self.cursors.get_mut(&data.partition_index)
                && let Some(records) =
                    cursor.take_batch(data).map_err(|cause| ClientError::BadBatch {
                        partition: cursor.partition,
                        offset: cursor.next,
                        cause,
                    })?
            {
                return Ok(Some((cursor.partition, records)));
            }
            self.fetched.pop();
        }
        Ok(None)
    }

    /// Fetches more, once `next_batch` has run dry. It may wait briefly, and still find nothing.
    pub fn fetch(&mut self) -> Result<()> {
        let mut backoff = Backoff::new(self.cluster.timeout());
        // Asking without a wait first keeps an idle broker from slowing the reads of a busy one.
        let mut wait = Duration::ZERO;
        while self.fetched.is_empty() {
            match self.fetch_round(wait) {
                Ok(()) if wait.is_zero() => wait = LONG_POLL.min(self.cluster.timeout() / 2),
                Ok(()) => break,
                // A partition that is between leaders does not hold up the others' records.
                Err(error) if error.is_retriable() && !self.fetched.is_empty() => {
                    self.cluster.refresh(&mut self.topic);
                }
                Err(error) => {
                    backoff.after(error)?;
                    self.cluster.refresh(&mut self.topic);
                }
            }
        }
        self.fetched.sort_by_key(|data| std::cmp::Reverse(data.partition_index));
        Ok(())
    }

    /// Asks every leader at once, and returns the first failure after hearing from them all.
    fn fetch_round(&mut self, wait: Duration) -> Result<()> {
        let mut outcome = Ok(());
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for cursor in self.cursors.values().filter(|cursor| !cursor.is_finished()) {
            let wanted = FetchPartition::default()
                .with_partition(cursor.partition)
                .with_fetch_offset(cursor.next.0)
                .with_partition_max_bytes(PARTITION_BYTES);
            let leader = self.topic.leader(cursor.partition);
            outcome =
                outcome.and(leader.map(|node| by_leader.entry(node).or_default().push(wanted)));
        }
        let mut tickets = Vec::new();
        for (node, mut partitions) in by_leader {
            // A response fills up in the order of its request, so each partition takes a turn first.
            let turn = self.rounds % partitions.len();
            partitions.rotate_left(turn);
            let topic = FetchTopic::default()
                .with_topic(topic_name(&self.topic.name))
                .with_partitions(partitions);
            let request = FetchRequest::default()
                .with_max_wait_ms(wait.as_millis() as i32)
                .with_min_bytes(1)
                .with_max_bytes(FETCH_BYTES)
                .with_topics(vec![topic]);
            tickets.push((node, self.cluster.send(node, &request)));
        }
        for (node, ticket) in tickets {
            let response = ticket.and_then(|ticket| self.cluster.receive(node, ticket));
            outcome = outcome.and(response.and_then(|response| self.keep(response)));
        }
        self.rounds += usize::from(!self.fetched.is_empty());
        outcome
    }

    fn keep(&mut self, response: FetchResponse) -> Result<()> {
        let mut outcome = Refusal::check(response.error_code, None)
            .map_err(|refusal| refusal.of(format!("read {:?}", self.topic.name)));
        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            if let Err(refusal) = Refusal::check(data.error_code, None) {
                outcome =
                    outcome.and(Err(refusal.of(self.topic.action("read", data.partition_index))));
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
    ) -> std::result::Result<Option<Vec<StoredRecord>>, BatchError> {
        let Some(bytes) = data.records.as_mut().filter(|_| !self.is_finished()) else {
            return Ok(None);
        };
        let Some(batch) = record::batches(bytes.clone()).next().transpose()? else {
            return Ok(None);
        };
        *bytes = bytes.slice(batch.header.size()..);
        batch.verify()?;
        let mut records = if batch.header.is_control() { Vec::new() } else { batch.records()? };
        records.retain(|r| r.offset >= self.next && self.end.is_none_or(|end| r.offset < end));
        self.next = self.next.max(batch.header.next_offset());
        Ok(Some(records))
    }
}

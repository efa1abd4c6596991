//! A pipelined, idempotent producer for one topic, with `acks=all`.
//!
//! Each record is stored once and in its partition's order, or an error is returned. After any
//! failure the producer collects the answers that are still due, looks the leaders up again and
//! resends what was not acknowledged. It makes progress only inside its methods.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::cluster::{Cluster, Topic, millis, topic_name};
use super::connection::Pending;
use super::error::{Backoff, ClientError, Rejection, Result, check};
use super::send_queue::{BatchOptions, SendQueue};
use crate::base::record::{Compression, Record};
use crate::base::types::{ProducerId, Timestamp, partition_for_key};

const BATCH_BYTES: usize = 512 << 10;
/// Bounds the records that wait for a batch, over all partitions.
const MAX_OPEN_BYTES: usize = 4 << 20;
const MAX_REQUESTS_IN_FLIGHT: usize = 16;
const ALL_REPLICAS: i16 = -1;
/// Records without a key stay on one partition for this many bytes, which keeps batches large.
const STICKY_BYTES: usize = 512 << 10;

/// After an error it must not be used again, except to ask what was acknowledged.
pub struct Producer {
    options: BatchOptions,
    cluster: Cluster,
    topic: Topic,
    partitioner: Partitioner,
    /// By partition.
    queues: Vec<SendQueue>,
    open_bytes: usize,
    /// Shrinks when the topic refuses a batch for its size.
    batch_bytes: usize,
    in_flight: VecDeque<InFlight>,
    /// The worst failure since the queues were last rewound.
    failure: Option<ClientError>,
    acknowledged: u64,
}

struct InFlight {
    node: i32,
    pending: Pending<ProduceRequest>,
    partitions: Vec<i32>,
}

#[derive(PartialEq)]
enum Until {
    Sent,
    Acknowledged,
}

impl Producer {
    /// Gets a producer id, and has the broker create the topic if it does that on demand.
    pub fn new(mut cluster: Cluster, topic: &str, compression: Compression) -> Result<Producer> {
        let topic = cluster.await_topic(topic, true)?;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let options = cluster.retry(|cluster| {
            let response = cluster.call_any(&request)?;
            check(response.error_code, &None, "get a producer id")?;
            let (id, epoch) = (ProducerId(response.producer_id.0), response.producer_epoch);
            Ok(BatchOptions { id, epoch, compression })
        })?;
        Ok(Producer {
            options,
            queues: topic.indexes().map(|_| SendQueue::default()).collect(),
            cluster,
            topic,
            partitioner: Partitioner { sticky: fastrand::u16(..).into(), bytes_on_sticky: 0 },
            open_bytes: 0,
            batch_bytes: BATCH_BYTES,
            in_flight: VecDeque::new(),
            failure: None,
            acknowledged: 0,
        })
    }

    pub fn id(&self) -> ProducerId {
        self.options.id
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// How many records the brokers have confirmed.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Queues a record for `partition`, or else for the one that its key picks. Waits only when the
    /// pipeline is full. If a broker refuses the record, the error carries `label`.
    pub fn send(&mut self, record: Record, partition: Option<i32>, label: u64) -> Result<()> {
        let bytes = estimated_size(&record);
        let index = match partition {
            Some(index) => self.topic.partition(index).map(|_| index)?,
            None => self.partitioner.choose(&self.topic, record.key.as_deref(), bytes),
        } as usize;
        if self.queues[index].open_bytes() + bytes > self.batch_bytes
            || self.open_bytes + bytes > MAX_OPEN_BYTES
        {
            self.drive(Until::Sent)?;
        }
        self.queues[index].push(record, label, bytes);
        self.open_bytes += bytes;
        Ok(())
    }

    /// Waits until every record is acknowledged.
    pub fn flush(&mut self) -> Result<()> {
        self.drive(Until::Acknowledged)
    }

    fn drive(&mut self, until: Until) -> Result<()> {
        let now = Timestamp::now();
        self.queues.iter_mut().try_for_each(|queue| queue.seal(self.options, now))?;
        self.open_bytes = 0;

        let mut backoff = Backoff::new(self.cluster.timeout());
        loop {
            let acknowledged = self.acknowledged;
            if self.queues.iter().any(SendQueue::is_stalled) {
                self.recover(&mut backoff)?;
            } else if self.in_flight.len() >= MAX_REQUESTS_IN_FLIGHT || !self.send_round() {
                let awaited = until == Until::Acknowledged && !self.in_flight.is_empty();
                if !awaited && !self.queues.iter().any(SendQueue::has_unsent) {
                    return Ok(());
                }
                self.receive_oldest();
            }
            if self.acknowledged > acknowledged {
                backoff = Backoff::new(self.cluster.timeout());
            }
        }
    }

    /// Sends each leader the next batch of its partitions. Returns whether there was any.
    fn send_round(&mut self) -> bool {
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        let mut any = false;
        for index in 0..self.queues.len() as i32 {
            let Some(batch) = self.queues[index as usize].take_next() else { continue };
            let data = PartitionProduceData::default().with_index(index).with_records(Some(batch));
            match self.topic.leader(index) {
                Ok(leader) => by_leader.entry(leader).or_default().push(data),
                Err(error) => self.fail(&[index], error),
            }
            any = true;
        }
        for (node, batches) in by_leader {
            let partitions: Vec<_> = batches.iter().map(|data| data.index).collect();
            let data = TopicProduceData::default()
                .with_name(topic_name(&self.topic.name))
                .with_partition_data(batches);
            let request = ProduceRequest::default()
                .with_acks(ALL_REPLICAS)
                .with_timeout_ms(millis(self.cluster.timeout()))
                .with_topic_data(vec![data]);
            match self.cluster.send(node, &request) {
                Ok(pending) => self.in_flight.push_back(InFlight { node, pending, partitions }),
                Err(error) => self.fail(&partitions, error),
            }
        }
        any
    }

    fn receive_oldest(&mut self) {
        let Some(InFlight { node, pending, partitions }) = self.in_flight.pop_front() else {
            return;
        };
        let response = match self.cluster.receive(node, pending) {
            Ok(response) => response,
            Err(error) => return self.fail(&partitions, error),
        };
        let mut outcomes: BTreeMap<_, _> = (response.responses.iter())
            .flat_map(|topic| &topic.partition_responses)
            .map(|p| (p.index, Rejection::check(p.error_code, p.error_message.as_ref())))
            .collect();
        for index in partitions {
            let unanswered = Err(ResponseError::UnknownServerError.into());
            let outcome = outcomes.remove(&index).unwrap_or(unanswered);
            if let Err(error) = self.on_response(index, outcome) {
                self.fail(&[index], error);
            }
        }
    }

    /// Applies the broker's answer for a partition's oldest batch.
    fn on_response(&mut self, index: i32, outcome: Result<(), Rejection>) -> Result<()> {
        use ResponseError::*;
        let queue = &mut self.queues[index as usize];
        if queue.is_stalled() {
            return Ok(());
        }
        let Some(refusal) = outcome.err().filter(|r| r.code != DuplicateSequenceNumber) else {
            self.acknowledged += queue.acknowledge() as u64;
            return Ok(());
        };
        let too_large = matches!(refusal.code, MessageTooLarge | RecordListTooLarge);
        if !too_large && !matches!(refusal.code, InvalidRecord | InvalidTimestamp) {
            return Err(refusal.of(self.topic.action("write to", index)));
        }
        // Halving either makes the batch fit, or narrows the fault down to one record.
        if let Some(label) = queue.lone_label() {
            return Err(ClientError::BadRecord { label, refusal });
        }
        queue.stall();
        let refused_bytes = queue.split_oldest(self.options)?;
        if too_large {
            self.batch_bytes = self.batch_bytes.min(refused_bytes / 2);
        }
        Ok(())
    }

    fn fail(&mut self, partitions: &[i32], error: ClientError) {
        partitions.iter().for_each(|&index| self.queues[index as usize].stall());
        if self.failure.as_ref().is_none_or(|first| first.is_retriable() && !error.is_retriable()) {
            self.failure = Some(error);
        }
    }

    fn recover(&mut self, backoff: &mut Backoff) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.receive_oldest();
        }
        self.queues.iter_mut().for_each(SendQueue::rewind);
        if let Some(error) = self.failure.take() {
            backoff.after(error)?;
            self.cluster.refresh(&mut self.topic);
        }
        Ok(())
    }
}

/// A little more than the record takes in a batch, before compression.
fn estimated_size(record: &Record) -> usize {
    let length = |bytes: &Option<bytes::Bytes>| bytes.as_ref().map_or(0, |bytes| bytes.len());
    let headers = record.headers.iter().map(|header| 4 + header.name.len() + length(&header.value));
    16 + length(&record.key) + length(&record.value) + headers.sum::<usize>()
}

/// Chooses a record's partition as Kafka's Java client does, so that both agree on every key.
struct Partitioner {
    sticky: usize,
    bytes_on_sticky: usize,
}

impl Partitioner {
    fn choose(&mut self, topic: &Topic, key: Option<&[u8]>, record_bytes: usize) -> i32 {
        let count = topic.partitions.len();
        if let Some(key) = key {
            return partition_for_key(key, count as u32) as i32;
        }
        if self.bytes_on_sticky >= STICKY_BYTES {
            (self.sticky, self.bytes_on_sticky) = (self.sticky + 1, 0);
        }
        self.bytes_on_sticky += record_bytes;
        let mut candidates = (self.sticky..self.sticky + count).map(|index| index % count);
        let led = candidates.find(|&index| topic.partitions[index].leader.is_some());
        led.unwrap_or(self.sticky % count) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::client::Partition;

    #[test]
    fn records_without_a_key_fill_one_partition_at_a_time_and_avoid_leaderless_ones() {
        let partition = |leader| Partition { leader, replicas: Vec::new(), in_sync: Vec::new() };
        let partitions = [Some(1), Some(1), None].map(partition).into();
        let topic = Topic { name: "t".into(), id: None, internal: false, partitions };
        let mut partitioner = Partitioner { sticky: 0, bytes_on_sticky: 0 };

        let chosen = [(); 6].map(|()| partitioner.choose(&topic, None, STICKY_BYTES / 2));

        assert_eq!(chosen, [0, 0, 1, 1, 0, 0]);
    }
}

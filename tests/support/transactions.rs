//! A transactional producer and a reader of committed records, in raw requests.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::requests::{self, FETCH, text};
use super::{Batch, Connection, Record, StoredBatch, Topic, wait_for};

const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

/// Of the protocol, as KIP-890 has them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    First,
    Second,
}

pub const GENERATIONS: [Generation; 2] = [Generation::First, Generation::Second];

#[derive(Clone)]
pub struct Transactor {
    pub id: TransactionalId,
    pub producer: ProducerId,
    pub epoch: i16,
    generation: Generation,
    sequences: BTreeMap<(String, i32), i32>,
}

/// Repeats a request for as long as a client would.
#[track_caller]
fn with_retries<T>(mut attempt: impl FnMut() -> (i16, T)) -> Result<T, ResponseError> {
    let passing = [
        ConcurrentTransactions,
        CoordinatorLoadInProgress,
        CoordinatorNotAvailable,
        NotCoordinator,
        NotEnoughReplicas,
    ];
    wait_for("the coordinator", || match attempt() {
        (0, value) => Some(Ok(value)),
        (code, _) => code.err().filter(|error| !passing.contains(error)).map(Err),
    })
}

impl Transactor {
    pub fn new(client: &mut Connection, generation: Generation) -> Transactor {
        Transactor::named(
            client,
            &format!("../\u{fc} {}", Topic::unused().name),
            generation,
            60_000,
        )
    }

    pub fn named(
        client: &mut Connection,
        id: &str,
        generation: Generation,
        timeout_ms: i32,
    ) -> Transactor {
        let find = FindCoordinatorRequest::default().with_key(text(id)).with_key_type(1);
        with_retries(|| (client.call(3, &find).error_code, ())).unwrap();
        let (id, sequences) = (TransactionalId(text(id)), BTreeMap::new());
        let init = InitProducerIdRequest::default().with_transactional_id(Some(id.clone()));
        let init = init.with_transaction_timeout_ms(timeout_ms);
        let given = with_retries(|| {
            let response = client.call(4, &init);
            (response.error_code, (response.producer_id, response.producer_epoch))
        });
        let (producer, epoch) = given.unwrap();
        Transactor { id, producer, epoch, generation, sequences }
    }

    pub fn add(
        &self,
        client: &mut Connection,
        topic: &Topic,
        partition: i32,
    ) -> Result<(), ResponseError> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic.wire_name())
            .with_partitions(vec![partition]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        with_retries(|| {
            let topic = client.call(3, &request).results_by_topic_v3_and_below.remove(0);
            (topic.results_by_partition[0].partition_error_code, ())
        })
    }

    /// Adds the partition to the transaction, and writes a record to it.
    pub fn write(
        &mut self,
        client: &mut Connection,
        topic: &Topic,
        partition: i32,
        record: Record,
    ) -> Result<i64, ResponseError> {
        if self.generation == Generation::First {
            self.add(client, topic, partition)?;
        }
        self.produce(client, topic, partition, record)
    }

    pub fn produce(
        &mut self,
        client: &mut Connection,
        topic: &Topic,
        partition: i32,
        record: Record,
    ) -> Result<i64, ResponseError> {
        let sequence = self.sequences.entry((topic.name.clone(), partition)).or_default();
        let batch = Batch { attributes: TRANSACTIONAL, ..Batch::new(&[record]) };
        let batch = batch.sequenced(self.producer.0, self.epoch, *sequence);
        let request = requests::produce(topic, [(partition, batch.encode())])
            .with_transactional_id(Some(self.id.clone()));
        let version = if self.generation == Generation::First { 9 } else { 12 };
        let written = with_retries(|| {
            let answer =
                client.call(version, &request).responses.remove(0).partition_responses.remove(0);
            (answer.error_code, answer.base_offset)
        });
        written.inspect(|_| *sequence += 1)
    }

    pub fn commit_offset(
        &self,
        client: &mut Connection,
        group: &GroupId,
        topic: &Topic,
        offset: i64,
    ) -> Result<(), ResponseError> {
        if self.generation == Generation::First {
            let add = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.id.clone())
                .with_producer_id(self.producer)
                .with_producer_epoch(self.epoch)
                .with_group_id(group.clone());
            with_retries(|| (client.call(3, &add).error_code, ()))?;
        }
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.wire_name())
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
            .with_topics(vec![topic]);
        let version = if self.generation == Generation::First { 3 } else { 5 };
        with_retries(|| (client.call(version, &request).topics[0].partitions[0].error_code, ()))
    }

    pub fn end(&mut self, client: &mut Connection, commits: bool) -> Result<(), ResponseError> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_committed(commits);
        let version = if self.generation == Generation::First { 3 } else { 5 };
        let ended = with_retries(|| {
            let response = client.call(version, &request);
            (response.error_code, response)
        })?;
        if self.generation == Generation::Second {
            (self.producer, self.epoch) = (ended.producer_id, ended.producer_epoch);
            self.sequences.clear();
        }
        Ok(())
    }

    /// A whole transaction of one record, on partition 0.
    #[track_caller]
    pub fn run(&mut self, client: &mut Connection, topic: &Topic, record: Record, commits: bool) {
        self.write(client, topic, 0, record).unwrap();
        self.end(client, commits).unwrap();
    }
}

impl Connection {
    pub fn fetch_committed(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        let request = requests::fetch(topic, [(partition, offset)]).with_isolation_level(1);
        self.call(FETCH, &request).responses.remove(0).partitions.remove(0)
    }

    /// The values that a consumer of committed records gets from `from` on, by Kafka's own method.
    #[track_caller]
    pub fn read_committed(&mut self, topic: &Topic, partition: i32, mut from: i64) -> Vec<String> {
        let mut values = Vec::new();
        loop {
            let fetched = self.fetch_committed(topic, partition, from);
            assert_eq!(fetched.error_code.err(), None);
            if from >= fetched.last_stable_offset {
                return values;
            }
            let (mut told, mut aborting) = (fetched.aborted_transactions.unwrap(), BTreeSet::new());
            for batch in StoredBatch::decode_compacted(fetched.records.unwrap()) {
                let asked = std::mem::replace(&mut from, batch.next_offset());
                aborting.extend(
                    told.extract_if(.., |it| it.first_offset < from).map(|it| it.producer_id.0),
                );
                if batch.attributes & CONTROL != 0 {
                    if batch.records[0].key.as_deref() == Some(&[0; 4]) {
                        aborting.remove(&batch.producer_id);
                    }
                } else if batch.attributes & TRANSACTIONAL == 0
                    || !aborting.contains(&batch.producer_id)
                {
                    let skipped = batch.offsets.partition_point(|offset| *offset < asked);
                    values.extend(batch.records[skipped..].iter().map(Record::text));
                }
            }
        }
    }

    /// As `read_committed`, once no transaction is open.
    #[track_caller]
    pub fn read_settled(&mut self, topic: &Topic, partition: i32, from: i64) -> Vec<String> {
        super::wait_until("the markers", || {
            let fetched = self.fetch_committed(topic, partition, from);
            fetched.error_code == 0 && fetched.last_stable_offset == fetched.high_watermark
        });
        self.read_committed(topic, partition, from)
    }

    /// The group's offset of partition 0, unless a transaction may yet change it.
    pub fn stable_offset(&mut self, group: &GroupId, topic: &Topic) -> Result<i64, ResponseError> {
        let topic =
            offset_fetch_request::OffsetFetchRequestTopic::default().with_name(topic.wire_name());
        let request =
            OffsetFetchRequest::default().with_group_id(group.clone()).with_require_stable(true);
        let request = request.with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
        with_retries(|| {
            let response = self.call(7, &request);
            let found = response.topics.first().map(|topic| &topic.partitions[0]);
            found.map_or((response.error_code, -1), |it| (it.error_code, it.committed_offset))
        })
    }
}

//! Ordinary requests, to send as they are or to adjust, and shorthands that send them.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::{ResponseError, error::ParseResponseErrorCode};
use uuid::Uuid;

use super::{Batch, Connection, Record, StoredBatch, wait_for, wait_until};

/// The versions that the shorthands use. They address topics by name.
pub const PRODUCE: i16 = 9;
pub const FETCH: i16 = 12;
pub const LIST_OFFSETS: i16 = 7;
pub const METADATA: i16 = 12;
pub const CREATE_TOPICS: i16 = 7;
pub const INIT_PRODUCER_ID: i16 = 4;

/// Timestamps with a special meaning in ListOffsets.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    /// A name and an id that no topic has.
    pub fn unused() -> Self {
        Self { name: format!("topic-{}", Uuid::new_v4().simple()), id: Uuid::new_v4() }
    }

    pub fn wire_name(&self) -> TopicName {
        TopicName(text(&self.name))
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let configs = settings.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name).into())
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect())
}

pub fn create_topics(topics: impl Into<Vec<CreatableTopic>>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.into())
}

/// Asks about these topics, without creating them. Needs version 4 or later.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topics =
        names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name).into())));
    MetadataRequest::default()
        .with_topics(Some(topics.collect()))
        .with_allow_auto_topic_creation(false)
}

/// Writes encoded batches to partitions, with `acks=all`.
pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(Some(records.into()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic.wire_name())
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// Has the broker send the empty batches too, as it does to a debugging replica.
pub fn as_stored(request: FetchRequest) -> FetchRequest {
    request.with_replica_id((-2).into())
}

/// Reads from `(partition, offset)` positions, without waiting and without a session.
pub fn fetch(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = positions.into_iter().map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(topic.wire_name())
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_max_bytes(50 << 20).with_topics(vec![topic])
}

pub fn list_offsets(
    topic: &Topic,
    queries: impl IntoIterator<Item = (i32, i64)>,
) -> ListOffsetsRequest {
    let partitions = queries.into_iter().map(|(partition, timestamp)| {
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp)
    });
    let topic = ListOffsetsTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(partitions.collect());
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

pub fn init_producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(60_000)
}

/// The whole batches in one partition's part of a fetch.
pub fn batches(partition: &PartitionData) -> Vec<StoredBatch> {
    StoredBatch::decode_all(partition.records.clone().expect("records are never null"))
}

/// The values in one partition's part of a fetch.
pub fn values(partition: &PartitionData) -> Vec<String> {
    batches(partition).iter().flat_map(|batch| &batch.records).map(Record::text).collect()
}

impl Connection {
    /// Creates a topic with a name of its own.
    #[track_caller]
    pub fn create_topic(&mut self, partitions: i32) -> Topic {
        self.create_topic_with(partitions, &[])
    }

    #[track_caller]
    pub fn create_topic_with(&mut self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let name = Topic::unused().name;
        let request = create_topics([new_topic(&name, partitions, settings)]);
        let created = self.call(CREATE_TOPICS, &request).topics.remove(0);
        assert_eq!(created.error_code.err(), None, "{:?}", created.error_message);

        // Kafka answers before its partitions have leaders.
        let topic = Topic { name, id: created.topic_id };
        let ends = list_offsets(&topic, (0..partitions).map(|partition| (partition, LATEST)));
        wait_until("the partitions to have leaders", || {
            let response = self.call(LIST_OFFSETS, &ends);
            response.topics[0].partitions.iter().all(|partition| partition.error_code == 0)
        });
        topic
    }

    #[track_caller]
    pub fn describe(&mut self, name: &str) -> MetadataResponseTopic {
        self.call(METADATA, &metadata(&[name])).topics.remove(0)
    }

    /// Describes a topic once it exists.
    #[track_caller]
    pub fn wait_for_topic(&mut self, name: &str) -> MetadataResponseTopic {
        wait_for("the topic", || Some(self.describe(name)).filter(|topic| topic.error_code == 0))
    }

    #[track_caller]
    pub fn new_producer_id(&mut self) -> i64 {
        // Kafka has none to give until it has fetched a block of them.
        wait_for("a producer id", || {
            let response = self.call(INIT_PRODUCER_ID, &init_producer_id());
            if response.error_code.err() == Some(ResponseError::CoordinatorLoadInProgress) {
                return None;
            }
            assert_eq!((response.error_code.err(), response.producer_epoch), (None, 0));
            Some(response.producer_id.0)
        })
    }

    #[track_caller]
    pub fn produce_bytes(
        &mut self,
        topic: &Topic,
        partition: i32,
        bytes: Vec<u8>,
    ) -> PartitionProduceResponse {
        let mut response = self.call(PRODUCE, &produce(topic, [(partition, bytes)]));
        response.responses.remove(0).partition_responses.remove(0)
    }

    /// The batch's base offset, or why it was refused.
    #[track_caller]
    pub fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: &Batch,
    ) -> Result<i64, ResponseError> {
        let response = self.produce_bytes(topic, partition, batch.encode());
        response.error_code.err().map_or(Ok(response.base_offset), Err)
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        let mut response = self.call(FETCH, &fetch(topic, [(partition, offset)]));
        response.responses.remove(0).partitions.remove(0)
    }

    /// Every record of a partition. The offsets must start at 0 and have no gaps.
    #[track_caller]
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        let mut records = Vec::new();
        loop {
            let offset = records.len() as i64;
            let fetched = self.fetch(topic, partition, offset);
            assert_eq!(fetched.error_code.err(), None, "at offset {offset}");
            for batch in batches(&fetched) {
                assert_eq!(batch.base_offset, records.len() as i64);
                records.extend(batch.records);
            }
            if records.len() as i64 >= fetched.high_watermark {
                return records;
            }
            assert!(records.len() as i64 > offset, "the fetch at {offset} made no progress");
        }
    }

    /// Every value of a partition, as text.
    #[track_caller]
    pub fn read_values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        self.read_all(topic, partition).iter().map(Record::text).collect()
    }

    #[track_caller]
    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        let mut response = self.call(LIST_OFFSETS, &list_offsets(topic, [(partition, timestamp)]));
        response.topics.remove(0).partitions.remove(0)
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let response = self.list_offset(topic, partition, LATEST);
        assert_eq!(response.error_code.err(), None);
        response.offset
    }
}

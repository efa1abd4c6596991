//! Produce, read and written as flat lists of partitions, without copying the records.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::writer::Writer;
use super::{Api, Leader, MAX_ELEMENTS, ProtocolError, Request, RequestHeader, TopicRef};
use crate::base::record::Fault;
use crate::base::types::{Offset, Timestamp, TopicId};

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_VERSION_WITH_LEADERS: i16 = 10;
const LEADER_TAG: u8 = 0;

/// A Produce request. Its strings and records are slices of its frame.
#[derive(Debug, PartialEq, Eq)]
pub struct ProduceRequest {
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// In the request's order.
    pub partitions: Vec<ProducePartition>,
}

/// What a producer sent for one partition.
#[derive(Debug, PartialEq, Eq)]
pub struct ProducePartition {
    pub topic: TopicRef,
    pub index: i32,
    pub records: Option<Bytes>,
}

impl ProduceRequest {
    /// Reads the body of a Produce request. The records are not looked into.
    pub fn parse(request: &Request) -> Result<ProduceRequest, ProtocolError> {
        debug_assert_eq!(request.header.api, Api::Produce);
        let share = |bytes| request.frame.slice_ref(bytes);
        let text = |bytes| {
            StrBytes::from_utf8(share(bytes))
                .map_err(|_| ProtocolError::malformed("a string is not UTF-8"))
        };
        let mut reader = request.body_reader();

        let transactional_id = reader.string()?.map(text).transpose()?;
        let (acks, timeout_ms) = (reader.i16()?, reader.i32()?);
        let mut partitions = Vec::new();
        for _ in 0..within_bound(reader.array_len()?, 0)? {
            let topic = if request.header.version >= TopicRef::FIRST_VERSION_WITH_IDS {
                TopicRef::Id(TopicId(Uuid::from_bytes(reader.fixed()?)))
            } else {
                let name = reader.string()?;
                TopicRef::Name(text(
                    name.ok_or_else(|| ProtocolError::malformed("a name is null"))?,
                )?)
            };
            let count = within_bound(reader.array_len()?, partitions.len())?;
            partitions.reserve(count);
            for topic in std::iter::repeat_n(topic, count) {
                let (index, records) = (reader.i32()?, reader.bytes()?.map(share));
                partitions.push(ProducePartition { topic, index, records });
                reader.skip_tagged_fields()?;
            }
            reader.skip_tagged_fields()?;
        }
        reader.skip_tagged_fields()?;
        Ok(ProduceRequest { transactional_id, acks, timeout_ms, partitions })
    }
}

fn within_bound(count: usize, earlier: usize) -> Result<usize, ProtocolError> {
    if earlier + count > MAX_ELEMENTS {
        let cause = format!("it has more than {MAX_ELEMENTS} topics or partitions");
        return Err(ProtocolError::Malformed(cause));
    }
    Ok(count)
}

/// What became of one partition's batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducedPartition {
    /// As the request had it.
    pub topic: TopicRef,
    pub index: i32,
    pub error: Option<ResponseError>,
    /// Sent from version 8.
    pub error_message: Option<String>,
    /// The records for which the batch was refused, by their place in it. Sent from version 8.
    pub bad_records: Box<[(i32, Fault)]>,
    /// Where to send the batch instead.
    pub leader: Option<Box<Leader>>,
    pub base_offset: Offset,
    /// The broker's time, if it replaced the producer's.
    pub log_append_time: Option<Timestamp>,
    pub log_start_offset: Offset,
}

impl ProducedPartition {
    fn leader_in(&self, version: i16) -> Option<&Leader> {
        self.leader.as_deref().filter(|_| version >= FIRST_VERSION_WITH_LEADERS)
    }

    /// A batch that took no offset.
    pub fn refused(
        topic: TopicRef,
        index: i32,
        error: ResponseError,
        message: Option<String>,
    ) -> ProducedPartition {
        ProducedPartition {
            topic,
            index,
            error: Some(error),
            error_message: message,
            bad_records: Box::default(),
            leader: None,
            base_offset: Offset(-1),
            log_append_time: None,
            log_start_offset: Offset(-1),
        }
    }
}

/// The whole frame that answers a Produce request.
pub fn encode_produce_response(
    request: &RequestHeader,
    partitions: &[ProducedPartition],
) -> Result<Bytes, ProtocolError> {
    /// A partition's fields, and a short name for its topic.
    const USUAL_PARTITION_BYTES: usize = 80;

    let mut writer = Writer::new(request, 16 + partitions.len() * USUAL_PARTITION_BYTES);
    writer.topics(
        partitions,
        |partition| &partition.topic,
        |writer, partition| write_partition(writer, partition, request.version),
    )?;
    writer.i32(request.throttle_ms);
    writer.endpoints(partitions.iter().filter_map(|it| it.leader_in(request.version)))?;
    writer.finish(0).map(Bytes::from)
}

fn write_partition(
    writer: &mut Writer,
    partition: &ProducedPartition,
    version: i16,
) -> Result<(), ProtocolError> {
    writer.i32(partition.index);
    writer.error_code(match partition.error {
        Some(ResponseError::KafkaStorageError) if version < FIRST_VERSION_WITH_STORAGE_ERROR => {
            Some(ResponseError::NotLeaderOrFollower)
        }
        error => error,
    });
    writer.i64(partition.base_offset.0);
    writer.i64(partition.log_append_time.unwrap_or(Timestamp::NONE).0);
    if version >= 5 {
        writer.i64(partition.log_start_offset.0);
    }
    if version >= 8 {
        writer.len(Some(partition.bad_records.len()));
        for (index, fault) in &partition.bad_records {
            writer.i32(*index);
            writer.string(Some(fault.describe()))?;
            writer.no_tagged_fields();
        }
        writer.string(partition.error_message.as_deref())?;
    }
    writer.leader(LEADER_TAG, partition.leader_in(version))
}

//! Writes a Fetch response as slices for a vectored send, so that records are not copied.

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::writer::Writer;
use super::{Leader, ProtocolError, RequestHeader, TopicRef};
use crate::base::types::{NodeId, Offset, ProducerId};

/// Below this, copying a slice is cheaper than sending it by itself.
const MIN_SHARED_BYTES: usize = 512;
const FIRST_VERSION_WITH_LEADERS: i16 = 16;
const LEADER_TAG: u8 = 1;

/// The answer to a Fetch request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FetchResponse {
    /// An error of the fetch session. Like `session_id`, it is sent from version 7.
    pub error: Option<ResponseError>,
    pub session_id: i32,
    /// Only a `read_committed` consumer gets a list of aborted transactions, even an empty one.
    pub read_committed: bool,
    pub partitions: Vec<FetchedPartition>,
}

/// What was read from one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchedPartition {
    /// As the request had it.
    pub topic: TopicRef,
    pub index: i32,
    pub error: Option<ResponseError>,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    /// The producer and the first offset of each aborted transaction among the records.
    pub aborted: Vec<(ProducerId, Offset)>,
    /// The replica that the consumer is to read from instead.
    pub preferred_replica: Option<NodeId>,
    /// Where to fetch instead, after an error.
    pub leader: Option<Box<Leader>>,
    /// Batches, in slices that may begin and end anywhere within them.
    pub records: Vec<Bytes>,
}

impl FetchedPartition {
    fn leader_in(&self, version: i16) -> Option<&Leader> {
        self.leader.as_deref().filter(|_| version >= FIRST_VERSION_WITH_LEADERS)
    }

    /// A client fails on a code that its version lacks, so it gets one that makes it retry.
    fn error_in(&self, version: i16) -> Option<ResponseError> {
        let first_version = match self.error? {
            ResponseError::KafkaStorageError => 6,
            ResponseError::FencedLeaderEpoch | ResponseError::UnknownLeaderEpoch => 9,
            ResponseError::OffsetNotAvailable => 11,
            _ => 0,
        };
        if version < first_version { Some(ResponseError::NotLeaderOrFollower) } else { self.error }
    }

    /// A partition that could not be read.
    pub fn failed(topic: TopicRef, index: i32, error: ResponseError) -> FetchedPartition {
        FetchedPartition {
            topic,
            index,
            error: Some(error),
            high_watermark: Offset(-1),
            last_stable_offset: Offset(-1),
            log_start_offset: Offset(-1),
            aborted: Vec::new(),
            preferred_replica: None,
            leader: None,
            records: Vec::new(),
        }
    }
}

impl FetchResponse {
    /// The whole frame, as slices to send in order. None is empty, and there may be more than one
    /// system call takes.
    pub fn encode(&self, request: &RequestHeader) -> Result<Vec<Bytes>, ProtocolError> {
        /// A partition's fields, and a short name for its topic.
        const USUAL_PARTITION_BYTES: usize = 80;

        let slices = self.partitions.iter().flat_map(|partition| &partition.records);
        let copied: usize = slices.map(Bytes::len).filter(|&len| len < MIN_SHARED_BYTES).sum();
        let fields = 16 + self.partitions.len() * USUAL_PARTITION_BYTES;
        let mut writer = Writer::new(request, fields + copied);
        let mut shared = Vec::new();

        writer.i32(request.throttle_ms);
        if request.version >= 7 {
            writer.error_code(self.error);
            writer.i32(self.session_id);
        }
        writer.topics(
            &self.partitions,
            |partition| &partition.topic,
            |writer, partition| {
                self.write_fields(writer, partition, request.version);
                write_records(writer, &partition.records, &mut shared);
                writer.leader(LEADER_TAG, partition.leader_in(request.version))
            },
        )?;
        writer.endpoints(self.partitions.iter().filter_map(|it| it.leader_in(request.version)))?;

        let written = writer.finish(shared.iter().map(|(_, slice)| slice.len()).sum())?;
        Ok(interleave(written.into(), shared))
    }

    fn write_fields(&self, writer: &mut Writer, partition: &FetchedPartition, version: i16) {
        writer.i32(partition.index);
        writer.error_code(partition.error_in(version));
        writer.i64(partition.high_watermark.0);
        writer.i64(partition.last_stable_offset.0);
        if version >= 5 {
            writer.i64(partition.log_start_offset.0);
        }
        writer.len(self.read_committed.then_some(partition.aborted.len()));
        for (producer, first) in partition.aborted.iter().filter(|_| self.read_committed) {
            writer.i64(producer.0);
            writer.i64(first.0);
            writer.no_tagged_fields();
        }
        if version >= 11 {
            writer.i32(partition.preferred_replica.map_or(-1, |node| node.0));
        }
    }
}

/// Copies the small slices, and notes in `shared` where each large one belongs.
fn write_records(writer: &mut Writer, records: &[Bytes], shared: &mut Vec<(usize, Bytes)>) {
    writer.len(Some(records.iter().map(Bytes::len).sum()));
    records.iter().for_each(|slice| write_slice(writer, slice, shared));
}

pub(super) fn write_slice(writer: &mut Writer, slice: &Bytes, shared: &mut Vec<(usize, Bytes)>) {
    if slice.len() < MIN_SHARED_BYTES {
        writer.buffer.extend_from_slice(slice);
    } else {
        shared.push((writer.buffer.len(), slice.clone()));
    }
}

/// Puts each shared slice at its position in `written`.
pub(super) fn interleave(mut written: Bytes, shared: Vec<(usize, Bytes)>) -> Vec<Bytes> {
    let mut frame = Vec::with_capacity(2 * shared.len() + 1);
    let mut taken = 0;
    for (position, slice) in shared {
        if position > taken {
            frame.push(written.split_to(position - taken));
            taken = position;
        }
        frame.push(slice);
    }
    if !written.is_empty() {
        frame.push(written);
    }
    frame
}

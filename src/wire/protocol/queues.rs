//! The ShareFetch response, whose records are not copied, and the counts of a queue.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::fetch::{interleave, write_slice};
use super::writer::Writer;
use super::{Leader, ProtocolError, RequestHeader};
use crate::base::record::Batch;
use crate::base::types::{LeaderEpoch, Offset, PartitionId};

/// What a share group has done with one partition. Nodes send the fields by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueCounts {
    /// No record before this is unfinished.
    pub start: Offset,
    pub epoch: LeaderEpoch,
    /// It includes all that the queue has not looked at yet.
    pub ready: i64,
    pub in_flight: i64,
    pub waiting: i64,
    /// Given up, and not in the dead-letter topic yet.
    pub dying: i64,
    pub dead_lettered: i64,
    /// Given up with no dead-letter topic.
    pub dropped: i64,
    /// Removed from the log before they were finished.
    pub removed: i64,
}

impl QueueCounts {
    pub fn lag(&self) -> i64 {
        self.ready + self.in_flight + self.waiting
    }
}

/// One queue, in the answer to corelog's own request.
#[derive(Serialize, Deserialize)]
pub struct QueueReport {
    pub topic: String,
    pub partition: u32,
    pub counts: Result<QueueCounts, String>,
}

/// An error, with its message.
pub type Failure = Option<(ResponseError, Option<String>)>;

/// One partition of a ShareFetch or a ShareAcknowledge response.
pub struct SharedPartition {
    pub id: PartitionId,
    pub failure: Failure,
    pub acknowledge_failure: Failure,
    pub leader: Option<Box<Leader>>,
    pub batches: Vec<Batch>,
    /// Offsets, and how often they have been delivered.
    pub acquired: Vec<(Range<Offset>, u16)>,
}

/// The answer to either request.
#[derive(Default)]
pub struct ShareResponse {
    pub failure: Failure,
    pub lock_ms: i32,
    /// Those of one topic are neighbours.
    pub partitions: Vec<SharedPartition>,
}

const FIRST_ACKNOWLEDGE_WITH_LOCK: i16 = 2;

impl ShareResponse {
    /// The whole frame, as slices to send in order.
    pub fn encode(&self, request: &RequestHeader) -> Result<Vec<Bytes>, ProtocolError> {
        let is_fetch = request.api == super::Api::ShareFetch;
        let (mut writer, mut shared) = (Writer::new(request, 256), Vec::new());
        writer.i32(request.throttle_ms);
        writer.failure(&self.failure)?;
        if is_fetch || request.version >= FIRST_ACKNOWLEDGE_WITH_LOCK {
            writer.i32(self.lock_ms);
        }
        let topics = || self.partitions.chunk_by(|a, b| a.id.topic == b.id.topic);
        writer.len(Some(topics().count()));
        for partitions in topics() {
            writer.buffer.put_slice(partitions[0].id.topic.0.as_bytes());
            writer.len(Some(partitions.len()));
            for partition in partitions {
                partition.write(&mut writer, is_fetch.then_some(&mut shared))?;
            }
            writer.no_tagged_fields();
        }
        writer.nodes(self.partitions.iter().filter_map(|it| it.leader.as_deref()))?;
        writer.no_tagged_fields();
        let written = writer.finish(shared.iter().map(|(_, slice)| slice.len()).sum())?;
        Ok(interleave(written.into(), shared))
    }
}

impl SharedPartition {
    pub fn new(id: PartitionId) -> SharedPartition {
        let (failure, acknowledge_failure, leader, batches, acquired) = Default::default();
        SharedPartition { id, failure, acknowledge_failure, leader, batches, acquired }
    }

    /// A fetch has `shared`, which gets its large slices.
    fn write(
        &self,
        writer: &mut Writer,
        shared: Option<&mut Vec<(usize, Bytes)>>,
    ) -> Result<(), ProtocolError> {
        writer.i32(self.id.index as i32);
        if shared.is_some() {
            writer.failure(&self.failure)?;
        }
        writer.failure(&self.acknowledge_failure)?;
        let leader = self.leader.as_ref().map_or((-1, -1), |it| (it.endpoint.id.0, it.epoch.0));
        writer.i32(leader.0);
        writer.i32(leader.1);
        writer.no_tagged_fields();
        if let Some(shared) = shared {
            writer.len(Some(self.batches.iter().map(|it| it.header.size()).sum()));
            for Batch { header, body } in &self.batches {
                writer.buffer.put_slice(header.as_bytes());
                write_slice(writer, body, shared);
            }
            writer.len(Some(self.acquired.len()));
            for (offsets, deliveries) in &self.acquired {
                writer.i64(offsets.start.0);
                writer.i64(offsets.end.0 - 1);
                writer.buffer.put_u16(*deliveries);
                writer.no_tagged_fields();
            }
        }
        writer.no_tagged_fields();
        Ok(())
    }
}

impl Writer {
    fn failure(&mut self, failure: &Failure) -> Result<(), ProtocolError> {
        self.error_code(failure.as_ref().map(|(error, _)| *error));
        self.string(failure.as_ref().and_then(|(_, message)| message.as_deref()))
    }
}

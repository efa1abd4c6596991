//! Fetching a partition's batches as they are stored, for a backup or a recovery.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::cluster::{Cluster, Topic, topic_name};
use super::error::{ClientError, Rejection, Result};
use crate::base::record::{self, Batch};
use crate::base::types::{Offset, ProducerId};
use crate::wire::protocol::DEBUGGING_REPLICA;

const FETCH_BYTES: i32 = 8 << 20;

impl Cluster {
    /// Checked batches, from the one that holds `offset`, which must be before the partition's end.
    pub fn stored_batches(
        &mut self,
        topic: &mut Topic,
        partition: i32,
        offset: Offset,
    ) -> Result<Vec<Batch>> {
        self.fetch_one(topic, partition, offset, false, |topic, data| {
            let batches = record::batches(data.records.unwrap_or_default())
                .map(|batch| batch.and_then(|batch| batch.verify().map(|()| batch)))
                .collect::<Result<Vec<_>, _>>()
                .map_err(|cause| ClientError::BadBatch { partition, offset, cause })?;
            if batches.last().is_none_or(|last| last.header.next_offset() <= offset) {
                // A new leader may not know yet that these records are committed.
                let refusal = Rejection::from(ResponseError::OffsetNotAvailable);
                return Err(refusal.of(topic.action("read", partition)));
            }
            Ok(batches)
        })
    }

    /// The producer and the first offset of each aborted transaction that was open at `offset`,
    /// and perhaps of some near it. No transaction that began by then may still be open.
    pub fn aborted_at(
        &mut self,
        topic: &mut Topic,
        partition: i32,
        offset: Offset,
    ) -> Result<Vec<(ProducerId, Offset)>> {
        let data = self.fetch_one(topic, partition, offset, true, |_, data| Ok(data))?;
        let aborted = data.aborted_transactions.into_iter().flatten();
        Ok(aborted.map(|it| (ProducerId(it.producer_id.0), Offset(it.first_offset))).collect())
    }

    /// Tries again, with the leaders looked up anew, if the fetch or `read` fails.
    fn fetch_one<T>(
        &mut self,
        topic: &mut Topic,
        partition: i32,
        offset: Offset,
        committed_only: bool,
        read: impl Fn(&Topic, PartitionData) -> Result<T>,
    ) -> Result<T> {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(FETCH_BYTES);
        let wanted =
            FetchTopic::default().with_topic(topic_name(&topic.name)).with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![wanted])
            .with_isolation_level(committed_only.into())
            .with_replica_id(DEBUGGING_REPLICA.into());
        let attempt = |cluster: &mut Cluster, topic: &Topic| {
            let response = cluster.call(topic.leader(partition)?, &request)?;
            topic.check(response.error_code, "read", partition)?;
            let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
            let data = data.unwrap_or_default();
            topic.check(data.error_code, "read", partition)?;
            read(topic, data)
        };
        self.retry(|cluster| attempt(cluster, topic).inspect_err(|_| cluster.refresh(topic)))
    }
}

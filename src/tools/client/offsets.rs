//! Asking partitions' leaders for the offset of the start, the end or a time.

use std::collections::BTreeMap;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::cluster::{Cluster, millis, topic_name};
use super::error::Result;
use crate::base::types::{Offset, Timestamp};

const NOT_A_REPLICA: i32 = -1;

#[derive(Clone, Copy)]
pub enum OffsetSpec {
    Start,
    /// The offset that the next record will get.
    End,
    /// The first record at or after this time.
    Time(Timestamp),
}

impl Cluster {
    /// The offset of `spec` in each of `partitions`, or `None` where there is no such record.
    pub fn offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
    ) -> Result<Vec<Option<Offset>>> {
        let timestamp = match spec {
            OffsetSpec::Start => -2,
            OffsetSpec::End => -1,
            OffsetSpec::Time(time) => time.0.max(0),
        };
        let found = self.retry(|cluster| cluster.list_offsets(topic, partitions, timestamp))?;
        Ok(partitions.iter().map(|index| found.get(index).copied()).collect())
    }

    fn list_offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        timestamp: i64,
    ) -> Result<BTreeMap<i32, Offset>> {
        let topic = self.look_up(topic, false)?;
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for &index in partitions {
            let query = ListOffsetsPartition::default().with_partition_index(index);
            let leader = topic.leader(index)?;
            by_leader.entry(leader).or_default().push(query.with_timestamp(timestamp));
        }
        let mut found = BTreeMap::new();
        for (leader, queries) in by_leader {
            let queries = ListOffsetsTopic::default()
                .with_name(topic_name(&topic.name))
                .with_partitions(queries);
            let request = ListOffsetsRequest::default()
                .with_replica_id(NOT_A_REPLICA.into())
                .with_isolation_level(self.committed_only.into())
                .with_timeout_ms(millis(self.timeout()))
                .with_topics(vec![queries]);
            for answer in self.call(leader, &request)?.topics.iter().flat_map(|t| &t.partitions) {
                let index = answer.partition_index;
                topic.check(answer.error_code, "list the offsets of", index)?;
                if answer.offset >= 0 {
                    found.insert(index, Offset(answer.offset));
                }
            }
        }
        Ok(found)
    }
}

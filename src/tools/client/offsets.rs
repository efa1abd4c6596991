//! Asking partitions' leaders for the offset of the start, the end or a time.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::cluster::{Cluster, Topic, millis, topic_name};
use super::coordinator::Positions;
use super::error::Result;
use crate::base::types::{Offset, Timestamp};

const NOT_A_REPLICA: i32 = -1;
const PARTITIONS_PER_REQUEST: usize = 4096;

#[derive(Clone, Copy)]
pub enum OffsetSpec {
    Start,
    /// The offset that the next record will get.
    End,
    /// The first record at or after this time.
    Time(Timestamp),
    /// The first offset on the leader's drive. Earlier ones are only in the object store.
    LocalStart,
}

/// A topic's name, and a partition's index.
type Place<'a> = (&'a str, i32);

impl Cluster {
    /// The offset of `spec` in each of `partitions`, or `None` where there is no such record.
    pub fn offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
    ) -> Result<Vec<Option<Offset>>> {
        let found = self.retry(|cluster| cluster.list_offsets(topic, partitions, spec))?;
        Ok(partitions.iter().map(|index| found.get(index).copied()).collect())
    }

    /// For each partition whose leader answers at the first attempt.
    pub fn all_offsets(
        &mut self,
        topics: &[&Topic],
        spec: OffsetSpec,
    ) -> HashMap<String, Positions> {
        let (mut by_leader, mut found) =
            (BTreeMap::<_, Vec<_>>::new(), HashMap::<_, Positions>::new());
        for topic in topics {
            for (index, leader) in
                topic.indexes().filter_map(|it| Some((it, topic.leader(it).ok()?)))
            {
                by_leader.entry(leader).or_default().push((&*topic.name, index));
            }
        }
        for (leader, places) in by_leader {
            let ask = |some| self.ask_offsets(leader, some, spec).ok();
            for topic in
                places.chunks(PARTITIONS_PER_REQUEST).map_while(ask).flat_map(|it| it.topics)
            {
                let known =
                    topic.partitions.iter().filter(|it| it.error_code == 0 && it.offset >= 0);
                let positions = found.entry(topic.name.to_string()).or_default();
                positions.extend(known.map(|it| (it.partition_index, Offset(it.offset))));
            }
        }
        found
    }

    fn list_offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
    ) -> Result<Positions> {
        let topic = self.look_up(topic, false)?;
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for &index in partitions {
            by_leader.entry(topic.leader(index)?).or_default().push((&*topic.name, index));
        }
        let mut found = BTreeMap::new();
        for (leader, places) in by_leader {
            let response = self.ask_offsets(leader, &places, spec)?;
            for answer in response.topics.iter().flat_map(|it| &it.partitions) {
                let index = answer.partition_index;
                topic.check(answer.error_code, "list the offsets of", index)?;
                if answer.offset >= 0 {
                    found.insert(index, Offset(answer.offset));
                }
            }
        }
        Ok(found)
    }

    /// The places of one topic must be neighbours.
    fn ask_offsets(
        &mut self,
        leader: i32,
        places: &[Place],
        spec: OffsetSpec,
    ) -> Result<ListOffsetsResponse> {
        let query = ListOffsetsPartition::default().with_timestamp(match spec {
            OffsetSpec::LocalStart => -4,
            OffsetSpec::Start => -2,
            OffsetSpec::End => -1,
            OffsetSpec::Time(time) => time.0.max(0),
        });
        let topics = places.chunk_by(|a, b| a.0 == b.0).map(|own| {
            let queries = own.iter().map(|it| query.clone().with_partition_index(it.1));
            ListOffsetsTopic::default()
                .with_name(topic_name(own[0].0))
                .with_partitions(queries.collect())
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id(NOT_A_REPLICA.into())
            .with_isolation_level(self.committed_only.into())
            .with_timeout_ms(millis(self.timeout()))
            .with_topics(topics.collect());
        self.call(leader, &request)
    }
}

//! A member of a share group, which reads one topic.
//!
//! It acts only inside its methods, so its owner calls `keep_alive` often.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    FencedMemberEpoch, GroupIdNotFound, InvalidRecordState, UnknownMemberId, UnknownTopicId,
};
use kafka_protocol::messages::share_acknowledge_request::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use kafka_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
};
use uuid::Uuid;

use super::cluster::{Cluster, Topic, millis, topic_name};
use super::coordinator::group_id;
use super::error::{self, ClientError, Result};
use crate::base::record::{self, StoredRecord};
use crate::base::types::Offset;

const MAX_RECORDS: u64 = 500;
const FETCH_BYTES: i32 = 4 << 20;
const RECORD_LIMIT_MODE: i8 = 1;
/// The epochs that begin and end a membership, and a session too.
const BEGIN: i32 = 0;
const END: i32 = -1;
/// Until it has partitions, it asks for them this often.
const EAGER_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Accept = 1,
    Renew = 4,
}

/// The records of one fetch.
#[derive(Default)]
pub struct Held {
    node: i32,
    pub records: Vec<(i32, StoredRecord)>,
    pub lock: Duration,
}

pub struct ShareMember {
    group: String,
    id: String,
    topic: Topic,
    epoch: i32,
    next_heartbeat: Instant,
    partitions: Vec<i32>,
    /// For each leader, the epoch of the next request and the session's partitions.
    sessions: BTreeMap<i32, (i32, Vec<i32>)>,
    /// Counts fetches, so that the leaders take turns.
    turn: usize,
}

impl ShareMember {
    pub fn new(group: &str, topic: Topic) -> ShareMember {
        let (id, next_heartbeat) = (Uuid::new_v4().simple().to_string(), Instant::now());
        let (partitions, sessions, turn) = Default::default();
        ShareMember {
            group: group.into(),
            id,
            topic,
            epoch: BEGIN,
            next_heartbeat,
            partitions,
            sessions,
            turn,
        }
    }

    pub fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// Sends a heartbeat if one is due.
    pub fn keep_alive(&mut self, cluster: &mut Cluster) -> Result<()> {
        if Instant::now() < self.next_heartbeat {
            return Ok(());
        }
        match self.heartbeat(cluster, self.epoch) {
            Err(error) if self.epoch != BEGIN && is_forgotten(&error) => {
                self.heartbeat(cluster, BEGIN)
            }
            outcome => outcome,
        }
    }

    fn heartbeat(&mut self, cluster: &mut Cluster, epoch: i32) -> Result<()> {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone().into())
            .with_member_epoch(epoch)
            .with_subscribed_topic_names(
                (epoch == BEGIN).then(|| vec![topic_name(&self.topic.name)]),
            );
        let response = cluster.with_coordinator(&self.group, |cluster, node| {
            let response = cluster.call(node, &request)?;
            let action = format_args!("share group {:?}", self.group);
            error::check(response.error_code, &response.error_message, format!("join {action}"))
                .map(|()| response)
        })?;
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment.filter(|_| epoch != END) {
            self.partitions =
                assignment.topic_partitions.into_iter().flat_map(|it| it.partitions).collect();
            self.topic = cluster.topic(&self.topic.name)?;
        }
        let interval = Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64);
        self.next_heartbeat =
            Instant::now() + if self.has_partitions() { interval } else { EAGER_INTERVAL };
        Ok(())
    }

    /// Gets up to `count` records from the first leader that has any within its part of `wait`.
    pub fn fetch(&mut self, cluster: &mut Cluster, count: u64, wait: Duration) -> Result<Held> {
        cluster.retry(|cluster| {
            let fetched = self.fetch_round(cluster, count.min(MAX_RECORDS) as i32, wait);
            if fetched.as_ref().is_err_and(|error| error.code() == Some(UnknownTopicId)) {
                // The topic may have been replaced. Joining again brings the current one.
                (self.epoch, self.next_heartbeat) = (BEGIN, Instant::now());
                self.sessions.clear();
                return Ok(Held::default());
            }
            fetched.inspect_err(|_| cluster.refresh(&mut self.topic))
        })
    }

    fn fetch_round(&mut self, cluster: &mut Cluster, count: i32, wait: Duration) -> Result<Held> {
        let (mut led, mut failure) = (BTreeMap::<_, Vec<_>>::new(), Ok(()));
        for &index in &self.partitions {
            match self.topic.leader(index) {
                Ok(node) => led.entry(node).or_default().push(index),
                Err(error) => failure = Err(error),
            }
        }
        let (mut led, leaders) = (Vec::from_iter(led.clone()), led.len().max(1));
        self.turn += 1;
        led.rotate_left(self.turn % leaders);
        for (node, partitions) in led {
            match self.fetch_from(cluster, node, partitions, count, wait / leaders as u32) {
                Ok(held) if held.records.is_empty() => {}
                Ok(held) => return Ok(held),
                Err(error) => failure = Err(error),
            }
        }
        failure.map(|()| Held::default())
    }

    fn fetch_from(
        &mut self,
        cluster: &mut Cluster,
        node: i32,
        partitions: Vec<i32>,
        count: i32,
        wait: Duration,
    ) -> Result<Held> {
        // After a failure the session is gone from here, and the next fetch opens another.
        let epoch =
            self.sessions.remove(&node).filter(|it| it.1 == partitions).map_or(BEGIN, |it| it.0);
        let named = partitions.iter().map(|&it| FetchPartition::default().with_partition_index(it));
        let topic = FetchTopic::default().with_topic_id(self.topic.id.unwrap_or_default());
        let request = ShareFetchRequest::default()
            .with_group_id(Some(group_id(&self.group)))
            .with_member_id(Some(self.id.clone().into()))
            .with_share_session_epoch(epoch)
            .with_max_wait_ms(millis(wait))
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_max_records(count)
            .with_batch_size(count)
            .with_share_acquire_mode(RECORD_LIMIT_MODE)
            .with_topics(vec![topic.with_partitions(named.collect())]);
        let response = cluster.call(node, &request)?;
        error::check(
            response.error_code,
            &response.error_message,
            format!("read {:?}", self.topic.name),
        )?;
        self.sessions.insert(node, (epoch + 1, partitions));
        let lock = Duration::from_millis(response.acquisition_lock_timeout_ms.max(0) as u64);
        let (mut records, mut failure) = (Vec::new(), Ok(()));
        for data in response.responses.into_iter().flat_map(|it| it.partitions) {
            let action = self.topic.action("read", data.partition_index);
            failure = failure.and(error::check(data.error_code, &data.error_message, action));
            records.extend(acquired_records(data)?);
        }
        if records.is_empty() {
            failure?;
        }
        records.truncate(count as usize);
        Ok(Held { node, records, lock })
    }

    /// Returns false if the group may deliver the records again.
    pub fn acknowledge(
        &mut self,
        cluster: &mut Cluster,
        held: &Held,
        verdict: Verdict,
    ) -> Result<bool> {
        let Some((epoch, _)) = self.sessions.get_mut(&held.node) else { return Ok(false) };
        let partitions = held.records.chunk_by(|a, b| a.0 == b.0).map(|records| {
            let runs = records.chunk_by(|a, b| a.1.offset + 1 == b.1.offset).map(|run| {
                AcknowledgementBatch::default()
                    .with_first_offset(run[0].1.offset.0)
                    .with_last_offset(run[run.len() - 1].1.offset.0)
                    .with_acknowledge_types(vec![verdict as i8])
            });
            AcknowledgePartition::default()
                .with_partition_index(records[0].0)
                .with_acknowledgement_batches(runs.collect())
        });
        let topic = AcknowledgeTopic::default().with_topic_id(self.topic.id.unwrap_or_default());
        let epoch = std::mem::replace(epoch, *epoch + 1);
        let request = (self.acknowledgement(epoch))
            .with_is_renew_ack(verdict == Verdict::Renew)
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let outcome = cluster.call(held.node, &request).and_then(|response| {
            let action = format!("acknowledge records of {:?}", self.topic.name);
            error::check(response.error_code, &response.error_message, &action)?;
            let mut partitions = response.responses.iter().flat_map(|it| &it.partitions);
            partitions.try_for_each(|it| error::check(it.error_code, &it.error_message, &action))
        });
        match outcome {
            Err(error) if error.is_retriable() || error.code() == Some(InvalidRecordState) => {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    fn acknowledgement(&self, epoch: i32) -> ShareAcknowledgeRequest {
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(group_id(&self.group)))
            .with_member_id(Some(self.id.clone().into()))
            .with_share_session_epoch(epoch)
    }

    /// Releases what it still holds, and leaves the group.
    pub fn leave(mut self, cluster: &mut Cluster) -> Result<()> {
        for node in self.sessions.keys() {
            // A session also ends with its connection.
            drop(cluster.call(*node, &self.acknowledgement(END)));
        }
        match self.heartbeat(cluster, END) {
            Err(error) if is_forgotten(&error) => Ok(()),
            outcome => outcome,
        }
    }
}

fn is_forgotten(error: &ClientError) -> bool {
    matches!(error.code(), Some(UnknownMemberId | FencedMemberEpoch | GroupIdNotFound))
}

/// A batch may also have records that the member does not hold.
fn acquired_records(data: PartitionData) -> Result<Vec<(i32, StoredRecord)>> {
    let (partition, ranges, mut all) = (data.partition_index, &data.acquired_records, Vec::new());
    let is_held = |offset: i64| {
        let later = ranges.partition_point(|it| it.last_offset < offset);
        ranges.get(later).is_some_and(|it| it.first_offset <= offset)
    };
    let offset = Offset(ranges.first().map_or(0, |it| it.first_offset));
    for batch in record::batches(data.records.unwrap_or_default()) {
        let records = batch.and_then(|it| {
            it.verify()?;
            if it.header.is_control() { Ok(Vec::new()) } else { it.records() }
        });
        let records =
            records.map_err(|cause| ClientError::BadBatch { partition, offset, cause })?;
        all.extend(records.into_iter().filter(|it| is_held(it.offset.0)).map(|it| (partition, it)));
    }
    Ok(all)
}

//! The stored queues of one share group.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::stored::{Change, Head, Progress};
use crate::base::types::{Offset, PartitionId, TopicId};
use crate::broker::coordinator::Topics;
use crate::broker::group::Answer;

/// The memory of a queue and of a bucket, apart from their contents.
pub(super) const QUEUE_BYTES: usize = 512;
const BUCKET_BYTES: usize = 64;

/// All that is stored of a queue. Nodes send the fields by position.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub progress: Progress,
    pub buckets: Vec<Vec<u8>>,
}

/// What has changed in a queue. Nodes send the fields by position.
#[derive(Clone, Serialize, Deserialize)]
pub struct Save {
    pub token: u64,
    /// It rises with each save, so that one that arrives late is refused.
    pub sequence: u64,
    /// `None` only asks whether the sender still has the queue.
    pub position: Option<Vec<u8>>,
    pub buckets: Vec<(u8, Option<Vec<u8>>)>,
}

/// Each method that changes something returns its records, which have yet to be applied.
#[derive(Default)]
pub(super) struct StoredQueues {
    heads: BTreeMap<PartitionId, Head>,
    buckets: BTreeMap<(PartitionId, u8), Vec<u8>>,
    bytes: usize,
}

impl StoredQueues {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.heads.keys().copied()
    }

    pub fn has(&self, id: PartitionId) -> bool {
        self.heads.contains_key(&id)
    }

    pub fn apply(&mut self, change: Change) {
        let of_head = |head: &Head| match &head.progress {
            Progress::Saved(position) => QUEUE_BYTES + position.len(),
            Progress::New | Progress::From(_) => QUEUE_BYTES,
        };
        let of_bucket = |bucket: &Vec<u8>| BUCKET_BYTES + bucket.len();
        match change {
            Change::Exists(_) => {}
            Change::Head(id, head) => replace(&mut self.heads, id, head, of_head, &mut self.bytes),
            Change::Bucket(id, number, bucket) => {
                replace(&mut self.buckets, (id, number), bucket, of_bucket, &mut self.bytes)
            }
        }
    }

    fn buckets_of(&self, id: PartitionId) -> impl Iterator<Item = (u8, &Vec<u8>)> {
        self.buckets.range((id, 0)..=(id, u8::MAX)).map(|((_, number), bucket)| (*number, bucket))
    }

    fn new_head(&self, id: PartitionId, topics: &dyn Topics) -> Head {
        let of_topic = PartitionId { index: 0, ..id }..=PartitionId { index: u32::MAX, ..id };
        let first_partitions = match self.heads.range(of_topic).next() {
            Some((_, other)) => other.first_partitions,
            None => partition_count(id.topic, topics),
        };
        // A partition that was added since then has only records that the group must get.
        let is_added = id.index >= first_partitions;
        let progress = if is_added { Progress::From(Offset(0)) } else { Progress::New };
        Head { token: 0, sequence: 0, first_partitions, progress }
    }

    pub fn open(&self, id: PartitionId, token: u64, topics: &dyn Topics) -> (Opened, Change) {
        let head = self.heads.get(&id).cloned().unwrap_or_else(|| self.new_head(id, topics));
        let buckets = self.buckets_of(id).map(|(_, bucket)| bucket.clone()).collect();
        let sequence = if head.token == token { head.sequence } else { 0 };
        let opened = Opened { progress: head.progress.clone(), buckets };
        (opened, Change::Head(id, Some(Head { token, sequence, ..head })))
    }

    pub fn save(&self, id: PartitionId, save: Save) -> Answer<Vec<Change>> {
        let Save { token, sequence, position, buckets } = save;
        let head = self.heads.get(&id).filter(|it| it.token == token && it.sequence <= sequence);
        let first_partitions = head.ok_or(ResponseError::FencedStateEpoch)?.first_partitions;
        let head = position.map(Progress::Saved);
        let head = head.map(|progress| Head { token, sequence, first_partitions, progress });
        let buckets = buckets.into_iter().filter_map(|(number, bucket)| {
            let is_new = self.buckets.get(&(id, number)) != bucket.as_ref();
            is_new.then_some(Change::Bucket(id, number, bucket))
        });
        Ok(buckets.chain(head.map(|head| Change::Head(id, Some(head)))).collect())
    }

    /// Makes a queue start again at `start`, or without one deletes it.
    pub fn reset(
        &self,
        id: PartitionId,
        start: Option<Offset>,
        topics: &dyn Topics,
    ) -> Vec<Change> {
        // As in Kafka, a negative offset leaves it to the group's settings.
        let progress = |at: Offset| if at.0 < 0 { Progress::New } else { Progress::From(at) };
        let head = start.map(|it| Head { progress: progress(it), ..self.new_head(id, topics) });
        let buckets = self.buckets_of(id).map(|(number, _)| Change::Bucket(id, number, None));
        [Change::Head(id, head)].into_iter().chain(buckets).collect()
    }
}

fn partition_count(id: TopicId, topics: &dyn Topics) -> u32 {
    topics.name_of(id).and_then(|name| topics.named(name)).map_or(0, |topic| topic.partitions)
}

/// Sets or removes an entry, and keeps `bytes` as the sum of the entries' sizes.
fn replace<K: Ord, V>(
    map: &mut BTreeMap<K, V>,
    key: K,
    value: Option<V>,
    size: impl Fn(&V) -> usize,
    bytes: &mut usize,
) {
    *bytes += value.as_ref().map_or(0, &size);
    let old = match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    *bytes -= old.as_ref().map_or(0, size);
}

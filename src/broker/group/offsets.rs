//! A request to commit an offset, a committed offset, and how that is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::BufMut;
use uuid::Uuid;

use crate::base::record::Serial;
use crate::base::types::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};
use crate::broker::coordinator::Topics;
use crate::broker::coordinator::codec::{Decoder, Encoder, Unreadable};

const VERSION: i16 = 4;
const TOPIC_ID_TAG: usize = 0;
/// corelog's own. Kafka's layout has had no such field since version 1.
const EXPIRY_TAG: usize = 10_000;

pub type Offsets = BTreeMap<TopicPartition, Committed>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub index: i32,
}

impl TopicPartition {
    /// The memory that its offset takes.
    pub(super) fn bytes_with(&self, metadata: &str) -> usize {
        // A tree's nodes are about half full.
        2 * size_of::<(TopicPartition, Committed)>() + self.topic.len() + metadata.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub topic_id: TopicId,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
    pub time: Timestamp,
    /// Old clients can choose when it expires.
    pub expires: Option<Timestamp>,
}

/// Who commits. A client outside the group has no member id, and a negative generation.
#[derive(Clone, Debug)]
pub struct Committer {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// The generation, or the member's epoch.
    pub generation: i32,
    /// The client understands STALE_MEMBER_EPOCH and GROUP_ID_NOT_FOUND.
    pub knows_member_epochs: bool,
    pub transaction: Option<VerifiedTransaction>,
}

impl Committer {
    /// Older producers do not say whose offsets they commit.
    pub(super) fn is_anonymous_producer(&self) -> bool {
        self.transaction.is_some()
            && self.generation < 0
            && self.member_id.is_empty()
            && self.instance_id.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub partition: TopicPartition,
    /// If the client has named the topic by its id.
    pub topic_id: Option<TopicId>,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
    pub retention_ms: Option<i64>,
}

/// The transaction that a commit is a part of.
#[derive(Clone, Copy, Debug)]
pub struct VerifiedTransaction {
    pub producer: ProducerId,
    pub serial: Serial,
    /// A time before the coordinator was asked.
    pub asked: Instant,
}

impl Committed {
    /// Whether its topic still exists. A new topic of the same name is another.
    pub(super) fn is_current(&self, partition: &TopicPartition, topics: &dyn Topics) -> bool {
        topics.named(&partition.topic).is_some_and(|topic| topic.id == self.topic_id)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut value = Vec::with_capacity(56 + self.metadata.len());
        value.put_i16(VERSION);
        value.put_i64(self.offset.0);
        value.put_i32(self.leader_epoch.0);
        value.put_text(&self.metadata);
        value.put_i64(self.time.0);
        let topic_id = (TOPIC_ID_TAG, &self.topic_id.0.as_bytes()[..]);
        match self.expires {
            Some(time) => value.put_tagged(&[topic_id, (EXPIRY_TAG, &time.0.to_be_bytes())]),
            None => value.put_tagged(&[topic_id]),
        }
        value
    }

    pub(super) fn decode(mut value: Decoder) -> Result<Committed, Unreadable> {
        value.version(VERSION)?;
        let mut committed = Committed {
            offset: Offset(value.i64()?),
            leader_epoch: LeaderEpoch(value.i32()?),
            metadata: value.text()?,
            time: Timestamp(value.i64()?),
            topic_id: TopicId(Uuid::nil()),
            expires: None,
        };
        for (tag, mut field) in value.tagged()? {
            match tag {
                TOPIC_ID_TAG => committed.topic_id = TopicId(Uuid::from_bytes(field.fixed()?)),
                EXPIRY_TAG => committed.expires = Some(Timestamp(field.i64()?)),
                _ => {}
            }
        }
        Ok(committed)
    }
}

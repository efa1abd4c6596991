//! How a share group is stored, beside its members' records: one record that says what kind it is,
//! and for each queue a head and up to 256 buckets.
//!
//! The keys of a queue are reused, so its tombstones do not add up.

use bytes::BufMut;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::types::{Offset, PartitionId, TopicId};
use crate::broker::coordinator::codec::{Decoder, Unreadable};

pub const RECORD_TYPE: i16 = 10_003;
const VERSION: i16 = 0;

/// A key and its new value. `None` and `false` are tombstones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Exists(bool),
    Head(PartitionId, Option<Head>),
    Bucket(PartitionId, u8, Option<Vec<u8>>),
}

/// Its fields are stored by position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// Chosen by the leader that opened the queue last.
    pub token: u64,
    /// That of its latest save.
    pub sequence: u64,
    /// The topic's partitions when the group began to read it.
    pub first_partitions: u32,
    pub progress: Progress,
}

/// Append only: these are stored and sent by position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// The group's settings say where it starts.
    New,
    /// It starts here, or at the log's end if that comes first.
    From(Offset),
    Saved(Vec<u8>),
}

impl Change {
    /// Ends `key`, which holds the type and the group, and returns the value.
    pub fn encode(&self, key: &mut Vec<u8>) -> Option<Vec<u8>> {
        let version = VERSION.to_be_bytes().to_vec();
        if let Change::Head(id, _) | Change::Bucket(id, ..) = self {
            key.put_slice(id.topic.0.as_bytes());
            key.put_u32(id.index);
        }
        match self {
            Change::Exists(exists) => exists.then_some(version),
            Change::Head(_, head) => {
                Some(postcard::to_extend(head.as_ref()?, version).expect("it is plain data"))
            }
            Change::Bucket(_, number, bucket) => {
                key.put_u8(*number);
                Some([&version[..], bucket.as_ref()?].concat())
            }
        }
    }

    pub fn decode(mut key: Decoder, mut value: Option<Decoder>) -> Result<Change, Unreadable> {
        value.as_mut().map(|value| value.version(VERSION)).transpose()?;
        if key.0.is_empty() {
            return Ok(Change::Exists(value.is_some()));
        }
        let topic = TopicId(Uuid::from_bytes(key.fixed()?));
        let id = PartitionId { topic, index: key.i32()? as u32 };
        Ok(match key.0.first() {
            Some(number) => Change::Bucket(id, *number, value.map(|it| it.0.to_vec())),
            None => {
                let head = value.map(|it| postcard::from_bytes(it.0)).transpose();
                Change::Head(id, head.or(Err(Unreadable::Malformed))?)
            }
        })
    }
}

#[test]
fn a_head_keeps_its_form() {
    use serde_json::{Value, json};
    let head =
        |it: Value| json!({"token": 1, "sequence": 2, "first_partitions": 3, "progress": it});
    crate::base::types::pinned::positional::<Head>(json!([
        [head(json!("New")), "010203 00"],
        [head(json!({"From": 4})), "010203 0108"],
        [head(json!({"Saved": [9]})), "010203 020109"],
    ]));
}

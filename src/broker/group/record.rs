//! The records of `__consumer_offsets`.
//!
//! Offsets and classic groups have Kafka's layouts, which lag monitors read from the topic.

use std::sync::Arc;

use bytes::BufMut;

use super::classic::Snapshot;
use super::consumer::{self, Change};
use super::share;
use super::streams::Topology;
use super::{Committed, GroupId, TopicPartition};
use crate::base::record::Serial;
use crate::base::types::ProducerId;
use crate::broker::coordinator::codec::{Decoder, Encoder, Stored, Unreadable};

/// The time, the topics, and the way to write records and to reply.
pub type Context<'a> = crate::broker::coordinator::Context<'a, Record>;

const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
/// These two are corelog's own, as are those of the consumer and share protocols.
const PENDING: i16 = 10_001;
const TOPOLOGY: i16 = 10_002;
const PENDING_VERSION: i16 = 0;
const USUAL_KEY_BYTES: usize = 96;

/// A key and its value. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset {
        group: GroupId,
        partition: TopicPartition,
        committed: Option<Committed>,
    },
    /// An offset that waits for the end of a transaction.
    Pending {
        group: GroupId,
        partition: TopicPartition,
        producer: ProducerId,
        offset: Option<(Serial, Committed)>,
    },
    Classic {
        group: GroupId,
        snapshot: Option<Snapshot>,
    },
    Consumer {
        group: GroupId,
        change: Change,
    },
    /// It makes a group of the consumer protocol's records a Streams group.
    Topology {
        group: GroupId,
        topology: Option<Arc<Topology>>,
    },
    Share {
        group: GroupId,
        change: share::Change,
    },
}

impl Stored for Record {
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::with_capacity(USUAL_KEY_BYTES);
        let value = match self {
            Record::Offset { group, partition, committed } => {
                key.put_i16(OFFSET);
                key.put_short_text(group);
                key.put_short_text(&partition.topic);
                key.put_i32(partition.index);
                committed.as_ref().map(Committed::encode)
            }
            Record::Pending { group, partition, producer, offset } => {
                key.put_i16(PENDING);
                key.put_short_text(group);
                key.put_short_text(&partition.topic);
                key.put_i32(partition.index);
                key.put_i64(producer.0);
                offset.as_ref().map(encode_pending)
            }
            Record::Classic { group, snapshot } => {
                key.put_i16(CLASSIC);
                key.put_short_text(group);
                snapshot.as_ref().map(Snapshot::encode)
            }
            Record::Consumer { group, change } => {
                key.put_i16(consumer::RECORD_TYPE);
                key.put_short_text(group);
                change.encode(&mut key)
            }
            Record::Share { group, change } => {
                key.put_i16(share::RECORD_TYPE);
                key.put_short_text(group);
                change.encode(&mut key)
            }
            Record::Topology { group, topology } => {
                key.put_i16(TOPOLOGY);
                key.put_short_text(group);
                topology.as_deref().map(Topology::encode)
            }
        };
        (key, value)
    }

    fn decode(mut key: Decoder, value: Option<Decoder>) -> Result<Record, Unreadable> {
        Ok(match key.i16()? {
            OFFSET => Record::Offset {
                group: key.short_text()?.into(),
                partition: TopicPartition { topic: key.short_text()?.into(), index: key.i32()? },
                committed: value.map(Committed::decode).transpose()?,
            },
            PENDING => Record::Pending {
                group: key.short_text()?.into(),
                partition: TopicPartition { topic: key.short_text()?.into(), index: key.i32()? },
                producer: ProducerId(key.i64()?),
                offset: value.map(decode_pending).transpose()?,
            },
            CLASSIC => Record::Classic {
                group: key.short_text()?.into(),
                snapshot: value.map(Snapshot::decode).transpose()?,
            },
            consumer::RECORD_TYPE => Record::Consumer {
                group: key.short_text()?.into(),
                change: Change::decode(key, value)?,
            },
            TOPOLOGY => Record::Topology {
                group: key.short_text()?.into(),
                topology: value.map(Topology::decode).transpose()?.map(Arc::new),
            },
            share::RECORD_TYPE => Record::Share {
                group: key.short_text()?.into(),
                change: share::Change::decode(key, value)?,
            },
            unknown => return Err(Unreadable::Unknown(unknown)),
        })
    }
}

fn encode_pending((serial, committed): &(Serial, Committed)) -> Vec<u8> {
    [&PENDING_VERSION.to_be_bytes()[..], &serial.number().to_be_bytes(), &committed.encode()]
        .concat()
}

fn decode_pending(mut value: Decoder) -> Result<(Serial, Committed), Unreadable> {
    value.version(PENDING_VERSION)?;
    Ok((Serial::new(value.i32()? as u32), Committed::decode(value)?))
}

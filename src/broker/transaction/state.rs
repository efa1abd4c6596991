//! All that is known of one transactional id. Each change stores all of it, as one record.

use std::collections::BTreeSet;

use bytes::BufMut;
use uuid::Uuid;

use crate::base::record::{Outcome, Serial};
use crate::base::types::{PartitionId, Producer, ProducerId, Timestamp, TopicId};
use crate::broker::coordinator::codec::{Decoder, Encoder, Stored, Unreadable};

pub type Context<'a> = crate::broker::coordinator::Context<'a, Record>;

/// Any text of 1 to 32,767 bytes.
pub type TransactionalId = std::sync::Arc<str>;

/// Far from Kafka's, so that its tools do not take the records for their own.
const RECORD_TYPE: i16 = 10_000;
const VERSION: i16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    /// The outcome is decided, and markers go out in the name of this producer.
    Ending(Outcome, Producer),
    Ended(Outcome),
}

impl Phase {
    /// Kafka's names, the last two of which stand for moments that corelog does not have.
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];

    fn number(self) -> u8 {
        match self {
            Phase::Empty => 0,
            Phase::Ongoing => 1,
            Phase::Ending(outcome, _) => 3 - outcome as u8,
            Phase::Ended(outcome) => 5 - outcome as u8,
        }
    }

    pub fn name(self) -> &'static str {
        Phase::NAMES[usize::from(self.number())]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub producer: Producer,
    /// The instance that became `producer`, and may not have heard of that yet.
    pub former: Option<Producer>,
    pub timeout_ms: i32,
    pub phase: Phase,
    /// These three are of the latest transaction.
    pub serial: Serial,
    pub began: Timestamp,
    pub partitions: BTreeSet<PartitionId>,
    pub updated: Timestamp,
}

/// `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(pub TransactionalId, pub Option<State>);

fn put_producer(out: &mut Vec<u8>, producer: Option<Producer>) {
    out.put_i64(producer.map_or(-1, |it| it.id.0));
    out.put_i16(producer.map_or(-1, |it| it.epoch));
}

fn producer(value: &mut Decoder) -> Result<Option<Producer>, Unreadable> {
    let (id, epoch) = (ProducerId(value.i64()?), value.i16()?);
    Ok((id.0 >= 0).then_some(Producer { id, epoch }))
}

impl State {
    /// What a partition adds to the record.
    pub(super) const PARTITION_BYTES: usize = 20;

    fn encode(&self) -> Vec<u8> {
        let mut value = Vec::with_capacity(64 + self.partitions.len() * State::PARTITION_BYTES);
        value.put_i16(VERSION);
        put_producer(&mut value, Some(self.producer));
        put_producer(&mut value, self.former);
        value.put_i32(self.timeout_ms);
        value.put_u8(self.phase.number());
        if let Phase::Ending(_, marking) = self.phase {
            put_producer(&mut value, Some(marking));
        }
        value.put_u32(self.serial.number());
        value.put_i64(self.began.0);
        value.put_len(self.partitions.len());
        for partition in &self.partitions {
            value.put_slice(partition.topic.0.as_bytes());
            value.put_u32(partition.index);
        }
        value.put_i64(self.updated.0);
        value
    }

    fn decode(mut value: Decoder) -> Result<State, Unreadable> {
        let present = |value: &mut Decoder| producer(value)?.ok_or(Unreadable::Malformed);
        value.version(VERSION)?;
        Ok(State {
            producer: present(&mut value)?,
            former: producer(&mut value)?,
            timeout_ms: value.i32()?,
            phase: match value.fixed()? {
                [0] => Phase::Empty,
                [1] => Phase::Ongoing,
                [2] => Phase::Ending(Outcome::Commit, present(&mut value)?),
                [3] => Phase::Ending(Outcome::Abort, present(&mut value)?),
                [4] => Phase::Ended(Outcome::Commit),
                [5] => Phase::Ended(Outcome::Abort),
                _ => return Err(Unreadable::Malformed),
            },
            serial: Serial::new(value.i32()? as u32),
            began: Timestamp(value.i64()?),
            partitions: value.array(|it| {
                let topic = TopicId(Uuid::from_bytes(it.fixed()?));
                Ok(PartitionId { topic, index: it.i32()? as u32 })
            })?,
            updated: Timestamp(value.i64()?),
        })
    }
}

impl Stored for Record {
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::new();
        key.put_i16(RECORD_TYPE);
        key.put_short_text(&self.0);
        (key, self.1.as_ref().map(State::encode))
    }

    fn decode(mut key: Decoder, value: Option<Decoder>) -> Result<Record, Unreadable> {
        key.version(RECORD_TYPE)?;
        Ok(Record(key.short_text()?.into(), value.map(State::decode).transpose()?))
    }
}

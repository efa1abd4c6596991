//! How a group is stored: one record for its epochs, and one for each member.
//!
//! The layout is corelog's own, under a type that Kafka does not use, so that readers of the topic
//! skip it as they do any unknown type.

use std::time::Duration;

use bytes::BufMut;
use uuid::Uuid;

use super::subscription::Subscription;
use super::{Assignor, Epoch, Epochs, Kind, Member, Partitions, Process, by_topic};
use crate::base::types::{PartitionId, TopicId};
use crate::broker::coordinator::codec::{Decoder, Encoder, Unreadable};
use crate::broker::group::classic::Protocol;

pub const RECORD_TYPE: i16 = 10_000;
const VERSION: i16 = 0;
/// What may follow a member that is no plain consumer.
const CLASSIC: i16 = 1;
const STREAMS: i16 = 2;

/// A key and its new value. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Epochs(Option<Epochs>),
    Member(String, Option<Box<Member>>),
}

impl Change {
    /// Ends `key`, which holds the type and the group, and returns the value.
    pub fn encode(&self, key: &mut Vec<u8>) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        value.put_i16(VERSION);
        match self {
            Change::Epochs(epochs) => {
                key.put_optional_text(None);
                let Epochs { group, assignment } = (*epochs)?;
                value.put_i32(group.0);
                value.put_i32(assignment.0);
            }
            Change::Member(id, member) => {
                key.put_text(id);
                put_member(&mut value, member.as_ref()?);
            }
        }
        Some(value)
    }

    pub fn decode(mut key: Decoder, mut value: Option<Decoder>) -> Result<Change, Unreadable> {
        value.as_mut().map(|value| value.version(VERSION)).transpose()?;
        Ok(match key.optional_text()? {
            None => Change::Epochs(value.map(epochs).transpose()?),
            Some(id) => Change::Member(id, value.map(member).transpose()?.map(Box::new)),
        })
    }
}

fn epochs(mut value: Decoder) -> Result<Epochs, Unreadable> {
    Ok(Epochs { group: Epoch(value.i32()?), assignment: Epoch(value.i32()?) })
}

fn put_member(value: &mut Vec<u8>, member: &Member) {
    let target = &member.target;
    put_partitions(value, target);
    // What is assigned is mostly the target, so only the difference is stored.
    put_partitions(value, &(&member.assigned ^ target));
    put_partitions(value, &member.revoking);
    value.put_optional_text(member.instance_id.as_deref());
    value.put_optional_text(member.rack_id.as_deref());
    value.put_text(&member.client_id);
    value.put_text(&member.client_host);
    value.put_u32(member.rebalance_timeout_ms);
    value.put_len(member.subscription.names.len());
    member.subscription.names.iter().for_each(|name| value.put_text(name));
    value.put_text(&member.subscription.pattern);
    value.put_optional_text(member.assignor.map(Assignor::name));
    value.put_i32(member.epoch.0);
    value.put_i32(member.previous_epoch.0);
    match &member.kind {
        Kind::Consumer => {}
        Kind::Classic { session_timeout, protocols } => {
            value.put_i16(CLASSIC);
            value.put_i32(session_timeout.as_millis() as i32);
            value.put_len(protocols.len());
            for Protocol { name, metadata } in protocols {
                value.put_text(name);
                value.put_sized_blob(metadata);
            }
        }
        Kind::Streams(Process { id, endpoint, tags }) => {
            value.put_i16(STREAMS);
            value.put_text(id);
            value.put_optional_text(endpoint.as_ref().map(|(host, _)| host.as_str()));
            value.put_u16(endpoint.as_ref().map_or(0, |(_, port)| *port));
            value.put_pairs(tags);
        }
    }
}

fn kind(value: &mut Decoder) -> Result<Kind, Unreadable> {
    if value.0.is_empty() {
        return Ok(Kind::Consumer);
    }
    let protocol = |it: &mut Decoder| Ok(Protocol { name: it.text()?, metadata: it.sized_blob()? });
    match value.i16()? {
        CLASSIC => Ok(Kind::Classic {
            session_timeout: Duration::from_millis(value.size()? as u64),
            protocols: value.array(protocol)?,
        }),
        STREAMS => Ok(Kind::Streams(Process {
            id: value.text()?,
            endpoint: value.optional_text()?.zip(Some(u16::from_be_bytes(value.fixed()?))),
            tags: value.pairs()?,
        })),
        unknown => Err(Unreadable::Unknown(unknown)),
    }
}

fn member(mut value: Decoder) -> Result<Member, Unreadable> {
    let target = partitions(&mut value)?;
    Ok(Member {
        assigned: &partitions(&mut value)? ^ &target,
        target,
        revoking: partitions(&mut value)?,
        instance_id: value.optional_text()?,
        rack_id: value.optional_text()?,
        client_id: value.text()?,
        client_host: value.text()?,
        rebalance_timeout_ms: u32::from_be_bytes(value.fixed()?),
        subscription: Subscription { names: value.array(Decoder::text)?, pattern: value.text()? },
        assignor: value.optional_text()?.and_then(|name| Assignor::named(&name)),
        epoch: Epoch(value.i32()?),
        previous_epoch: Epoch(value.i32()?),
        kind: kind(&mut value)?,
    })
}

fn put_partitions(value: &mut Vec<u8>, partitions: &Partitions) {
    let topics = by_topic(partitions);
    value.put_len(topics.len());
    for (topic, indexes) in topics {
        value.put_slice(topic.0.as_bytes());
        value.put_len(indexes.len());
        indexes.into_iter().for_each(|index| value.put_varint(index as usize));
    }
}

fn partitions(value: &mut Decoder) -> Result<Partitions, Unreadable> {
    let topics: Vec<Vec<_>> = value.array(|value| {
        let topic = TopicId(Uuid::from_bytes(value.fixed()?));
        value.array(|value| Ok(PartitionId { topic, index: value.varint()? as u32 }))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

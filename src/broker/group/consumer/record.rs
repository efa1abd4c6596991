//! How a group is stored: one record for its epochs, and one for each member.
//!
//! The layout is corelog's own, under a type that Kafka does not use, so that readers of the topic
//! skip it as they do any unknown type.

use bytes::BufMut;
use uuid::Uuid;

use super::subscription::Subscription;
use super::{Assignor, Epoch, Epochs, Member, Partitions, by_topic};
use crate::base::types::{PartitionId, TopicId};
use crate::broker::coordinator::codec::{Decoder, Encoder, Unreadable};

pub const RECORD_TYPE: i16 = 10_000;
const VERSION: i16 = 0;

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

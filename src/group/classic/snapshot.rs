//! A classic group as the log holds it: stable or empty, with the chosen protocol only.

use std::time::Duration;

use bytes::{BufMut, Bytes};

use super::{ClassicGroup, Member, Profile, Protocol, State};
use crate::coordinator::codec::{Decoder, Encoder, Stored, Unreadable};
use crate::group::{Context, GroupId, Record};
use crate::types::Timestamp;

const VERSION: i16 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    protocol_type: String,
    generation: i32,
    protocol: Option<String>,
    leader: Option<String>,
    changed: Timestamp,
    /// Each member's id, its profile with one protocol, and its assignment.
    members: Vec<(String, Profile, Bytes)>,
}

impl ClassicGroup {
    pub fn restore(id: GroupId, snapshot: Snapshot) -> ClassicGroup {
        let Snapshot { protocol_type, generation, protocol, leader, changed, members } = snapshot;
        let blank = ClassicGroup::new(id);
        let mut group =
            ClassicGroup { protocol_type, generation, protocol, leader, recorded: true, ..blank };
        group.enter(if members.is_empty() { State::Empty } else { State::Stable }, changed);
        for (id, profile, assignment) in members {
            let mut member = Member::new(profile, assignment);
            member.unconfirmed = true;
            group.insert(id, member);
        }
        group
    }

    /// Writes the group to the log, and tells whether it was small enough for that.
    pub(super) fn record(&mut self, context: &mut Context) -> bool {
        let store = |(id, member): (&String, &Member)| {
            let name = self.protocol.clone().unwrap_or_default();
            let protocols = vec![Protocol { name, metadata: self.metadata_of(member) }];
            (id.clone(), Profile { protocols, ..member.profile.clone() }, member.assignment.clone())
        };
        let snapshot = Snapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            changed: self.changed.unwrap_or(context.wall_time),
            members: self.members.iter().map(store).collect(),
        };
        let record = Record::Classic { group: self.id.clone(), snapshot: Some(snapshot) };
        let fits = record.stored_len() <= context.max_write_bytes;
        if fits {
            context.write(record);
            self.recorded = true;
        }
        fits
    }

    pub fn write_tombstone(&self, context: &mut Context) {
        if self.recorded {
            context.write(Record::Classic { group: self.id.clone(), snapshot: None });
        }
    }
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        let mut value = Vec::new();
        value.put_i16(VERSION);
        value.put_text(&self.protocol_type);
        value.put_i32(self.generation);
        value.put_optional_text(self.protocol.as_deref());
        value.put_optional_text(self.leader.as_deref());
        value.put_i64(self.changed.0);
        value.put_len(self.members.len());
        for (id, profile, assignment) in &self.members {
            value.put_text(id);
            value.put_optional_text(profile.instance_id.as_deref());
            value.put_text(&profile.client_id);
            value.put_text(&profile.client_host);
            value.put_i32(profile.rebalance_timeout.as_millis() as i32);
            value.put_i32(profile.session_timeout.as_millis() as i32);
            value.put_blob(&profile.protocols[0].metadata);
            value.put_blob(assignment);
            value.put_tagged(&[]);
        }
        value.put_tagged(&[]);
        value
    }

    pub fn decode(mut value: Decoder) -> Result<Snapshot, Unreadable> {
        value.version(VERSION)?;
        let (protocol_type, generation) = (value.text()?, value.i32()?);
        let (protocol, leader) = (value.optional_text()?, value.optional_text()?);
        let changed = Timestamp(value.i64()?);
        let millis = |ms: i32| Duration::from_millis(ms.max(0) as u64);
        let members = value.array(|value| {
            let (id, name) = (value.text()?, protocol.clone().unwrap_or_default());
            let profile = Profile {
                instance_id: value.optional_text()?,
                client_id: value.text()?,
                client_host: value.text()?,
                rebalance_timeout: millis(value.i32()?),
                session_timeout: millis(value.i32()?),
                protocols: vec![Protocol { name, metadata: value.blob()? }],
            };
            let assignment = value.blob()?;
            value.tagged().map(|_| (id, profile, assignment))
        })?;
        Ok(Snapshot { protocol_type, generation, protocol, leader, changed, members })
    }
}

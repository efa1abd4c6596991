//! A classic group as the log holds it: stable or empty, with the chosen protocol only.

use std::time::Duration;

use bytes::{BufMut, Bytes};

use super::{Profile, Protocol};
use crate::base::types::Timestamp;
use crate::broker::coordinator::codec::{Decoder, Encoder, Unreadable};

/// The one that Kafka writes, and so the latest that lag monitors read.
const VERSION: i16 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub(super) protocol_type: String,
    pub(super) generation: i32,
    pub(super) protocol: Option<String>,
    pub(super) leader: Option<String>,
    pub(super) changed: Timestamp,
    /// Each member's id, its profile with one protocol, and its assignment.
    pub(super) members: Vec<(String, Profile, Bytes)>,
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        let mut value = Vec::new();
        value.put_i16(VERSION);
        value.put_short_text(&self.protocol_type);
        value.put_i32(self.generation);
        value.put_optional_short_text(self.protocol.as_deref());
        value.put_optional_short_text(self.leader.as_deref());
        value.put_i64(self.changed.0);
        value.put_size(self.members.len());
        for (id, profile, assignment) in &self.members {
            value.put_short_text(id);
            value.put_optional_short_text(profile.instance_id.as_deref());
            value.put_short_text(&profile.client_id);
            value.put_short_text(&profile.client_host);
            value.put_i32(profile.rebalance_timeout.as_millis() as i32);
            value.put_i32(profile.session_timeout.as_millis() as i32);
            value.put_sized_blob(&profile.protocols[0].metadata);
            value.put_sized_blob(assignment);
        }
        value
    }

    pub fn decode(mut value: Decoder) -> Result<Snapshot, Unreadable> {
        value.version(VERSION)?;
        let (protocol_type, generation) = (value.short_text()?, value.i32()?);
        let (protocol, leader) = (value.optional_short_text()?, value.optional_short_text()?);
        let changed = Timestamp(value.i64()?);
        let millis = |ms: i32| Duration::from_millis(ms.max(0) as u64);
        let members = (0..value.size()?).map(|_| {
            let (id, name) = (value.short_text()?, protocol.clone().unwrap_or_default());
            let profile = Profile {
                instance_id: value.optional_short_text()?,
                client_id: value.short_text()?,
                client_host: value.short_text()?,
                rebalance_timeout: millis(value.i32()?),
                session_timeout: millis(value.i32()?),
                protocols: vec![Protocol { name, metadata: value.sized_blob()? }],
            };
            Ok((id, profile, value.sized_blob()?))
        });
        let members = members.collect::<Result<_, _>>()?;
        Ok(Snapshot { protocol_type, generation, protocol, leader, changed, members })
    }
}

#[test]
fn a_group_has_the_layout_that_kafka_writes() {
    let profile = Profile {
        instance_id: None,
        client_id: "c".into(),
        client_host: "/h".into(),
        session_timeout: Duration::from_millis(6),
        rebalance_timeout: Duration::from_millis(5),
        protocols: vec![Protocol { name: "range".into(), metadata: "wish".into() }],
    };
    let snapshot = Snapshot {
        protocol_type: "consumer".into(),
        generation: 7,
        protocol: Some("range".into()),
        leader: Some("m".into()),
        changed: Timestamp(9),
        members: vec![("m".into(), profile, "all".into())],
    };
    let group = b"\0\x03\0\x08consumer\0\0\0\x07\0\x05range\0\x01m\0\0\0\0\0\0\0\x09\0\0\0\x01";
    let member = b"\0\x01m\xff\xff\0\x01c\0\x02/h\0\0\0\x05\0\0\0\x06\0\0\0\x04wish\0\0\0\x03all";
    let value = [&group[..], member].concat();

    assert_eq!(snapshot.encode(), value);
    assert_eq!(Snapshot::decode(Decoder(&value)), Ok(snapshot));
}

//! A partition's new leader, as Produce and Fetch responses name it (KIP-951).

use std::collections::BTreeMap;

use kafka_protocol::messages::BrokerId;

use super::ProtocolError;
use super::writer::Writer;
use crate::base::types::LeaderEpoch;

const ENDPOINTS_TAG: u8 = 0;

/// A broker, at the listener that has the name of the client's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub id: BrokerId,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub endpoint: Endpoint,
    pub epoch: LeaderEpoch,
}

impl Writer {
    /// The tagged fields that end a partition.
    pub(super) fn leader(&mut self, tag: u8, leader: Option<&Leader>) -> Result<(), ProtocolError> {
        self.tagged_field(tag, leader, |field, leader| {
            field.i32(leader.endpoint.id.0);
            field.i32(leader.epoch.0);
            field.no_tagged_fields();
            Ok(())
        })
    }

    /// The tagged fields that end a response: where its `leaders` are.
    pub(super) fn endpoints<'a>(
        &mut self,
        leaders: impl Iterator<Item = &'a Leader>,
    ) -> Result<(), ProtocolError> {
        let mut leaders = leaders.peekable();
        self.tagged_field(ENDPOINTS_TAG, leaders.peek().is_some().then_some(leaders), Writer::nodes)
    }

    /// An array with the endpoint of each of `leaders`, once.
    pub(super) fn nodes<'a>(
        &mut self,
        leaders: impl Iterator<Item = &'a Leader>,
    ) -> Result<(), ProtocolError> {
        let nodes: BTreeMap<_, _> = leaders.map(|it| (it.endpoint.id.0, &it.endpoint)).collect();
        self.len(Some(nodes.len()));
        for (id, Endpoint { host, port, rack, .. }) in nodes {
            self.i32(id);
            self.string(Some(host))?;
            self.i32(*port);
            self.string(rack.as_deref())?;
            self.no_tagged_fields();
        }
        Ok(())
    }
}

//! A classic group, as operators and the expiry of offsets see it.

use bytes::Bytes;

use super::{ClassicGroup, Identity, Member, State};
use crate::broker::coordinator::codec::Decoder;
use crate::broker::group::{Listing, Subscribed};

/// The protocol type whose metadata starts with a version and a list of topics.
pub const CONSUMER: &str = "consumer";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: &'static str,
    pub protocol_type: String,
    /// Like the members' metadata, it is empty unless the group is stable.
    pub protocol: String,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub identity: Identity,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

impl ClassicGroup {
    pub fn listing(&self) -> Listing {
        let (id, protocol_type) = (self.id.clone(), self.protocol_type.clone());
        Listing { id, protocol_type, state: self.state_name(), kind: "classic" }
    }

    pub fn describe(&self) -> Description {
        let stable = self.state == State::Stable;
        let describe = |(id, member): (&String, &Member)| MemberDescription {
            identity: member.identity(id),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            metadata: if stable { self.metadata_of(member) } else { Bytes::new() },
            assignment: member.assignment.clone(),
        };
        Description {
            state: self.state_name(),
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().filter(|_| stable).unwrap_or_default(),
            members: self.members.iter().map(describe).collect(),
        }
    }

    pub fn subscribed(&self) -> Subscribed {
        if !self.is_empty() && self.protocol_type != CONSUMER {
            return Subscribed::Opaque;
        }
        let lists = self.members.values().map(|member| topics(&self.metadata_of(member)));
        match lists.collect::<Option<Vec<_>>>() {
            Some(lists) => Subscribed::Topics(lists.into_iter().flatten().collect()),
            None => Subscribed::Unknown,
        }
    }

    fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::Preparing { .. } => "PreparingRebalance",
            State::Completing => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }
}

fn topics(subscription: &[u8]) -> Option<Vec<String>> {
    let mut subscription = Decoder(subscription);
    let _version = subscription.i16().ok()?;
    (0..subscription.i32().ok()?).map(|_| subscription.short_text().ok()).collect()
}

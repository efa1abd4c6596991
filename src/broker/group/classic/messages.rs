//! The requests of the classic protocol, and their answers.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::broker::group::Context;

const FIRST_VERSION_THAT_NEEDS_AN_ID: i16 = 4;
/// The most protocols that one member offers.
const MAX_PROTOCOLS: usize = 64;
/// The most characters that a member's id takes from its client or instance id.
const MAX_PREFIX: usize = 255;

/// Who a request says that it is from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub member_id: String,
    pub instance_id: Option<String>,
}

/// A way to assign that a member supports, and what the leader needs to know for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The preferred one first.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }

    /// About what it takes, with its member's id.
    pub(super) fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|it| 64 + it.name.len() + it.metadata.len());
        let names = self.client_id.len() + self.instance_id.as_ref().map_or(0, String::len);
        128 + 2 * names + protocols.sum::<usize>()
    }
}

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty if it has none yet.
    pub member_id: String,
    pub protocol_type: String,
    pub profile: Profile,
    pub version: i16,
    /// Some node could not load a group with members of two protocols.
    pub must_not_mix: bool,
}

impl Join {
    pub fn is_well_formed(&self) -> bool {
        (1..=MAX_PROTOCOLS).contains(&self.profile.protocols.len())
            && !self.protocol_type.is_empty()
    }

    /// Whether a newcomer joins again once it has its id. A client that gives up and tries again
    /// would otherwise leave a member behind.
    pub fn needs_an_id_first(&self) -> bool {
        self.profile.instance_id.is_none() && self.version >= FIRST_VERSION_THAT_NEEDS_AN_ID
    }

    pub fn new_member_id(&self, context: &Context) -> String {
        let name = self.profile.instance_id.as_ref().unwrap_or(&self.profile.client_id);
        format!("{}-{}", String::from_iter(name.chars().take(MAX_PREFIX)), context.random_uuid())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Joined {
    pub error: Option<ResponseError>,
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub leader: String,
    /// For the leader only: each member and its metadata.
    pub members: Vec<(Identity, Bytes)>,
    /// Tells a leader that has returned to keep the current assignment.
    pub skip_assignment: bool,
}

impl Joined {
    pub fn refused(member_id: String, error: ResponseError) -> Joined {
        Joined { error: Some(error), member_id, generation: -1, ..Joined::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sync {
    pub from: Identity,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member id. Only the leader's count.
    pub assignments: HashMap<String, Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

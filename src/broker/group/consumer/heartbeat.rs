//! A heartbeat, its answer, the reasons to refuse one, and the epochs that order them.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::{Assignor, Kind, Partitions};

/// A field that is `None` has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub member_id: String,
    pub epoch: Epoch,
    /// Some node could not load a group with members of two protocols.
    pub must_not_mix: bool,
    /// `None` from a member with `group.protocol=consumer`.
    pub kind: Option<Kind>,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: Option<u32>,
    pub names: Option<BTreeSet<String>>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
}

impl Heartbeat {
    /// A client sends every field when it joins and after an error, and needs a full answer then.
    pub(super) fn is_full(&self) -> bool {
        let subscribes = self.names.is_some() || self.pattern.is_some() || self.kind.is_some();
        self.rebalance_timeout_ms.is_some() && subscribes && self.owned.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub epoch: Epoch,
    /// `None` if the member knows it already.
    pub assignment: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("{0}")]
    InvalidRequest(&'static str),

    #[error("there is no assignor {0:?}; set group.remote.assignor to uniform or range")]
    UnknownAssignor(String),

    #[error("the subscription's regular expression cannot be used: {0}")]
    InvalidPattern(String),

    #[error("the group has no member {0:?}; join it again")]
    UnknownMember(String),

    #[error(
        "the member is in epoch {}, not {}; give up all partitions and join again",
        current.0, sent.0
    )]
    FencedEpoch { sent: Epoch, current: Epoch },

    #[error(
        "a live member has the instance id {0:?}; stop it, or choose another group.instance.id"
    )]
    UnreleasedInstance(String),

    #[error("another member has taken over the instance id {0:?}; give each its own")]
    FencedInstance(String),

    #[error(
        "the group has its full {0} members; raise group.consumer.max.size, \
         group.share.max.size or group.streams.max.size"
    )]
    Full(usize),

    #[error(
        "a member's subscription and partitions must fit in {0} bytes; subscribe to fewer topics"
    )]
    TooLarge(usize),

    #[error("group {0:?} does not exist; check its name")]
    UnknownGroup(String),

    #[error("group {0:?} is a share group, or has members of another kind; choose another group")]
    OtherKind(String),
    #[error("group {0:?} is not a share group; delete it, or choose another group")]
    NoShareGroup(String),
    #[error(
        "group {0:?} uses the classic protocol with its own assignor, or is no group of consumers; \
         stop all its members before starting any with group.protocol=consumer"
    )]
    CannotUpgrade(String),
    #[error("group {0:?} uses another protocol; list the groups to see which")]
    DescribedElsewhere(String),
    #[error("the topology is invalid: {0}")]
    InvalidTopology(String),
    #[error(
        "the groups' memory is used up; delete unused groups, or raise corelog.groups.max.bytes"
    )]
    OutOfMemory(ResponseError),

    #[error("the group's id is too long; use at most 32,767 bytes")]
    LongGroupId,
}

impl GroupError {
    pub fn code(&self) -> ResponseError {
        match self {
            GroupError::InvalidRequest(_) | GroupError::TooLarge(_) => {
                ResponseError::InvalidRequest
            }
            GroupError::UnknownAssignor(_) => ResponseError::UnsupportedAssignor,
            GroupError::InvalidPattern(_) => ResponseError::InvalidRegularExpression,
            GroupError::UnknownMember(_) => ResponseError::UnknownMemberId,
            GroupError::FencedEpoch { .. } => ResponseError::FencedMemberEpoch,
            GroupError::UnreleasedInstance(_) => ResponseError::UnreleasedInstanceId,
            GroupError::FencedInstance(_) => ResponseError::FencedInstanceId,
            GroupError::Full(_) => ResponseError::GroupMaxSizeReached,
            GroupError::UnknownGroup(_)
            | GroupError::OtherKind(_)
            | GroupError::NoShareGroup(_)
            | GroupError::CannotUpgrade(_)
            | GroupError::DescribedElsewhere(_) => ResponseError::GroupIdNotFound,
            GroupError::InvalidTopology(_) => ResponseError::StreamsInvalidTopology,
            GroupError::OutOfMemory(code) => *code,
            GroupError::LongGroupId => ResponseError::InvalidGroupId,
        }
    }
}

/// Counts a group's changes. A member's epoch is that of the last assignment that it reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub i32);

impl Epoch {
    pub const JOIN: Epoch = Epoch(0);
    /// A static member has left, and its partitions wait for its return.
    pub const AWAY: Epoch = Epoch(-2);

    /// Wraps around to 1, as the values below have meanings of their own.
    pub(super) fn next(self) -> Epoch {
        Epoch(self.0.checked_add(1).unwrap_or(1))
    }
}

/// All that is durable about a group, apart from its members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epochs {
    pub group: Epoch,
    /// The group's epoch when the members' targets were computed.
    pub assignment: Epoch,
}

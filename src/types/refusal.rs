//! Why a broker turns a request down. A refusal travels between nodes, and becomes a Kafka error.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NotLeader,
    /// The client knows of an earlier leader epoch than this node, or of a later one.
    OldEpoch,
    NewEpoch,
    /// A new leader does not know yet how much of its log is committed.
    EndUnknown,
    /// A follower has committed records that the leader lacks.
    LeaderBehind,
    /// The records are damaged here, and another replica may have them.
    Mending,
    TooFewReplicas,
    /// The records are stored, on fewer replicas than they were to be.
    TooFewReplicasAfterAppend,
    /// The batch does not belong to the transaction that its producer has in the partition.
    InvalidTransactionState,
    /// The log has changed since it was looked at. Nothing was done.
    Overtaken,
    TimedOut,
    NoQuorum,
    DuplicateNode,
    UnknownTopic,
    TopicExists,
    InvalidTopic,
    InvalidPartitions,
    InvalidSetting,
    InvalidReplicationFactor,
    InvalidAssignment,
    NoReassignment,
    ElectionNotNeeded,
    PreferredUnavailable,
    NoCandidate,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub(crate) kind: Refusal,
    pub(crate) message: Cow<'static, str>,
}

impl Refusal {
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> Refused {
        Refused { kind: self, message: message.into() }
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Refused {
        let kind = match error {
            Error::Cluster(refused) => return refused,
            Error::TopicExists { .. } => Refusal::TopicExists,
            Error::InvalidTopicName { .. } | Error::TopicCollision { .. } => Refusal::InvalidTopic,
            Error::InvalidPartitions(_) => Refusal::InvalidPartitions,
            Error::InvalidSetting(_) => Refusal::InvalidSetting,
            _ => Refusal::Invalid,
        };
        kind.because(error.to_string())
    }
}

impl Error {
    pub(crate) fn not_leader() -> Error {
        Refusal::NotLeader.because("this node does not lead the partition; ask its leader").into()
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let Error::Cluster(refused) = self else { return None };
        Some(refused.kind)
    }
}

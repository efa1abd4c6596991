//! Why a broker refuses a request. A refusal travels between nodes, and becomes a Kafka error.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Error;

/// Append only: nodes send these by position.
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
    #[serde(rename = "mending")]
    Repairing,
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
    /// The node has been removed from its cluster.
    Removed,
    /// The node has applied metadata that its cluster has lost.
    Diverged,
    /// The records are in the object store, which does not give them now.
    StoreUnavailable,
    /// An object is not as it was written.
    DamagedObject,
    /// The broker is a read replica.
    ReadOnly,
}

/// Nodes send the fields by position.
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
            Error::InvalidPartitions { .. } => Refusal::InvalidPartitions,
            Error::InvalidSetting { .. } => Refusal::InvalidSetting,
            _ => Refusal::Invalid,
        };
        kind.because(error.to_string())
    }
}

impl Error {
    pub(crate) fn not_leader() -> Error {
        Refusal::NotLeader.because("this node does not lead the partition; ask its leader").into()
    }

    /// The error for a program that embeds the engine, which has no cluster and names its `topic`.
    pub(crate) fn for_embedder(self, topic: &str) -> Error {
        match self.refusal() {
            Some(Refusal::Overtaken) => Error::Contended { problem: self.to_string() },
            // Without replicas, only closing leaves the fate of a table's write unknown.
            Some(Refusal::TimedOut) => Error::Closed,
            Some(Refusal::Invalid) => Error::NotATable { topic: topic.into() },
            _ if matches!(self, Error::UnknownTopic { .. }) => {
                Error::UnknownTopic { topic: topic.into() }
            }
            _ => self,
        }
    }

    /// Whether another attempt, perhaps at another node or shard, may succeed.
    #[cfg(feature = "broker")]
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Error::Closed | Error::UnknownTopic { .. })
            || matches!(self.refusal(), Some(Refusal::NotLeader | Refusal::EndUnknown))
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let Error::Cluster(refused) = self else { return None };
        Some(refused.kind)
    }
}

#[test]
fn refusals_keep_their_names_and_positions() {
    use serde_json::json;

    use crate::base::types::pinned;

    pinned::positional::<Refusal>(json!([
        ["not_leader", "00"],
        ["old_epoch", "01"],
        ["new_epoch", "02"],
        ["end_unknown", "03"],
        ["leader_behind", "04"],
        ["mending", "05"],
        ["too_few_replicas", "06"],
        ["too_few_replicas_after_append", "07"],
        ["invalid_transaction_state", "08"],
        ["overtaken", "09"],
        ["timed_out", "0a"],
        ["no_quorum", "0b"],
        ["duplicate_node", "0c"],
        ["unknown_topic", "0d"],
        ["topic_exists", "0e"],
        ["invalid_topic", "0f"],
        ["invalid_partitions", "10"],
        ["invalid_setting", "11"],
        ["invalid_replication_factor", "12"],
        ["invalid_assignment", "13"],
        ["no_reassignment", "14"],
        ["election_not_needed", "15"],
        ["preferred_unavailable", "16"],
        ["no_candidate", "17"],
        ["invalid", "18"],
        ["removed", "19"],
        ["diverged", "1a"],
        ["store_unavailable", "1b"],
        ["damaged_object", "1c"],
        ["read_only", "1d"],
    ]));
    pinned::positional::<Refused>(json!([[{"kind": "mending", "message": "m"}, "05 016d"]]));
}

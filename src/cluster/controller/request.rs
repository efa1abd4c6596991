//! What nodes ask of the controller. A request may arrive twice, or long after it was given up.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Incarnation, RaftId, Registration, Run, Surplus, is_default};
use crate::base::access::Edit;
use crate::base::types::{
    LeaderEpoch, NodeId, Offset, PartitionId, Refused, Scope, TopicId, TopicSettings,
};
use crate::storage::metadata::Metadata;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Register(Box<Application>),
    Heartbeat {
        node: NodeId,
        incarnation: Incarnation,
        applied: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        position: Option<Position>,
        #[serde(default, skip_serializing_if = "is_default")]
        surplus: Surplus,
    },
    /// The node is about to stop, and gives up all that it leads.
    Leave {
        node: NodeId,
        incarnation: Incarnation,
    },
    Report {
        node: NodeId,
        incarnation: Incarnation,
        reports: Vec<Report>,
    },
    CreateTopics {
        topics: Vec<TopicRequest>,
        dry_run: bool,
    },
    DeleteTopics(Vec<TopicId>),
    AddPartitions {
        topic: TopicId,
        total: u32,
        assignments: Option<Vec<Vec<NodeId>>>,
        dry_run: bool,
    },
    /// It counts only if the settings are as `before`.
    Configure {
        target: Target,
        before: TopicSettings,
        after: TopicSettings,
    },
    /// It counts only if this revision made the last change, so a late copy grants nothing again.
    EditAccess {
        after: u64,
        edits: Vec<Edit>,
    },
    ReserveProducerIds,
    /// Changes nothing. The answer tells how far the metadata has come.
    Revision,
    /// Each partition's new replicas, or `None` to cancel its reassignment.
    Reassign(Vec<(PartitionId, Option<Vec<NodeId>>)>),
    /// Moves a node's replicas and its vote to others, or lets it take replicas again.
    Drain {
        node: NodeId,
        draining: bool,
    },
    /// Only a drained node that is no voter.
    Remove(NodeId),
    SetVoters(BTreeSet<NodeId>),
    ElectPreferred(Vec<PartitionId>),
    /// For partitions without a leader: the replica to elect, or `None` for the first live one.
    ForceLeaders(Vec<(PartitionId, Option<NodeId>)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// For each item of the request.
    Each(Vec<Result<(), Refused>>),
    Registered(Incarnation),
    /// The node's latest run is this one, and not the one that the request named.
    Replace(Incarnation),
    /// The settings have changed since they were read.
    Conflict,
    ProducerIds(std::ops::Range<i64>),
}

/// A node's request to register.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Application {
    pub node: NodeId,
    pub registration: Registration,
    /// It counts only if this is the node's latest run, so a late copy has no effect.
    pub replaces: Incarnation,
    /// The runs that its data remembers. Data that is new, or from a backup, lacks the latest.
    pub earlier_runs: Vec<Run>,
    pub genesis: Option<Genesis>,
    /// The users that it had before it joined. Only a founder's count.
    pub access: Vec<Edit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: Option<Position>,
    /// Whether its files have been those of a registered node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_member: bool,
    /// The replicas that it has lost with one of its drives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: Vec<PartitionId>,
}

/// One entry of the quorum's log. No other history has an entry that is equal to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub index: u64,
    pub term: u64,
    pub leader: RaftId,
    /// The leader's run. One that has lost its files' latest state may lead the same term twice.
    pub run: Run,
}

/// What a cluster starts with: its founders, and all that the first of them held when it was alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Genesis {
    pub founders: BTreeSet<NodeId>,
    pub topics: Vec<TopicRequest>,
    pub defaults: TopicSettings,
    pub own_settings: TopicSettings,
    pub next_producer_id: i64,
}

impl Genesis {
    pub fn of(metadata: &Metadata, founders: BTreeSet<NodeId>) -> Genesis {
        let topics = metadata.topics().map(|it| {
            TopicRequest::new(it.id, &it.name, it.drives.len() as u32, it.settings.clone())
        });
        Genesis {
            founders,
            topics: topics.collect(),
            defaults: metadata.defaults(Scope::Cluster).clone(),
            own_settings: metadata.defaults(Scope::Broker).clone(),
            next_producer_id: metadata.next_producer_id(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicRequest {
    /// Chosen by the node that asks, so that a repeated request is known.
    pub id: TopicId,
    pub name: String,
    pub partitions: u32,
    /// `None` for three, or one on each node if there are fewer.
    pub replicas: Option<u16>,
    /// Each partition's replicas, if the client has chosen them.
    pub assignments: Option<Vec<Vec<NodeId>>>,
    pub settings: TopicSettings,
}

impl TopicRequest {
    pub fn new(id: TopicId, name: &str, partitions: u32, settings: TopicSettings) -> Self {
        Self { id, name: name.into(), partitions, replicas: None, assignments: None, settings }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Topic(TopicId),
    Cluster,
    Node(NodeId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    InSync(PartitionId, Proposal),
    /// The node cannot keep its replica up, as of this version of the assignment.
    Unfit(PartitionId, u32),
    /// The node leads in this version, and that other replica has committed records which it lacks.
    Behind(PartitionId, u32, NodeId),
    /// The node's log, in this epoch without a leader.
    End(PartitionId, LeaderEpoch, LogEnd),
}

/// How far a log has come. Of two, the greater has the later history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// That of its last record.
    pub epoch: LeaderEpoch,
    pub end: Offset,
    pub start: Offset,
}

/// A leader's new in-sync set. Whether or not it is accepted, the assignment gets a new version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub version: u32,
    pub in_sync: Vec<NodeId>,
    /// The run in which each new member, and each unproven member, caught up.
    pub joining: Vec<(NodeId, Incarnation)>,
}

//! What nodes ask of the controller. A request may arrive twice, or long after it was given up.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Incarnation, Registration, Run};
use crate::access::Edit;
use crate::types::{NodeId, PartitionId, Refused, TopicId, TopicSettings};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Register(Box<Application>),
    Heartbeat {
        node: NodeId,
        incarnation: Incarnation,
        applied: u64,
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
    /// For partitions without a leader: the replica that is to lead,
    /// or `None` for the first live one.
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

#[derive(Clone, Debug, Serialize, Deserialize)]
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
}

/// A leader's new in-sync set. Whether or not it is accepted, the assignment gets a new version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub version: u32,
    pub in_sync: Vec<NodeId>,
    /// The run in which each newcomer caught up.
    pub joining: Vec<(NodeId, Incarnation)>,
}

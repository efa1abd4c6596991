//! The part of corelog's own request that is about a whole cluster. Any node takes it.

use serde::{Deserialize, Serialize};

use crate::base::types::NodeId;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterCommand {
    /// Answered with a [`Status`], also without a quorum.
    Status,
    /// These three are answered with their [`Move`]s, once those have begun.
    Rebalance(Rebalance),
    /// It is a command of its own, since an older broker would ignore a new field.
    RebalanceTopic(String, Rebalance),
    Drain {
        node: NodeId,
        dry_run: bool,
    },
    Undrain(NodeId),
    Remove(NodeId),
    /// Answered once the quorum has its new voters.
    Voters(Vec<NodeId>),
    /// Sets or clears the cluster's rate for reassignments.
    Throttle(Option<u64>),
    /// Gives each partition to its preferred leader, if that can lead.
    ElectPreferred,
    /// Answered with the [`ReplicaEnd`] of this node's own replica.
    ReplicaEnd {
        topic: String,
        partition: u32,
    },
    ForceLeader {
        topic: String,
        partition: u32,
        node: NodeId,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rebalance {
    pub replicas: Option<u16>,
    pub dry_run: bool,
    /// Whether the operator has agreed that partitions lose copies.
    #[serde(default)]
    pub may_lower: bool,
}

/// `cluster status --json` prints this and its parts as they are, so scripts rely on the names.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub cluster_id: Option<String>,
    /// The cluster version: that of the peer protocol which all nodes speak.
    #[serde(default)]
    pub version: u32,
    pub answered_by: NodeId,
    /// Without one, the rest is what the node last knew.
    pub controller: Option<NodeId>,
    /// Why the node is not ready, if it is not.
    pub problem: Option<String>,
    /// The cluster's rate for reassignments, if one is set.
    pub throttle_bytes_per_second: Option<u64>,
    pub nodes: Vec<NodeStatus>,
    pub partitions: usize,
    pub offline: Vec<PartitionStatus>,
    pub under_replicated: Vec<PartitionStatus>,
    pub moves: Vec<Move>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeStatus {
    pub node: NodeId,
    /// Where other nodes reach it.
    pub address: Option<String>,
    pub rack: Option<String>,
    pub live: bool,
    pub draining: bool,
    /// Whether it is to vote, and whether it does.
    pub voter: bool,
    pub voting: bool,
    pub leaders: usize,
    pub replicas: usize,
    /// Whether it stays out, because it has metadata that the cluster has lost.
    #[serde(default)]
    pub diverged: bool,
    /// The records that it has set aside: those known to be committed, and those that may be.
    #[serde(default)]
    pub set_aside_committed: u64,
    #[serde(default)]
    pub set_aside_uncertain: u64,
}

#[derive(Serialize, Deserialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: u32,
    pub leader: Option<NodeId>,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partition: u32,
    pub leader: Option<NodeId>,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// Over all new replicas. The command fills these in, by asking each node.
    pub copied_bytes: u64,
    pub total_bytes: u64,
}

impl Move {
    pub fn lowers_copies(&self) -> bool {
        self.to.len() < self.from.len()
    }

    pub fn newcomers(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|node| !self.from.contains(node))
    }
}

/// Where a replica's log ends. Of two replicas, the one that compares greater is more recent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReplicaEnd {
    pub last_epoch: i32,
    pub end_offset: i64,
}

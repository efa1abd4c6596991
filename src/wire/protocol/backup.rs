//! What `corelog backup` asks of each node, in [corelog's own request](super::admin).

use serde::{Deserialize, Serialize};

use crate::base::access::Access;
use crate::base::types::{LeaderEpoch, Offset, TopicId};

/// Each names the backup by a random number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackupStep {
    /// Pauses commits, and takes a lease that keeps compaction from starting. The answer is false
    /// if the node has yet to join its cluster.
    Hold(u64),
    /// Fixes the snapshot point, and is answered with a [`NodeSnapshot`]. Commits then go on.
    Cut(u64),
    /// Answered with whether the lease has held so far.
    Renew(u64),
    Release(u64),
}

#[derive(Serialize, Deserialize)]
pub struct NodeSnapshot {
    pub topics: Vec<TopicSnapshot>,
    pub access: Access,
}

#[derive(Serialize, Deserialize)]
pub struct TopicSnapshot {
    pub id: TopicId,
    pub name: String,
    /// For each partition, its epoch and its end if the node leads it.
    pub ends: Vec<Option<(LeaderEpoch, Offset)>>,
}

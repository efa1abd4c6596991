//! How far each node has come in the quorum's log, as its leader knows it.

use serde::{Deserialize, Serialize};

use super::types::Metrics;
use crate::base::types::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumProgress {
    pub leader: NodeId,
    pub term: u64,
    /// The number of entries that are committed and applied.
    pub committed: u64,
    pub replicas: Vec<ReplicaProgress>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaProgress {
    pub node: NodeId,
    pub votes: bool,
    /// The number of entries that it has, once it has said.
    pub end: Option<u64>,
}

impl QuorumProgress {
    /// `None` on any node but the leader.
    pub(super) fn of(metrics: &Metrics) -> Option<QuorumProgress> {
        let (matched, members) = (metrics.replication.as_ref()?, &metrics.membership_config);
        let replicas = members.nodes().map(|(id, _)| {
            let last = matched.get(id).copied().flatten().map(|entry| entry.index);
            let last = if *id == metrics.id { metrics.last_log_index } else { last };
            let votes = members.voter_ids().any(|voter| voter == *id);
            ReplicaProgress { node: id.node(), votes, end: last.map(|index| index + 1) }
        });
        Some(QuorumProgress {
            leader: metrics.id.node(),
            term: metrics.current_term,
            committed: metrics.last_applied.map_or(0, |entry| entry.index + 1),
            replicas: replicas.collect(),
        })
    }
}

#[test]
fn progress_keeps_its_form() {
    let replicas = serde_json::json!([{"node": 1, "votes": true, "end": 4}]);
    let progress =
        serde_json::json!([{"leader": 1, "term": 2, "committed": 3, "replicas": replicas}]);
    crate::base::types::pinned::json::<QuorumProgress>(progress);
}

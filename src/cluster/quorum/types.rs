//! The types that openraft is instantiated with, and questions about its metrics.

use std::sync::Arc;

use openraft::{BasicNode, Entry, EntryPayload, RaftMetrics, ServerState};
use serde::{Deserialize, Serialize};

use super::history::History;
use super::runtime::Runtime;
use crate::cluster::controller::{Image, RaftId, Record, Run, is_default};

openraft::declare_raft_types!(
    pub Types:
        D = Batch,
        R = bool,
        NodeId = RaftId,
        Node = BasicNode,
        Entry = Entry<Types>,
        SnapshotData = Contents,
        AsyncRuntime = Runtime,
);

pub(super) type Metrics = RaftMetrics<RaftId, BasicNode>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// The records take effect only on an image of this revision.
    pub(super) planned_on: u64,
    pub(super) records: Vec<Record>,
    /// The controller's run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) run: Option<Run>,
}

/// What a snapshot holds.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub image: Arc<Image>,
    pub history: History,
}

pub(super) fn run_of(entry: &Entry<Types>) -> Option<Run> {
    if let EntryPayload::Normal(batch) = &entry.payload { batch.run } else { None }
}

pub(super) fn is_leading(metrics: &Metrics) -> bool {
    metrics.state == ServerState::Leader
}

pub(super) fn has_vote(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().any(|voter| voter == metrics.id)
}

pub(super) fn is_only_voter(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

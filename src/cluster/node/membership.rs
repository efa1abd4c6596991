//! What a data directory knows of its place in a cluster: the file `quorum/member`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::base::types::{NodeId, PartitionId, Result};
use crate::cluster::controller::{Incarnation, RaftId, Run, is_default};
use crate::cluster::peer::Lineage;
use crate::cluster::quorum::{Age, FORMAT, Generation, RaftStorage};
use crate::runtime::io;
use crate::storage::engine::MEMBERSHIP;

/// A node that starts this often without getting in counts as one that has lost its data.
const MAX_RUNS: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    pub node: NodeId,
    pub lineage: Lineage,
    #[serde(rename = "seat")]
    pub raft_id: RaftId,
    /// Its last run that is known to have registered, and every run since. The last is this one.
    pub runs: Vec<Run>,
    /// Empty unless this node is founding the cluster.
    pub founders: BTreeSet<NodeId>,
    /// Whether its other quorum files are to be removed, and its Raft id replaced.
    #[serde(rename = "vacating", default)]
    pub resetting: bool,
    /// This field and the next two make up its [`Generation`] and its [`Age`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Incarnation,
    #[serde(default, skip_serializing_if = "is_default")]
    pub serial: u64,
    #[serde(rename = "new_seat", default, skip_serializing_if = "is_default")]
    pub new_raft_id: bool,
    /// The replicas that it has lost with one of its drives. It tells the controller when it
    /// registers, which takes it out of their in-sync sets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: Vec<PartitionId>,
    /// Whether a voter has seen it with later files, so that its Raft id must not vote again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale: bool,
    /// Whether the cluster has gone on without metadata that this node knows to be committed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diverged: bool,
    /// Whether an operator has taken it out of the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: bool,
}

impl Membership {
    pub(super) fn new(node: NodeId, lineage: Lineage, founders: BTreeSet<NodeId>) -> Membership {
        let (raft_id, runs, new_raft_id) = (RaftId::new(node, io::random()), vec![Run::NONE], true);
        Membership { node, lineage, raft_id, runs, founders, new_raft_id, ..Membership::default() }
    }

    /// `None` if a repair has discarded the membership.
    pub fn parse(path: &Path, contents: &[u8]) -> Result<Option<Membership>> {
        FORMAT.open_json(path, contents)
    }

    pub fn to_bytes(identity: Option<&Membership>) -> Vec<u8> {
        FORMAT.seal_json(&identity)
    }

    /// Makes the node count as one that has lost data, until it has registered.
    pub fn forget_runs(&mut self) {
        // Files of release 0.1.0 have only their runs to show that the node was a member.
        self.incarnation = self.incarnation.max(Incarnation(self.has_registered().into()));
        self.runs = vec![Run::NONE];
    }

    pub(super) fn begin_run(&mut self) {
        self.runs.drain(..usize::from(self.runs.len() >= MAX_RUNS));
        self.runs.push(Run(io::random().max(1)));
    }

    pub(super) fn run(&self) -> Run {
        *self.runs.last().expect("this run is listed")
    }

    pub(super) fn has_registered(&self) -> bool {
        self.incarnation != Incarnation(0) || self.runs[0] != Run::NONE
    }

    pub(super) fn on_registered(&mut self, incarnation: Incarnation) {
        (self.runs, self.incarnation) = (vec![self.run()], incarnation);
        (self.founders, self.serial, self.lost) = Default::default();
        (self.new_raft_id, self.diverged) = (false, false);
    }

    pub(super) fn age(&self) -> Age {
        let Membership { raft_id, incarnation, serial, .. } = *self;
        Age {
            generation: Generation { raft_id, incarnation, run: self.run(), serial },
            runs: (self.runs[0] != Run::NONE).then(|| self.runs.clone()),
            // A founder votes for itself before it has registered.
            is_raft_id_new: self.new_raft_id && self.founders.is_empty(),
            is_admitted: self.runs.len() == 1,
            is_diverged: self.diverged,
        }
    }
}

/// The membership of a running node, as it is on disk.
pub(super) struct MemberFile {
    pub storage: RaftStorage,
    saved: RefCell<Membership>,
    changing: Mutex<()>,
}

impl MemberFile {
    /// Nothing is written until the first change.
    pub fn new(storage: RaftStorage, identity: Membership) -> MemberFile {
        MemberFile { storage, saved: identity.into(), changing: Mutex::default() }
    }

    pub fn get(&self) -> Membership {
        self.saved.borrow().clone()
    }

    /// Returns the node's age once the change is durable.
    pub async fn change(&self, change: impl FnOnce(&mut Membership)) -> Result<Age> {
        let _turn = self.changing.lock().await;
        let mut identity = self.get();
        change(&mut identity);
        self.storage.put(MEMBERSHIP, &identity).await?;
        self.saved.replace(identity);
        Ok(self.saved.borrow().age())
    }
}

#[test]
fn a_member_of_an_earlier_release_that_forgets_its_runs_has_still_registered() {
    let mut membership: Membership = serde_json::from_value(serde_json::json!({
        "node": 1, "lineage": {"cluster": uuid::Uuid::nil(), "rebuilds": 0}, "seat": 7,
        "runs": [0, 4], "founders": [],
    }))
    .unwrap();
    membership.forget_runs();
    assert!(!membership.has_registered());
    membership.runs = vec![Run(5)];
    membership.forget_runs();
    assert!(membership.has_registered());
}

#[test]
fn a_founders_files_from_before_it_registered_are_stale_once_it_has_another_raft_id() {
    let is_stale = |founders: &[NodeId]| {
        let mut files =
            Membership::new(NodeId(1), Lineage::default(), founders.iter().copied().collect());
        files.runs.push(Run(7));
        let raft_id = RaftId::new(NodeId(2), 0);
        let later = Generation { raft_id, incarnation: Incarnation(5), run: Run(9), serial: 0 };
        files.age().is_stale(later)
    };
    let test = async move { assert_eq!([is_stale(&[NodeId(1)]), is_stale(&[])], [true, false]) };
    crate::runtime::io::simulated::Machine::new(1).run(test).unwrap();
}

//! What a repair changes in a node's membership, and the rebuilding of a lost quorum.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::plan::{Changes, Plan};
use crate::base::types::{Error, NodeId, Result};
use crate::cluster::controller::{Image, Run};
use crate::cluster::node::Membership;
use crate::cluster::quorum::Stored;
use crate::storage::engine::MEMBERSHIP;
use crate::tools::offline::finding::Finding;
use crate::tools::offline::locked::LockedDirs;
use crate::tools::offline::member::Member;

const LOST_DATA: &str = "the node will count as one that has lost data: it leaves its in-sync \
    sets, and copies each repaired partition anew. A partition that had no other replica in sync \
    needs a forced leader. If all have one, do not repair: empty the node's directories and start \
    it";
const QUORUM_DROPPED: &str = "the node's part of the quorum is dropped, and it gets that again \
    from the other voters. If no majority of them is left, run `corelog cluster rebuild-quorum` \
    first";
const FORGOTTEN: &str = "the node takes its cluster from --peers when it starts, so keep --peers \
    and --node-id as they were";

/// Adds to the changes of the home. `gives_up` tells whether any log may lose records.
pub(super) fn repair_member(
    plan: &mut Plan,
    member: &Member,
    damaged: &BTreeSet<&Path>,
    gives_up: bool,
    changes: &mut Changes,
) {
    let (path, mut identity) = (member.directory.join(MEMBERSHIP), member.identity.clone());
    let forgets = damaged.contains(path.as_path());
    let drops_quorum = forgets || !member.quorum.damage.is_empty();
    if drops_quorum {
        plan.note(&member.directory, QUORUM_DROPPED);
        changes.removed.extend(member.files.iter().cloned());
        identity.iter_mut().for_each(|it| it.resetting = true);
    }
    if forgets {
        plan.note(&path, FORGOTTEN);
    }
    if gives_up || forgets {
        plan.note(&path, LOST_DATA);
        identity.iter_mut().for_each(Membership::forget_runs);
    }
    if drops_quorum || gives_up {
        changes.files.push((path, Membership::to_bytes(identity.as_ref())));
    }
}

/// A new quorum, made from what one stopped node knows.
pub struct Rebuild {
    pub node: NodeId,
    /// What the node knows, before the rebuild.
    pub image: Arc<Image>,
    /// The damage that keeps later entries from being read.
    pub findings: Vec<Finding>,
    plan: Plan,
}

impl Rebuild {
    pub fn new(locked: &LockedDirs) -> Result<Rebuild> {
        let mut findings = Vec::new();
        for dir in &locked.dirs {
            if let Some(member) = Member::read(dir, &mut findings)? {
                return Rebuild::of(dir, member, findings);
            }
        }
        let problem = "has no part of a quorum; give the first data directory of a cluster's node";
        Err(Error::unusable(&locked.dirs[0], problem))
    }

    fn of(home: &Path, member: Member, findings: Vec<Finding>) -> Result<Rebuild> {
        let Member { directory, identity, quorum, files } = member;
        let lacking = || {
            let problem = "has no readable state of the cluster that includes this node; rebuild \
                           the quorum on another survivor";
            Error::unusable(home, problem)
        };
        let (mut identity, image) = identity.zip(quorum.image).ok_or_else(lacking)?;
        let node = identity.node;
        let address = &image.registration(node).ok_or_else(lacking)?.address;
        identity.lineage.rebuilds += 1;
        identity.founders.clear();
        // The operator has accepted these files as the best that are left.
        let was_diverged = std::mem::take(&mut identity.diverged);
        identity.stale = false;

        let mut new =
            Stored::founded_on(image.rebuilt_on(node, was_diverged), identity.raft_id, address);
        new.push((MEMBERSHIP, Membership::to_bytes(Some(&identity))));
        let mut changes = Changes { drive: home.into(), ..Changes::default() };
        changes.files.extend(new.into_iter().map(|(name, bytes)| (directory.join(name), bytes)));
        changes.removed.extend(files);
        changes.files.iter().for_each(|(path, _)| _ = changes.removed.remove(path));
        let mut plan = Plan { steps: Vec::new(), drives: vec![changes] };
        plan.note(&directory, format!("rebuilt from revision {}", image.revision));
        Ok(Rebuild { node, image, findings, plan })
    }

    /// Whether the quorum has been rebuilt here, and the node has not registered since.
    pub fn is_done(&self) -> bool {
        self.image.registration(self.node).is_some_and(|it| it.run == Run::NONE)
            && self.image.voters.iter().eq([&self.node])
    }

    /// Returns where the old files are.
    pub fn apply(&self) -> Result<Vec<PathBuf>> {
        self.plan.check_space().and_then(|()| self.plan.apply(&|_, _| {}))
    }
}

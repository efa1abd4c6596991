//! An operator's consent that empty directories replace the lost drives of a stopped node.
//!
//! The consent is one file in each such directory, and the node's next start does the rest. If the
//! old drive is mounted there again before that, it hides the file, and nothing has been given up.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::commit::{self, STAGING};
use super::inventory::{MARK, MARK_FORMAT, Mark, NodeInventory, is_formatted, pair, partitions_on};
use crate::base::types::{Error, NodeId, Result};
use crate::cluster::controller::Assignment;
use crate::runtime::io::file::is_temporary;
use crate::storage::engine::files::{HOLDER, IDENTITY, QUORUM_DIRECTORY, SET_ASIDE};
use crate::tools::offline::disk::{self, failed};
use crate::tools::offline::locked::advise_stopping;
use crate::tools::offline::member::Member;

/// What an empty directory may have.
const HARMLESS: [&str; 5] = [MARK, STAGING, HOLDER, SET_ASIDE, "lost+found"];

const LONE: &str = "is a drive of a broker on its own, so no other node has the lost drive's \
    records; mount that drive, restore a backup, or set corelog.missing.drives.enable to serve the \
    other drives";
const MAYBE_LONE: &str = "is a drive of a broker on its own, so no other node has the lost \
    drive's records; mount that drive, or restore a backup. If it is a cluster's node that last \
    ran release 0.1.0, empty all its directories instead";

/// What becomes of a replica that was on a lost drive, as far as the node last knew.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Another replica is in sync.
    CopiedBack,
    /// The other replicas may lack records.
    OnlyCopyInSync,
    OnlyCopy,
}

#[derive(Serialize)]
pub struct LostReplica {
    pub topic: String,
    pub partition: u32,
    pub fate: Fate,
}

/// Empty directories, matched to the drives that a stopped node has lost.
pub struct Adoption {
    inventory: NodeInventory,
    marks: Vec<(PathBuf, Mark)>,
    /// The replicas on the lost drives, or `None` if the files that would tell are lost too.
    pub replicas: Option<Vec<LostReplica>>,
}

impl Adoption {
    /// `dirs` are all the directories that the node will start with.
    pub fn new(dirs: &[PathBuf]) -> Result<Adoption> {
        let inventory = NodeInventory::take(dirs, None).map_err(advise_stopping)?;
        inventory.failure.clone().map_or(Ok(()), Err)?;
        let marks = match_drives(&inventory, &dirs[0])?;
        for (dir, _) in &marks {
            let names = disk::list(dir)?.unwrap_or_default();
            let is_harmless = |name: &str| HARMLESS.contains(&name) || is_temporary(name);
            if let Some(name) = names.iter().find(|name| !is_harmless(name)) {
                let problem = format!("is not empty, as it has {name:?}; empty it first");
                return Err(Error::unusable(dir, problem));
            }
        }
        let replicas = lost_replicas(&inventory, &marks)?;
        Ok(Adoption { inventory, marks, replicas })
    }

    pub fn dirs(&self) -> impl Iterator<Item = &Path> {
        self.marks.iter().map(|(dir, _)| dir.as_path())
    }

    /// Whether the lost drives include the one with the metadata and the node's membership.
    pub fn replaces_home(&self) -> bool {
        self.inventory.home.is_none()
    }

    pub fn apply(&self) -> Result<()> {
        let mut identities = self.inventory.drives.iter().map(|it| it.path.join(IDENTITY));
        let owner = identities.find_map(|path| fs::metadata(path).ok());
        for (dir, mark) in &self.marks {
            let (path, is_new) = (dir.join(MARK), !dir.exists());
            commit::replace(&path, &MARK_FORMAT.seal_json(mark)).map_err(failed("write", &path))?;
            for made in [&path].into_iter().chain(is_new.then_some(dir)) {
                // Only root may give a file away, and only root needs to.
                let (user, group) = owner.as_ref().map(|it| (it.uid(), it.gid())).unzip();
                let _ = chown(made, user, group);
            }
        }
        Ok(())
    }
}

pub fn is_marked(dir: &Path) -> bool {
    dir.join(MARK).exists() && !is_formatted(dir)
}

fn match_drives(inventory: &NodeInventory, first: &Path) -> Result<Vec<(PathBuf, Mark)>> {
    let Some(sibling) = inventory.sibling() else {
        let problem = "and the other directories given hold no drive of a node; give all its data \
                       directories. A node whose directories are all empty needs no adoption";
        return Err(Error::unusable(first, problem));
    };
    match inventory.home.map(|home| &inventory.drives[home].path) {
        Some(home) if !home.join(QUORUM_DIRECTORY).is_dir() => Err(Error::unusable(home, LONE)),
        None if !sibling.replicated => Err(Error::unusable(&inventory.drives[0].path, MAYBE_LONE)),
        _ => Ok(()),
    }?;
    let mut missing = inventory.unclaimed();
    missing.extend(inventory.home.is_none().then_some(&sibling.home));
    let unidentified = inventory.drives.iter().filter(|it| it.identity.is_none());
    let empty: Vec<_> = inventory.empty.iter().map(|(dir, _)| dir.as_path()).collect();
    let dirs: Vec<_> =
        empty.iter().copied().chain(unidentified.map(|it| it.path.as_path())).collect();
    let ids = pair(&dirs, &mut missing);
    if let Some(drive) = missing.first() {
        let problem = "is a drive of this node, and was not given; give it, or an empty directory \
                       at that path if it is lost";
        return Err(Error::unusable(drive.path.as_ref(), problem));
    }
    let replacing = empty.iter().zip(ids);
    let replacing = replacing.filter(|(_, id)| id.is_some() || inventory.metadata.is_none());
    let mark = |replaces| Mark { home: sibling.home.id, replaces };
    let marks: Vec<_> = replacing.map(|(dir, id)| (dir.to_path_buf(), mark(id))).collect();
    let problem = "is of a node that has all its drives, so there is nothing to adopt; start it";
    if marks.is_empty() { Err(Error::unusable(first, problem)) } else { Ok(marks) }
}

fn lost_replicas(
    inventory: &NodeInventory,
    marks: &[(PathBuf, Mark)],
) -> Result<Option<Vec<LostReplica>>> {
    let (Some(home), Some(metadata), Some(membership)) =
        (inventory.home, &inventory.metadata, &inventory.membership)
    else {
        return Ok(None);
    };
    let member = Member::read(&inventory.drives[home].path, &mut Vec::new())?;
    let Some(image) = member.and_then(|it| it.quorum.image) else { return Ok(None) };
    let mut replicas = Vec::new();
    for id in partitions_on(metadata, |id| marks.iter().any(|(_, it)| it.replaces == Some(id))) {
        if let Some(fate) = image.assignment(id).ok().and_then(|it| fate(it, membership.node)) {
            let topic = image.topics[&id.topic].name.clone();
            replicas.push(LostReplica { topic, partition: id.index, fate });
        }
    }
    replicas.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    Ok(Some(replicas))
}

/// `None` if the replica had moved away.
fn fate(assignment: &Assignment, me: NodeId) -> Option<Fate> {
    let has_other = |nodes: &[NodeId]| nodes.iter().any(|node| *node != me);
    assignment.replicas.contains(&me).then(|| {
        match (has_other(&assignment.in_sync), has_other(&assignment.replicas)) {
            (true, _) => Fate::CopiedBack,
            (false, true) => Fate::OnlyCopyInSync,
            (false, false) => Fate::OnlyCopy,
        }
    })
}

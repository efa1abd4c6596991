//! What is left of a stopped node in each of its data directories.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::types::{Document, DriveId, Error, PartitionId, Result};
use crate::cluster::node::{Membership, lock_stopped};
use crate::runtime::io::file::is_temporary;
use crate::runtime::io::filesystem::is_same_path;
use crate::storage::engine::files::{IDENTITY, Identity, METADATA};
use crate::storage::engine::metadata_file::SNAPSHOTS;
use crate::storage::engine::{MEMBERSHIP, QUORUM_DIRECTORY};
use crate::storage::journal;
use crate::storage::metadata::{self, Metadata};
use crate::tools::offline::disk::{self, absolute};
use crate::tools::offline::drive::{Drive, check_same_broker};
use crate::tools::offline::finding::unless_damaged;
use crate::tools::offline::inventory::drop_superseded;
use crate::tools::offline::locked::refuse_repeat;

/// The file that marks an empty directory as the replacement of a lost drive.
pub const MARK: &str = "adopted";
pub const MARK_FORMAT: Document = Document { kind: "adopted", oldest: 1, version: 1 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    /// The node's home, which tells whose drive this is to be.
    pub home: DriveId,
    /// `None` if the metadata is lost, and this is not to be the home.
    pub replaces: Option<DriveId>,
}

/// A damaged mark counts as no mark.
fn read_mark(dir: &Path) -> Result<Option<Mark>> {
    let mark = disk::load(&dir.join(MARK), |path, it| MARK_FORMAT.open_json(path, it));
    unless_damaged(mark, &mut Vec::new())
}

pub struct NodeInventory {
    /// The directories that have been formatted. Their journals are read if the metadata is lost.
    pub drives: Vec<Drive>,
    pub empty: Vec<(PathBuf, Option<Mark>)>,
    /// Why a directory is in neither list.
    pub failure: Option<Error>,
    /// The index in `drives` of the home, which is the drive with the metadata.
    pub home: Option<usize>,
    pub metadata: Option<Metadata>,
    /// `None` if it is lost, or if the node takes it from its peers.
    pub membership: Option<Membership>,
    pub is_membership_lost: bool,
    /// The index in `drives` of the one whose logs the engine could not recover.
    reported: Option<usize>,
    _locks: Vec<File>,
}

impl NodeInventory {
    /// Locks and reads the directories. `damaged` is a file that the engine could not use.
    pub fn take(dirs: &[PathBuf], damaged: Option<&Path>) -> Result<NodeInventory> {
        let (mut drives, mut empty, mut locks, mut failure) = (vec![], vec![], vec![], None);
        for (index, dir) in dirs.iter().enumerate() {
            refuse_repeat(&dirs[..index], dir)?;
            let dir = absolute(dir);
            let mut look = || {
                locks.extend(disk::list(&dir)?.map(|_| lock_stopped(&dir)).transpose()?);
                match is_formatted(&dir) {
                    true => drives.push(Drive::open(&dir, &mut Vec::new())?),
                    false => empty.push((dir.clone(), read_mark(&dir)?)),
                }
                Ok(())
            };
            match look() {
                Err(error @ Error::Disk(_)) => failure = Some(error),
                looked => looked?,
            }
        }
        check_same_broker(&drives)?;
        let home = find_home(&drives);
        let (mut metadata, mut membership) = (None, None);
        if let Some(Drive { path: dir, .. }) = home.map(|home| &drives[home]) {
            let read = disk::load(&dir.join(METADATA), disk::parse_metadata);
            metadata = unless_damaged(read, &mut Vec::new())?;
            membership = unless_damaged(read_membership(dir), &mut Vec::new())?;
        }
        // The engine names a whole drive if that has a partition which the metadata lacks.
        metadata.take_if(|_| drives.iter().any(|it| Some(it.path.as_path()) == damaged));
        if metadata.is_none() {
            drives.iter_mut().try_for_each(|drive| drive.read_journals(None, false))?;
            drop_superseded(&mut drives, None);
        }
        Ok(NodeInventory {
            reported: damaged.and_then(|path| holder_of_logs(&drives, &absolute(path))),
            is_membership_lost: membership.is_none(),
            membership: membership.flatten(),
            _locks: locks,
            drives,
            empty,
            failure,
            home,
            metadata,
        })
    }

    /// The identity of any drive that still has one.
    pub fn sibling(&self) -> Option<&Identity> {
        self.drives.iter().find_map(|drive| drive.identity.as_ref())
    }

    /// Whether the logs of this one of `drives` cannot be used.
    pub fn is_damaged(&self, place: usize) -> bool {
        let Drive { identity, saved, journals, .. } = &self.drives[place];
        let is_unreadable = saved.is_none() || !journals.gaps.is_empty();
        self.reported == Some(place)
            || identity.is_none()
            || (self.metadata.is_none() && is_unreadable)
    }

    /// Whether the controller must be asked, because more is lost than the adopted drives.
    pub fn needs_controller(&self) -> bool {
        self.metadata.is_none()
            || self.is_membership_lost
            || (0..self.drives.len()).any(|place| self.is_damaged(place))
    }

    /// The marked directories, each with the drive that it replaces if that is known. A mark means
    /// nothing once that drive is back.
    pub fn adopted(&self) -> impl Iterator<Item = (&Path, Option<DriveId>)> {
        let marked = self.empty.iter().filter_map(|(dir, mark)| Some((dir.as_path(), (*mark)?)));
        let holds = |(_, mark): &(_, Mark)| {
            self.sibling().is_some_and(|it| it.home.id == mark.home)
                && (self.metadata.is_none()
                    || self.unclaimed().iter().any(|it| Some(it.id) == mark.replaces))
        };
        marked.filter(holds).map(|(dir, mark)| (dir, mark.replaces))
    }

    /// The drives of the metadata whose identity no directory has.
    pub fn unclaimed(&self) -> Vec<&metadata::Drive> {
        let is_claimed =
            |id| self.drives.iter().any(|it| it.identity.as_ref().is_some_and(|it| it.id == id));
        self.metadata.iter().flat_map(Metadata::drives).filter(|it| !is_claimed(it.id)).collect()
    }
}

/// Takes from `listed` the drive that each of `dirs` stands for: the one that was last seen at its
/// path, or else the only one left for the only directory left.
pub fn pair(dirs: &[&Path], listed: &mut Vec<&metadata::Drive>) -> Vec<Option<DriveId>> {
    let by_path = |dir: &&Path| {
        let place = listed.iter().position(|it| is_same_path(it.path.as_ref(), dir));
        place.map(|place| listed.remove(place).id)
    };
    let mut ids: Vec<_> = dirs.iter().map(by_path).collect();
    let mut unpaired: Vec<_> = ids.iter_mut().filter(|id| id.is_none()).collect();
    if let ([id], 1) = (&mut unpaired[..], listed.len()) {
        **id = listed.pop().map(|it| it.id);
    }
    ids
}

/// Whether the engine would take this directory for one that it has used.
pub fn is_formatted(dir: &Path) -> bool {
    dir.join(IDENTITY).exists() || dir.join(journal::DIRECTORY).exists()
}

/// `None` if the node had not joined yet, or a repair has given its identity up.
pub fn read_membership(home: &Path) -> Result<Option<Membership>> {
    let directory = home.join(QUORUM_DIRECTORY);
    if disk::list(&directory)?.iter().flatten().all(|name| is_temporary(name)) {
        return Ok(None);
    }
    disk::load(&directory.join(MEMBERSHIP), Membership::parse)
}

fn find_home(drives: &[Drive]) -> Option<usize> {
    let is_named = |it: &Drive| it.identity.as_ref().is_some_and(|it| it.id == it.home.id);
    let has_the_files = |it: &Drive| {
        it.identity.is_none()
            && [METADATA, QUORUM_DIRECTORY].iter().any(|n| it.path.join(n).exists())
    };
    drives.iter().position(is_named).or_else(|| drives.iter().position(has_the_files))
}

/// The drive that has this file, unless the file is not about that drive's logs.
fn holder_of_logs(drives: &[Drive], file: &Path) -> Option<usize> {
    let within = |(place, it): (usize, &Drive)| Some((place, file.strip_prefix(&it.path).ok()?));
    let holders = drives.iter().enumerate().filter_map(within);
    let (place, name) = holders.min_by_key(|(_, name)| name.as_os_str().len())?;
    let first = name.iter().next()?;
    let mut unrelated = [METADATA, QUORUM_DIRECTORY].into_iter().chain(SNAPSHOTS);
    unrelated.all(|it| first != it).then_some(place)
}

/// The partitions on the drives that `is_chosen` picks by their ids.
pub fn partitions_on(
    metadata: &Metadata,
    is_chosen: impl Fn(DriveId) -> bool,
) -> BTreeSet<PartitionId> {
    let mut partitions = BTreeSet::new();
    for topic in metadata.topics() {
        for (index, place) in (0..).zip(&topic.drives) {
            if !topic.unplaced.contains(&index) && is_chosen(metadata.drives()[*place].id) {
                partitions.insert(PartitionId { topic: topic.id, index });
            }
        }
    }
    partitions
}

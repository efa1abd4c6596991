//! Finding what a node has set aside: files of records, and copies of whole data directories.
//!
//! None of it changes once it is there, so the node may be running.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::disk::{self, failed};
use super::inventory::Inventory;
use super::local_log::LocalLog;
use super::locked::is_data_directory;
use crate::base::types::{Error, Result, TopicId};
use crate::cluster::node::Membership;
use crate::storage::engine::files::{IDENTITY, Identity, MEMBERSHIP, QUORUM_DIRECTORY, SET_ASIDE};
use crate::storage::log::SetAside;

/// One of the pairs of files in `set-aside/records`.
pub struct RecordsFile {
    /// The path of the file that holds the batches.
    pub path: PathBuf,
}

impl RecordsFile {
    /// The files on all the drives, oldest first.
    pub fn find(drives: &[PathBuf]) -> Result<Vec<RecordsFile>> {
        let mut found = Vec::new();
        for directory in drives.iter().map(|drive| SetAside::directory(drive)) {
            for path in disk::list(&directory)?.iter().flatten().map(|name| directory.join(name)) {
                if path.extension().is_some_and(|it| it == SetAside::DESCRIPTION) {
                    let written = fs::metadata(&path).and_then(|it| it.modified());
                    let written = written.map_err(failed("examine", &path))?;
                    found.push((written, path.with_extension(SetAside::BATCHES)));
                }
            }
        }
        found.sort();
        Ok(found.into_iter().map(|(_, path)| RecordsFile { path }).collect())
    }

    pub fn describe(&self) -> Result<SetAside> {
        disk::load(&self.path.with_extension(SetAside::DESCRIPTION), SetAside::parse)
    }

    pub fn open(&self, description: &SetAside) -> Result<LocalLog> {
        LocalLog::of_file(&self.path, description)
    }

    /// The description goes first, since batches without one count for nothing.
    pub fn delete(&self) -> Result<()> {
        let description = self.path.with_extension(SetAside::DESCRIPTION);
        for path in [&description, &self.path].into_iter().filter(|path| path.exists()) {
            fs::remove_file(path).map_err(failed("delete", path))?;
        }
        disk::sync_directory(self.path.parent().expect("it is in a directory"))
    }
}

/// The data directories that a node had at one time.
pub struct NodeCopy {
    pub dirs: Vec<PathBuf>,
}

pub struct LocalPartition {
    /// `None` if the copy is too damaged to tell.
    pub id: Option<TopicId>,
    pub topic: String,
    pub index: u32,
    pub directory: PathBuf,
    pub log: LocalLog,
}

/// A `set-aside/N`: its number, the place of its drive, its identity and its path.
type Numbered = (u64, usize, Option<Identity>, PathBuf);

impl NodeCopy {
    /// The copies in `set-aside/N` of all the drives, oldest first. A drive that was added later
    /// counts from 1 again, so the drives' identities say which belong together.
    pub fn find(drives: &[PathBuf]) -> Result<Vec<NodeCopy>> {
        let mut numbered = BTreeMap::new();
        for (place, aside) in drives.iter().map(|drive| drive.join(SET_ASIDE)).enumerate() {
            for name in disk::list(&aside)?.unwrap_or_default() {
                numbered.extend(name.parse::<u64>().ok().map(|it| ((it, place), aside.join(name))));
            }
        }
        numbered.retain(|_, dir| !dir.join(super::REPLACED).exists());
        let mut copies: Vec<Vec<Numbered>> = Vec::new();
        for ((number, place), dir) in numbered {
            let identity = identity_of(&dir);
            let belongs = |copy: &&mut Vec<Numbered>| {
                copy.iter().all(|(its_number, its_place, its_identity, _)| {
                    *its_place != place
                        && match (its_identity, &identity) {
                            (Some(its), Some(own)) => its.home.id == own.home.id,
                            _ => *its_number == number,
                        }
                })
            };
            match copies.iter_mut().find(belongs) {
                Some(copy) => copy.push((number, place, identity, dir)),
                None => copies.push(vec![(number, place, identity, dir)]),
            }
        }
        let dirs = copies.into_iter().map(|copy| copy.into_iter().map(|it| it.3).collect());
        Ok(dirs.map(|dirs| NodeCopy { dirs }).collect())
    }

    /// What the node knew of its place in a cluster, unless that is damaged.
    pub fn membership(&self) -> Option<Membership> {
        let mut paths = self.dirs.iter().map(|dir| dir.join(QUORUM_DIRECTORY).join(MEMBERSHIP));
        paths.find_map(|path| disk::load(&path, Membership::parse).ok()?)
    }

    /// The drive that has the node's metadata, if it is not among these.
    pub fn absent_home(&self) -> Option<PathBuf> {
        let identities: Option<Vec<_>> = self.dirs.iter().map(|dir| identity_of(dir)).collect();
        let identities = identities?;
        let home = &identities.first()?.home;
        identities.iter().all(|it| it.id != home.id).then(|| home.path.clone().into())
    }

    pub fn cluster(&self) -> Option<Uuid> {
        self.membership().map(|it| it.lineage.cluster)
    }

    /// A drive that was empty when the node set its files aside has nothing to list.
    pub fn inventory(&self) -> Result<Option<Inventory>> {
        let mut dirs = Vec::new();
        for dir in &self.dirs {
            if is_data_directory(dir) || !disk::partitions(dir)?.is_empty() {
                dirs.push(dir.clone());
            }
        }
        (!dirs.is_empty()).then(|| Inventory::new(&dirs)).transpose()
    }

    pub fn delete(&self) -> Result<()> {
        self.dirs.iter().try_for_each(|dir| fs::remove_dir_all(dir).map_err(failed("delete", dir)))
    }
}

impl LocalPartition {
    pub fn all(inventory: &Inventory) -> Result<Vec<LocalPartition>> {
        let mut held = Vec::new();
        for drive in &inventory.drives {
            for partition in inventory.partitions(drive)? {
                held.push(LocalPartition {
                    log: LocalLog::of_partition(&partition)?,
                    id: partition.id.map(|id| id.topic),
                    topic: partition.topic,
                    index: partition.index,
                    directory: partition.directory,
                });
            }
        }
        Ok(held)
    }
}

fn identity_of(dir: &Path) -> Option<Identity> {
    disk::load(&dir.join(IDENTITY), Identity::parse).ok()
}

/// Fails unless a node has used `dir`. One that has just set its files aside has nothing else.
pub fn recognize_drive(dir: &Path) -> Result<()> {
    if is_data_directory(dir) || dir.join(SET_ASIDE).is_dir() {
        return Ok(());
    }
    let problem =
        "is not a corelog data directory; give the directory that the node has as --data-dir";
    Err(Error::unusable(dir, problem))
}

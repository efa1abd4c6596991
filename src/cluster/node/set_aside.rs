//! Empties a stopped node's directories without deleting anything.
//!
//! The files go to `set-aside/pending` in each directory, which is renamed when all have gone. A
//! start that finds that name finishes the move first, so a node never runs on a part of its files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::types::{DiskError, Error, Result};
use crate::runtime::io::filesystem::sync_directory;
use crate::storage::engine::files::SET_ASIDE;
use crate::storage::engine::lock;

const PENDING: &str = "pending";
/// An engine that has failed to open releases its directories when its last write has ended.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Moves all files of a stopped node to `set-aside/N` in each directory, and returns those paths.
/// It locks the directories, so the caller must not. If it is interrupted, the next start ends it.
pub fn set_aside_node(dirs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let dirs: Vec<_> = dirs.iter().filter(|dir| dir.is_dir()).collect();
    let _locks = dirs.iter().map(|dir| lock_stopped(dir)).collect::<Result<Vec<_>>>()?;
    let failed =
        |dir: &Path, cause| Error::from(DiskError::new("set aside the files of", dir, cause));
    dirs.iter().try_for_each(|dir| gather(dir).map_err(|cause| failed(dir, cause)))?;
    let conclude = |dir: &Path| keep_aside(dir, &dir.join(SET_ASIDE).join(PENDING));
    dirs.iter().map(|dir| conclude(dir).map_err(|cause| failed(dir, cause))).collect()
}

/// Whether [`set_aside_node`] was interrupted in this directory.
pub fn is_half_set_aside(dir: &Path) -> bool {
    dir.join(SET_ASIDE).join(PENDING).exists()
}

/// Locks a directory whose engine has stopped, or is about to.
pub fn lock_stopped(dir: &Path) -> Result<File> {
    lock::take_blocking(dir, File::try_lock, LOCK_TIMEOUT)
}

/// Durably renames `files` to the first free `set-aside/N` of their data directory.
pub fn keep_aside(dir: &Path, files: &Path) -> io::Result<PathBuf> {
    let aside = dir.join(SET_ASIDE);
    fs::create_dir_all(&aside).and_then(|()| sync_directory(dir))?;
    let mut names = (1_u64..).map(|number| aside.join(number.to_string()));
    let kept = names.find(|path| !path.exists()).expect("one is free");
    fs::rename(files, &kept)?;
    sync_directory(&aside).map(|()| kept)
}

fn gather(dir: &Path) -> io::Result<()> {
    let (aside, pending) = (dir.join(SET_ASIDE), dir.join(SET_ASIDE).join(PENDING));
    fs::create_dir_all(&pending)?;
    sync_directory(&aside).and_then(|()| sync_directory(dir))?;
    for entry in fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()? {
        if entry.file_name() != SET_ASIDE && entry.file_name() != "lost+found" {
            fs::rename(entry.path(), pending.join(entry.file_name()))?;
        }
    }
    sync_directory(&pending).and_then(|()| sync_directory(dir))
}

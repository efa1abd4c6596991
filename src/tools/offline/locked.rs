//! Recognizing data directories, and keeping a broker out of them for a while.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::disk;
use crate::base::types::{Error, Result};
use crate::runtime::io::filesystem;
use crate::storage::engine::files::{HOLDER, IDENTITY, PENDING_REPAIR, PENDING_REPLACEMENT};
use crate::storage::engine::lock::{self, TryLock};
use crate::storage::log::STATE_FILES;

/// Data directories that no broker is using.
pub struct LockedDirs {
    pub dirs: Vec<PathBuf>,
    _locks: Vec<File>,
}

impl LockedDirs {
    /// Others may read the directories at the same time.
    pub fn to_read(dirs: &[PathBuf]) -> Result<LockedDirs> {
        LockedDirs::new(dirs, File::try_lock_shared)
    }

    pub fn to_change(dirs: &[PathBuf]) -> Result<LockedDirs> {
        LockedDirs::new(dirs, File::try_lock)
    }

    fn new(dirs: &[PathBuf], try_lock: TryLock) -> Result<LockedDirs> {
        let mut locks = Vec::new();
        for (index, dir) in dirs.iter().enumerate() {
            recognize(dir)?;
            refuse_repeat(&dirs[..index], dir)?;
            let lock = lock::take_blocking(dir, try_lock, Duration::ZERO);
            locks.push(lock.map_err(advise_stopping)?);
        }
        Ok(LockedDirs { dirs: dirs.to_vec(), _locks: locks })
    }

    /// The directories in which a repair was interrupted after it was committed.
    pub fn half_repaired(&self) -> Vec<&Path> {
        let dirs = self.dirs.iter().map(PathBuf::as_path);
        dirs.filter(|dir| dir.join(PENDING_REPAIR).exists()).collect()
    }
}

/// Whether a directory has any file that only corelog makes.
pub fn is_data_directory(dir: &Path) -> bool {
    let own = [IDENTITY, HOLDER, PENDING_REPAIR, PENDING_REPLACEMENT];
    own.iter().chain(&STATE_FILES).any(|name| dir.join(name).exists())
}

pub fn refuse_repeat(earlier: &[PathBuf], dir: &Path) -> Result<()> {
    if earlier.iter().any(|other| filesystem::is_same_path(other, dir)) {
        return Err(Error::unusable(dir, "is listed twice; list each data directory once"));
    }
    Ok(())
}

fn recognize(dir: &Path) -> Result<()> {
    let problem = match dir.is_file() {
        true => "is a file",
        false => match disk::list(dir)? {
            Some(_) if is_data_directory(dir) => return Ok(()),
            Some(_) if dir.join("meta.properties").exists() => "holds Apache Kafka's data",
            Some(_) => "is not a corelog data directory",
            None => "does not exist",
        },
    };
    let remedy = "give the directory that the broker had as --data-dir";
    Err(Error::unusable(dir, format!("{problem}; {remedy}")))
}

/// The engine advises choosing another directory if one is locked, which does not help here.
pub fn advise_stopping(error: Error) -> Error {
    let Error::Locked { dir, holder } = &error else { return error };
    Error::unusable(dir, format!("is in use by {holder}; stop it first"))
}

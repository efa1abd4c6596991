//! Reading and changing the users of a stopped broker.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk;
use super::locked::{LockedDirs, is_data_directory};
use crate::base::access::{Access, Edit};
use crate::base::types::{Error, Result};
use crate::runtime::io::Runtime;
use crate::storage::engine::files::{METADATA, half_repaired};
use crate::storage::engine::metadata_file::save_metadata;
use crate::storage::engine::{MEMBERSHIP, Options, QUORUM_DIRECTORY, Wait};
use crate::storage::metadata::{Change, Metadata};

/// The metadata of a broker that cannot start while this exists.
pub struct Users {
    home: PathBuf,
    metadata: Metadata,
    _locked: LockedDirs,
}

impl Users {
    /// With `create`, the first directory becomes a data directory if none is.
    pub fn open(dirs: &[PathBuf], create: bool) -> Result<Users> {
        let home = dirs.iter().find(|dir| dir.join(METADATA).exists()).unwrap_or(&dirs[0]).clone();
        if create && !dirs.iter().any(|dir| is_data_directory(dir)) {
            check_owner(&home)?;
            Options::new(&home).shards(1).open().wait()?.close().wait()?;
        }
        let (locked, path) =
            (LockedDirs::to_change(std::slice::from_ref(&home))?, home.join(METADATA));
        if !locked.half_repaired().is_empty() {
            return Err(half_repaired(&home));
        } else if !path.exists() {
            let problem = "has no metadata; give all the broker's data directories";
            return Err(Error::unusable(&home, problem));
        }
        Ok(Users { metadata: disk::load(&path, disk::parse_metadata)?, home, _locked: locked })
    }

    pub fn access(&self) -> &Access {
        self.metadata.access()
    }

    pub fn edit(mut self, edits: &[Edit]) -> Result<()> {
        if self.home.join(QUORUM_DIRECTORY).join(MEMBERSHIP).exists() {
            let problem =
                "belongs to a cluster, which keeps the users; start it, and use --bootstrap";
            return Err(Error::unusable(&self.home, problem));
        }
        // The directory may be a mount point that root owns.
        check_owner(&self.home.join(METADATA))?;
        self.metadata.apply(Change::Access(self.access().edited(edits)?.into()));
        let Users { home, metadata, _locked } = self;
        Runtime::light()?.run(async move { save_metadata(&home, &metadata).await })
    }
}

/// The broker could not read a file that another user had written.
fn check_owner(path: &Path) -> Result<()> {
    let owner = |path: &Path| path.metadata().ok().map(|it| it.uid());
    match owner(path).zip(owner(Path::new("/proc/self"))) {
        Some((theirs, own)) if theirs != own && theirs != 0 => Err(Error::unusable(
            path,
            format!("belongs to user {theirs}; run this as that user, with `sudo -u '#{theirs}'`"),
        )),
        _ => Ok(()),
    }
}

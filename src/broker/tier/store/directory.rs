//! What a store in a directory needs beyond `object_store`, which syncs nothing and hides the
//! files of interrupted writes. These calls block.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

fn path(key: &str) -> PathBuf {
    Path::new("/").join(key)
}

/// A folder that has gone, as with a drive that is not mounted, must not be made anew: the objects
/// in it would be hidden when the drive is back.
pub fn check_folder_of(key: &str) -> Result<()> {
    fs::metadata(path(key).with_file_name("")).map(drop)
}

/// Makes a file durable, with its name.
pub fn sync(key: &str) -> Result<()> {
    File::open(path(key))?.sync_all()?;
    File::open(path(key).with_file_name(""))?.sync_all()
}

pub fn list(folder: &str) -> Result<Vec<String>> {
    match fs::read_dir(path(folder)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect(),
    }
}

pub fn delete(key: &str) -> Result<()> {
    match fs::remove_file(path(key)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

pub fn create(folder: &str) -> Result<()> {
    let folder = path(folder);
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|it| File::open(it)?.sync_all())
}

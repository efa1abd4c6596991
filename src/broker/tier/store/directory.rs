//! What a store in a directory needs beyond `object_store`, which syncs nothing, makes missing
//! folders, and hides the files of interrupted writes. These calls block.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Result, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

fn path(key: &str) -> PathBuf {
    Path::new("/").join(key)
}

/// Writes a file durably. A folder that has gone, as with a drive that is not mounted, is not made
/// anew: the objects in it would be hidden when the drive is back.
pub fn write(key: &str, parts: &[Bytes]) -> Result<()> {
    let mut file = File::create(path(key))?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.sync_all().and_then(|()| sync_folder_of(key))
}

/// The file gets its name only once its contents are durable, and only if the name is free.
pub fn write_new(key: &str, parts: &[Bytes]) -> Result<()> {
    let first = format!("{key}.{:016x}.new", fastrand::u64(..));
    let linked = write(&first, parts).and_then(|()| fs::hard_link(path(&first), path(key)));
    linked.and(delete(&first)).and_then(|()| sync_folder_of(key))
}

fn sync_folder_of(key: &str) -> Result<()> {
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

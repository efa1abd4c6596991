//! The files in a partition's directory: their names, and creating, replacing and removing them.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::base::types::{DiskError, Error, FilePosition, Offset, Result};
use crate::runtime::io::{Access, BLOCK, File, file};

/// A partition's directory on `drive`.
pub fn directory(drive: &Path, topic: &str, index: u32) -> PathBuf {
    drive.join(format!("{topic}-{index}"))
}

pub fn segment_path(directory: &Path, base: Offset) -> PathBuf {
    directory.join(format!("{:020}.log", base.0))
}

pub fn index_path(directory: &Path, base: Offset) -> PathBuf {
    directory.join(format!("{:020}.index", base.0))
}

/// Where compaction and repair write the segment that is to replace others.
pub fn temp_segment_path(directory: &Path) -> PathBuf {
    directory.join("compacting.tmp")
}

/// The base offset in the name of a segment or an index, if it has that `extension`.
pub fn base_of(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?.strip_suffix('.')?;
    let base = digits.parse().ok().filter(|base| *base >= 0 && format!("{base:020}") == digits);
    base.map(Offset)
}

/// The start of the block that holds `position`.
pub fn block_start(position: FilePosition) -> FilePosition {
    FilePosition(position.0 - position.0 % BLOCK as u64)
}

pub fn block_end(position: FilePosition) -> FilePosition {
    FilePosition(position.0.next_multiple_of(BLOCK as u64))
}

/// Creates a segment and its directory, if they are missing, and makes their names durable.
pub async fn create_segment(path: &Path) -> Result<File, DiskError> {
    let directory = path.parent().expect("a segment is in a directory");
    file::create_directory(directory).await?;
    let segment = File::create(path, Access::Direct).await?;
    file::sync_directory(directory).await?;
    file::sync_directory(directory.parent().expect("a partition is on a drive")).await?;
    Ok(segment)
}

/// Renames the temporary segment to the segment at `base`, unless that has been done.
pub async fn finish_swap(directory: &Path, base: Offset) -> Result<()> {
    match file::rename(&temp_segment_path(directory), &segment_path(directory, base)).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        Ok(()) | Err(_) => Ok(file::sync_directory(directory).await?),
    }
}

/// Durably removes segments, each by `remove`, and their indexes.
pub async fn remove_segments(
    directory: &Path,
    bases: &[Offset],
    remove: impl AsyncFn(&Path) -> Result<(), DiskError>,
) -> Result<()> {
    for base in bases {
        remove(&segment_path(directory, *base)).await?;
        file::remove(&index_path(directory, *base)).await?;
    }
    if bases.is_empty() {
        return Ok(());
    }
    match file::sync_directory(directory).await.map_err(Error::from) {
        // A replica that starts empty may never have written a segment.
        Err(Error::Disk(error)) if error.kind() == ErrorKind::NotFound => Ok(()),
        synced => synced,
    }
}

/// Removes the files with `suffix` that are not `listed` by the time the directory has been read.
pub async fn remove_unlisted(
    directory: &Path,
    suffix: &str,
    listed: impl FnOnce() -> BTreeSet<String>,
) -> Result<()> {
    let (names, listed) = (file::list(directory).await?.unwrap_or_default(), listed());
    for old in names.iter().filter(|it| it.contains(suffix) && !listed.contains(*it)) {
        file::remove(&directory.join(old)).await?;
    }
    Ok(())
}

//! Blocking access to files and directories, with errors that name the path.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::base::types::{DiskError, Error, Offset, Result, check_topic_name, is_unreadable};
use crate::runtime::io::filesystem;
use crate::storage::engine::metadata_file::StoredMetadata;
use crate::storage::journal;
use crate::storage::log::base_of;
use crate::storage::metadata::MAX_TOPIC_PARTITIONS;
use crate::storage::metadata::Metadata;

pub fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| DiskError::new(action, path, cause).into()
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A file's size, or `None` if it is missing.
pub fn size(path: &Path) -> Result<Option<u64>> {
    let found = unless_missing(fs::metadata(path)).map_err(failed("examine", path))?;
    Ok(found.map(|found| found.len()))
}

/// Opens a file so that reads come from the drive: a cached copy would hide corruption.
pub fn open(path: &Path) -> Result<Option<File>> {
    let file = unless_missing(File::open(path)).map_err(failed("open", path))?;
    Ok(file.inspect(filesystem::drop_cached))
}

/// A whole file. One that is missing, or that the drive cannot read, is damaged.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut file = open(path)?.ok_or_else(|| Error::damaged(path, "it is missing"))?;
    let mut contents = Vec::new();
    match file.read_to_end(&mut contents) {
        Err(error) if is_unreadable(&error) => Err(Error::damaged(path, error)),
        read => read.map(|_| contents).map_err(failed("read", path)),
    }
}

/// Reads a whole file, and decodes it with `parse`.
pub fn load<T>(path: &Path, parse: impl FnOnce(&Path, &[u8]) -> Result<T>) -> Result<T> {
    parse(path, &read(path)?)
}

/// Decodes a `metadata` file, and reads the snapshot that it builds on, if any.
pub fn parse_metadata(path: &Path, contents: &[u8]) -> Result<Metadata> {
    let stored = StoredMetadata::parse(path, contents)?;
    let snapshot = stored.snapshot_path().map(|path| read(&path)).transpose()?;
    stored.replay(snapshot.as_deref())
}

pub fn sync_directory(path: &Path) -> Result<()> {
    filesystem::sync_directory(path).map_err(failed("sync", path))
}

pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// The names in a directory, sorted, or `None` if it is missing.
pub fn list(directory: &Path) -> Result<Option<Vec<String>>> {
    let names = || -> io::Result<Vec<_>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut names: Vec<_> =
            fs::read_dir(directory)?.map(|entry| entry.map(name)).collect::<Result<_, _>>()?;
        names.sort();
        Ok(names)
    };
    unless_missing(names()).map_err(failed("list", directory))
}

/// The base offsets of the segment files in a partition's directory, in order.
pub fn segments(directory: &Path) -> Result<Vec<Offset>> {
    Ok(list(directory)?.iter().flatten().filter_map(|name| base_of(name, "log")).collect())
}

/// The topic and the index in the name of a partition's directory.
pub fn partition_of(name: &str) -> Option<(&str, u32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index = digits.parse().ok().filter(|index: &u32| index.to_string() == digits)?;
    (index < MAX_TOPIC_PARTITIONS && check_topic_name(topic).is_ok()).then_some((topic, index))
}

/// The topic and the index of each directory on a drive that is named as a partition's.
pub fn partitions(drive: &Path) -> Result<Vec<(String, u32)>> {
    let names = list(drive)?.unwrap_or_default();
    let directories = names.iter().filter(|name| drive.join(name).is_dir());
    let partitions = directories.filter_map(|name| partition_of(name));
    Ok(partitions.map(|(topic, index)| (topic.to_owned(), index)).collect())
}

/// Journal files, for a reader that changes nothing.
pub struct ReadOnly;

impl journal::Source for ReadOnly {
    type Bytes = Vec<u8>;

    async fn list(&self, directory: &Path) -> Result<Option<Vec<String>>> {
        list(directory)
    }

    async fn read(&self, path: &Path, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(file) = open(path)? {
            file.take(limit as u64).read_to_end(&mut bytes).map_err(failed("read", path))?;
        }
        Ok(bytes)
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        Ok(path.metadata().map_err(failed("examine", path))?.len())
    }

    async fn sync(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

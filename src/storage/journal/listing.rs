//! The list of a journal's files, `journal/<shard>.files`.
//!
//! Frames cannot show that a later file has gone, so its loss would pass for a torn write. A file
//! is listed before its first frame, and leaves the list before it is removed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::replay::Source;
use super::{DIRECTORY, files};
use crate::base::types::{Document, Error, Result, ShardId};
use crate::runtime::io::file;

const FORMAT: Document = Document { kind: "journal", oldest: 1, version: 1 };
pub const EXTENSION: &str = "files";

/// Each file's slot, and the size that it has at least.
pub type Listing = BTreeMap<usize, u64>;

pub(super) fn path(drive: &Path, shard: ShardId) -> PathBuf {
    drive.join(DIRECTORY).join(format!("{}.{EXTENSION}", shard.0))
}

pub fn parse(path: &Path, contents: &[u8]) -> Result<Listing> {
    FORMAT.open_json(path, contents)
}

pub(super) async fn save(drive: &Path, shard: ShardId, listing: &Listing) -> Result<()> {
    Ok(file::replace(&path(drive, shard), &FORMAT.seal_json(listing)).await?)
}

/// The first of the shard's files that is gone or truncated. `names` are those in the directory.
pub(super) async fn find_loss(
    source: &impl Source,
    drive: &Path,
    shard: ShardId,
    names: &[String],
) -> Result<Option<(PathBuf, &'static str)>> {
    const GONE: &str = "it is missing after a crash, and acknowledged records may be gone with it";
    const SHORT: &str = "it has been cut short, and acknowledged records may be gone";
    let exists = |path: &Path| names.iter().any(|name| path.ends_with(name));
    let own = path(drive, shard);
    if !exists(&own) {
        return Ok(Some((own, GONE)));
    }
    let listing = match parse(&own, &source.read(&own, usize::MAX).await?) {
        Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) => {
            tracing::warn!("a missing journal file would go unnoticed: {error}");
            return Ok(None);
        }
        listing => listing?,
    };
    for (slot, least) in listing {
        let path = files::path(drive, shard, slot);
        if !exists(&path) {
            return Ok(Some((path, GONE)));
        }
        if source.size(&path).await? < least {
            return Ok(Some((path, SHORT)));
        }
    }
    Ok(None)
}

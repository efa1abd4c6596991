//! The file that marks an empty directory as the replacement of a lost drive.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::types::{Document, DriveId, Result};
use crate::tools::offline::disk;
use crate::tools::offline::finding::unless_damaged;

pub const MARK: &str = "adopted";
pub const FORMAT: Document = Document { kind: "adopted", oldest: 1, version: 1 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    /// The node's home, which tells whose drive this is to be.
    pub home: DriveId,
    /// `None` if the metadata is lost, and this is not to be the home.
    pub replaces: Option<DriveId>,
}

/// A damaged mark counts as no mark.
pub fn read_mark(dir: &Path) -> Result<Option<Mark>> {
    let path = dir.join(MARK);
    unless_damaged(disk::read(&path).and_then(|it| FORMAT.open_json(&path, &it)), &mut Vec::new())
}

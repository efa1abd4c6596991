//! Records that a replica had to drop from its log, and that may have been acknowledged.
//!
//! They are copied to two files in `set-aside/records` before the log is cut: the batches, and then
//! their description. Batches without a description are a copy that was cut short.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::types::{Document, Offset, PartitionId, Result, TopicSettings};

const FORMAT: Document = Document { kind: "set-aside", oldest: 1, version: 1 };

/// Describes one file of batches, which lie end to end as in a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub partition: PartitionId,
    /// The topic's name.
    pub name: String,
    /// The offsets that the cluster lacks. The first batch may begin before them.
    pub first: Offset,
    pub next: Offset,
    /// The records before this are known to have been committed. Later ones may have been.
    pub committed: Offset,
    /// Set if the cluster lacks the whole topic.
    pub topic: Option<LostTopic>,
}

/// What it takes to create a topic again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostTopic {
    pub partitions: u32,
    pub settings: TopicSettings,
}

impl SetAside {
    pub const DESCRIPTION: &str = "json";
    pub const BATCHES: &str = "log";

    pub fn directory(drive: &Path) -> PathBuf {
        drive.join("set-aside/records")
    }

    pub fn parse(path: &Path, contents: &[u8]) -> Result<SetAside> {
        FORMAT.open_json(path, contents)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.seal_json(self)
    }
}

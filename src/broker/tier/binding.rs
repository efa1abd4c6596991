//! The file in which a data directory remembers its object store.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::types::{Document, Result};
use crate::runtime::io::file;
use crate::storage::engine::Node;
use crate::storage::engine::files::TIER;

const FORMAT: Document = Document { kind: "tier", oldest: 1, version: 1 };

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Writer,
    /// `corelog restore` has made the directory, which therefore needs no `--tier`.
    Restored,
    ReadReplica,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// As it was given.
    pub url: String,
    pub role: Role,
    /// The chain of manifests that it has found there.
    pub chain: u64,
    /// For a broker on its own: it has written no manifest past the one after this.
    pub seen: u64,
}

impl Binding {
    pub fn parse(path: &Path, contents: &[u8]) -> Result<Binding> {
        FORMAT.open_json(path, contents)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.seal_json(self)
    }

    /// It may use the drive's reserve, as uploads are what frees a full drive.
    pub(super) async fn save(&self, node: &Node) -> Result<()> {
        let (path, bytes) = (node.home().path.join(TIER), self.to_bytes());
        node.home().with_reserve(&mut async || Ok(file::replace(&path, &bytes).await?)).await
    }
}

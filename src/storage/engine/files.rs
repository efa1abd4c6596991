//! The names and the encodings of the files that say what a data directory is.

use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::types::{Document, DriveId, Error, Result};
use crate::storage::metadata::Drive;

pub const IDENTITY: &str = "corelog.id";
/// Names the process that holds the lock. The lock itself is on the directory.
pub const HOLDER: &str = "corelog.pid";
pub const METADATA: &str = "metadata";
/// In the home of a cluster's node: its part of the quorum, and there the file
/// that makes it a member.
pub const QUORUM_DIRECTORY: &str = "quorum";
pub const MEMBERSHIP: &str = "member";
/// Holds the files of a node that has started empty for their damage.
#[cfg(feature = "broker")]
pub const SET_ASIDE: &str = "set-aside";
/// In the home of a broker that has used an object store: which one, and how.
#[cfg(feature = "broker")]
pub const TIER: &str = "tier";
/// Exists while a repair has replaced some files and not yet others.
pub const PENDING_REPAIR: &str = "repair.pending";
/// Exists in a node's home while the replacement of a drive has changed some files and not others.
pub const PENDING_REPLACEMENT: &str = "replacement.pending";

/// Its version is that of the directory's layout as a whole.
const IDENTITY_FORMAT: Document = Document { kind: "identity", oldest: 1, version: 1 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: DriveId,
    pub cluster: Uuid,
    pub home: Drive,
    /// Whether it was last used by a cluster's node. The home does not say, as it has the quorum.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replicated: bool,
}

impl Identity {
    pub fn parse(path: &Path, contents: &[u8]) -> Result<Identity> {
        IDENTITY_FORMAT.open_json(path, contents)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        IDENTITY_FORMAT.seal_json(self)
    }
}

/// Refuses directories that are not all of one broker, or of which one is a copy of another.
pub fn check_siblings<'a>(drives: impl Iterator<Item = (&'a Path, &'a Identity)>) -> Result<()> {
    let drives: Vec<_> = drives.collect();
    for (index, (dir, identity)) in drives.iter().enumerate() {
        for (other_dir, other) in &drives[..index] {
            let relation = match (other.home.id == identity.home.id, other.id == identity.id) {
                (false, _) => "belongs to another broker than",
                (_, true) => "is a copy of",
                _ => continue,
            };
            let problem = format!("{relation} {}; leave one out", other_dir.display());
            return Err(Error::unusable(dir, problem));
        }
    }
    Ok(())
}

pub fn half_repaired(dir: &Path) -> Error {
    let problem =
        "is in the middle of a repair that was cut short; run `corelog repair` to finish it";
    Error::unusable(dir, problem)
}

pub fn half_replaced(dir: &Path) -> Error {
    let problem = "is in the middle of a drive's replacement that was cut short; start the node, \
                   with --cluster-listen and --peers, to finish it";
    Error::unusable(dir, problem)
}

#[test]
fn the_identity_and_the_metadata_keep_their_forms() {
    use serde_json::json;

    use crate::base::types::pinned::{self, ID};
    use crate::storage::metadata::Change;

    let drive = json!({"id": ID, "path": "/a"});
    pinned::json::<Identity>(json!([
        {"id": ID, "cluster": ID, "home": drive},
        {"id": ID, "cluster": ID, "home": drive, "replicated": true},
    ]));

    let mut topic = json!({
        "id": ID, "name": "t", "drives": [0], "shards": [1], "pinned": [0], "settings": {"k": "v"},
    });
    pinned::json::<Change>(json!([{"drive": drive}, {"cores": [2, null]}, {"topic": topic}]));
    topic["unplaced"] = json!([0]);
    pinned::json::<Change>(json!([
        {"deleting": topic},
        {"deleted": ID},
        {"defaults": ["cluster", {"k": "v"}]},
        {"defaults": ["broker", {}]},
        {"producer_ids": 1000},
        {"access": [{"quota": [{"user": "default", "client": null}, "fetch", 1.5]}]},
    ]));
}

#[test]
fn users_acls_and_quotas_keep_their_forms() {
    use serde_json::json;

    use crate::base::access::{Edit, Kind, Operation};
    use crate::base::types::pinned;

    let credential = json!({"salt": [1], "iterations": 4096, "stored_key": [2], "server_key": [3]});
    let acl = json!({
        "name": "t", "principal": "User:a", "kind": "topic", "is_prefix": true, "host": "*",
        "operation": "read", "allows": true,
    });
    pinned::json::<Edit>(json!([
        {"credential": ["a", "sha256", credential]},
        {"credential": ["a", "sha512", null]},
        {"acl": acl},
        {"no_acl": acl},
        {"quota": [{"user": {"is": "a"}, "client": "default"}, "produce", 1.5]},
        {"quota": [{"user": null, "client": "default"}, "request", null]},
        {"group": ["g", {"k": "v"}]},
    ]));
    pinned::json::<Kind>(json!([
        "topic",
        "group",
        "cluster",
        "transactional_id",
        "delegation_token",
        "user"
    ]));
    pinned::json::<Operation>(json!([
        "all",
        "read",
        "write",
        "create",
        "delete",
        "alter",
        "describe",
        "cluster_action",
        "describe_configs",
        "alter_configs",
        "idempotent_write",
        "create_tokens",
        "describe_tokens",
        "two_phase_commit",
    ]));
}

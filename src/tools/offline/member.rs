//! The files that make a data directory a node of a cluster.

use std::path::{Path, PathBuf};

use super::disk;
use super::finding::{Finding, unless_damaged};
use crate::base::types::Result;
use crate::cluster::node::Membership;
use crate::cluster::quorum::Stored;
use crate::runtime::io::file::is_temporary;
use crate::storage::engine::{MEMBERSHIP, QUORUM_DIRECTORY};

pub struct Member {
    pub directory: PathBuf,
    /// `None` if it is damaged, or a repair has given it up.
    pub identity: Option<Membership>,
    pub quorum: Stored,
    /// The quorum's files, without the identity.
    pub files: Vec<PathBuf>,
}

impl Member {
    /// `None` for a broker on its own.
    pub fn read(home: &Path, findings: &mut Vec<Finding>) -> Result<Option<Member>> {
        let directory = home.join(QUORUM_DIRECTORY);
        let mut names = disk::list(&directory)?.unwrap_or_default();
        names.retain(|name| !is_temporary(name));
        if names.is_empty() {
            return Ok(None);
        }
        names.retain(|name| name != MEMBERSHIP);
        let identity = disk::load(&directory.join(MEMBERSHIP), Membership::parse);
        let identity = unless_damaged(identity, findings)?.flatten();
        let contents = names.iter().map(|name| (name.clone(), disk::read(&directory.join(name))));
        let mut quorum = Stored::parse(&directory, &contents.collect())?;
        // The node was dropping these files when it stopped.
        if identity.as_ref().is_some_and(|it| it.resetting) {
            quorum = Stored { image: None, damage: Vec::new() };
        }
        for damage in &quorum.damage {
            findings.push(Finding::of(damage.clone())?);
        }
        let files = names.iter().map(|name| directory.join(name)).collect();
        Ok(Some(Member { directory, identity, quorum, files }))
    }
}

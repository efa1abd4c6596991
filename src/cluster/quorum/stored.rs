//! Checks a node's quorum files without running Raft, and makes the files of a rebuilt quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use openraft::{
    BasicNode, CommittedLeaderId, Entry, LogId, Membership, SnapshotMeta, StoredMembership, Vote,
};
use serde::de::DeserializeOwned;

use super::guard::{GENERATIONS, Generations};
use super::log::{PURGED, VOTE, index_of, name};
use super::state_machine::{Applied, REACHED, Reached, SNAPSHOT};
use super::storage::{FORMAT, Files, RaftStorage};
use super::types::Types;
use crate::base::types::{Error, Result};
use crate::cluster::controller::{Image, RaftId};

pub struct Stored {
    /// With every entry before the first damaged one applied, whether it was committed or not.
    /// `None` if what the entries build on is lost.
    pub image: Option<Arc<Image>>,
    pub damage: Vec<Error>,
}

impl Stored {
    pub async fn read(storage: &RaftStorage) -> Result<Stored> {
        Stored::parse(&storage.path(""), &storage.files().await?)
    }

    /// Fails only for a reason other than damage.
    pub fn parse(directory: &Path, files: &Files) -> Result<Stored> {
        let mut reader = Reader { directory, files, damage: Vec::new() };
        let vote: Option<Vote<RaftId>> = reader.get(VOTE)?;
        let purged: Option<LogId<RaftId>> = reader.get(PURGED)?;
        let mut applied: Applied = reader.get(SNAPSHOT)?.unwrap_or_default();
        reader.get::<Reached>(REACHED)?;
        reader.get::<Generations>(GENERATIONS)?;
        let after = |id: Option<LogId<RaftId>>| id.map_or(0, |id| id.index.saturating_add(1));
        let (first, unapplied) = (after(purged), after(applied.meta.last_log_id));
        let mut is_whole = first <= unapplied;
        if !is_whole {
            reader.note_missing(SNAPSHOT, "it is missing or out of date");
        }

        let indexes = files.keys().filter_map(|name| index_of(name));
        let indexes: BTreeSet<u64> = indexes.filter(|index| *index >= first).collect();
        let mut expected = indexes.first().map_or(0, |index| unapplied.max(first).min(*index));
        for index in indexes {
            if index != expected {
                reader.note_missing(&name(expected), "it is missing");
                is_whole &= index <= unapplied;
            }
            match reader.get::<Entry<Types>>(&name(index))? {
                _ if index < unapplied => {}
                Some(entry) if is_whole => drop(applied.apply(entry)),
                _ => is_whole = false,
            }
            expected = index.saturating_add(1);
        }
        if vote.is_none() && applied.meta.last_log_id.is_some_and(|last| last.leader_id.term > 0) {
            reader.note_missing(VOTE, "it is missing");
        }
        let image = Some(applied.image).filter(|image| !image.members.is_empty());
        Ok(Stored { image, damage: reader.damage })
    }

    /// The files of a quorum that starts from `image`, and in which only `raft_id` votes.
    pub fn founded_on(
        image: Image,
        raft_id: RaftId,
        address: &str,
    ) -> Vec<(&'static str, Vec<u8>)> {
        let last = LogId::new(CommittedLeaderId::new(1, raft_id), 1);
        let nodes = BTreeMap::from([(raft_id, BasicNode::new(address))]);
        let membership = Membership::new(vec![BTreeSet::from([raft_id])], nodes);
        let meta = SnapshotMeta {
            last_log_id: Some(last),
            last_membership: StoredMembership::new(Some(last), membership),
            snapshot_id: last.to_string(),
        };
        let applied = Applied { meta, image: image.into(), history: Default::default() };
        vec![
            (SNAPSHOT, FORMAT.seal_json(&applied)),
            (PURGED, FORMAT.seal_json(&last)),
            (VOTE, FORMAT.seal_json(&Vote::<RaftId>::new(1, raft_id))),
        ]
    }
}

struct Reader<'a> {
    directory: &'a Path,
    files: &'a Files,
    damage: Vec<Error>,
}

impl Reader<'_> {
    /// `None` if the file is missing or damaged.
    fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let open = |contents: &Result<Vec<u8>>| {
            FORMAT.open_json(&self.directory.join(name), contents.as_ref().map_err(Error::clone)?)
        };
        match self.files.get(name).map(open).transpose() {
            Err(error @ Error::Damaged { .. }) => self.damage.push(error),
            other => return other,
        }
        Ok(None)
    }

    /// Notes a missing file that the other files need, unless it is listed as damaged already.
    fn note_missing(&mut self, name: &str, detail: &str) {
        let file = self.directory.join(name);
        let is_known = |it: &Error| matches!(it, Error::Damaged { path, .. } if *path == file);
        if !self.damage.iter().any(is_known) {
            self.damage.push(Error::damaged(&file, detail));
        }
    }
}

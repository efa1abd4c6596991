//! The identity, the saved states and the journals of one data directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::finding::{Finding, Severity, unless_damaged};
use super::journals::{Journals, latest_run};
use super::{ORIGINALS, STAGING, disk};
use crate::base::types::{Error, PartitionId, Result, TopicId};
use crate::storage::engine::files::{
    IDENTITY, Identity, PENDING_REPAIR, PENDING_REPLACEMENT, SET_ASIDE, check_siblings,
    half_repaired, half_replaced,
};
use crate::storage::journal::RunId;
use crate::storage::log::{STATE_FILES, StateFile};
use crate::storage::metadata::Metadata;

pub struct Drive {
    pub path: PathBuf,
    /// `None` if it is damaged.
    pub identity: Option<Identity>,
    /// The state file that start-up would use, or `None` if both are damaged.
    pub saved: Option<StateFile>,
    /// The run whose journals count. Without a state file, it is a guess.
    pub run: Option<RunId>,
    pub journals: Journals,
    /// The logs that its journals have, and that count on another drive.
    pub superseded: BTreeSet<PartitionId>,
}

impl Drive {
    /// A topic's [strays](crate::storage::metadata::Topic::strays) here, if this is drive `place`.
    pub fn strays_of(&self, topic: TopicId, place: usize) -> impl Iterator<Item = (u32, usize)> {
        self.superseded.iter().filter(move |id| id.topic == topic).map(move |id| (id.index, place))
    }

    pub fn open(dir: &Path, findings: &mut Vec<Finding>) -> Result<Drive> {
        if dir.join(PENDING_REPAIR).exists() {
            return Err(half_repaired(dir));
        }
        if dir.join(PENDING_REPLACEMENT).exists() {
            return Err(half_replaced(dir));
        }
        let identity = unless_damaged(disk::load(&dir.join(IDENTITY), Identity::parse), findings)?;

        let paths = STATE_FILES.map(|name| dir.join(name));
        let read = paths.map(|path| (disk::load(&path, StateFile::parse), path));
        let one_is_whole = read.iter().any(|(file, _)| file.is_ok());
        let mut saved = None;
        for (file, path) in read {
            let file = file.map_err(|error| match error {
                Error::NewerFormat { .. } if one_is_whole => {
                    Error::damaged(&path, "its version is not that of its copy")
                }
                other => other,
            });
            saved = saved.or(unless_damaged(file, findings)?);
        }
        let run = saved.as_ref().map_or_else(|| latest_run(dir), |file| Ok(file.run))?;

        for (name, detail) in [
            (ORIGINALS, "it holds what earlier repairs replaced; delete it when it is not needed"),
            (
                SET_ASIDE,
                "it holds earlier files; run `corelog cluster recover` before deleting any",
            ),
            (STAGING, "a repair was interrupted before it changed anything; it can be deleted"),
        ] {
            let path = dir.join(name);
            findings.extend(path.exists().then(|| Finding::new(Severity::Note, &path, detail)));
        }
        let journals = Journals::default();
        Ok(Drive { superseded: BTreeSet::new(), path: dir.into(), identity, saved, run, journals })
    }

    pub fn read_journals(&mut self, metadata: Option<&Metadata>, salvage: bool) -> Result<()> {
        let saved = self.saved.as_ref();
        // Free the earlier reading first, as it may be as large as the journals.
        self.journals = Journals::default();
        self.journals = Journals::read(
            (&self.path, self.identity.as_ref().map(|it| it.id)),
            saved,
            self.run,
            metadata,
            salvage,
        )?;
        Ok(())
    }
}

pub fn check_same_broker(drives: &[Drive]) -> Result<()> {
    check_siblings(drives.iter().filter_map(|it| Some((it.path.as_path(), it.identity.as_ref()?))))
}

//! Loading an index from its files, saving its manifest, and deleting its obsolete runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::base::types::{Error, Result};
use crate::runtime::io::file;
use crate::storage::table::index::Index;
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::manifest::{FORMAT, Manifest, NAME};
use crate::storage::table::run::{Run, SUFFIX, file_name};
use crate::storage::table::siblings::OtherPartitions;

pub(super) struct IndexFiles<'a> {
    log: &'a IndexedLog,
    /// Checkpoints and merges both save the manifest, and must do so one at a time.
    saving: tokio::sync::Mutex<()>,
}

impl IndexFiles<'_> {
    pub fn new(log: &IndexedLog) -> IndexFiles<'_> {
        IndexFiles { log, saving: Default::default() }
    }

    /// The index as it was last saved, or an empty one. Deletes all other index files.
    pub async fn load(&self, others: &OtherPartitions) -> Result<Index> {
        let index = self.read_manifest(others).await.unwrap_or_else(|error| {
            let cause = error.to_string();
            // The message's remedy is left out, as the index repairs itself.
            let cause = cause.split("; ").next().unwrap_or_default();
            tracing::warn!("a table's index is built again, as {cause}");
            None
        });
        let runs = index.iter().flat_map(|it| it.layers().runs.iter());
        let manifest = index.as_ref().map(|_| NAME.to_owned());
        self.remove_all_but(runs.map(|run| file_name(run.info.id)).chain(manifest).collect())
            .await?;
        Ok(Index::open(index, self.log.partition.segments.state().history.rewrites))
    }

    async fn read_manifest(&self, others: &OtherPartitions) -> Result<Option<Index>> {
        let IndexedLog { id, partition, .. } = self.log;
        let (path, mut runs) = (partition.context.directory.as_path().join(NAME), Vec::new());
        let Some(contents) = file::read_all(&path).await? else { return Ok(None) };
        let manifest: Manifest = FORMAT.open_json(&path, &contents)?;
        if manifest.partition != *id {
            return Err(Error::damaged(&path, "it is of another partition"));
        }
        for info in manifest.runs.iter().cloned() {
            runs.push(Rc::new(Run::open(partition, self.log.caches.clone(), info).await?));
        }
        let may_lack_tombstones = manifest.tombstones_end.is_none()
            && others.topic_partitions() > 1
            && partition.segments.state().horizon().offset > manifest.swept;
        let index = Index::restore(&manifest, runs, partition.segments.state().history.rewrites);
        Ok(index
            .filter(|_| !may_lack_tombstones && manifest.end <= partition.segments.stored().end))
    }

    pub async fn remove_all_but(&self, kept: BTreeSet<String>) -> Result<()> {
        let directory = self.log.partition.context.directory.as_path();
        let mut names = file::list(directory).await?.unwrap_or_default();
        names.retain(|name| {
            (name.ends_with(SUFFIX) || name.starts_with(NAME)) && !kept.contains(name)
        });
        for name in &names {
            file::remove(&directory.join(name)).await?;
        }
        if !names.is_empty() {
            file::sync_directory(directory).await?;
        }
        Ok(())
    }

    /// Brings the manifest up to date, and deletes the obsolete runs that no snapshot reads.
    pub async fn save(&self) -> Result<()> {
        let (_saving, directory) =
            (self.saving.lock().await, self.log.partition.context.directory.as_path());
        let (manifest, mut obsolete) = self.log.index.borrow_mut().begin_save(self.log.id);
        let saved = async {
            if let Some(manifest) = &manifest {
                file::create_directory(directory).await?;
                file::replace(&directory.join(NAME), &FORMAT.seal_json(manifest)).await?;
            }
            for run in Vec::from_iter(obsolete.extract_if(.., |run| Rc::strong_count(run) == 1)) {
                // Its cached descriptor must not be the last.
                let path = run.path.clone();
                drop(run);
                self.log.partition.context.journal.volume.remove(&path).await?;
            }
            Ok(())
        };
        let saved = saved.await;
        self.log.index.borrow_mut().end_save(obsolete, saved.is_err());
        saved
    }
}

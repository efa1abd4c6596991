//! The file that lists an index's runs, and says which log they are of.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::PartitionTable;
use super::index::{Index, Layers};
use super::merge::Removed;
use super::run::{Label, Run, SUFFIX, file_name};
use crate::base::types::{Document, Error, Offset, PartitionId, Result, Timestamp};
use crate::runtime::io::{self, file};
use crate::storage::log::Rewrites;

const NAME: &str = "table";
const FORMAT: Document = Document { kind: "table", oldest: 1, version: 1 };

#[derive(Serialize, Deserialize)]
struct Manifest {
    partition: PartitionId,
    end: Offset,
    cuts: u32,
    swept: Offset,
    soonest_expiry: Option<Timestamp>,
    runs: Vec<Label>,
    #[serde(default)]
    erased: Removed,
    /// An index of an earlier release may lack tombstones that its log has.
    #[serde(default)]
    tombstones_end: Option<Offset>,
}

impl PartitionTable {
    /// The index as it was last saved, or an empty one. No other file of an index is left.
    pub(super) async fn load(&self) -> Result<Index> {
        let index = self.read_manifest().await.unwrap_or_else(|error| {
            let cause = error.to_string();
            // The usual remedy is not needed.
            let cause = cause.split("; ").next().unwrap_or_default();
            tracing::warn!("a table's index is built again, as {cause}");
            None
        });
        let kept =
            index.iter().flat_map(|it| it.layers.runs.iter()).map(|run| file_name(run.label.id));
        let manifest = index.as_ref().map(|_| NAME.to_owned());
        self.remove_files_but(kept.chain(manifest).collect()).await?;
        let empty = || Index { rewrites: self.partition.rewrites(), ..Index::default() };
        Ok(Index { life: io::random(), ..index.unwrap_or_else(empty) })
    }

    async fn read_manifest(&self) -> Result<Option<Index>> {
        let (directory, mut runs) = (self.partition.directory(), Vec::new());
        let path = directory.join(NAME);
        let Some(contents) = file::read_all(&path).await? else { return Ok(None) };
        let Manifest {
            partition,
            end,
            cuts,
            swept,
            soonest_expiry,
            runs: labels,
            erased,
            tombstones_end,
        } = FORMAT.open_json(&path, &contents)?;
        if partition != self.id {
            return Err(Error::damaged(&path, "it is of another partition"));
        }
        for label in labels {
            runs.push(Rc::new(Run::open(directory, label, self.caches.clone()).await?));
        }
        let mut index = Index {
            layers: Layers { runs: runs.into(), ..Layers::default() },
            next: end,
            stored: end,
            rewrites: Rewrites { cuts, swept, last_cut: Offset(0) },
            soonest: soonest_expiry,
            erased,
            tombstones_end: tombstones_end.unwrap_or(end),
            ..Index::default()
        };
        index.reconcile(self.partition.rewrites());
        let may_lack_tombstones = tombstones_end.is_none()
            && self.siblings.count(self.id.topic) > 1
            && self.partition.horizon().offset > swept;
        let is_whole = index.stored == end && index.can_be_replayed() && !may_lack_tombstones;
        Ok((is_whole && end <= self.partition.stored().end).then_some(index))
    }

    pub(super) async fn remove_files_but(&self, kept: BTreeSet<String>) -> Result<()> {
        let directory = self.partition.directory();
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

    /// Brings the manifest up to date, and deletes the runs that nobody reads any more.
    pub(super) async fn save(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        let (manifest, mut obsolete) = {
            let index = &mut *self.index.borrow_mut();
            let manifest = std::mem::take(&mut index.is_changed).then(|| Manifest {
                partition: self.id,
                end: index.stored,
                cuts: index.rewrites.cuts,
                swept: index.rewrites.swept,
                soonest_expiry: index.soonest,
                erased: index.erased,
                tombstones_end: Some(index.tombstones_end),
                runs: index.layers.runs.iter().map(|run| run.label.clone()).collect(),
            });
            (manifest, std::mem::take(&mut index.obsolete))
        };
        let saved = async {
            if let Some(manifest) = &manifest {
                file::create_directory(self.partition.directory()).await?;
                file::replace(&self.partition.directory().join(NAME), &FORMAT.seal_json(manifest))
                    .await?;
            }
            for run in obsolete.extract_if(.., |run| Rc::strong_count(run) == 1).collect::<Vec<_>>()
            {
                file::remove(&run.path).await?;
            }
            Ok(())
        };
        let (saved, index) = (saved.await, &mut *self.index.borrow_mut());
        index.obsolete.append(&mut obsolete);
        index.is_changed |= saved.is_err();
        saved
    }
}

#[test]
fn a_manifest_keeps_its_form() {
    use serde_json::json;

    use crate::base::types::pinned::{self, ID};

    let run =
        json!({"id": 1, "offsets": {"start": 2, "end": 3}, "sections": {"start": 4, "end": 5}});
    pinned::json::<Manifest>(json!([{
        "partition": {"topic": ID, "index": 0},
        "end": 3, "cuts": 1, "swept": 2, "soonest_expiry": 9, "runs": [run],
    "erased": [1, 2, 3], "tombstones_end": 3,
    }]));
}

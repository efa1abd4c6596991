//! The home drive's `metadata` file, and the snapshot that it may build on.
//!
//! Small metadata is all in that one file. Large metadata is in a snapshot, and the file then names
//! the snapshot and lists the changes since, so that one change rewrites little. Both files are
//! replaced whole. One that does not match its checksum is therefore damaged, and never unfinished.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::METADATA;
use crate::base::types::{Document, Error, Result};
use crate::runtime::io::file;
use crate::storage::metadata::{Change, Metadata};

/// A new snapshot takes the name that the file does not refer to.
pub const SNAPSHOTS: [&str; 2] = ["0.metadata", "1.metadata"];

/// A list of records: a snapshot, or a file that has none.
const WHOLE: Document = Document { kind: "metadata", oldest: 1, version: 1 };
const INCREMENTAL: Document = Document { version: 2, ..WHOLE };
/// The same as version 1, if any group has settings.
const WITH_GROUPS: Document = Document { version: 3, ..WHOLE };
/// A longer file is replaced by a new snapshot. Tests make snapshots often.
const LONGEST: usize = if cfg!(test) { 1 << 10 } else { 64 << 10 };

#[derive(Clone, Serialize, Deserialize)]
struct Increment {
    snapshot: Reference,
    changes: Vec<Change>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Reference {
    /// Whether it has the second of the two names.
    second: bool,
    /// Of the snapshot's whole file.
    checksum: u32,
}

impl Reference {
    fn name(self) -> &'static str {
        SNAPSHOTS[usize::from(self.second)]
    }
}

/// What a `metadata` file holds.
pub struct StoredMetadata<'a> {
    path: &'a Path,
    snapshot: Option<Reference>,
    changes: Vec<Change>,
}

impl<'a> StoredMetadata<'a> {
    pub fn parse(path: &'a Path, contents: &[u8]) -> Result<StoredMetadata<'a>> {
        let (snapshot, changes) = match WHOLE.open_json(path, contents) {
            Err(Error::NewerFormat { found, .. }) if found > INCREMENTAL.version => {
                (None, WITH_GROUPS.open_json(path, contents)?)
            }
            Err(Error::NewerFormat { .. }) => {
                let Increment { snapshot, changes } = INCREMENTAL.open_json(path, contents)?;
                (Some(snapshot), changes)
            }
            changes => (None, changes?),
        };
        Ok(StoredMetadata { path, snapshot, changes })
    }

    pub fn snapshot_path(&self) -> Option<PathBuf> {
        Some(self.path.with_file_name(self.snapshot?.name()))
    }

    /// `snapshot` is what the file at [`StoredMetadata::snapshot_path`] holds, if that exists.
    pub fn replay(self, snapshot: Option<&[u8]>) -> Result<Metadata> {
        let mut metadata = Metadata::default();
        if let Some((path, reference)) = self.snapshot_path().zip(self.snapshot) {
            let contents = snapshot.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
            if crc_fast::crc32_iscsi(contents) != reference.checksum {
                return Err(Error::damaged(&path, "its checksum does not match"));
            }
            metadata.extend(WITH_GROUPS.open_json::<Vec<Change>>(&path, contents)?);
        }
        metadata.extend(self.changes);
        metadata.check().map_err(|fault| Error::damaged(self.path, fault))?;
        Ok(metadata)
    }
}

/// A `metadata` file that needs no snapshot.
pub fn metadata_bytes(metadata: &Metadata) -> Vec<u8> {
    let format = if metadata.access().groups.is_empty() { WHOLE } else { WITH_GROUPS };
    format.seal_json(&metadata.snapshot())
}

pub async fn load_metadata(home: &Path) -> Result<Metadata> {
    let path = home.join(METADATA);
    let contents = file::read_all(&path).await?;
    let contents = contents.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
    let stored = StoredMetadata::parse(&path, &contents)?;
    let snapshot = match stored.snapshot_path() {
        Some(path) => file::read_all(&path).await?,
        None => None,
    };
    stored.replay(snapshot.as_deref())
}

pub async fn save_metadata(home: &Path, metadata: &Metadata) -> Result<()> {
    MetadataFile::default().save(home, metadata, &[]).await
}

/// What the last save has left on the drive.
#[derive(Default)]
pub struct MetadataFile(Layout);

#[derive(Default)]
enum Layout {
    /// At first, and after a failed save, the file may refer to either snapshot.
    #[default]
    Unknown,
    Whole,
    Incremental(Increment),
}

impl MetadataFile {
    /// Durably stores `metadata`, which `changes` have made out of what was saved last.
    pub async fn save(
        &mut self,
        home: &Path,
        metadata: &Metadata,
        changes: &[Change],
    ) -> Result<()> {
        let path = home.join(METADATA);
        // A deleted user's password hash must not stay in a snapshot.
        let changes_access = changes.iter().any(|change| matches!(change, Change::Access(_)));
        let (obsolete, may_split) = match std::mem::take(&mut self.0) {
            Layout::Unknown => (SNAPSHOTS.to_vec(), false),
            Layout::Whole => (Vec::new(), true),
            Layout::Incremental(mut increment) => {
                increment.changes.extend_from_slice(changes);
                let contents = INCREMENTAL.seal_json(&increment);
                if contents.len() <= LONGEST && !changes_access {
                    file::replace(&path, &contents).await?;
                    self.0 = Layout::Incremental(increment);
                    return Ok(());
                }
                (vec![increment.snapshot.name()], true)
            }
        };
        let whole = metadata_bytes(metadata);
        if may_split && whole.len() > LONGEST {
            let second = obsolete.contains(&SNAPSHOTS[0]);
            let snapshot = Reference { second, checksum: crc_fast::crc32_iscsi(&whole) };
            let increment = Increment { snapshot, changes: Vec::new() };
            file::replace(&home.join(snapshot.name()), &whole).await?;
            file::replace(&path, &INCREMENTAL.seal_json(&increment)).await?;
            self.0 = Layout::Incremental(increment);
        } else {
            file::replace(&path, &whole).await?;
            self.0 = Layout::Whole;
        }
        for name in obsolete {
            // The change is committed, and a snapshot that stays is never read.
            if let Err(error) = file::remove(&home.join(name)).await {
                tracing::warn!("{error}");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::base::types::{DriveId, TopicId, TopicSettings};
    use crate::runtime::io::simulated::Machine;
    use crate::storage::metadata::{Drive, NewTopic};

    /// Adds `count` topics, and saves each by itself.
    async fn grow(count: u128) -> Metadata {
        let drive = Drive { id: DriveId(Uuid::nil()), path: "/".into() };
        let mut metadata = Metadata::replay([Change::Drive(drive), Change::Cores(vec![None])]);
        let mut stored = MetadataFile::default();
        for number in 0..count {
            let (name, id) = (format!("t{number}"), TopicId(Uuid::from_u128(number)));
            let topic = NewTopic { name, partitions: 1, settings: TopicSettings::new() };
            let (_, changes) = metadata.track(|it| it.create_topics([(topic, id)], &[]).unwrap());
            stored.save(Path::new("/"), &metadata, &changes).await.unwrap();
        }
        metadata
    }

    #[test]
    fn every_saved_change_outlives_a_power_cut_and_the_file_stays_short() {
        for count in 1..40 {
            let machine = Machine::new(count as u64);
            let saved = machine.run(grow(count)).unwrap();
            machine.cut_power();

            assert_eq!(machine.run(load_metadata(Path::new("/"))).unwrap().unwrap(), saved);
            let file = machine.run(file::read_all(Path::new("/metadata"))).unwrap();
            assert!(file.unwrap().unwrap().len() <= LONGEST);
        }
    }

    #[test]
    fn a_snapshot_that_is_missing_or_is_another_is_damage() {
        let scenario = async {
            let saved = grow(12).await;
            let (path, snapshot) = (Path::new("/metadata"), Path::new("/0.metadata"));
            file::replace(snapshot, &metadata_bytes(&saved)).await.unwrap();
            let other = load_metadata(path.parent().unwrap()).await.unwrap_err();
            file::remove(snapshot).await.unwrap();
            let missing = load_metadata(path.parent().unwrap()).await.unwrap_err();
            for error in [other, missing] {
                assert!(matches!(&error, Error::Damaged { path, .. } if **path == *snapshot));
            }
        };
        Machine::new(1).run(scenario).unwrap();
    }
}

//! The quorum's files, in a directory of the home drive. Each is replaced whole, so one that does
//! not match its checksum is always damage, and never an unfinished write.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::engine::QUORUM_DIRECTORY;
use crate::io::file;
use crate::types::{Document, Error, Result};
use crate::volume::Volume;

pub const FORMAT: Document = Document { kind: "quorum", oldest: 1, version: 2 };

#[derive(Clone)]
pub struct Shelf {
    volume: Arc<Volume>,
    directory: PathBuf,
    /// Whether it has been closed. Each change holds it for reading.
    is_closed: Rc<RwLock<bool>>,
}

impl Shelf {
    pub async fn open(volume: Arc<Volume>) -> Result<Shelf> {
        let directory = volume.path.join(QUORUM_DIRECTORY);
        file::create_directory(&directory).await?;
        // A killed run may have left names unsynced, and votes are about to rest on them.
        file::sync_directory(&directory).await?;
        file::sync_directory(&volume.path).await?;
        Ok(Shelf { volume, directory, is_closed: Rc::default() })
    }

    /// The same files, for a user whose changes can be ended without ending this one's.
    pub(super) fn lend(&self) -> Shelf {
        Shelf { is_closed: Rc::default(), ..self.clone() }
    }

    /// Waits for the changes under way, and refuses all later ones.
    pub(super) async fn close(&self) {
        *self.is_closed.write().await = true;
    }

    async fn begin_change(&self) -> Result<RwLockReadGuard<'_, bool>> {
        Some(self.is_closed.read().await).filter(|is_closed| !**is_closed).ok_or(Error::Closed)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        Ok(file::list(&self.directory).await?.unwrap_or_default())
    }

    /// Every file. One that the drive cannot read is damaged.
    pub async fn files(&self) -> Result<super::stored::Files> {
        let mut files = super::stored::Files::new();
        for name in self.names().await? {
            let contents = match file::read_all(&self.path(&name)).await {
                Err(error) if error.is_unreadable() => {
                    Err(Error::damaged(&self.path(&name), error))
                }
                read => Ok(read?.map(|contents| contents.to_vec()).unwrap_or_default()),
            };
            files.insert(name, contents);
        }
        Ok(files)
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path(name);
        file::read_all(&path).await?.map(|contents| FORMAT.open_json(&path, &contents)).transpose()
    }

    pub async fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let _changing = self.begin_change().await?;
        let (path, contents) = (self.path(name), FORMAT.seal_json(value));
        self.volume.patiently(async || Ok(file::replace(&path, &contents).await?)).await
    }

    /// After a power cut in the middle, any of them may still be there.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let _changing = self.begin_change().await?;
        for name in names {
            file::remove(&self.path(&name)).await?;
        }
        Ok(file::sync_directory(&self.directory).await?)
    }
}

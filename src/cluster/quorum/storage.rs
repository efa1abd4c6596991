//! The quorum's files, in a directory of the home drive. Each file is replaced whole, so a checksum
//! mismatch always means corruption, and never an unfinished write.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, oneshot};

use crate::base::types::{Document, Error, Result};
use crate::runtime::io::{self, Signal, file};
use crate::storage::engine::QUORUM_DIRECTORY;
use crate::storage::volume::Volume;

pub const FORMAT: Document = Document { kind: "quorum", oldest: 1, version: 3 };

/// Each file's contents, by its name.
pub type Files = BTreeMap<String, Result<Vec<u8>>>;

#[derive(Clone)]
pub struct RaftStorage {
    volume: Arc<Volume>,
    directory: PathBuf,
    /// Whether it has been closed. Each change holds it for reading.
    is_closed: Arc<RwLock<bool>>,
    writes: Rc<Writes>,
}

/// The files that are being written.
#[derive(Default)]
struct Writes {
    names: RefCell<BTreeSet<String>>,
    ended: Signal,
}

impl RaftStorage {
    pub async fn open(volume: Arc<Volume>) -> Result<RaftStorage> {
        let directory = volume.path.join(QUORUM_DIRECTORY);
        file::create_directory(&directory).await?;
        // A killed run may have left names unsynced, and votes are about to depend on them.
        file::sync_directory(&directory).await?;
        file::sync_directory(&volume.path).await?;
        Ok(RaftStorage { volume, directory, is_closed: Arc::default(), writes: Rc::default() })
    }

    /// Returns a handle to the same files, which can be closed without closing this one.
    pub(super) fn separate_handle(&self) -> RaftStorage {
        RaftStorage { is_closed: Arc::default(), ..self.clone() }
    }

    /// Waits for the changes under way, and refuses all later ones.
    pub(super) async fn close(&self) {
        *self.is_closed.write().await = true;
    }

    async fn begin_change(&self) -> Result<OwnedRwLockReadGuard<bool>> {
        let is_closed = self.is_closed.clone().read_owned().await;
        if *is_closed { Err(Error::Closed) } else { Ok(is_closed) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        Ok(file::list(&self.directory).await?.unwrap_or_default())
    }

    /// Reads every file. A file that the drive cannot read counts as damaged.
    pub(super) async fn files(&self) -> Result<Files> {
        let mut files = Files::new();
        for name in self.names().await? {
            let path = self.path(&name);
            let contents = match file::read_all(&path).await {
                Err(error) if error.is_unreadable() => Err(Error::damaged(&path, error)),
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

    /// The write goes on if the caller gives up. Otherwise its I/O could overlap the next write's.
    pub async fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let changing = self.begin_change().await?;
        self.writes.ended.until(|| self.writes.names.borrow_mut().insert(name.into())).await;
        let (storage, name, contents) = (self.clone(), name.to_owned(), FORMAT.seal_json(value));
        let (done, outcome) = oneshot::channel();
        io::spawn(async move {
            let path = storage.path(&name);
            let replace = async || Ok(file::replace(&path, &contents).await?);
            let _ = done.send(storage.volume.retry_while_full(replace).await);
            storage.writes.names.borrow_mut().remove(&name);
            storage.writes.ended.notify();
            drop(changing);
        });
        outcome.await.unwrap_or(Err(Error::Closed))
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

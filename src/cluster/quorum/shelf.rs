//! The quorum's files, in a directory of the home drive. Each is replaced whole, so one that does
//! not match its checksum is always damage, and never an unfinished write.

use std::cell::RefCell;
use std::collections::BTreeSet;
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

pub const FORMAT: Document = Document { kind: "quorum", oldest: 1, version: 2 };

#[derive(Clone)]
pub struct Shelf {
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

impl Shelf {
    pub async fn open(volume: Arc<Volume>) -> Result<Shelf> {
        let directory = volume.path.join(QUORUM_DIRECTORY);
        file::create_directory(&directory).await?;
        // A killed run may have left names unsynced, and votes are about to rest on them.
        file::sync_directory(&directory).await?;
        file::sync_directory(&volume.path).await?;
        Ok(Shelf { volume, directory, is_closed: Arc::default(), writes: Rc::default() })
    }

    /// The same files, for a user whose changes can be ended without ending this one's.
    pub(super) fn lend(&self) -> Shelf {
        Shelf { is_closed: Arc::default(), ..self.clone() }
    }

    /// Waits for the changes under way, and refuses all later ones.
    pub(super) async fn close(&self) {
        *self.is_closed.write().await = true;
    }

    async fn begin_change(&self) -> Result<OwnedRwLockReadGuard<bool>> {
        Some(self.is_closed.clone().read_owned().await)
            .filter(|is_closed| !**is_closed)
            .ok_or(Error::Closed)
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

    /// The write goes on if the caller gives up, or its requests would overlap with the next one's.
    pub async fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let changing = self.begin_change().await?;
        self.writes.ended.until(|| self.writes.names.borrow_mut().insert(name.into())).await;
        let (shelf, name, contents) = (self.clone(), name.to_owned(), FORMAT.seal_json(value));
        let (done, outcome) = oneshot::channel();
        io::spawn(async move {
            let path = shelf.path(&name);
            let replace = async || Ok(file::replace(&path, &contents).await?);
            let _ = done.send(shelf.volume.patiently(replace).await);
            shelf.writes.names.borrow_mut().remove(&name);
            shelf.writes.ended.notify();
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

#[test]
fn a_write_that_its_caller_gives_up_ends_before_the_next_and_before_the_shelf_closes() {
    use futures_lite::future::poll_once;

    use crate::storage::volume::Budget;

    let main = async {
        let budget =
            Budget { max_bytes: None, journal_bytes: 0, kept_free: None, least_reserve: 0 };
        file::create_directory("/data".as_ref()).await.unwrap();
        let shelf = Shelf::open(Volume::new("/data".as_ref(), budget).into()).await.unwrap();

        assert!(poll_once(shelf.put("a", &1)).await.is_none());
        shelf.put("a", &2).await.unwrap();
        assert!(poll_once(shelf.put("b", &3)).await.is_none());
        shelf.close().await;

        assert_eq!(shelf.get("b").await.unwrap(), Some(3));
        assert_eq!(shelf.get("a").await.unwrap(), Some(2));
    };
    io::simulated::Machine::new(1).run(main).unwrap();
}

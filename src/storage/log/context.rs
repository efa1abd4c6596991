//! What all parts of one partition share: its identity, its settings and where it is in its life.

use std::cell::{Cell, Ref, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::commit::JournalWriter;
use super::files;
use super::resources::Resources;
use crate::base::types::{Error, PartitionId, Result, TopicConfig};
use crate::runtime::io::Signal;
use crate::storage::volume::Volume;

pub enum Lifecycle {
    /// Its state is still on its way from another shard.
    #[cfg(feature = "broker")]
    Arriving,
    Serving,
    /// It serves, while its log is being truncated or emptied to match a leader's.
    #[cfg(feature = "broker")]
    Truncating,
    /// It has moved, closed or been deleted. Changes fail with this error from now on.
    Retired(Box<Error>),
}

/// How much a partition has been used.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub appended_bytes: u64,
    pub read_bytes: u64,
    pub operations: u64,
    /// What it has taken as the leader.
    #[cfg(feature = "broker")]
    pub produced: Traffic,
    /// What it has read for consumers.
    #[cfg(feature = "broker")]
    pub consumed: Traffic,
}

#[cfg(feature = "broker")]
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub bytes: u64,
    pub records: u64,
}

#[cfg(feature = "broker")]
impl Traffic {
    pub fn add(&mut self, bytes: usize, records: i64) {
        self.bytes += bytes as u64;
        self.records += records as u64;
    }
}

pub struct Context {
    pub id: PartitionId,
    pub directory: PathBuf,
    pub resources: Rc<Resources>,
    pub journal: Rc<JournalWriter>,
    pub activity: RefCell<Activity>,
    config: RefCell<Arc<TopicConfig>>,
    lifecycle: RefCell<Lifecycle>,
    /// How many [`FilesInUse`] exist.
    file_users: Cell<usize>,
    progress: Signal,
}

impl Context {
    pub(super) fn new(
        (id, topic): (PartitionId, &str),
        config: Arc<TopicConfig>,
        resources: Rc<Resources>,
        journal: Rc<JournalWriter>,
    ) -> Context {
        let directory = files::directory(&journal.volume.path, topic, id.index);
        let (config, lifecycle) = (config.into(), Lifecycle::Serving.into());
        let (activity, file_users, progress) = Default::default();
        Context {
            id,
            directory,
            resources,
            journal,
            activity,
            config,
            lifecycle,
            file_users,
            progress,
        }
    }

    pub fn volume(&self) -> &Volume {
        &self.journal.volume
    }

    pub fn is_replicated(&self) -> bool {
        self.resources.limits.replicated
    }

    pub fn config(&self) -> Ref<'_, Arc<TopicConfig>> {
        self.config.borrow()
    }

    pub(super) fn set_config(&self, config: Arc<TopicConfig>) {
        self.config.replace(config);
        self.notify();
    }

    pub fn segment_bytes(&self) -> u64 {
        self.config().segment_bytes.min(self.volume().longest_segment())
    }

    pub(super) fn enter(&self, lifecycle: Lifecycle) {
        self.lifecycle.replace(lifecycle);
    }

    pub fn is_retired(&self) -> bool {
        matches!(*self.lifecycle.borrow(), Lifecycle::Retired(_))
    }

    pub fn is_arriving(&self) -> bool {
        match *self.lifecycle.borrow() {
            #[cfg(feature = "broker")]
            Lifecycle::Arriving => true,
            _ => false,
        }
    }

    pub fn is_truncating(&self) -> bool {
        match *self.lifecycle.borrow() {
            #[cfg(feature = "broker")]
            Lifecycle::Truncating => true,
            _ => false,
        }
    }

    pub(super) fn check_not_retired(&self) -> Result<()> {
        let Lifecycle::Retired(reason) = &*self.lifecycle.borrow() else { return Ok(()) };
        Err(Error::clone(reason))
    }

    /// Why the partition takes no more changes here, if that is so.
    pub fn check_in_service(&self) -> Result<()> {
        self.check_not_retired().and_then(|()| self.journal.check())
    }

    /// Whether the partition is here, whole, and can be changed.
    pub fn is_in_service(&self) -> bool {
        !self.is_retired() && !self.is_arriving() && self.journal.check().is_ok()
    }

    /// Waits until the partition can be read.
    #[cfg(feature = "broker")]
    pub async fn arrived(&self) -> Result<()> {
        self.wait(|| !self.is_arriving() || self.journal.check().is_err()).await;
        if self.is_arriving() {
            self.journal.check()
        } else {
            self.check_not_retired().or(Err(Error::not_leader()))
        }
    }

    /// Waits for a condition. It is checked whenever the partition's records, role or settings
    /// change, and at each [`Context::notify`].
    pub async fn wait(&self, condition: impl FnMut() -> bool) {
        self.progress.until(condition).await
    }

    pub fn notify(&self) {
        self.progress.notify();
    }

    /// Waits for a condition that writes and commits bring about, unless the journal writer fails.
    pub(super) async fn until(&self, condition: impl Fn() -> bool) -> Result<()> {
        self.wait(|| self.journal.check().is_err() || condition()).await;
        self.journal.check()
    }

    pub fn use_files(&self) -> FilesInUse<'_> {
        self.file_users.set(self.file_users.get() + 1);
        FilesInUse(self)
    }

    pub(super) async fn until_files_unused(&self) {
        self.wait(|| self.file_users.get() == 0).await
    }
}

/// Keeps a move or a deletion waiting while compaction, a repair or a table writes files.
pub struct FilesInUse<'a>(&'a Context);

impl Drop for FilesInUse<'_> {
    fn drop(&mut self) {
        self.0.file_users.set(self.0.file_users.get() - 1);
        self.0.notify();
    }
}

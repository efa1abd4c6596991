//! Applies committed entries to the image. Only snapshots keep the image across a restart.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use openraft::storage::RaftStateMachine;
use openraft::{
    BasicNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta,
    StoredMembership,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::history::History;
use super::log::{Result, failed};
use super::storage::RaftStorage;
use super::types::{Batch, Contents, Types, run_of};
use crate::base::types;
use crate::cluster::controller::{Image, Position, RaftId, is_default};

pub(super) const SNAPSHOT: &str = "snapshot";
/// This file outlives the node's Raft id, as the node's records depend on what it has applied.
pub const REACHED: &str = "reached";

/// The furthest entry that the node has ever applied. It is durable before the node acts on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub position: Option<Position>,
    /// The cluster version there.
    pub version: u32,
}

/// How far the state machine has come. openraft owns the machine, so others read this instead.
pub(super) struct Progress {
    pub reached: Cell<Reached>,
    /// The history of the entries applied in this run, and of the snapshot before them.
    pub history: RefCell<History>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub meta: SnapshotMeta<RaftId, BasicNode>,
    pub image: Arc<Image>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: History,
}

impl Applied {
    pub fn apply(&mut self, entry: Entry<Types>) -> bool {
        self.meta.last_log_id = Some(entry.log_id);
        self.history.push(entry.log_id, run_of(&entry));
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
            }
            EntryPayload::Normal(Batch { planned_on, .. }) if planned_on != self.image.revision => {
                return false;
            }
            EntryPayload::Normal(Batch { records, .. }) => {
                let image = Arc::make_mut(&mut self.image);
                records.into_iter().for_each(|record| image.apply(record));
            }
        }
        true
    }

    pub fn into_snapshot(self) -> Snapshot<Types> {
        let Applied { meta, image, history } = self;
        Snapshot { meta, snapshot: Box::new(Contents { image, history }) }
    }
}

/// A clone is the state at that moment, from which a snapshot is made.
#[derive(Clone)]
pub(super) struct StateMachine {
    storage: RaftStorage,
    applied: Applied,
    saved: Rc<Mutex<Option<Applied>>>,
    /// The last entry of `saved`.
    pub covered: watch::Sender<Option<LogId<RaftId>>>,
    published: watch::Sender<Arc<Image>>,
    pub progress: Rc<Progress>,
}

impl StateMachine {
    pub async fn open(storage: RaftStorage) -> types::Result<(Self, watch::Receiver<Arc<Image>>)> {
        let saved: Option<Applied> = storage.get(SNAPSHOT).await?;
        let applied = saved.clone().unwrap_or_default();
        let (published, image) = watch::channel(applied.image.clone());
        let covered = watch::Sender::new(applied.meta.last_log_id);
        let reached = Cell::new(storage.get(REACHED).await?.unwrap_or_default());
        let progress = Rc::new(Progress { reached, history: applied.history.clone().into() });
        let saved = Rc::new(saved.into());
        Ok((StateMachine { storage, applied, saved, covered, published, progress }, image))
    }

    /// A snapshot that was being built while a later one was installed does not replace it.
    async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let last = self.applied.meta.last_log_id;
        if saved.as_ref().is_none_or(|saved| saved.meta.last_log_id <= last) {
            self.storage.put(SNAPSHOT, &self.applied).await.map_err(failed)?;
            *saved = Some(self.applied.clone());
            self.covered.send_replace(last);
        }
        Ok(())
    }

    async fn publish(&self) -> Result<()> {
        let Applied { image, history, .. } = &self.applied;
        self.progress.history.replace(history.clone());
        let before = self.progress.reached.get();
        let now = Reached { position: history.last(), version: image.version };
        if now.position.map(|it| it.index) > before.position.map(|it| it.index) {
            self.storage.put(REACHED, &now).await.map_err(failed)?;
            self.progress.reached.set(now);
        }
        if !Arc::ptr_eq(&self.published.borrow(), image) {
            self.published.send_replace(image.clone());
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>> {
        let meta = &mut self.applied.meta;
        meta.snapshot_id = meta.last_log_id.map(|last| last.to_string()).unwrap_or_default();
        self.save().await.map(|()| self.applied.clone().into_snapshot())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotBuilder = StateMachine;

    async fn applied_state(
        &mut self,
    ) -> Result<(Option<LogId<RaftId>>, StoredMembership<RaftId, BasicNode>)> {
        Ok((self.applied.meta.last_log_id, self.applied.meta.last_membership.clone()))
    }

    async fn apply<I: IntoIterator<Item = Entry<Types>>>(
        &mut self,
        entries: I,
    ) -> Result<Vec<bool>> {
        let effects = entries.into_iter().map(|entry| self.applied.apply(entry)).collect();
        self.publish().await.map(|()| effects)
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<Contents>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<RaftId, BasicNode>,
        contents: Box<Contents>,
    ) -> Result<()> {
        let Contents { image, history } = *contents;
        self.applied = Applied { meta: meta.clone(), image, history };
        self.save().await?;
        self.publish().await
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>> {
        Ok(self.saved.lock().await.clone().map(Applied::into_snapshot))
    }
}

//! Applying committed entries to the image, which only its snapshots keep across a restart.

use std::rc::Rc;
use std::sync::Arc;

use openraft::storage::RaftStateMachine;
use openraft::{
    BasicNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta,
    StoredMembership,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::log::{Result, failed};
use super::{Batch, Shelf, Types};
use crate::controller::{Image, Seat};
use crate::types;

pub(super) const SNAPSHOT: &str = "snapshot";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub meta: SnapshotMeta<Seat, BasicNode>,
    pub image: Arc<Image>,
}

impl Applied {
    pub fn apply(&mut self, entry: Entry<Types>) -> bool {
        self.meta.last_log_id = Some(entry.log_id);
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
        Snapshot { meta: self.meta, snapshot: Box::new(self.image) }
    }
}

/// A clone is the state at that moment, from which a snapshot is made.
#[derive(Clone)]
pub(super) struct Machine {
    shelf: Shelf,
    applied: Applied,
    saved: Rc<Mutex<Option<Applied>>>,
    /// The last entry of `saved`.
    pub covered: watch::Sender<Option<LogId<Seat>>>,
    published: watch::Sender<Arc<Image>>,
}

impl Machine {
    pub async fn open(shelf: Shelf) -> types::Result<(Machine, watch::Receiver<Arc<Image>>)> {
        let saved: Option<Applied> = shelf.get(SNAPSHOT).await?;
        let applied = saved.clone().unwrap_or_default();
        let (published, image) = watch::channel(applied.image.clone());
        let covered = watch::Sender::new(applied.meta.last_log_id);
        Ok((Machine { shelf, applied, saved: Rc::new(saved.into()), covered, published }, image))
    }

    /// A snapshot that was being built while a later one was installed does not replace it.
    async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        if saved
            .as_ref()
            .is_none_or(|saved| saved.meta.last_log_id <= self.applied.meta.last_log_id)
        {
            self.shelf.put(SNAPSHOT, &self.applied).await.map_err(failed)?;
            *saved = Some(self.applied.clone());
            self.covered.send_replace(self.applied.meta.last_log_id);
        }
        Ok(())
    }

    fn publish(&self) {
        if !Arc::ptr_eq(&self.published.borrow(), &self.applied.image) {
            self.published.send_replace(self.applied.image.clone());
        }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>> {
        let meta = &mut self.applied.meta;
        meta.snapshot_id = meta.last_log_id.map(|last| last.to_string()).unwrap_or_default();
        self.save().await.map(|()| self.applied.clone().into_snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotBuilder = Machine;

    async fn applied_state(
        &mut self,
    ) -> Result<(Option<LogId<Seat>>, StoredMembership<Seat, BasicNode>)> {
        Ok((self.applied.meta.last_log_id, self.applied.meta.last_membership.clone()))
    }

    async fn apply<I: IntoIterator<Item = Entry<Types>>>(
        &mut self,
        entries: I,
    ) -> Result<Vec<bool>> {
        let effects = entries.into_iter().map(|entry| self.applied.apply(entry)).collect();
        self.publish();
        Ok(effects)
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<Arc<Image>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<Seat, BasicNode>,
        image: Box<Arc<Image>>,
    ) -> Result<()> {
        self.applied = Applied { meta: meta.clone(), image: *image };
        self.save().await.map(|()| self.publish())
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>> {
        Ok(self.saved.lock().await.clone().map(Applied::into_snapshot))
    }
}

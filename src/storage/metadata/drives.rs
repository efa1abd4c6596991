//! Changing the drive of a partition, and giving up a drive that has none left.

use std::path::Path;
use std::sync::Arc;

use super::{Change, Metadata, Topic};
use crate::base::types::{PartitionId, Result, Scope, is_cordoned};

impl Metadata {
    /// Gives a partition its `drive`, and notes the one with a copy that does not count, if any.
    pub fn set_drives(
        &mut self,
        id: PartitionId,
        drive: usize,
        stray: Option<usize>,
    ) -> Result<()> {
        let mut topic = self.topic(id.topic)?.clone();
        topic.drives[id.index as usize] = drive;
        topic.strays.remove(&id.index);
        topic.strays.extend(stray.map(|stray| (id.index, stray)));
        self.apply(Change::Topic(topic.into()));
        Ok(())
    }

    /// Whether a drive is cordoned and holds nothing, so that the broker can do without it.
    pub fn is_drained(&self, drive: usize) -> bool {
        let uses = |topic: &Arc<Topic>| {
            topic.places().any(|(at, _)| at == drive)
                || topic.strays.values().any(|at| *at == drive)
        };
        is_cordoned(self.defaults(Scope::Broker), Path::new(&self.drives[drive].path))
            && !self.topics().chain(&self.deleting).any(uses)
    }

    /// Forgets a drive that is [drained](Metadata::is_drained).
    pub fn remove_drive(&mut self, drive: usize) {
        let renumber = |topic: Arc<Topic>| {
            let mut topic = Topic::clone(&topic);
            for at in topic.drives.iter_mut().chain(topic.strays.values_mut()) {
                *at = if *at >= drive { at.saturating_sub(1) } else { *at };
            }
            Arc::new(topic)
        };
        let removed = Change::Drive(self.drives[drive].clone());
        let changes = std::mem::take(self).snapshot().into_iter().filter(|it| *it != removed);
        self.extend(changes.map(|change| match change {
            Change::Topic(topic) => Change::Topic(renumber(topic)),
            Change::Deleting(topic) => Change::Deleting(renumber(topic)),
            other => other,
        }));
    }
}

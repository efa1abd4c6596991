//! The data directories of a running engine: watching their room, and telling their health.

use std::rc::Rc;
use std::sync::Arc;

use super::{Node, Shard};
use crate::base::types::Result;
use crate::runtime::io;
use crate::storage::volume::Volume;

impl Node {
    /// The data directories, in the order by which placements refer to them.
    pub fn volumes(&self) -> &[Arc<Volume>] {
        self.volumes.get().expect("the engine has started")
    }

    /// The data directory that has the metadata.
    pub fn home(&self) -> &Arc<Volume> {
        &self.volumes()[self.home.get().expect("the engine has started").drive]
    }

    pub fn was_member(&self) -> bool {
        self.home.get().expect("the engine has started").was_member
    }

    /// The drives that get no new partitions, unless all have failed.
    pub(super) fn failed_drives(&self) -> Vec<usize> {
        (0..self.volumes().len())
            .filter(|drive| self.volumes()[*drive].check_healthy().is_err())
            .collect()
    }

    async fn measure(&self, volume: &Volume) {
        let unflushed = self.ports.iter().map(|port| port.metrics.unflushed_bytes.get()).sum();
        volume.measure(unflushed, self.routes.load().partition_count()).await
    }
}

impl Shard {
    /// Measures each directory now, and from now on.
    pub(super) async fn watch_volumes(self: &Rc<Self>) {
        for volume in self.node.volumes().iter().filter(|volume| volume.check_healthy().is_ok()) {
            self.node.measure(volume).await;
            let (node, volume) = (self.node.clone(), volume.clone());
            io::spawn(async move {
                loop {
                    io::sleep(volume.until_next_measurement()).await;
                    node.measure(&volume).await;
                }
            });
        }
    }

    /// For each drive, the error that has stopped or is holding up the shard's writes to it.
    pub fn lane_health(&self) -> impl Iterator<Item = Result<()>> {
        self.lanes.get().into_iter().flatten().map(|lane| lane.check_prompt())
    }
}

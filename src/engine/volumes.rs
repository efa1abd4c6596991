//! The data directories of a running engine: watching their room, and telling their health.

use std::rc::Rc;
use std::sync::Arc;

use super::{Node, Shard};
use crate::io;
use crate::types::Result;
use crate::volume::Volume;

impl Node {
    /// The data directories, in the order by which placements refer to them.
    pub fn volumes(&self) -> &[Arc<Volume>] {
        self.volumes.get().expect("the engine has started")
    }

    /// The drives that get no new partitions, unless all have failed.
    pub(super) fn failed_drives(&self) -> Vec<usize> {
        (0..self.volumes().len()).filter(|drive| self.volumes()[*drive].check().is_err()).collect()
    }

    async fn measure(&self, volume: &Volume) {
        let unflushed = self.ports.iter().map(|port| port.metrics.unflushed_bytes.get()).sum();
        volume.measure(unflushed, self.routes.load().partition_count()).await
    }
}

impl Shard {
    /// Measures each directory now, and from now on.
    pub(super) async fn watch_volumes(self: &Rc<Self>) {
        for volume in self.node.volumes().iter().filter(|volume| volume.check().is_ok()) {
            self.node.measure(volume).await;
            let (node, volume) = (self.node.clone(), volume.clone());
            io::spawn(async move {
                loop {
                    io::sleep(volume.interval()).await;
                    node.measure(&volume).await;
                }
            });
        }
    }

    /// The error that stopped one of the shard's lanes, if one has stopped.
    pub fn check_lanes(&self) -> Result<()> {
        self.lanes.get().into_iter().flatten().try_for_each(|lane| lane.check())
    }
}

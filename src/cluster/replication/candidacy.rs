//! Tells the controller where this shard's logs end, while their partitions have no leader.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::context::Context;
use crate::base::types::{LeaderEpoch, PartitionId};
use crate::cluster::controller::{LogEnd, Report};
use crate::runtime::io::{self, Signal};
use crate::storage::log::Partition;

/// The controller keeps the reports in memory only, so they are repeated.
const REPEAT: Duration = Duration::from_millis(500);

/// The replicas that are in sync in an epoch without a leader. Their logs cannot change in it.
#[derive(Default)]
pub(super) struct Candidacies {
    all: RefCell<BTreeMap<PartitionId, (LeaderEpoch, Rc<Partition>)>>,
    has_grown: Cell<bool>,
    added: Signal,
}

impl Candidacies {
    pub fn add(&self, id: PartitionId, epoch: LeaderEpoch, partition: Rc<Partition>) {
        self.all.borrow_mut().insert(id, (epoch, partition));
        self.has_grown.set(true);
        self.added.notify();
    }

    pub async fn report_forever(&self, context: &Context) {
        loop {
            let added = self.added.until(|| self.has_grown.take());
            if self.all.borrow().is_empty() {
                added.await;
            } else {
                io::timeout_at(io::now() + REPEAT, added).await;
            }
            let image = context.view.borrow().image.clone();
            self.all.borrow_mut().retain(|id, (epoch, partition)| {
                partition.context.is_in_service()
                    && image.assignment(*id).is_ok_and(|it| it.epoch == *epoch)
            });
            let all = self.all.borrow();
            for (id, (epoch, partition)) in all.iter().filter(|_| image.is_guarded()) {
                let (start, end) =
                    (partition.segments.local_start(), partition.segments.staged_end());
                let end = LogEnd { epoch: partition.segments.state().epoch_at(end), end, start };
                let _ = context.reports.try_send(Report::End(*id, *epoch, end));
            }
        }
    }
}

//! Handing a partition from one drive to another, on one shard.
//!
//! A new [`Partition`] on the other drive queues the appends from the start. The old one writes
//! everything out and stops, the rest of its files are copied, and the new one journals the state.
//! Both drives then hold the same log, and the metadata alone decides which counts. Neither takes
//! an append before that is decided, and the old one keeps its pin until then.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use super::transfer::Handover;
use super::{DirectoryCopy, Partition, awaited};
use crate::base::types::{Error, Result};
use crate::storage::log::context::Lifecycle;

/// Gives the place in the shard back to a partition, or to a new, empty one on the old drive.
type GoBack = Box<dyn FnOnce(Option<Rc<Partition>>) -> Rc<Partition>>;

pub struct Destination {
    /// A new, empty partition on the other drive, which has taken the old one's place in the shard.
    pub partition: Rc<Partition>,
    pub copy: DirectoryCopy,
    /// Durably gives the partition its new drive. After an error, it may have either.
    pub commit: LocalBoxFuture<'static, Result<()>>,
    pub go_back: GoBack,
}

impl Partition {
    /// Moves the partition after the appends made so far. Nothing may wait between making `to` and
    /// this call.
    pub fn relocate(self: &Rc<Self>, to: Destination) -> impl Future<Output = Result<()>> + use<> {
        let ((done, outcome), gate) = (awaited(), to.partition.close_gate());
        self.enqueue(async |it| it.relocate_now(to, gate).await, done);
        outcome
    }

    /// Keeps appends and reads waiting until the result is dropped.
    fn close_gate(self: &Rc<Self>) -> oneshot::Sender<()> {
        let (gate, opened) = oneshot::channel();
        self.context.enter(Lifecycle::Arriving);
        self.enqueue(async |_| Ok(opened.await.is_ok()), Box::new(drop));
        gate
    }

    async fn relocate_now(
        self: Rc<Self>,
        to: Destination,
        _gate: oneshot::Sender<()>,
    ) -> Result<()> {
        let Destination { partition: new, mut copy, commit, go_back } = to;
        let handover = self.context.journal.guard(self.write_out().await);
        let keys = Vec::from_iter(self.segments.all().map(|it| self.segments.key(&it)));
        let handover = match handover {
            Ok(handover) => handover,
            Err(error) => {
                // Its drive has failed, and it goes on serving reads.
                go_back(Some(self));
                new.abandon().await;
                return Err(error);
            }
        };
        self.retire(Error::Closed).await;

        let prepared = async {
            copy.finish(&self.context.directory, &keys).await?;
            drop(copy);
            new.take_over_durably(handover.clone()).await
        };
        if let Err(error) = prepared.await {
            let old = go_back(None);
            let _gate = old.close_gate();
            new.pass_appends_to(&old);
            old.sequences.refusals.swap(&new.sequences.refusals);
            new.abandon().await;
            old.take_over_durably(handover).await?;
            old.start_serving();
            self.writer.unpin();
            return Err(error);
        }
        if let Err(error) = commit.await {
            // Both journals must stay as they are, so that the next start can use either.
            let stopped = new.context.journal.guard(self.context.journal.guard(Err(error)));
            new.context.notify();
            return stopped;
        }
        new.start_serving();
        self.writer.unpin();
        self.context.volume().on_deleted(self.config().delete_delay);
        Ok(())
    }

    async fn take_over_durably(&self, handover: Handover) -> Result<()> {
        self.take_over(handover);
        self.writer.save_state().await
    }

    /// Sends away all who wait for a partition that will not arrive. They try again.
    async fn abandon(&self) {
        self.context.enter(Lifecycle::Retired(Error::not_leader().into()));
        self.retire(Error::not_leader()).await;
        self.writer.unpin();
    }
}

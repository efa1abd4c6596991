//! Getting a transaction's markers into its partitions, however long that takes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::ids::Ending;
use super::service::TIMEOUT;
use super::{Context, Ids, Transactions};
use crate::base::record::{Marker, Outcome, Serial};
use crate::base::types::{Error, OFFSETS_TOPIC, PartitionId, Producer, Result};
use crate::runtime::io;
use crate::storage::engine::Shard;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

impl Transactions {
    pub(super) async fn deliver(self: Arc<Self>, ending: Ending) {
        let Ending { id, marker, partitions, wanted } = ending;
        let (mut left, mut pause) = (BTreeSet::from_iter(partitions), FIRST_PAUSE);
        loop {
            self.try_to_mark(marker, &mut left).await;
            if left.is_empty() || wanted.strong_count() == 0 {
                break;
            }
            io::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        if left.is_empty() {
            let own = id.clone();
            let step =
                move |ids: &mut Ids, cx: &mut Context| ids.on_marked(&own, marker.serial, cx);
            // If this fails, the coordinator loads the ids again and resends the markers.
            let _ = self.coordinator.call(&id, step).await;
        }
    }

    async fn try_to_mark(&self, marker: Marker, left: &mut BTreeSet<PartitionId>) {
        let (mut by_leader, mut leaderless) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for partition in left.iter() {
            match self.catalog.leader_of(*partition) {
                Some(leader) => by_leader.entry(leader).or_default().push(*partition),
                None => _ = leaderless.insert(partition.topic),
            }
        }
        let sent =
            by_leader.into_iter().map(|(node, partitions)| self.mark_at(node, marker, partitions));
        join_all(sent).await.iter().flatten().for_each(|marked| _ = left.remove(marked));
        for topic in leaderless {
            if self.catalog.is_deleted(topic).await {
                left.retain(|partition| partition.topic != topic);
            }
        }
    }

    /// Returns the partitions, of those that this node leads, that have committed the marker.
    pub(super) async fn mark_all(
        &self,
        marker: Marker,
        partitions: Vec<PartitionId>,
    ) -> Vec<PartitionId> {
        let (Marker { producer, serial, outcome }, deadline) = (marker, io::now() + TIMEOUT);
        let mark = async |id| {
            let marked =
                io::timeout_at(deadline, self.mark(id, producer, outcome, Some(serial))).await;
            marked?.ok().map(|()| id)
        };
        join_all(partitions.into_iter().map(&mark)).await.into_iter().flatten().collect()
    }

    /// Ends a transaction in a partition that this node leads. Without a `serial` it is at an
    /// operator's request, and ends whatever the producer has there.
    pub async fn mark(
        &self,
        id: PartitionId,
        producer: Producer,
        outcome: Outcome,
        serial: Option<Serial>,
    ) -> Result<()> {
        let node = &self.catalog.node;
        // Held until the job is sent, so that the partition stays with its owner.
        let routes = node.routes.load_full();
        if routes.by_id(id.topic).is_some_and(|route| &*route.name == OFFSETS_TOPIC) {
            drop(routes);
            let ended = self.groups.call_at(id.index, move |groups, context| {
                groups.end_transaction(producer.id, outcome, serial, context)
            });
            return ended.await.map_err(|_| Error::not_leader());
        }
        let (mailbox, (done, marked)) =
            (node.mailbox(routes.placement(id)?.shard), oneshot::channel());
        let job = move |shard: &Rc<Shard>| match shard.partition(id) {
            Ok(partition) => {
                let done = Box::new(|result| drop(done.send(result)));
                partition.end_transaction(producer, outcome, serial, done)
            }
            Err(error) => drop(done.send(Err(error))),
        };
        mailbox.send(job).await?;
        drop(routes);
        mailbox.answer(marked).await.map(drop)
    }
}

//! A backup's snapshot point: where every partition ends at one moment.
//!
//! Each node pauses its commits, and reports its ends once all nodes have paused. So if a record is
//! in the snapshot, so is every record that was acknowledged before it was sent.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Node, Shard};
use crate::base::types::{LeaderEpoch, Offset, PartitionId, Refusal, Result};
use crate::runtime::io;

/// The longest that commits wait for a backup that has died.
const MAX_PAUSE: Duration = Duration::from_secs(2);

impl Node {
    pub async fn pause_commits(&self, backup: u64) -> Result<()> {
        self.leases.grant(backup)?;
        let pause = async move |shard: Rc<Shard>| {
            shard.partitions.resources.pauses.borrow_mut().insert(backup);
            io::spawn(async move {
                io::sleep(MAX_PAUSE).await;
                resume_commits(&shard, backup);
            });
            Ok(())
        };
        try_join_all(self.shards().map(|shard| self.mailbox(shard).call(pause))).await.map(drop)
    }

    /// The ends of the partitions that this node leads, after which it commits again.
    pub async fn snapshot(&self, backup: u64) -> Result<Vec<(PartitionId, LeaderEpoch, Offset)>> {
        let ends = async move |shard: Rc<Shard>| ends_while_paused(&shard, backup);
        let ends = try_join_all(self.shards().map(|shard| self.mailbox(shard).call(ends))).await;
        for shard in self.shards() {
            self.mailbox(shard).send(move |shard| resume_commits(shard, backup)).await?;
        }
        Ok(ends?.concat())
    }
}

/// A partition that is being moved, or has a new leader, is left out.
fn ends_while_paused(
    shard: &Shard,
    backup: u64,
) -> Result<Vec<(PartitionId, LeaderEpoch, Offset)>> {
    if !shard.partitions.resources.pauses.borrow().contains(&backup) {
        return Err(Refusal::TimedOut.because("the nodes did not all pause within 2 s").into());
    }
    let (routes, mut ends) = (shard.node.routes.load(), Vec::new());
    for route in routes.sorted() {
        for (index, place) in (0..).zip(&route.partitions).filter(|(_, it)| it.shard == shard.id) {
            let id = PartitionId { topic: route.id, index };
            let end = match shard.partitions.loaded(id) {
                Some(it) if it.context.is_arriving() || it.replica.check_end_known().is_err() => {
                    None
                }
                Some(it) => it.replica.leader_epoch().map(|epoch| (epoch, it.bounds().end)),
                None => (!shard.node.options.replicated).then(Default::default),
            };
            let is_online = shard.node.volumes()[place.drive].check_online().is_ok();
            ends.extend(end.filter(|_| is_online).map(|(epoch, end)| (id, epoch, end)));
        }
    }
    Ok(ends)
}

fn resume_commits(shard: &Shard, backup: u64) {
    if shard.partitions.resources.pauses.borrow_mut().remove(&backup) {
        shard.partitions.all().iter().for_each(|partition| partition.replica.resume_commits());
    }
}

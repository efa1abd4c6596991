//! A backup's cut: where every partition ends at one moment.
//!
//! Each node *holds* its commits, and reports its ends once all nodes hold theirs. So whatever was
//! acknowledged before a record in the cut was sent is in the cut too. The backup then has a lease,
//! during which no compaction begins, as that could drop a record in favour of one past the cut.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use super::{Node, Shard};
use crate::base::types::{LeaderEpoch, Offset, PartitionId, Refusal, Result};
use crate::runtime::io;

/// The longest that commits wait for a backup that has died.
const HOLD: Duration = Duration::from_secs(2);
pub const LEASE: Duration = Duration::from_secs(120);
const MAX_BACKUPS: usize = 16;

/// When each backup's lease ends, by the number that the backup has chosen.
#[derive(Default)]
pub struct Leases(Mutex<BTreeMap<u64, Instant>>);

impl Leases {
    fn with<T>(&self, change: impl FnOnce(&mut BTreeMap<u64, Instant>) -> T) -> T {
        let leases = &mut *self.0.lock().expect("no holder panics");
        leases.retain(|_, end| *end > io::now());
        change(leases)
    }

    pub(super) fn is_any_held(&self) -> bool {
        self.with(|leases| !leases.is_empty())
    }

    /// Returns whether the backup has had its lease without a break.
    pub fn renew(&self, backup: u64) -> bool {
        self.with(|leases| leases.get_mut(&backup).map(|end| *end = io::now() + LEASE).is_some())
    }

    pub fn release(&self, backup: u64) {
        self.with(|leases| leases.remove(&backup));
    }
}

impl Node {
    pub async fn hold_commits(&self, backup: u64) -> Result<()> {
        let grant = |leases: &mut BTreeMap<_, _>| {
            (leases.len() < MAX_BACKUPS).then(|| leases.insert(backup, io::now() + LEASE))
        };
        let crowded = || Refusal::Invalid.because("16 backups are running; wait for one to end");
        self.leases.with(grant).ok_or_else(crowded)?;
        let hold = async move |shard: Rc<Shard>| {
            shard.store.holds.borrow_mut().insert(backup);
            io::spawn(async move {
                io::sleep(HOLD).await;
                shard.release_commits(backup);
            });
            Ok(())
        };
        try_join_all(self.shards().map(|shard| self.mailbox(shard).call(hold))).await.map(drop)
    }

    /// The ends of the partitions that this node leads, after which it commits again.
    pub async fn cut(&self, backup: u64) -> Result<Vec<(PartitionId, LeaderEpoch, Offset)>> {
        let ends = async move |shard: Rc<Shard>| shard.ends_at_cut(backup);
        let ends = try_join_all(self.shards().map(|shard| self.mailbox(shard).call(ends))).await;
        for shard in self.shards() {
            self.mailbox(shard).send(move |shard| shard.release_commits(backup)).await?;
        }
        Ok(ends?.concat())
    }
}

impl Shard {
    /// A partition that is being moved, or has a new leader, is left out.
    fn ends_at_cut(&self, backup: u64) -> Result<Vec<(PartitionId, LeaderEpoch, Offset)>> {
        if !self.store.holds.borrow().contains(&backup) {
            return Err(Refusal::TimedOut.because("the nodes did not all pause within 2 s").into());
        }
        let (routes, partitions, mut ends) =
            (self.node.routes.load(), self.partitions.borrow(), Vec::new());
        for route in routes.sorted() {
            for (index, place) in (0..).zip(&route.partitions).filter(|(_, it)| it.shard == self.id)
            {
                let id = PartitionId { topic: route.id, index };
                let end = match partitions.get(&id) {
                    Some(it) if it.is_arriving() || it.check_end_known().is_err() => None,
                    Some(it) => it.leader_epoch().map(|epoch| (epoch, it.bounds().end)),
                    None => (!self.node.options.replicated).then(Default::default),
                };
                let is_online = self.node.volumes()[place.drive].check_online().is_ok();
                ends.extend(end.filter(|_| is_online).map(|(epoch, end)| (id, epoch, end)));
            }
        }
        Ok(ends)
    }

    fn release_commits(&self, backup: u64) {
        if self.store.holds.borrow_mut().remove(&backup) {
            self.all_partitions().iter().for_each(|partition| partition.resume_commits());
        }
    }
}

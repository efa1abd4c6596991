//! Keeping a shard's idempotent producers within their share of memory.
//!
//! Above the share, those that are quiet go to their partitions' files. Far above it, the others go
//! too, and each comes back with its next batch.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Shard;
use crate::base::types::Timestamp;
use crate::runtime::io;
use crate::storage::log::Partition;

const INTERVAL: Duration = Duration::from_secs(30);
const QUIET_MS: i64 = 10_000;
/// The multiple of the share at which producers go although they are active.
const CROWDED: usize = 3;
const CONCURRENCY: usize = 4;

impl Shard {
    pub(super) async fn page_producers_forever(self: Rc<Self>) {
        let (share, mut next_expiry) = (self.store.producer_share(), io::now() + INTERVAL);
        loop {
            if self.producers_in_memory() > share {
                let quiet = Timestamp(io::wall_time().0.saturating_sub(QUIET_MS));
                self.page_out_largest(quiet, share / 2).await;
            }
            if self.producers_in_memory() > CROWDED * share {
                self.page_out_largest(Timestamp(i64::MAX), share).await;
            }
            if io::now() >= next_expiry {
                next_expiry = io::now() + INTERVAL;
                let mut partitions = self.all_partitions();
                partitions.retain(|partition| partition.has_expired_producers());
                page_out(partitions, Timestamp::NONE).await;
            }
            let room = share.saturating_sub(self.producers_in_memory()).max(share / 2);
            io::timeout_at(next_expiry, self.store.until_producers_added(room.max(1))).await;
        }
    }

    fn producers_in_memory(&self) -> usize {
        self.partitions.borrow().values().map(|partition| partition.producers_in_memory()).sum()
    }

    /// Takes as many of the fullest partitions as could leave `goal` producers.
    async fn page_out_largest(&self, before: Timestamp, goal: usize) {
        let (mut partitions, mut left) = (self.all_partitions(), self.producers_in_memory());
        partitions.sort_by_key(|partition| Reverse(partition.producers_in_memory()));
        partitions.retain(|partition| {
            let is_needed = left > goal;
            left -= partition.producers_in_memory();
            is_needed
        });
        page_out(partitions, before).await;
    }
}

async fn page_out(partitions: Vec<Rc<Partition>>, before: Timestamp) {
    let one = async |partition: Rc<Partition>| {
        let deadline = io::now() + super::housekeeping::PATIENCE;
        if partition.is_in_service()
            && let Some(Err(error)) =
                io::timeout_at(deadline, partition.page_out_producers(before)).await
            && partition.is_in_service()
        {
            tracing::warn!("quiet producers stay in memory for now: {error}");
        }
    };
    stream::iter(partitions).for_each_concurrent(CONCURRENCY, &one).await
}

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

pub async fn page_producers_forever(shard: Rc<Shard>) {
    let (share, mut next_expiry) =
        (shard.partitions.resources.producer_share(), io::now() + INTERVAL);
    loop {
        if producers_in_memory(&shard) > share {
            let quiet = Timestamp(io::wall_time().0.saturating_sub(QUIET_MS));
            page_out_largest(&shard, quiet, share / 2).await;
        }
        if producers_in_memory(&shard) > CROWDED * share {
            page_out_largest(&shard, Timestamp(i64::MAX), share).await;
        }
        if io::now() >= next_expiry {
            next_expiry = io::now() + INTERVAL;
            let mut partitions = shard.partitions.all();
            partitions.retain(|partition| partition.producer_files.has_expired_producers());
            page_out(partitions, Timestamp::NONE).await;
        }
        let left = share.saturating_sub(producers_in_memory(&shard)).max(share / 2);
        io::timeout_at(next_expiry, shard.partitions.resources.until_producers_added(left.max(1)))
            .await;
    }
}

fn producers_in_memory(shard: &Shard) -> usize {
    shard.partitions.all().iter().map(|partition| count(partition)).sum()
}

/// Takes as many of the fullest partitions as could leave `goal` producers.
async fn page_out_largest(shard: &Shard, before: Timestamp, goal: usize) {
    let (mut partitions, mut left) = (shard.partitions.all(), producers_in_memory(shard));
    partitions.sort_by_key(|partition| Reverse(count(partition)));
    partitions.retain(|partition| {
        let is_needed = left > goal;
        left -= count(partition);
        is_needed
    });
    page_out(partitions, before).await;
}

fn count(partition: &Partition) -> usize {
    partition.segments.state().producer_count()
}

async fn page_out(partitions: Vec<Rc<Partition>>, before: Timestamp) {
    let one = async |partition: Rc<Partition>| {
        let deadline = io::now() + super::housekeeping::STEP_TIMEOUT;
        if partition.context.is_in_service()
            && let Some(Err(error)) =
                io::timeout_at(deadline, partition.page_out_producers(before)).await
            && partition.context.is_in_service()
        {
            tracing::warn!("quiet producers stay in memory for now: {error}");
        }
    };
    stream::iter(partitions).for_each_concurrent(CONCURRENCY, &one).await
}

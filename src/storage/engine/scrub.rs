//! Each shard's rounds over all that it stores, which find corruption before a reader does.

use std::rc::{Rc, Weak};
use std::time::Duration;

use super::Shard;
use crate::base::types::Offset;
use crate::runtime::io;
use crate::storage::log::Partition;

/// A restart has the drives to itself for this long.
const FIRST_DELAY: Duration = Duration::from_secs(10 * 60);

pub async fn scrub_forever(shard: Rc<Shard>) {
    let options = &shard.node.options;
    if options.scrub_rate == 0 {
        return;
    }
    let rate = options.scrub_rate.div_ceil(options.cpus.len() as u64);
    io::sleep(FIRST_DELAY.min(options.scrub_interval)).await;
    loop {
        let began = io::now();
        for (partition, base) in segments_to_scrub(&shard) {
            if let Some(partition) = partition.upgrade()
                && let Err(error) = partition.scrub(base, rate).await
                && partition.context.is_in_service()
            {
                tracing::warn!("a segment was not scrubbed: {error}");
            }
            io::yield_now().await;
        }
        shard.metrics().scrub_passes.add(1);
        io::sleep(options.scrub_interval.saturating_sub(io::now() - began)).await;
    }
}

/// From a random one on, so that a process that never lives through a pass
/// still covers them all.
fn segments_to_scrub(shard: &Shard) -> Vec<(Weak<Partition>, Offset)> {
    let mut segments = Vec::new();
    for partition in shard.partitions.all() {
        let stored = partition.segments.all().filter(|segment| !segment.is_empty());
        segments.extend(stored.map(|segment| (Rc::downgrade(&partition), segment.base)));
    }
    let first = io::random() as usize % segments.len().max(1);
    segments.rotate_left(first);
    segments
}

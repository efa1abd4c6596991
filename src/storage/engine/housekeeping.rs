//! The background tasks of each shard: retention, compaction, indexing tables and measuring drives.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{Node, Shard};
use crate::base::types::{CLEANER_BACKOFF, Result};
use crate::runtime::io;
use crate::storage::log::{self, Partition};
use crate::storage::volume::Volume;

/// The partitions whose segments are dropped at a time.
const CONCURRENCY: usize = 4;
/// Other work runs after this many partitions have been looked at.
const STRIDE: usize = 256;
/// A partition whose drive is stuck goes on by itself after this, and holds up no other.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// While a drive is full, the pauses between rounds are this many times shorter.
const HURRY: u32 = 300;

pub fn start(shard: &Rc<Shard>) {
    io::spawn(expire_forever(shard.clone()));
    io::spawn(compact_forever(shard.clone()));
    io::spawn(super::scrub::scrub_forever(shard.clone()));
    io::spawn(index_forever(shard.clone()));
    io::spawn(super::paging::page_producers_forever(shard.clone()));
}

/// Waits for `interval`, which may change meanwhile, or for a small part of it while a drive is
/// full.
async fn pause(shard: &Shard, interval: impl Fn() -> Duration) {
    let began = io::now();
    let is_full = || shard.node.volumes().iter().any(|volume| volume.check_space(false).is_err());
    loop {
        let step = (interval() / HURRY).clamp(Duration::from_secs(1), Duration::from_secs(5));
        io::sleep(step.min((began + interval()).saturating_duration_since(io::now()))).await;
        if io::now() >= began + interval() || is_full() {
            break;
        }
    }
}

async fn expire_forever(shard: Rc<Shard>) {
    loop {
        pause(&shard, || shard.node.options.retention_interval).await;
        for partitions in shard.partitions.all().chunks(STRIDE) {
            let expire = async |partition: &Rc<Partition>| {
                let expired = io::timeout_at(io::now() + STEP_TIMEOUT, partition.expire()).await;
                report(partition, expired.unwrap_or(Ok(())))
            };
            stream::iter(partitions).for_each_concurrent(CONCURRENCY, &expire).await;
            io::yield_now().await;
        }
    }
}

/// One partition at a time, since a pass may use all of the memory for keys.
async fn compact_forever(shard: Rc<Shard>) {
    let mut worked = false;
    loop {
        if !std::mem::take(&mut worked) {
            let changed = || shard.node.routes.load().dynamic(CLEANER_BACKOFF);
            let usual = shard.node.options.compaction_backoff;
            pause(&shard, || changed().map_or(usual, |ms: u64| Duration::from_millis(ms.max(1))))
                .await;
        }
        for partitions in shard.partitions.all().chunks(STRIDE) {
            for partition in partitions {
                #[cfg(feature = "broker")]
                if shard.node.leases.is_any_held() {
                    break;
                }
                let compacted = log::compact(partition).await;
                worked |= matches!(compacted, Ok(true));
                report(partition, compacted.map(drop));
            }
            io::yield_now().await;
        }
    }
}

fn report(partition: &Partition, result: Result<()>) {
    if let Err(error) = result
        && partition.context.is_in_service()
    {
        tracing::warn!("old records stay for now: {error}");
    }
}

/// Starts the index of each table that has records here, whether or not anyone reads it.
async fn index_forever(shard: Rc<Shard>) {
    let mut routed = shard.node.routed.subscribe();
    loop {
        shard.drop_retired_tables();
        let has_tables = shard.node.routes.load().has_tables();
        if has_tables {
            let all = shard.partitions.all().into_iter();
            let tables = all.filter(|it| it.config().table && it.segments.staged_end().0 > 0);
            tables.for_each(|it| drop(shard.table(it.context.id)));
        }
        let pause = Duration::from_secs(if has_tables { 1 } else { 3600 });
        io::timeout_at(io::now() + pause, routed.changed()).await;
    }
}

/// Measures each directory's free space now, and from now on.
pub async fn watch_volumes(node: &Arc<Node>) {
    for volume in node.volumes().iter().filter(|volume| volume.check_healthy().is_ok()) {
        measure(node, volume).await;
        let (node, volume) = (node.clone(), volume.clone());
        io::spawn(async move {
            loop {
                io::sleep(volume.until_next_measurement()).await;
                measure(&node, &volume).await;
            }
        });
    }
}

async fn measure(node: &Node, volume: &Volume) {
    let unflushed = node.ports.iter().map(|port| port.metrics.unflushed_bytes.get()).sum();
    volume.measure(unflushed, node.routes.load().partition_count()).await
}

//! Each shard's rounds of retention and of compaction.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Shard;
use crate::base::types::Result;
use crate::runtime::io;
use crate::storage::log::Partition;

/// The partitions whose segments are dropped at a time.
const CONCURRENCY: usize = 4;
/// Other work runs after this many partitions have been looked at.
const STRIDE: usize = 256;
/// A partition whose drive is stuck goes on by itself after this, and holds up no other.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
const HURRY: u32 = 300;

impl Shard {
    pub(super) fn start_housekeeping(self: &Rc<Self>) {
        io::spawn(self.clone().expire_forever());
        io::spawn(self.clone().compact_forever());
        io::spawn(self.clone().scrub_forever());
        io::spawn(self.clone().index_forever());
        io::spawn(self.clone().page_producers_forever());
    }

    pub(super) fn all_partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }

    /// Waits for `interval`, or for a small part of it while a drive is full.
    async fn pause(&self, interval: Duration) {
        let (began, step) = (io::now(), (interval / HURRY).max(Duration::from_secs(1)));
        let is_full = || self.node.volumes().iter().any(|volume| volume.check_room(false).is_err());
        io::sleep(step.min(interval)).await;
        while io::now() < began + interval && !is_full() {
            io::sleep(step.min(began + interval - io::now())).await;
        }
    }

    async fn expire_forever(self: Rc<Self>) {
        loop {
            self.pause(self.node.options.retention_interval).await;
            for partitions in self.all_partitions().chunks(STRIDE) {
                let expire = async |partition: &Rc<Partition>| {
                    let expired = io::timeout_at(io::now() + PATIENCE, partition.expire()).await;
                    report(partition, expired.unwrap_or(Ok(())))
                };
                stream::iter(partitions).for_each_concurrent(CONCURRENCY, &expire).await;
                io::yield_now().await;
            }
        }
    }

    /// One partition at a time, since a pass may use all of the memory for keys.
    async fn compact_forever(self: Rc<Self>) {
        let mut worked = false;
        loop {
            if !std::mem::take(&mut worked) {
                self.pause(self.node.options.compaction_backoff).await;
            }
            for partitions in self.all_partitions().chunks(STRIDE) {
                for partition in partitions {
                    if self.node.leases.is_any_held() {
                        break;
                    }
                    let compacted = partition.compact().await;
                    worked |= matches!(compacted, Ok(true));
                    report(partition, compacted.map(drop));
                }
                io::yield_now().await;
            }
        }
    }
}

fn report(partition: &Partition, result: Result<()>) {
    if let Err(error) = result
        && partition.is_in_service()
    {
        tracing::warn!("old records stay for now: {error}");
    }
}

//! Where every partition is, with its load over a window of time.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::rates::Activity;
use crate::base::types::printable;
use crate::tools::client::AdminClient;
use crate::wire::protocol::admin::{Layout, PartitionReport, Placed, ShardCpu};

#[derive(Serialize)]
pub struct LoadSample {
    #[serde(flatten)]
    pub activity: Activity,
    /// By shard, then by topic and index.
    pub partitions: Vec<Measured>,
}

#[derive(Serialize)]
pub struct Measured {
    pub topic: Arc<str>,
    pub partition: u32,
    #[serde(flatten)]
    pub cpu: ShardCpu,
    pub dir: String,
    pub pinned: bool,
    pub in_bytes_per_second: f64,
    pub out_bytes_per_second: f64,
    pub operations_per_second: f64,
}

impl LoadSample {
    pub fn take(admin: &mut AdminClient, window: Duration) -> Result<LoadSample> {
        let (before, start) = (admin.layout()?, Instant::now());
        thread::sleep(window);
        let (after, elapsed) = (admin.layout()?, start.elapsed());
        Ok(LoadSample::between(&before, &after, elapsed))
    }

    pub fn between(before: &Layout, after: &Layout, elapsed: Duration) -> LoadSample {
        let earlier: HashMap<_, _> =
            before.partitions.iter().map(|it| ((&it.topic, it.partition), it)).collect();
        let measure = |now: &PartitionReport| {
            // The counts start again when a partition moves, even if it comes back.
            let then = (earlier.get(&(&now.topic, now.partition)))
                .filter(|then| then.cpu == now.cpu && then.operations <= now.operations);
            let rate = |read: fn(&PartitionReport) -> u64| {
                let count = read(now).saturating_sub(then.map_or(0, |then| read(then)));
                count as f64 / elapsed.as_secs_f64()
            };
            Measured {
                topic: now.topic.clone(),
                partition: now.partition,
                cpu: now.cpu,
                dir: after.drives.get(now.drive).cloned().unwrap_or_default(),
                pinned: now.pinned,
                in_bytes_per_second: rate(|it| it.appended_bytes),
                out_bytes_per_second: rate(|it| it.read_bytes),
                operations_per_second: rate(|it| it.operations),
            }
        };
        let mut partitions: Vec<_> = after.partitions.iter().map(measure).collect();
        partitions.sort_by_key(|partition| partition.cpu.shard);
        let activity = Activity::between(&before.cores, &after.cores, elapsed);
        LoadSample { activity, partitions }
    }
}

pub fn name(ShardCpu { shard, core }: ShardCpu) -> String {
    format!("core {core} (shard {shard})")
}

pub fn describe(Placed { topic, partition, from, to, pinned }: &Placed) -> String {
    let (topic, pin) = (printable(topic), if *pinned { "pinned" } else { "not pinned" });
    let place = match from == to {
        true => format!("stays on {}", name(*to)),
        false => format!("moved from {} to {}", name(*from), name(*to)),
    };
    format!("{topic}-{partition} {place}, and is {pin}.")
}

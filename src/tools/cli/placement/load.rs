//! Where every partition is, with its load over a window of time.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::cli::output::{print, print_table};
use crate::tools::cli::rates::{Activity, CoreRates};
use crate::tools::client::AdminClient;
use crate::wire::protocol::admin::{PartitionReport, ShardCpu};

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
        Ok(LoadSample { activity, partitions })
    }

    pub fn print(&self) -> Result<()> {
        let size = |bytes: f64| format_size(bytes as u64);
        let cores = self.activity.cores.iter().map(|CoreRates { cpu, rates }| {
            [
                cpu.core.to_string(),
                cpu.shard.to_string(),
                rates.partitions.to_string(),
                rates.shown_cpu_share(),
                size(rates.in_bytes_per_second),
                size(rates.out_bytes_per_second),
                rates.shown_cross_core_share(),
            ]
        });
        print_table(["CORE", "SHARD", "PARTITIONS", "CPU", "IN/S", "OUT/S", "CROSS-CORE"], cores)?;
        let partitions = self.partitions.iter().map(|it| {
            [
                it.cpu.core.to_string(),
                it.cpu.shard.to_string(),
                printable(&it.topic),
                it.partition.to_string(),
                if it.pinned { "yes" } else { "no" }.to_owned(),
                size(it.in_bytes_per_second),
                size(it.out_bytes_per_second),
                format!("{:.0}", it.operations_per_second),
                printable(&it.dir),
            ]
        });
        let header =
            ["CORE", "SHARD", "TOPIC", "PARTITION", "PINNED", "IN/S", "OUT/S", "OPS/S", "DRIVE"];
        if !self.partitions.is_empty() {
            print("")?;
            print_table(header, partitions)?;
        }
        let Activity { total, seconds, .. } = &self.activity;
        let share = total.shown_cross_core_share();
        print(match total.cross_core_share {
            Some(_) => format!("\n{share} of record bytes crossed cores, over {seconds:.1}s."),
            None => format!("\nNo records were produced or fetched in {seconds:.1}s."),
        })
    }
}

pub fn name(ShardCpu { shard, core }: ShardCpu) -> String {
    format!("core {core} (shard {shard})")
}

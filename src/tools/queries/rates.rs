//! What a broker's cores did between two reports.

use std::time::Duration;

use serde::Serialize;

use crate::wire::protocol::admin::{CoreReport, ShardCpu};

/// The rates of one shard, or of several together.
#[derive(Serialize)]
pub struct Rates {
    /// 1 is one CPU.
    pub cpu_share: f64,
    pub connections: u64,
    pub partitions: u64,
    pub requests_per_second: f64,
    pub in_bytes_per_second: f64,
    pub out_bytes_per_second: f64,
    /// The part of the connections' record bytes that other shards own. `None` if there were none.
    pub cross_core_share: Option<f64>,
    pub journal_bytes_per_second: f64,
    pub journal_writes_per_second: f64,
    pub segment_bytes_per_second: f64,
    pub segment_writes_per_second: f64,
    pub unflushed_bytes: u64,
    pub mailbox_depth: u64,
}

#[derive(Serialize)]
pub struct CoreRates {
    #[serde(flatten)]
    pub cpu: ShardCpu,
    #[serde(flatten)]
    pub rates: Rates,
}

#[derive(Serialize)]
pub struct Activity {
    pub seconds: f64,
    pub cores: Vec<CoreRates>,
    pub total: Rates,
}

impl Activity {
    pub fn between(before: &[CoreReport], after: &[CoreReport], elapsed: Duration) -> Activity {
        let seconds = elapsed.as_secs_f64();
        let cores = before.chunks(1).zip(after.chunks(1)).map(|(before, after)| CoreRates {
            cpu: after[0].cpu,
            rates: Rates::between(before, after, seconds),
        });
        Activity { seconds, cores: cores.collect(), total: Rates::between(before, after, seconds) }
    }
}

impl Rates {
    fn between(before: &[CoreReport], after: &[CoreReport], seconds: f64) -> Rates {
        let now = |read: fn(&CoreReport) -> u64| after.iter().map(read).sum::<u64>();
        let rate = |read: fn(&CoreReport) -> u64| {
            now(read).saturating_sub(before.iter().map(read).sum()) as f64 / seconds
        };
        let (local, cross) =
            (rate(|c| c.metrics.local_bytes), rate(|c| c.metrics.cross_core_bytes));
        Rates {
            cpu_share: rate(|c| (c.metrics.cpu_seconds * 1e6) as u64) / 1e6,
            connections: now(|c| c.metrics.connections as u64),
            partitions: now(|c| c.metrics.partitions as u64),
            requests_per_second: rate(|c| c.requests),
            in_bytes_per_second: rate(|c| c.metrics.appended_bytes),
            out_bytes_per_second: rate(|c| c.metrics.read_bytes),
            cross_core_share: (local + cross > 0.0).then(|| cross / (local + cross)),
            journal_bytes_per_second: rate(|c| c.metrics.journal_written_bytes),
            journal_writes_per_second: rate(|c| c.metrics.journal_writes),
            segment_bytes_per_second: rate(|c| c.metrics.segment_written_bytes),
            segment_writes_per_second: rate(|c| c.metrics.segment_writes),
            unflushed_bytes: now(|c| c.metrics.unflushed_bytes),
            mailbox_depth: now(|c| c.metrics.mailbox_depth as u64),
        }
    }

    pub fn shown_cpu_share(&self) -> String {
        format!("{:.0}%", self.cpu_share * 100.0)
    }

    pub fn shown_cross_core_share(&self) -> String {
        self.cross_core_share.map_or("-".to_owned(), |share| format!("{:.0}%", share * 100.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::metrics::Sample;

    #[test]
    fn the_total_share_is_weighed_by_bytes() {
        let report = |shard, local_bytes, cross_core_bytes, cpu_seconds| CoreReport {
            cpu: ShardCpu { shard, core: 4 + shard },
            requests: local_bytes,
            metrics: Sample { local_bytes, cross_core_bytes, cpu_seconds, ..Sample::default() },
        };
        let before = [report(0, 50, 50, 1.0), report(1, 0, 0, 0.0), report(2, 9, 9, 0.0)];
        let after = [report(0, 350, 50, 2.0), report(1, 0, 100, 0.5), report(2, 9, 9, 0.0)];

        let Activity { cores, total, .. } =
            Activity::between(&before, &after, Duration::from_secs(2));

        let shares: Vec<_> = cores.iter().map(|core| core.rates.cross_core_share).collect();
        assert_eq!(shares, [Some(0.0), Some(1.0), None]);
        assert_eq!(total.cross_core_share, Some(0.25));
        assert_eq!((total.cpu_share, total.requests_per_second), (0.75, 150.0));
    }
}

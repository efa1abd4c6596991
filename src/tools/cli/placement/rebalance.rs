//! `corelog placement rebalance`: measure, plan, and move.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::load::{LoadSample, Measured, name};
use super::plan::{self, Item, Move};
use crate::base::types::printable;
use crate::tools::cli::durations::parse_period;
use crate::tools::cli::output::{counted, print, print_json};
use crate::tools::client::AdminClient;
use crate::wire::protocol::admin::{Action, Instruction, Target};

/// An append or a read is taken to cost as much as this many bytes, whatever its size.
const OPERATION_BYTES: f64 = 2048.0;

#[derive(clap::Args)]
pub struct Rebalance {
    /// How long to measure the load
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_period)]
    window: Duration,

    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
}

impl Rebalance {
    pub fn run(self, admin: &mut AdminClient, json: bool) -> Result<()> {
        let LoadSample { activity, partitions } = LoadSample::take(admin, self.window)?;
        let items: Vec<_> = partitions.iter().map(item).collect();
        ensure!(
            items.iter().all(|item| item.shard < activity.cores.len()),
            "the broker reports a partition on a shard that it lacks; please report this as a bug"
        );
        let plan = plan::plan(activity.cores.len(), &items);
        let moves =
            plan.moves.iter().map(|&Move { item, to }| (&partitions[item], activity.cores[to].cpu));

        if !self.dry_run && !plan.moves.is_empty() {
            let instructions = moves.clone().map(|(it, to)| Instruction {
                topic: it.topic.to_string(),
                partition: it.partition,
                action: Action::Move(Target::Shard(to.shard)),
            });
            admin.place(instructions.collect())?;
        }

        let (before, after) = (busiest_share(&plan.before), busiest_share(&plan.after));
        if json {
            let moves = moves.map(|(it, to)| {
                json!({"topic": it.topic, "partition": it.partition, "from": it.cpu, "to": to})
            });
            return print_json(&json!({
                "dry_run": self.dry_run,
                "moves": moves.collect::<Vec<_>>(),
                "busiest_share_before": before,
                "busiest_share_after": after,
            }));
        }
        for (it, to) in moves {
            let (topic, from, to) = (printable(&it.topic), name(it.cpu), name(to));
            print(format!("{topic}-{}: from {from} to {to}", it.partition))?;
        }
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        print(match before.map(percent).zip(after.map(percent)) {
            None => "Nothing to move: the broker is idle.".to_owned(),
            Some((share, _)) if plan.moves.is_empty() => {
                format!("No move would gain enough. The busiest core has {share} of the load.")
            }
            Some((before, after)) => format!(
                "{} {}. The busiest core goes from {before} of the load to {after}.",
                if self.dry_run { "Would move" } else { "Moved" },
                counted(plan.moves.len() as u64, "partition"),
            ),
        })
    }
}

fn item(partition: &Measured) -> Item {
    let bytes = partition.in_bytes_per_second + partition.out_bytes_per_second;
    let load = bytes + partition.operations_per_second * OPERATION_BYTES;
    Item { shard: partition.cpu.shard, load, pinned: partition.pinned }
}

/// `None` if there is no load at all.
fn busiest_share(loads: &[f64]) -> Option<f64> {
    let total: f64 = loads.iter().sum();
    (total > 0.0).then(|| loads.iter().copied().fold(0.0, f64::max) / total)
}

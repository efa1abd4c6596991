//! `corelog placement rebalance`: measure, plan, and move.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::base::types::printable;
use crate::tools::cli::durations::parse_period;
use crate::tools::cli::output::{counted, print, print_json};
use crate::tools::client::AdminClient;
use crate::tools::queries::load::{LoadSample, name};
use crate::tools::queries::rebalance::{Proposal, propose};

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
        let sample = LoadSample::take(admin, self.window)?;
        let proposal = propose(&sample)?;
        if !self.dry_run && !proposal.moves.is_empty() {
            admin.place(proposal.instructions())?;
        }

        let Proposal { moves, before, after } = &proposal;
        if json {
            let moves = moves.iter().map(|(it, to)| {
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
            let (topic, from, to) = (printable(&it.topic), name(it.cpu), name(*to));
            print(format!("{topic}-{}: from {from} to {to}", it.partition))?;
        }
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        print(match before.map(percent).zip(after.map(percent)) {
            None => "Nothing to move: the broker is idle.".to_owned(),
            Some((share, _)) if moves.is_empty() => {
                format!("No move would gain enough. The busiest core has {share} of the load.")
            }
            Some((before, after)) => format!(
                "{} {}. The busiest core goes from {before} of the load to {after}.",
                if self.dry_run { "Would move" } else { "Moved" },
                counted(moves.len() as u64, "partition"),
            ),
        })
    }
}

//! `corelog repair`: shows what it would give up, asks, and then repairs a stopped broker's files.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::output::{DRY_RUN, print, print_json};
use super::terminal::{ask, with_progress};
use super::verify::{check, show};
use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::offline::{LockedDirs, Plan, Severity, Verification, finish_repair, plan_repair};

/// Repair a stopped broker's damaged files, giving up what cannot be read
#[derive(clap::Args)]
#[command(after_help = "\
Give it all of the broker's data directories. Records keep their offsets, and every file that is
replaced is kept in repair.originals. If it is interrupted, run it again.

Examples:
  corelog repair ./data --dry-run
  corelog repair /mnt/nvme0 /mnt/nvme1 --yes --json")]
pub struct Repair {
    /// The broker's data directories
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Print the steps as JSON
    #[arg(long)]
    json: bool,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let locked = LockedDirs::to_change(&self.dirs)?;
        let mut originals = Vec::new();
        for dir in locked.half_repaired().into_iter().filter(|_| !self.dry_run) {
            let question = format!("Finish the repair of {} that was interrupted?", dir.display());
            ask(self.yes, &printable(&question), "repair")?;
            originals.push(finish_repair(dir)?);
        }
        let (inventory, verification) = check(&locked)?;
        let plan = plan_repair(inventory, &verification)?;
        let is_needed = !plan.steps.is_empty();
        if !self.json {
            // A closed pipe is an error here, because a quiet exit would look like success.
            let shown = show_plan(&verification, &plan);
            shown.map_err(|error| anyhow!("{error}; nothing was repaired"))?;
        }
        let outcome = plan.check_space().map_err(Into::into).and_then(|()| {
            if is_needed && !self.dry_run {
                if self.json && !self.yes && io::stdin().is_terminal() {
                    let _ = steps(&plan).try_for_each(|step| writeln!(io::stderr(), "{step}"));
                }
                ask(self.yes, "Repair as shown?", "repair")?;
                originals.extend(with_progress("repairing", |progress| plan.apply(progress))?);
            }
            Ok(())
        });
        let originals: Vec<_> = originals.iter().map(|path| path.to_string_lossy()).collect();
        let kept_in = printable(&originals.join(", "));
        let printed = match self.json {
            true => print_json(&json!({
                "repaired": outcome.is_ok() && !originals.is_empty(),
                "findings": verification.findings,
                "steps": plan.steps,
                "needed_bytes": plan.needed_bytes(),
                "originals": originals,
            })),
            false if outcome.is_err() => Ok(()),
            false if !originals.is_empty() => {
                print(format!("Repaired. The originals are in {kept_in}."))
            }
            false if is_needed => print(DRY_RUN),
            false => print("Nothing needs repair."),
        };
        outcome.and(printed)
    }
}

fn show_plan(verification: &Verification, plan: &Plan) -> Result<()> {
    let findings = verification.findings.iter();
    findings.filter(|finding| finding.severity != Severity::Note).try_for_each(show)?;
    if !plan.steps.is_empty() {
        print(format!("\nThe repair needs {} of free space:", format_size(plan.needed_bytes())))?;
    }
    steps(plan).try_for_each(print)
}

fn steps(plan: &Plan) -> impl Iterator<Item = String> {
    plan.steps.iter().map(|step| printable(&format!("  {}: {}", step.path.display(), step.detail)))
}

//! `corelog verify`: checks the files of a broker that is not running.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::output::{counted, print, print_json, shown};
use super::terminal::with_progress;
use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::offline::{self, Finding, Inventory, LockedDirs, Severity, Verification};

/// Check every file of a stopped broker for damage
#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing, and fails if anything is damaged. What a crash leaves is not damage.

Examples:
  corelog verify ./data
  corelog verify /mnt/nvme0 /mnt/nvme1 --json")]
pub struct Verify {
    /// The broker's data directories
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let (_, verification) = check(&LockedDirs::to_read(&self.dirs)?)?;
        let damaged = verification.paths(Severity::Damaged);
        let printed = match self.json {
            true => print_json(&json!({
                "damaged": !damaged.is_empty(),
                "findings": verification.findings,
                "checked": verification.checked,
            })),
            false => print_text(&verification),
        };
        let Some(first) = damaged.first() else { return printed };
        let others = match damaged.len() as u64 - 1 {
            0 => " is".to_owned(),
            count => format!(" and {} are", counted(count, "other file")),
        };
        let remedy = "restore from a backup, or see what `corelog repair` would give up";
        bail!("{}{others} damaged; {remedy}", shown(first))
    }
}

pub fn check(locked: &LockedDirs) -> Result<(Inventory, Verification)> {
    with_progress("checking", |progress| {
        let inventory = Inventory::new(&locked.dirs)?;
        let verification = offline::verify(&inventory, progress)?;
        Ok((inventory, verification))
    })
}

pub fn show(Finding { severity, path, detail, .. }: &Finding) -> Result<()> {
    let severity = match severity {
        Severity::Damaged => "DAMAGED",
        Severity::Rebuildable => "rebuildable",
        Severity::Unchecked => "not checked",
        Severity::Note => "note",
    };
    print(printable(&format!("{severity:13}{}: {detail}", path.display())))
}

fn print_text(verification: &Verification) -> Result<()> {
    verification.findings.iter().try_for_each(show)?;
    let checked = &verification.checked;
    let outcome =
        match [Severity::Damaged, Severity::Unchecked].map(|s| verification.paths(s).len()) {
            [0, 0] => "no damage".to_owned(),
            [0, _] => "no damage in what could be checked".to_owned(),
            [damaged, _] => counted(damaged as u64, "damaged file"),
        };
    print(format!(
        "Checked {}, {}, {} ({}) and {}: {outcome}.",
        counted(checked.partitions, "partition"),
        counted(checked.segments, "segment"),
        counted(checked.records, "record"),
        format_size(checked.bytes),
        counted(checked.journal_frames, "journal frame"),
    ))
}

//! `corelog cluster adopt-drive`: says what was on a lost drive, asks, and lets an empty directory
//! replace it.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::base::types::printable;
use crate::tools::cli::output::{DRY_RUN, print_json_or};
use crate::tools::cli::terminal::{ask, show_plan};
use crate::tools::offline::{Adoption, Fate, LostReplica};

const FIRST_DRIVE: &str = "\
This was the first drive, with the node's metadata and its vote. The node needs a running controller
to start. It keeps the records on its other drives, but leaves every in-sync set until it has caught
up, so each partition that has no other replica in sync needs `corelog cluster force-leader`.";
const UNKNOWN: &str = "\
The node's files no longer tell which replicas were on the drive. A partition that had its only copy
there has lost all its records. `corelog cluster status` lists the partitions at risk as offline.";
const FORCE: &str = "\
A partition that loses records is offline until `corelog cluster force-leader` gives it a leader.";

/// Let an empty directory replace a lost drive of a stopped node
#[derive(clap::Args)]
#[command(after_help = "\
A node does not start with one of its drives empty, as that drive may only be unmounted. If it is
lost for good, run this and start the node. It copies that drive's replicas from the other nodes,
and keeps those on its other drives.

Examples:
  corelog cluster adopt-drive --data-dir /mnt/a --data-dir /mnt/b --dry-run
  corelog cluster adopt-drive --data-dir /mnt/a --data-dir /mnt/b --yes --json")]
pub struct AdoptDrive {
    /// Each of the node's data directories, the empty one too
    #[arg(long = "data-dir", required = true, value_name = "DIR", num_args = 1..)]
    dirs: Vec<PathBuf>,

    /// Show what was on the lost drive, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl AdoptDrive {
    pub fn run(self, json: bool) -> Result<()> {
        let adoption = Adoption::new(&self.dirs)?;
        show_plan(describe(&adoption), json, !self.dry_run && !self.yes, "adopted")?;
        if !self.dry_run {
            ask(self.yes, "Is the old drive lost for good, and is this to go on?", "adopt")?;
            adoption.apply()?;
        }
        let result = json!({
            "adopted": !self.dry_run,
            "directories": adoption.dirs().map(|it| it.to_string_lossy()).collect::<Vec<_>>(),
            "first_drive": adoption.replaces_home(),
            "replicas": adoption.replicas,
        });
        let done = "Adopted. Start the node with these directories.";
        print_json_or(json, &result, if self.dry_run { DRY_RUN } else { done })
    }
}

fn describe(adoption: &Adoption) -> Vec<String> {
    let dirs = adoption.dirs().map(|dir| format!("{} replaces a lost drive.", dir.display()));
    let mut lines: Vec<_> = dirs.map(|line| printable(&line)).collect();
    lines.extend(adoption.replaces_home().then(|| FIRST_DRIVE.into()));
    let Some(replicas) = &adoption.replicas else {
        lines.push(UNKNOWN.into());
        return lines;
    };
    let copied = replicas.iter().filter(|it| it.fate == Fate::CopiedBack).count();
    lines.push(format!(
        "Replicas that are copied back from other nodes, as far as this node last knew: {copied} \
         of {}.",
        replicas.len()
    ));
    for LostReplica { topic, partition, fate } in replicas {
        let loss = match fate {
            Fate::CopiedBack => continue,
            Fate::OnlyCopyInSync => "had no other copy in sync: what the others lack is lost",
            Fate::OnlyCopy => "had no other copy: all its records are lost",
        };
        lines.push(printable(&format!("  {topic}-{partition} {loss}")));
    }
    lines.extend((copied < replicas.len()).then(|| FORCE.into()));
    lines
}

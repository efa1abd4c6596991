//! `corelog topic alter`. Every change is checked before any is made.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use serde_json::json;

use crate::tools::cli::output::{print, print_json};
use crate::tools::cli::setting_changes::{SettingChanges, print_changes};
use crate::tools::client::{Cluster, Configurable};

/// Add partitions to a topic, or change its settings
#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
#[command(after_help = "\
Examples:
  corelog topic alter orders --partitions 16
  corelog topic alter orders --set retention.ms=3d --unset segment.bytes --dry-run")]
pub struct Alter {
    /// The topic's name
    topic: String,

    /// How many partitions it has afterwards. They can only grow, which moves keys between them
    #[arg(short, long, group = "change", value_name = "N")]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    #[command(flatten)]
    settings: SettingChanges,

    /// Have the broker check the changes, and make none
    #[arg(long)]
    dry_run: bool,
}

impl Alter {
    pub fn run(self, cluster: &mut Cluster, json: bool) -> Result<()> {
        let (name, dry_run) = (&self.topic, self.dry_run);
        let changes = self.settings.collect()?;
        let before = cluster.topic(name)?.indexes().end;
        let after = self.partitions.unwrap_or(before);
        ensure!(
            after >= before,
            "topic {name:?} has {before} partitions, and cannot lose any; raise --partitions"
        );
        let mut send = |dry_run| {
            if !changes.is_empty() {
                cluster.configure(Configurable::Topic, name, &changes, dry_run)?;
            }
            if after > before { cluster.add_partitions(name, after, dry_run) } else { Ok(()) }
        };
        send(true)?;
        if !dry_run {
            send(false)?;
        }

        if json {
            return print_json(&json!({
                "topic": name,
                "previous_partitions": before,
                "partitions": after,
                "settings": changes,
                "dry_run": dry_run,
            }));
        }
        if after == before && changes.is_empty() {
            return print(format!("{name} has that many partitions already."));
        }
        print(format!("{} {name}:", if dry_run { "Would alter" } else { "Altered" }))?;
        if after > before {
            print(format!("  partitions from {before} to {after}"))?;
        }
        print_changes(&changes)
    }
}

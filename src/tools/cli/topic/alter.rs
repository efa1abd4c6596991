//! `corelog topic alter`. Every change is checked before any is made.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use serde_json::json;

use crate::base::types::{TopicSetting, printable};
use crate::tools::cli::output::{print, print_json};
use crate::tools::client::Cluster;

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

    /// A topic setting, such as retention.ms=3d; may repeat
    #[arg(long, alias = "config", group = "change", value_name = "KEY=VALUE")]
    #[arg(value_parser = parse_setting)]
    set: Vec<(String, String)>,

    /// A setting to return to the broker's default; may repeat
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,

    /// Have the broker check the changes, and make none
    #[arg(long)]
    dry_run: bool,
}

impl Alter {
    pub fn run(self, cluster: &mut Cluster, json: bool) -> Result<()> {
        let (name, dry_run) = (&self.topic, self.dry_run);
        let mut changes = BTreeMap::new();
        let set = self.set.iter().map(|(key, value)| (key, Some(value.clone())));
        for (key, value) in set.chain(self.unset.iter().map(|key| (key, None))) {
            let is_new = changes.insert(key.clone(), value).is_none();
            ensure!(is_new, "{key:?} is changed twice; give each setting once");
        }
        let before = cluster.topic(name)?.indexes().end;
        let after = self.partitions.unwrap_or(before);
        ensure!(
            after >= before,
            "topic {name:?} has {before} partitions, and cannot lose any; raise --partitions"
        );
        let mut send = |dry_run| {
            if !changes.is_empty() {
                cluster.configure_topic(name, &changes, dry_run)?;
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
        changes.iter().try_for_each(|(key, value)| match value {
            Some(value) => print(printable(&format!("  set {key}={value}"))),
            None => print(printable(&format!("  unset {key}"))),
        })
    }
}

/// Brokers take only plain numbers, so sizes and durations lose their units here.
pub fn parse_setting(pair: &str) -> Result<(String, String)> {
    let (key, value) = pair.split_once('=').context("it has no value; write KEY=VALUE")?;
    Ok((key.trim().to_owned(), TopicSetting::plain(key.trim(), value.trim())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_reach_the_broker_without_units() {
        let pairs = ["segment.bytes=1MiB", "retention.ms = 2s", "retention.ms=-1", "policy=a,b"];
        let values = pairs.map(|pair| parse_setting(pair).unwrap().1);
        assert_eq!(values, ["1048576", "2000", "-1", "a,b"]);
        let (_, never) = parse_setting("max.compaction.lag.ms=unbounded").unwrap();
        assert_eq!(never, i64::MAX.to_string());
    }
}

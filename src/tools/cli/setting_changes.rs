//! The flags that set and unset the settings of a topic or a group.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::output::print;
use crate::base::types::{TopicSetting, printable};

/// A new value for each setting, or `None` for its default.
pub type Changes = BTreeMap<String, Option<String>>;

#[derive(clap::Args)]
pub struct SettingChanges {
    /// A setting, whose size or duration may have a unit, such as 3d; may repeat
    #[arg(long, alias = "config", group = "change", value_name = "KEY=VALUE")]
    #[arg(value_parser = parse_setting)]
    set: Vec<(String, String)>,

    /// A setting to return to the broker's default; may repeat
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,
}

impl SettingChanges {
    pub fn collect(&self) -> Result<Changes> {
        let mut changes = BTreeMap::new();
        let set = self.set.iter().map(|(key, value)| (key, Some(value.clone())));
        for (key, value) in set.chain(self.unset.iter().map(|key| (key, None))) {
            let is_new = changes.insert(key.clone(), value).is_none();
            ensure!(is_new, "{key:?} is changed twice; give each setting once");
        }
        Ok(changes)
    }
}

pub fn print_changes(changes: &Changes) -> Result<()> {
    changes.iter().try_for_each(|(key, value)| match value {
        Some(value) => print(printable(&format!("  set {key}={value}"))),
        None => print(printable(&format!("  unset {key}"))),
    })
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

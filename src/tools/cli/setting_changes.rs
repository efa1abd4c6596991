//! The flags that set and unset the settings of a topic or a group.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::output::print;
use crate::base::types::printable;
pub use crate::tools::queries::topics::parse_setting;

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

//! `corelog group`: list, describe, alter, reset and delete consumer and share groups.
//!
//! Ids of groups, members and clients are arbitrary text, so they are shown only through `word`.

mod describe;
mod queues;
mod reset;
mod summary;

use std::collections::BTreeSet;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;

pub use self::reset::parse_group_id;
use super::connect::Reporting;
use super::output::{cell, print, print_json, print_table, word};
use super::setting_changes::{SettingChanges, print_changes};
use crate::tools::client::{Cluster, Configurable};
use crate::tools::queries::groups::{self, Summary};
use crate::tools::queries::reset::check_inactive;

/// List, describe, alter, reset and delete consumer and share groups
#[derive(Args)]
#[command(after_help = "Example:\n  corelog group describe billing")]
pub struct GroupCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    flags: Reporting,
}

#[derive(Subcommand)]
enum Action {
    /// List the groups, with their lag
    #[command(after_help = "Example:\n  corelog group list --json")]
    List,

    /// Show a group's members, and its lag; for a share group, what is ready, in flight,
    /// waiting and dead
    #[command(after_help = "Example:\n  corelog group describe billing")]
    Describe {
        /// The group's id
        #[arg(value_parser = parse_group_id)]
        group: String,
    },

    /// Change a group's settings. The group need not exist yet
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    #[command(
        after_help = "Example:\n  corelog group alter mailers --set share.delivery.count.limit=3"
    )]
    Alter {
        /// The group's id
        #[arg(value_parser = parse_group_id)]
        group: String,
        #[command(flatten)]
        settings: SettingChanges,
    },
    Reset(reset::Reset),

    /// Delete groups that have no members, with their committed offsets
    #[command(after_help = "Example:\n  corelog group delete billing")]
    Delete {
        /// The groups' ids
        #[arg(required = true, value_name = "GROUP", value_parser = parse_group_id)]
        groups: Vec<String>,
    },
}

impl GroupCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let cluster = &mut connect.cluster()?;
        match self.action {
            Action::List => list(cluster, json),
            Action::Describe { group } => describe::run(cluster, &group, json),
            Action::Alter { group, settings } => alter(cluster, &group, &settings, json),
            Action::Reset(reset) => reset.run(cluster, json),
            Action::Delete { groups } => delete(cluster, groups.into_iter().collect(), json),
        }
    }
}

fn list(cluster: &mut Cluster, json: bool) -> Result<()> {
    let topics = cluster.topics()?;
    let groups = groups::list(cluster, &topics)?;
    if json {
        return print_json(&json!({"groups": groups}));
    }
    let rows = groups.iter().map(|Summary { listed: it, lag }| {
        [word(&it.group), word(&it.kind), cell(it.state.as_deref().map(word)), cell(lag)]
    });
    print_table(["GROUP", "TYPE", "STATE", "LAG"], rows)
}

fn alter(cluster: &mut Cluster, group: &str, settings: &SettingChanges, json: bool) -> Result<()> {
    let changes = settings.collect()?;
    cluster.configure(Configurable::Group, group, &changes, false)?;
    if json {
        return print_json(&json!({"group": group, "settings": changes}));
    }
    print(format!("Altered {}:", word(group)))?;
    print_changes(&changes)
}

/// Deletes none if one of them is unknown or active.
fn delete(cluster: &mut Cluster, groups: BTreeSet<String>, json: bool) -> Result<()> {
    groups.iter().try_for_each(|group| check_inactive(cluster, group).map(drop))?;
    groups.iter().try_for_each(|group| cluster.delete_group(group))?;
    if json {
        return print_json(&json!({"deleted": groups}));
    }
    groups.iter().try_for_each(|group| print(format!("Deleted {}.", word(group))))
}

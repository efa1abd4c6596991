//! `corelog group`: list, describe, reset and delete consumer groups.
//!
//! Ids of groups, members and clients are arbitrary text, so they are shown only through `word`.

mod describe;
mod reset;

use std::collections::BTreeSet;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use self::reset::check_inactive;
pub use self::reset::parse_group_id;
use super::connect::Reporting;
use super::output::{cell, print, print_json, print_table, word};
use crate::tools::client::Cluster;

/// List, describe, reset and delete consumer groups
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
    /// List the groups
    #[command(after_help = "Example:\n  corelog group list --json")]
    List,

    /// Show a group's members, and its lag in records and in time
    #[command(after_help = "Example:\n  corelog group describe billing")]
    Describe {
        /// The group's id
        #[arg(value_parser = parse_group_id)]
        group: String,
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
            Action::Reset(reset) => reset.run(cluster, json),
            Action::Delete { groups } => delete(cluster, groups.into_iter().collect(), json),
        }
    }
}

fn list(cluster: &mut Cluster, json: bool) -> Result<()> {
    let groups = cluster.groups()?;
    if json {
        return print_json(&json!({"groups": groups}));
    }
    let rows = groups
        .iter()
        .map(|it| [word(&it.group), word(&it.kind), cell(it.state.as_deref().map(word))]);
    print_table(["GROUP", "TYPE", "STATE"], rows)
}

/// Deletes none if one of them is unknown or active.
fn delete(cluster: &mut Cluster, groups: BTreeSet<String>, json: bool) -> Result<()> {
    groups.iter().try_for_each(|group| check_inactive(cluster, group))?;
    groups.iter().try_for_each(|group| cluster.delete_group(group))?;
    if json {
        return print_json(&json!({"deleted": groups}));
    }
    groups.iter().try_for_each(|group| print(format!("Deleted {}.", word(group))))
}

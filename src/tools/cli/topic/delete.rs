//! `corelog topic delete`. Every name is looked up before any topic is deleted.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;

use crate::tools::cli::output::{print, print_json};
use crate::tools::client::{ClientError, Cluster};

/// Delete topics, with all their records
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelog topic delete orders orders-copy")]
pub struct Delete {
    /// The topics' names
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,

    /// Pass over a topic that does not exist
    #[arg(long)]
    if_exists: bool,
}

impl Delete {
    pub fn run(self, cluster: &mut Cluster, json: bool) -> Result<()> {
        let mut topics = Vec::new();
        for name in BTreeSet::from_iter(&self.topics) {
            match cluster.topic(name) {
                Err(ClientError::UnknownTopic(_)) if self.if_exists => {}
                topic => topics.push(topic?),
            }
        }
        // A closed stdout ends a command quietly, so nothing is printed until all are deleted.
        topics.iter().try_for_each(|topic| cluster.delete_topic(topic))?;
        let names: Vec<_> = topics.iter().map(|topic| &topic.name).collect();
        if json {
            return print_json(&json!({"deleted": names}));
        }
        names.iter().try_for_each(|name| print(format!("Deleted {name}.")))
    }
}

//! `corelog group reset`: moves the committed offsets of a group that has no members.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::tools::cli::output::{cell, counted, print, print_json, print_table, word};
use crate::tools::client::Cluster;
use crate::tools::queries::reset::{self, Choice};
use crate::tools::queries::start::Start;

/// The longest string that Kafka's protocol carries.
const MAX_ID_BYTES: usize = i16::MAX as usize;

/// Move the committed offsets of a group that has no members
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog group reset billing --to start --dry-run
  corelog group reset billing --to 2026-01-31T09:00:00Z --topic orders
  corelog group reset billing --to 1200 --topic orders:0,3")]
pub struct Reset {
    /// The group's id. With --topic, it need not exist yet
    #[arg(value_parser = parse_group_id)]
    group: String,

    /// start, end, an offset, a time (2026-01-31T09:00:00Z) or an age (15m)
    #[arg(long, value_name = "WHERE")]
    to: Start,

    /// A topic, or some of its partitions; may repeat [default: every topic with a committed
    /// offset]
    #[arg(short, long, value_name = "TOPIC[:N,N...]", value_parser = parse_choice)]
    topic: Vec<Choice>,

    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Reset {
    pub fn run(self, cluster: &mut Cluster, json: bool) -> Result<()> {
        let group = &self.group;
        let moves = reset::plan(cluster, group, self.to, &self.topic)?;
        ensure!(!moves.is_empty(), "group {group:?} has no offsets; name a --topic");
        if !self.dry_run {
            reset::apply(cluster, group, &moves)?;
        }
        if json {
            let result = json!({"group": group, "dry_run": self.dry_run, "partitions": moves});
            return print_json(&result);
        }
        let verb = if self.dry_run { "Would reset" } else { "Reset" };
        print(format!("{verb} {} of {}:", counted(moves.len() as u64, "partition"), word(group)))?;
        let rows = moves.iter().map(|it| {
            [word(&it.topic), cell([it.partition]), cell(it.previous_offset), cell([it.offset])]
        });
        print_table(["TOPIC", "PARTITION", "FROM", "TO"], rows)
    }
}

fn parse_choice(text: &str) -> Result<Choice> {
    let Some((topic, list)) = text.split_once(':') else {
        return Ok(Choice { topic: text.to_owned(), partitions: None });
    };
    let indexes: Option<BTreeSet<i32>> = list.split(',').map(|it| it.trim().parse().ok()).collect();
    let indexes = indexes.context("its partitions are not numbers; write orders or orders:0,3")?;
    Ok(Choice { topic: topic.to_owned(), partitions: Some(indexes.into_iter().collect()) })
}

pub fn parse_group_id(text: &str) -> Result<String> {
    ensure!(text.len() <= MAX_ID_BYTES, "it is too long; use up to {MAX_ID_BYTES} bytes");
    Ok(text.to_owned())
}

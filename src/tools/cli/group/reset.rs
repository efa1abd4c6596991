//! `corelog group reset`: moves the committed offsets of a group that has no members.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use crate::tools::cli::output::{cell, counted, print, print_json, print_table, word};
use crate::tools::cli::start::Start;
use crate::tools::client::{ClientError, Cluster, Group, Positions};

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

#[derive(Clone)]
struct Choice {
    topic: String,
    /// `None` for all of them.
    partitions: Option<Vec<i32>>,
}

#[derive(Serialize)]
struct Move<'a> {
    topic: &'a str,
    partition: i32,
    previous_offset: Option<i64>,
    offset: i64,
}

impl Reset {
    pub fn run(self, cluster: &mut Cluster, json: bool) -> Result<()> {
        let group = &self.group;
        let is_shared = match check_inactive(cluster, group) {
            Err(ClientError::UnknownGroup(_)) if !self.topic.is_empty() => false,
            found => found?.is_shared(),
        };
        let committed = match is_shared {
            true => {
                let starts = |all: BTreeMap<_, _>| {
                    all.into_iter().map(|(index, (at, _))| (index, at)).collect()
                };
                cluster
                    .share_offsets(group, None)?
                    .into_iter()
                    .map(|(topic, all)| (topic, starts(all)))
                    .collect()
            }
            false => cluster.committed(group)?,
        };
        let targets = self.targets(cluster, &committed)?;
        ensure!(!targets.is_empty(), "group {group:?} has no offsets; name a --topic");
        if !self.dry_run {
            let reset = if is_shared { Cluster::reset_share_group } else { Cluster::reset_group };
            reset(cluster, group, &targets)?;
        }

        let mut moves = Vec::new();
        for (topic, positions) in &targets {
            moves.extend(positions.iter().map(|(&partition, offset)| Move {
                topic,
                partition,
                previous_offset: committed.get(topic).and_then(|it| Some(it.get(&partition)?.0)),
                offset: offset.0,
            }));
        }
        if json {
            let result = json!({"group": group, "dry_run": self.dry_run, "partitions": moves});
            return print_json(&result);
        }
        let verb = if self.dry_run { "Would reset" } else { "Reset" };
        print(format!("{verb} {} of {}:", counted(moves.len() as u64, "partition"), word(group)))?;
        let rows = moves.iter().map(|it| {
            [word(it.topic), cell([it.partition]), cell(it.previous_offset), cell([it.offset])]
        });
        print_table(["TOPIC", "PARTITION", "FROM", "TO"], rows)
    }

    fn targets(
        &self,
        cluster: &mut Cluster,
        committed: &BTreeMap<String, Positions>,
    ) -> Result<BTreeMap<String, Positions>> {
        let mut choices = self.topic.clone();
        if choices.is_empty() {
            let whole = |topic: &String| Choice { topic: topic.clone(), partitions: None };
            choices.extend(committed.keys().map(whole));
        }
        let mut targets = BTreeMap::<String, Positions>::new();
        for Choice { topic: name, partitions } in choices {
            let topic = match cluster.topic(&name) {
                Err(ClientError::UnknownTopic(_)) if self.topic.is_empty() => continue,
                topic => topic?,
            };
            let partitions = partitions.unwrap_or_else(|| topic.indexes().collect());
            let located = self.to.locate(cluster, &name, &partitions)?;
            let offsets = partitions.into_iter().zip(located.iter().map(|it| it.start));
            targets.entry(name).or_default().extend(offsets);
        }
        Ok(targets)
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

pub fn check_inactive(cluster: &mut Cluster, id: &str) -> Result<Group, ClientError> {
    let group = cluster.group(id)?;
    if group.members.is_empty() { Ok(group) } else { Err(ClientError::ActiveGroup(id.to_owned())) }
}

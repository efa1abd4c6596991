//! What a recovery found and did. `--json` prints these names.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::selection::Tally;
use crate::base::types::printable;
use crate::tools::cli::output::{Column, DRY_RUN, counted, print, print_json, print_table, word};
use crate::tools::offline::Finding;

#[derive(Default, Serialize)]
pub struct Report {
    pub dry_run: bool,
    /// Where a diverged node's files have been moved.
    pub set_aside: Vec<String>,
    /// The topics that were created or given more partitions, or would be.
    pub topics: Vec<NewPartitions>,
    pub partitions: Vec<Row>,
    /// The internal topics that had records, which are never recovered.
    pub internal_topics: BTreeSet<String>,
    /// Differences in users, ACLs, quotas, topics and start offsets.
    pub differences: Vec<String>,
    /// Copies of which the cluster lacks nothing.
    pub deletable: Vec<String>,
    pub deleted: Vec<String>,
    /// What is left to do, each with its remedy.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct NewPartitions {
    pub topic: String,
    pub had: u32,
    pub partitions: u32,
}

#[derive(Serialize)]
pub struct Row {
    pub source: String,
    pub topic: String,
    pub partition: u32,
    /// The offset in the source at which it diverges from the cluster's log.
    pub from: i64,
    pub recovered: u64,
    #[serde(flatten)]
    pub tally: Tally,
}

const COLUMNS: [Column<Row>; 9] = [
    ("TOPIC", |row| word(&row.topic)),
    ("PARTITION", |row| row.partition.to_string()),
    ("FROM", |row| row.from.to_string()),
    ("MISSING", |row| row.tally.missing.to_string()),
    ("RECOVERED", |row| row.recovered.to_string()),
    ("PRESENT", |row| row.tally.present.to_string()),
    ("SUPERSEDED", |row| row.tally.superseded.to_string()),
    ("UNCOMMITTED", |row| row.tally.uncommitted.to_string()),
    ("DOUBTFUL", |row| row.tally.doubtful.to_string()),
];

impl Report {
    pub fn problem(&mut self, path: &Path, problem: impl Display) {
        self.problems.push(printable(&format!("{}: {problem:#}", path.display())));
    }

    pub fn damage<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        let remedy = "so records may be left out; delete it to give them up";
        for Finding { path, detail, .. } in findings {
            self.problem(path, format!("it is damaged ({detail}), {remedy}"));
        }
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json {
            return print_json(self);
        }
        if !self.partitions.is_empty() {
            let rows = self.partitions.iter().map(|row| COLUMNS.map(|(_, cell)| cell(row)));
            print_table(COLUMNS.map(|(heading, _)| heading), rows)?;
        }
        let lines = self.sentences();
        if lines.is_empty() && self.partitions.is_empty() {
            return print("Nothing is set aside, and the node has not diverged.");
        }
        lines.into_iter().try_for_each(print)
    }

    fn sentences(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let tense = if self.dry_run { "would be" } else { "was" };
        for NewPartitions { topic, had, partitions } in &self.topics {
            let (topic, all) = (word(topic), counted((*partitions).into(), "partition"));
            lines.push(match had {
                0 => format!("Topic {topic} {tense} created, with {all}."),
                _ => format!("Topic {topic} {tense} raised from {had} to {all}."),
            });
        }
        let recovered = self.partitions.iter().map(|row| row.recovered).sum();
        if recovered > 0 {
            lines.push(format!(
                "Recovered {}. They have new offsets, after those that the cluster had written.",
                counted(recovered, "record")
            ));
        }
        if !self.internal_topics.is_empty() {
            let topics = Vec::from_iter(self.internal_topics.iter().cloned()).join(" and ");
            lines.push(format!(
                "Records of {topics} are not recovered, so consumers may read some records again."
            ));
        }
        if !self.differences.is_empty() {
            lines.push(
                "WARNING: these differ, and are NOT applied. The cluster may have lost a change, \
                 such as a revoked access; make it again. Passwords cannot be compared."
                    .into(),
            );
            lines.extend(self.differences.iter().map(|it| format!("  {it}")));
        }
        if !self.set_aside.is_empty() {
            let dirs = self.set_aside.join(", ");
            lines.push(format!("The node's files are now in {dirs}. Start it: it joins empty."));
        }
        lines.extend(self.deleted.iter().map(|path| format!("Deleted {path}.")));
        // `--discard` would also give up the files that have a problem.
        let or = if self.problems.is_empty() { ", or run this with --discard" } else { "" };
        for path in &self.deletable {
            lines.push(format!("The cluster lacks no record of {path}. Delete it{or}."));
        }
        lines.extend(self.problems.iter().map(|it| format!("Not done: {it}")));
        lines.extend(self.dry_run.then(|| DRY_RUN.into()));
        lines
    }
}

//! `corelog backup`: copies a running broker or cluster into a data directory.
//!
//! Groups' offsets are read first, then every partition's end, and only then the records. So no
//! group is ahead of its records, and the partitions end at nearly one moment,
//! however long it takes.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use serde::Serialize;

use super::connect::Reporting;
use super::output::{counted, print, print_json};
use crate::client::{Cluster, Landmark, Topic};
use crate::metadata::NewTopic;
use crate::offline::{Backup, Commits, LogCopy};
use crate::types::units::format_size;
use crate::types::{OFFSETS_TOPIC, Offset, TopicSettings, is_internal, printable};

/// How often a partition is followed further, for records that have replaced compacted ones.
const MAX_ROUNDS: usize = 20;

/// Copy a running broker's or cluster's topics and group offsets into a new data directory
#[derive(clap::Args)]
#[command(after_help = "\
To restore, give the directory, or a copy of it, to `corelog serve --data-dir`. It has no users,
ACLs or quotas, and transactions that were open are aborted in it. With ACLs, back up as a super
user.

Examples:
  corelog backup /mnt/backups/monday
  corelog backup /mnt/backups/tuesday --bootstrap broker.example.com:9092 --json")]
pub struct BackupCommand {
    /// A directory that is missing or empty
    dir: PathBuf,

    #[command(flatten)]
    reporting: Reporting,
}

#[derive(Default, Serialize)]
struct Summary {
    topics: u64,
    partitions: u64,
    bytes: u64,
    groups: u64,
    /// Counted once for each partition that they were open in.
    aborted_transactions: u64,
}

impl BackupCommand {
    pub fn run(self) -> Result<()> {
        let mut cluster = self.reporting.connect.cluster()?;
        let is_user = cluster.security.identifies();
        ensure!(
            !is_user || cluster.topics()?.iter().any(|topic| !is_internal(&topic.name)),
            "there is no topic that this user may describe, so nothing was backed up; if the \
             broker has topics, back up as a super user"
        );
        let backup = Backup::create(&self.dir)?;
        let dir = printable(&self.dir.to_string_lossy());
        let summary = copy_all(&mut cluster, backup)
            .with_context(|| format!("{dir} is incomplete; delete it, and back up again"))?;
        if is_user {
            eprintln!("The backup holds only the topics and groups that this user may describe.");
        }
        eprintln!("Users, ACLs and quotas are not in the backup.");
        if self.reporting.json {
            return print_json(&summary);
        }
        print(format!(
            "Backed up {} with {} and {}, and {}, to {dir}.",
            counted(summary.topics, "topic"),
            counted(summary.partitions, "partition"),
            format_size(summary.bytes),
            counted(summary.groups, "group"),
        ))
    }
}

fn copy_all(cluster: &mut Cluster, mut backup: Backup) -> Result<Summary> {
    let mut commits = Commits::new();
    for listed in cluster.groups()? {
        commits.insert(listed.group.clone(), cluster.stored_commits(&listed.group)?);
    }
    commits.retain(|_, commits| !commits.is_empty());
    let mut topics = cluster.topics()?;
    let offsets_topic = topics.iter().find(|topic| topic.name == OFFSETS_TOPIC);
    let offsets_topic = offsets_topic.map(|topic| describe(cluster, topic)).transpose()?;
    topics.retain(|topic| !is_internal(&topic.name));
    let ends = topics.iter().map(|topic| offsets(cluster, topic, topic.indexes(), Landmark::End));
    let ends = ends.collect::<Result<Vec<_>>>()?;

    let (mut described, mut defaults) = (Vec::new(), TopicSettings::new());
    for topic in &topics {
        let (new, inherited) = describe(cluster, topic)?;
        described.push(new);
        defaults.extend(inherited);
    }
    backup.set_defaults(defaults)?;
    let copies = backup.add_topics(described)?;

    let mut summary = Summary { groups: commits.len() as u64, ..Summary::default() };
    for ((mut topic, copy), ends) in topics.into_iter().zip(copies).zip(ends) {
        let starts = offsets(cluster, &topic, topic.indexes(), Landmark::Start)?;
        for ((index, start), end) in topic.indexes().zip(starts).zip(ends) {
            let mut log = backup.start_log(&copy, index as u32, start)?;
            copy_partition(cluster, &mut topic, index, end, &mut log)?;
            summary.aborted_transactions += log.abort_open_transactions()? as u64;
            summary.bytes += log.bytes();
            summary.partitions += 1;
            backup.keep(log)?;
        }
        let is_same = cluster.topic(&topic.name)?.id == topic.id;
        ensure!(is_same, "topic {:?} was replaced while it was copied", topic.name);
        summary.topics += 1;
    }
    match offsets_topic {
        Some((new, _)) => {
            let offsets = backup.add_topics(vec![new])?.remove(0);
            backup.add_commits(&offsets, &commits)?;
        }
        None => ensure!(commits.is_empty(), "this user may not describe {OFFSETS_TOPIC}"),
    }
    backup.finish()?;
    Ok(summary)
}

/// The topic as it would be created, and the defaults that it has from changes at run time.
fn describe(cluster: &mut Cluster, topic: &Topic) -> Result<(NewTopic, TopicSettings)> {
    let (settings, defaults) = cluster.stored_settings(&topic.name)?;
    let (name, partitions) = (topic.name.clone(), topic.partitions.len() as u32);
    Ok((NewTopic { name, partitions, settings }, defaults))
}

fn offsets(
    cluster: &mut Cluster,
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
    landmark: Landmark,
) -> Result<Vec<Offset>> {
    let found = cluster.offsets(&topic.name, &Vec::from_iter(indexes), landmark)?;
    let found: Option<_> = found.into_iter().collect();
    found.with_context(|| format!("the broker left out a partition of {:?}", topic.name))
}

/// Compaction may drop a record for one that lies past `end`, and its key would be in no part of
/// the copy. So after a stretch that has been compacted, the copy goes on to the
/// partition's new end.
fn copy_partition(
    cluster: &mut Cluster,
    topic: &mut Topic,
    index: i32,
    mut end: Offset,
    log: &mut LogCopy,
) -> Result<()> {
    for _ in 0..MAX_ROUNDS {
        if copy_until(cluster, topic, index, end, log)? {
            return Ok(());
        }
        end = offsets(cluster, topic, [index], Landmark::End)?[0];
    }
    bail!("partition {index} of {:?} is compacted faster than it can be copied", topic.name)
}

/// Returns whether every offset that it passed still had its record.
fn copy_until(
    cluster: &mut Cluster,
    topic: &mut Topic,
    index: i32,
    end: Offset,
    log: &mut LogCopy,
) -> Result<bool> {
    let mut is_dense = true;
    while log.next() < end {
        let batches = match cluster.stored_batches(topic, index, log.next()) {
            Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                // Retention has overtaken the copy, and what it holds so far is deleted too.
                let start = offsets(cluster, topic, [index], Landmark::Start)?[0];
                ensure!(start > log.next(), error);
                log.restart_at(start)?;
                continue;
            }
            batches => batches?,
        };
        for batch in batches {
            is_dense &= batch.header.record_count() > batch.header.last_offset_delta();
            log.copy(batch)?;
            if log.next() >= end {
                break;
            }
        }
    }
    Ok(is_dense)
}

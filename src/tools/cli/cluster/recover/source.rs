//! Recovering one partition: finding the divergence, choosing the records, and producing them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::candidates::Candidates;
use super::cluster_log::ClusterLog;
use super::deletions::Deletions;
use super::divergence::{Divergence, Logs};
use super::overwritten::{put_back, resend};
use super::report::{Report, Row};
use super::selection::{Selection, Tally};
use crate::base::record::Record;
use crate::base::types::{TopicId, is_internal};
use crate::tools::cli::connect::Connect;
use crate::tools::cli::output::{counted, shown, word};
use crate::tools::cli::terminal::agrees;
use crate::tools::client::{Cluster, Producer, Topic};
use crate::tools::offline::LocalLog;

// The flags that say what a recovery may change. Clap would show a doc comment as help.
#[derive(clap::Args)]
pub struct Flags {
    /// Show what the cluster lacks, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Produce nothing: delete the records that were set aside, and the copies that are recovered
    #[arg(long)]
    pub discard: bool,

    /// Also produce records that the cluster may have deleted, where it can no longer tell
    #[arg(long, conflicts_with = "discard")]
    pub force: bool,

    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

impl Flags {
    pub fn produces(&self) -> bool {
        !(self.dry_run || self.discard)
    }
}

/// What a node holds of one partition.
pub struct Source<'a> {
    pub path: &'a Path,
    pub topic: &'a str,
    pub index: u32,
    pub id: Option<TopicId>,
    pub log: &'a LocalLog,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The end of a log, which a follower truncated.
    Truncated,
    /// A log whose topic the cluster lacked, without having deleted it.
    Lost,
    /// A log in a copy of a node's files.
    Copied,
}

impl Source<'_> {
    /// Produces what the cluster's `topic` lacks, if the flags allow that, and adds to the report.
    pub fn recover(
        &self,
        topic: Option<Topic>,
        flags: &Flags,
        connect: &Connect,
        cluster: &mut Cluster,
        report: &mut Report,
    ) -> Result<()> {
        let &Source { path, topic: name, index, log, kind, .. } = self;
        if log.spans().is_empty() {
            return Ok(());
        }
        if is_internal(name) {
            report.internal_topics.insert(name.into());
            return Ok(());
        }
        let topic = match topic.filter(|it| it.indexes().contains(&(index as i32))) {
            Some(topic) => topic,
            None if flags.dry_run => return self.count_only(report),
            None => bail!("the cluster lacks this partition; create it, with its settings"),
        };
        let is_same_topic = topic.id == self.id.map(|id| id.0);
        let mut remote = ClusterLog::open(cluster, topic, index as i32)?;
        let mut divergence = match kind {
            Kind::Copied => Divergence::find(log, &mut remote)?,
            Kind::Truncated if is_same_topic => Divergence::of_truncated(log, &mut remote)?,
            Kind::Truncated | Kind::Lost => Divergence::unknown(log),
        };
        if self.id.is_some() && !is_same_topic {
            divergence.diverged = divergence.remote;
        }
        let logs = &mut Logs { local: log, remote, divergence, force: flags.force };
        let candidates = Candidates::scan(logs)?;
        report.damage(&candidates.damage);
        let selection = Selection::make(&candidates, logs)?;
        let deletions = Deletions::find(logs)?;
        let mut tally = selection.tally;
        tally.missing += deletions.keys.len() as u64;
        if deletions.doubtful > 0 {
            let problem = format!(
                "the cluster has {} that this node has probably deleted; add --force to delete \
                 them there too",
                counted(deletions.doubtful, "key")
            );
            report.problem(path, problem);
        }
        if tally.doubtful > 0 {
            let problem = format!(
                "the cluster may have deleted {}, replaced them or not committed them, and its log \
                 does not tell; add --force to recover them all the same",
                counted(tally.doubtful, "record")
            );
            report.problem(path, problem);
        }
        tally.doubtful += deletions.doubtful;
        if is_same_topic && kind == Kind::Copied && log.start > logs.remote.bounds.start {
            let line =
                format!("in the copy, {}-{index} starts at offset {}", word(name), log.start);
            report.differences.push(line);
        }
        if candidates.count == 0 && tally.missing + tally.present + tally.doubtful == 0 {
            return Ok(());
        }
        let row = report.partitions.len();
        report.partitions.push(self.row(divergence, tally));
        if tally.missing == 0 || !flags.produces() {
            return Ok(());
        }
        let is_created = report.topics.iter().any(|it| it.topic == name && it.had == 0);
        if kind == Kind::Copied && !(is_same_topic || divergence.is_certain || is_created) {
            let question = format!(
                "The cluster's topic {} may be a new one by that name. Add {} of the old one to \
                 its partition {index}?",
                word(name),
                counted(tally.missing, "record")
            );
            ensure!(
                agrees(flags.yes, &question),
                "the cluster's topic may be a new one by that name; answer y, or add --yes"
            );
        }
        let mut producer = Producer::new(connect.cluster()?, name, candidates.compression)?;
        let sent = candidates.read(logs, |record| {
            if selection.chosen.contains(record.offset) {
                resend(&mut producer, index as i32, record)?;
            }
            Ok(())
        });
        let sent = sent.and_then(|()| {
            for key in deletions.keys {
                producer.send(Record::default().with_key(key), Some(index as i32), 0)?;
            }
            Ok(producer.flush()?)
        });
        report.partitions[row].recovered = producer.acknowledged();
        sent.context("not all records were produced")?;
        ensure!(producer.acknowledged() == tally.missing, "the cluster's log changed meanwhile");
        if logs.remote.config.compact || logs.remote.config.table {
            put_back(&mut logs.remote, &mut producer, index as i32)
                .context("keys that were written meanwhile may have their older values again")?;
        }
        Ok(())
    }

    /// In a dry run, counts the records of a partition that the cluster does not have yet.
    fn count_only(&self, report: &mut Report) -> Result<()> {
        let candidates = Candidates::of_node(self.log)?;
        let uncommitted = candidates.uncommitted_records;
        let tally =
            Tally { missing: candidates.count - uncommitted, uncommitted, ..Tally::default() };
        report.partitions.push(self.row(Divergence::unknown(self.log), tally));
        report.damage(&candidates.damage);
        Ok(())
    }

    fn row(&self, divergence: Divergence, tally: Tally) -> Row {
        let (source, topic, from) = (shown(self.path), self.topic.into(), divergence.local.0);
        Row { source, topic, partition: self.index, from, recovered: 0, tally }
    }
}

//! `corelog backup`: copies a running broker or cluster into a data directory.
//!
//! The nodes first agree on a snapshot point, and only then are records read. So the backup shows
//! one moment, however long it takes.

mod coordinators;
mod share_groups;
mod snapshot;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use serde::Serialize;

use super::connect::Reporting;
use super::output::{counted, print_json_or, shown};
use crate::base::record::Batch;
use crate::base::types::units::format_size;
use crate::base::types::{
    OFFSETS_TOPIC, Offset, PartitionId, RESTORED_REPLICAS, TRANSACTIONS_TOPIC, TopicId,
    TopicSettings, is_internal,
};
use crate::storage::metadata::NewTopic;
use crate::tools::client::{Cluster, OffsetSpec, Topic};
use crate::tools::offline::{Backup, LogCopy};
use coordinators::Coordinators;
use snapshot::{Leases, Snapshot};

/// Copy a running broker's or cluster's topics, group offsets and users into a new data directory
#[derive(clap::Args)]
#[command(after_help = "\
To restore, give the directory, or a copy of it, to `corelog serve --data-dir`. It shows one moment,
and transactions that were open then are aborted in it. With ACLs, back up as a super user.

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
        Backup::check_empty(&self.dir)?;
        let (snapshot, leases) = Snapshot::take(&mut cluster).context("nothing was backed up")?;
        let (backup, dir) = (Backup::create(&self.dir)?, shown(&self.dir));
        let summary = Source { cluster, leases }
            .copy_all(snapshot, backup)
            .with_context(|| format!("{dir} is incomplete; delete it, and back up again"))?;
        let text = format!(
            "Backed up {} with {} and {}, and {}, to {dir}.",
            counted(summary.topics, "topic"),
            counted(summary.partitions, "partition"),
            format_size(summary.bytes),
            counted(summary.groups, "group"),
        );
        print_json_or(self.reporting.json, &summary, text)
    }
}

struct Source {
    cluster: Cluster,
    leases: Leases,
}

/// A topic to copy, with its end offsets at the snapshot point.
struct SourceTopic {
    id: TopicId,
    topic: Topic,
    ends: Vec<Offset>,
}

impl Source {
    fn copy_all(mut self, snapshot: Snapshot, mut backup: Backup) -> Result<Summary> {
        let (mut coordinators, mut summary) = (Coordinators::default(), Summary::default());
        let mut sources = Vec::new();
        for (id, (name, ends)) in &snapshot.topics {
            sources.push(SourceTopic { id: *id, topic: self.find(*id, name)?, ends: ends.clone() });
        }
        for source in &mut sources {
            let take = match source.topic.name.as_str() {
                OFFSETS_TOPIC => Coordinators::take_offsets,
                TRANSACTIONS_TOPIC => Coordinators::take_transactions,
                _ => continue,
            };
            self.replay(source, |batch| take(&mut coordinators, batch))?;
        }
        sources.retain(|it| it.topic.name != TRANSACTIONS_TOPIC);
        let (mut described, mut defaults) = (Vec::new(), TopicSettings::new());
        for source in &sources {
            let (new, inherited) = self.describe(source)?;
            described.push(new);
            defaults.extend(inherited.into_iter().filter(|_| !is_internal(&source.topic.name)));
        }
        backup.set_defaults(defaults)?;
        backup.set_access(snapshot.access);
        let copies = backup.add_topics(described)?;
        let new_ids = sources.iter().zip(&copies).map(|(old, new)| (old.id, new.id)).collect();

        for (mut source, copy) in sources.into_iter().zip(copies) {
            if source.topic.name == OFFSETS_TOPIC {
                let commits = coordinators.commits(|id| snapshot.topics.contains_key(&id));
                summary.groups = (commits.len() + coordinators.share_groups.count()) as u64;
                backup.add_groups(&copy, &commits, coordinators.share_groups.records(&new_ids))?;
                continue;
            }
            let (starts, mut is_dense) = (self.starts(&source.topic)?, true);
            for ((index, start), end) in (0..).zip(starts).zip(source.ends) {
                let mut log = backup.start_log(&copy, index, start)?;
                is_dense &= self.copy_until(&mut source.topic, index as i32, end, &mut log)?;
                let id = PartitionId { topic: source.id, index };
                let aborted = log.end_open_transactions(|it| coordinators.commit_marker(it, id))?;
                summary.aborted_transactions += aborted as u64;
                summary.bytes += log.bytes();
                summary.partitions += 1;
                backup.keep(log)?;
            }
            if !is_dense {
                self.leases.check_not_compacted(&source.topic)?;
            }
            self.find(source.id, &source.topic.name)?;
            summary.topics += 1;
        }
        backup.finish()?;
        Ok(summary)
    }

    fn find(&mut self, id: TopicId, name: &str) -> Result<Topic> {
        self.leases.renew_if_due();
        let topic = self.cluster.await_topic(name, false)?;
        ensure!(topic.id == Some(id.0), "topic {name:?} was replaced while it was copied");
        Ok(topic)
    }

    /// The topic as it would be created, and the defaults that it has from changes at run time.
    fn describe(&mut self, source: &SourceTopic) -> Result<(NewTopic, TopicSettings)> {
        self.leases.renew_if_due();
        let SourceTopic { topic, ends, .. } = source;
        let (mut settings, defaults) = self.cluster.stored_settings(&topic.name)?;
        // A partition that is being reassigned has its old replicas and its new ones.
        let replicas = topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(1);
        if replicas > 1 && !is_internal(&topic.name) {
            settings.entry(RESTORED_REPLICAS.into()).or_insert(replicas.to_string());
        }
        let partitions = ends.len() as u32;
        Ok((NewTopic { name: topic.name.clone(), partitions, settings }, defaults))
    }

    fn starts(&mut self, topic: &Topic) -> Result<Vec<Offset>> {
        let indexes = Vec::from_iter(topic.indexes());
        let found: Option<_> =
            self.cluster.offsets(&topic.name, &indexes, OffsetSpec::Start)?.into_iter().collect();
        found.with_context(|| format!("the broker left out a partition of {:?}", topic.name))
    }

    fn replay(
        &mut self,
        SourceTopic { topic, ends, .. }: &mut SourceTopic,
        mut take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        for ((index, mut next), end) in (0..).zip(self.starts(topic)?).zip(ends) {
            while next < *end {
                self.leases.renew_if_due();
                let batches = self.cluster.stored_batches(topic, index, next)?;
                for batch in batches.iter().take_while(|it| it.header.base_offset() < *end) {
                    take(batch)?;
                    next = batch.header.next_offset();
                }
            }
        }
        self.leases.check_not_compacted(topic)
    }

    /// Returns whether every offset that it passed still had its record.
    fn copy_until(
        &mut self,
        topic: &mut Topic,
        index: i32,
        end: Offset,
        log: &mut LogCopy,
    ) -> Result<bool> {
        let mut is_dense = true;
        while log.next() < end {
            self.leases.renew_if_due();
            let batches = match self.cluster.stored_batches(topic, index, log.next()) {
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    // Retention has overtaken the copy, and what it holds so far is deleted too.
                    let start = self.starts(topic)?[index as usize];
                    ensure!(start > log.next(), error);
                    log.restart_at(start)?;
                    continue;
                }
                batches => batches?,
            };
            for batch in batches.into_iter().take_while(|it| it.header.base_offset() < end) {
                is_dense &= batch.header.record_count() > batch.header.last_offset_delta();
                log.copy(batch)?;
            }
        }
        Ok(is_dense)
    }
}

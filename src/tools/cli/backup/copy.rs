//! Making a data directory from a snapshot point, whether a cluster has the records or a bucket.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::coordinators::Coordinators;
use super::snapshot::Snapshot;
use crate::base::record::Batch;
use crate::base::types::{
    OFFSETS_TOPIC, Offset, PartitionId, RESTORED_REPLICAS, TRANSACTIONS_TOPIC, TopicId,
    TopicSettings, is_internal,
};
use crate::storage::metadata::NewTopic;
use crate::tools::cli::output::counted;
use crate::tools::offline::{Backup, LogCopy};

#[derive(Default, Serialize)]
pub struct Summary {
    pub topics: u64,
    pub partitions: u64,
    pub bytes: u64,
    pub groups: u64,
    /// Counted once for each partition that they were open in.
    pub aborted_transactions: u64,
}

pub struct Description {
    pub settings: TopicSettings,
    /// Those that it has from the broker, and that the copy is to keep.
    pub defaults: TopicSettings,
    pub replicas: usize,
    /// Whether the source has its records up to the snapshot point.
    pub is_whole: bool,
}

/// Its topics have the ids of the snapshot point.
pub trait Source {
    fn describe(&mut self, topic: TopicId) -> Result<Description>;

    /// Visits the batches of each partition, up to its end.
    fn replay(
        &mut self,
        topic: TopicId,
        ends: &[Offset],
        take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()>;

    /// Fills a log that is empty. A topic's partitions come in their order.
    fn copy(&mut self, id: PartitionId, end: Offset, log: &mut LogCopy) -> Result<()>;

    /// Called once the log's open transactions have been ended.
    fn on_copied(&mut self, id: PartitionId, log: &LogCopy) -> Result<()>;
}

impl Summary {
    /// `size` is that of the records, as a person reads it.
    pub fn describe(&self, size: String) -> String {
        let (topics, partitions) =
            (counted(self.topics, "topic"), counted(self.partitions, "partition"));
        format!("{topics} with {partitions} and {size}, and {}", counted(self.groups, "group"))
    }
}

/// Also returns the new id of each topic.
pub fn copy_all(
    source: &mut impl Source,
    snapshot: Snapshot,
    backup: &mut Backup,
) -> Result<(Summary, BTreeMap<TopicId, TopicId>)> {
    let (mut coordinators, mut summary) = (Coordinators::default(), Summary::default());
    let Snapshot { mut topics, access } = snapshot;
    for (id, (name, ends)) in &topics {
        let take = match name.as_str() {
            OFFSETS_TOPIC => Coordinators::take_offsets,
            TRANSACTIONS_TOPIC => Coordinators::take_transactions,
            _ => continue,
        };
        source.replay(*id, ends, |batch| take(&mut coordinators, batch))?;
    }
    topics.retain(|_, (name, _)| name != TRANSACTIONS_TOPIC);
    let (mut described, mut all_defaults, mut partial) =
        (Vec::new(), TopicSettings::new(), BTreeMap::new());
    for (id, (name, ends)) in &topics {
        let Description { mut settings, defaults, replicas, is_whole } = source.describe(*id)?;
        if !is_internal(name) {
            all_defaults.extend(defaults);
            if replicas > 1 {
                settings.entry(RESTORED_REPLICAS.into()).or_insert(replicas.to_string());
            }
        }
        partial.extend((!is_whole).then_some((name.as_str(), ends)));
        described.push(NewTopic { name: name.clone(), partitions: ends.len() as u32, settings });
    }
    backup.set_defaults(all_defaults)?;
    backup.set_access(access);
    let copies = backup.add_topics(described)?;
    let new_ids = topics.keys().zip(&copies).map(|(old, new)| (*old, new.id)).collect();
    for ((&topic, (name, ends)), copy) in topics.iter().zip(copies) {
        if name == OFFSETS_TOPIC {
            let mut commits = coordinators.commits(|id| topics.contains_key(&id));
            // A group must not skip the new records that get the offsets of missing ones.
            for (at, (offset, _)) in commits.values_mut().flatten() {
                let end = partial.get(&*at.topic).and_then(|ends| ends.get(at.index as usize));
                *offset = end.map_or(*offset, |end| *end.min(offset));
            }
            summary.groups = (commits.len() + coordinators.share_groups.count()) as u64;
            backup.add_groups(&copy, &commits, coordinators.share_groups.records(&new_ids))?;
            continue;
        }
        for (index, end) in (0..).zip(ends) {
            let (id, mut log) = (PartitionId { topic, index }, backup.start_log(&copy, index)?);
            source.copy(id, *end, &mut log)?;
            let aborted = log.end_open_transactions(|it| coordinators.commit_marker(it, id))?;
            source.on_copied(id, &log)?;
            summary.aborted_transactions += aborted as u64;
            summary.bytes += log.bytes();
            summary.partitions += 1;
            backup.keep(log)?;
        }
        summary.topics += 1;
    }
    Ok((summary, new_ids))
}

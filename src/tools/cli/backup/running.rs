//! A running broker or cluster, as the source of a backup.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;

use super::copy::{Description, Source};
use super::snapshot::{Leases, Snapshot};
use crate::base::record::Batch;
use crate::base::types::{Offset, PartitionId, TIERED, TopicId};
use crate::tools::client::{Cluster, OffsetSpec, Topic};
use crate::tools::offline::LogCopy;

pub struct Running {
    cluster: Cluster,
    leases: Leases,
    topics: BTreeMap<TopicId, Topic>,
    /// Of the topic that is being copied: where its partitions start, and whether every offset so
    /// far still had its record.
    starts: Vec<Offset>,
    is_dense: bool,
    /// Each topic's partitions at the snapshot point.
    counts: BTreeMap<TopicId, usize>,
}

fn find(cluster: &mut Cluster, id: TopicId, name: &str) -> Result<Topic> {
    let topic = cluster.await_topic(name, false)?;
    ensure!(topic.id == Some(id.0), "topic {name:?} was replaced while it was copied");
    Ok(topic)
}

fn starts(cluster: &mut Cluster, topic: &Topic) -> Result<Vec<Offset>> {
    let indexes = Vec::from_iter(topic.indexes());
    let found: Option<_> =
        cluster.offsets(&topic.name, &indexes, OffsetSpec::Start)?.into_iter().collect();
    found.with_context(|| format!("the broker left out a partition of {:?}", topic.name))
}

impl Running {
    pub fn new(mut cluster: Cluster, mut leases: Leases, snapshot: &Snapshot) -> Result<Running> {
        let (mut topics, mut counts) = (BTreeMap::new(), BTreeMap::new());
        for (id, (name, ends)) in &snapshot.topics {
            leases.renew_if_due();
            topics.insert(*id, find(&mut cluster, *id, name)?);
            counts.insert(*id, ends.len());
        }
        Ok(Running { cluster, leases, topics, starts: Vec::new(), is_dense: true, counts })
    }
}

impl Source for Running {
    fn describe(&mut self, topic: TopicId) -> Result<Description> {
        self.leases.renew_if_due();
        let topic = &self.topics[&topic];
        let (mut settings, defaults) = self.cluster.stored_settings(&topic.name)?;
        // The copy is whole, and is tiered only if the broker that serves it has a tier.
        settings.retain(|key, value| !(key == TIERED && value.eq_ignore_ascii_case("true")));
        // A partition that is being reassigned has its old replicas and its new ones.
        let replicas = topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(1);
        Ok(Description { settings, defaults, replicas, is_whole: true })
    }

    fn replay(
        &mut self,
        topic: TopicId,
        ends: &[Offset],
        mut take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        let topic = self.topics.get_mut(&topic).expect("it is in the snapshot");
        for ((index, mut next), end) in (0..).zip(starts(&mut self.cluster, topic)?).zip(ends) {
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

    fn copy(&mut self, id: PartitionId, end: Offset, log: &mut LogCopy) -> Result<()> {
        let topic = self.topics.get_mut(&id.topic).expect("it is in the snapshot");
        if id.index == 0 {
            (self.starts, self.is_dense) = (starts(&mut self.cluster, topic)?, true);
        }
        log.restart_at(self.starts[id.index as usize])?;
        while log.next() < end {
            self.leases.renew_if_due();
            let batches = match self.cluster.stored_batches(topic, id.index as i32, log.next()) {
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    // Retention has overtaken the copy, and what it holds so far is deleted too.
                    let start = starts(&mut self.cluster, topic)?[id.index as usize];
                    ensure!(start > log.next(), error);
                    log.restart_at(start)?;
                    continue;
                }
                batches => batches?,
            };
            for batch in batches.into_iter().take_while(|it| it.header.base_offset() < end) {
                self.is_dense &= batch.header.record_count() > batch.header.last_offset_delta();
                log.copy(batch)?;
            }
        }
        Ok(())
    }

    fn on_copied(&mut self, id: PartitionId, _: &LogCopy) -> Result<()> {
        if id.index as usize + 1 < self.counts[&id.topic] {
            return Ok(());
        }
        let topic = &self.topics[&id.topic];
        if !self.is_dense {
            self.leases.check_not_compacted(topic)?;
        }
        self.leases.renew_if_due();
        find(&mut self.cluster, id.topic, &topic.name).map(drop)
    }
}

//! The cluster's log of one partition, as far as it was committed when the comparison began.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result, bail};

use crate::base::record::Batch;
use crate::base::types::{Offset, ProducerId, TopicConfig, TopicSetting};
use crate::tools::client::{Cluster, OffsetSpec, Topic};

pub struct ClusterLog<'a> {
    cluster: &'a mut Cluster,
    pub topic: Topic,
    index: i32,
    pub config: TopicConfig,
    pub bounds: Range<Offset>,
    /// The rest of the last fetch.
    fetched: VecDeque<Batch>,
}

impl<'a> ClusterLog<'a> {
    pub fn open(cluster: &'a mut Cluster, topic: Topic, index: i32) -> Result<ClusterLog<'a>> {
        let (name, partition) = (&topic.name, topic.partition(index)?);
        if partition.leader.is_none() {
            bail!(
                "it has no leader; start the nodes that hold it, this one too, and if it still has \
                 none, run `corelog cluster force-leader {name} {index}`"
            );
        }
        let settings = cluster.effective_settings(name)?;
        let known = settings.iter().filter(|(key, _)| TopicSetting::find(key).is_ok());
        let config = TopicConfig::with(known)?;
        let (bounds, fetched) = (Range::default(), VecDeque::new());
        let mut log = ClusterLog { cluster, topic, index, config, bounds, fetched };
        log.bounds = log.offset(OffsetSpec::Start)?..log.offset(OffsetSpec::End)?;
        Ok(log)
    }

    /// Extends the bounds to what has been committed since, and returns the new offsets.
    pub fn catch_up(&mut self) -> Result<Range<Offset>> {
        let end = self.offset(OffsetSpec::End)?;
        Ok(std::mem::replace(&mut self.bounds.end, end)..end)
    }

    /// The batch that holds `offset`, if the log has that. Reading forwards is cheap.
    pub fn batch_at(&mut self, offset: Offset) -> Result<Option<Batch>> {
        if !self.bounds.contains(&offset) {
            return Ok(None);
        }
        while self.fetched.front().is_some_and(|it| it.header.next_offset() <= offset) {
            self.fetched.pop_front();
        }
        if self.fetched.front().is_none_or(|it| it.header.base_offset() > offset) {
            let batches = self.cluster.stored_batches(&mut self.topic, self.index, offset)?;
            self.fetched =
                batches.into_iter().filter(|it| it.header.next_offset() > offset).collect();
        }
        Ok(self.fetched.front().cloned())
    }

    /// Visits the batches that have any of `offsets`.
    pub fn read(
        &mut self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let mut next = offsets.start.max(self.bounds.start);
        while next < offsets.end
            && let Some(batch) = self.batch_at(next)?
        {
            next = batch.header.next_offset();
            visit(batch)?;
        }
        Ok(())
    }

    /// The transactions that began before `offset` and were aborted, among those near it.
    pub fn aborted_before(&mut self, offset: Offset) -> Result<Vec<(ProducerId, Offset)>> {
        if !self.bounds.contains(&(offset + -1)) {
            return Ok(Vec::new());
        }
        self.cluster.committed_only = true;
        let stable = self.offset(OffsetSpec::End);
        self.cluster.committed_only = false;
        let stable = stable?;
        if stable < offset {
            bail!(
                "the transaction that began at offset {stable} is still open in the cluster, and \
                 its outcome decides what is missing; wait until it has ended or timed out"
            );
        }
        let aborted = self.cluster.aborted_at(&mut self.topic, self.index, offset + -1)?;
        Ok(aborted.into_iter().filter(|(_, first)| *first < offset).collect())
    }

    fn offset(&mut self, spec: OffsetSpec) -> Result<Offset> {
        let offsets = self.cluster.offsets(&self.topic.name, &[self.index], spec)?;
        offsets[0].context("its leader names no offset")
    }
}

//! A restore point in a bucket, as the source of a restore.
//!
//! Only the topics that stay whole on the drive are downloaded. The others become offloaded logs,
//! whose objects the restored cluster's first manifest names again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::copy::{Description, Source};
use super::snapshot::Snapshot;
use crate::base::record::Batch;
use crate::base::types::{Offset, PartitionId, TopicId};
use crate::broker::tier::bucket::{Bucket, Contents, Name, Object, Page, RemoteLog, Topic};
use crate::broker::tier::store::Fault;
use crate::storage::engine::Wait;
use crate::tools::offline::LogCopy;

/// The objects that are downloaded at a time.
const CONCURRENCY: usize = 8;

pub struct Stored<'a> {
    bucket: &'a Bucket,
    contents: &'a Contents,
    /// The topics that are downloaded, besides those that always are.
    pub wanted: BTreeSet<TopicId>,
    /// Whether the contents show one moment.
    pub is_whole: bool,
    /// The offloaded logs, with their open transactions ended.
    offloaded: BTreeMap<PartitionId, Arc<RemoteLog>>,
}

impl<'a> Stored<'a> {
    pub fn new(bucket: &'a Bucket, contents: &'a Contents) -> Stored<'a> {
        Stored {
            bucket,
            contents,
            wanted: BTreeSet::new(),
            is_whole: true,
            offloaded: BTreeMap::new(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let ends = |topic: &Topic| topic.logs.iter().map(|log| log.offsets.end).collect();
        let topics = self.contents.topics.iter().map(|(id, it)| (*id, (it.name.clone(), ends(it))));
        Snapshot { topics: topics.collect(), access: (*self.contents.access).clone() }
    }

    /// Gives a drill its own pages for the manifest `round`, as the original replaces its ones.
    pub fn copy_pages(&mut self, own: &Bucket, round: u64) -> Result<(), Fault> {
        let pages = self.offloaded.values_mut().flat_map(|log| &mut Arc::make_mut(log).pages);
        let copy = async |page: &mut Page| {
            let objects = self.bucket.page(page.name).await?;
            page.name = Name { depth: own.depth(), round, id: fastrand::u64(..) };
            own.put_page(page.name, &objects).await
        };
        stream::iter(pages).map(&copy).buffer_unordered(8 * CONCURRENCY).try_collect().wait()
    }

    /// What the bucket has of the restored cluster. The downloaded topics are uploaded anew.
    pub fn into_contents(self, new_ids: &BTreeMap<TopicId, TopicId>) -> Contents {
        let topics = new_ids.iter().map(|(&topic, new)| {
            let old = &self.contents.topics[&topic];
            let log = |index| {
                self.offloaded.get(&PartitionId { topic, index }).cloned().unwrap_or_default()
            };
            (*new, Topic { logs: (0..old.logs.len() as u32).map(log).collect(), ..old.clone() })
        });
        Contents { topics: topics.collect(), ..self.contents.clone() }
    }

    fn download(&self, log: &RemoteLog, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let pages = stream::iter(&log.pages).then(|it| self.bucket.page(it.name));
        let lists = pages.chain(stream::iter([Ok(log.recent.clone())]));
        let objects = lists.map_ok(|all| stream::iter(all).map(Ok::<_, Fault>)).try_flatten();
        let read = async |object: Object| {
            Ok((self.bucket.blocks(&object, 0..object.blocks.len()).await?, object.offsets))
        };
        let mut read = Box::pin(objects.map_ok(read).try_buffered(CONCURRENCY));
        while let Some((blocks, offsets)) = read.try_next().wait()? {
            for block in blocks {
                let batches =
                    block?.batches().skip_while(|it| it.header.next_offset() <= log.offsets.start);
                for batch in batches.take_while(|it| it.header.base_offset() < offsets.end) {
                    let (first, epoch) = (batch.header.base_offset(), batch.header.leader_epoch());
                    // Only a gap that compaction has left can reach into the next object.
                    match batch.header.next_offset() > offsets.end {
                        true => {
                            Batch::fillers(first..offsets.end, epoch).try_for_each(&mut take)?
                        }
                        false => take(batch)?,
                    }
                }
            }
        }
        Ok(())
    }
}

impl Source for Stored<'_> {
    fn describe(&mut self, topic: TopicId) -> Result<Description> {
        let Topic { settings, replicas, is_copied, .. } = &self.contents.topics[&topic];
        let (settings, defaults) = (settings.clone(), self.contents.defaults.clone());
        Ok(Description {
            settings,
            defaults,
            replicas: (*replicas).into(),
            is_whole: *is_copied && self.is_whole,
        })
    }

    fn replay(
        &mut self,
        topic: TopicId,
        _: &[Offset],
        mut take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        self.contents.topics[&topic]
            .logs
            .iter()
            .try_for_each(|log| self.download(log, |batch| take(&batch)))
    }

    fn copy(&mut self, id: PartitionId, _: Offset, copy: &mut LogCopy) -> Result<()> {
        let topic = &self.contents.topics[&id.topic];
        let log = &topic.logs[id.index as usize];
        if !(topic.stays_local || self.wanted.contains(&id.topic)) {
            copy.offload(log.offsets.clone(), &log.open);
            return Ok(());
        }
        copy.restart_at(log.offsets.start)?;
        self.download(log, |batch| Ok(copy.copy(batch)?))
    }

    fn on_copied(&mut self, id: PartitionId, copy: &LogCopy) -> Result<()> {
        let topic = &self.contents.topics[&id.topic];
        if !(topic.stays_local || self.wanted.contains(&id.topic)) {
            let mut log = RemoteLog {
                open: Vec::new(),
                compaction: Default::default(),
                ..RemoteLog::clone(&topic.logs[id.index as usize])
            };
            log.abort(&copy.aborted());
            self.offloaded.insert(id, log.into());
        }
        Ok(())
    }
}

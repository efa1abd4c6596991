//! Changing the metadata from any thread, and bringing the shards in line with it.
//!
//! A deletion is a durable record first. Files are removed only for such a record, and its topic's
//! name is free only once they are gone. Start-up finishes a deletion that was interrupted.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::metadata_store::{FIRST_SHARD, all_routes};
use super::{Node, Shard};
use crate::base::types::{PartitionId, Result};
use crate::runtime::io::file;
use crate::storage::log;
use crate::storage::metadata::{Change, Metadata, Topic};
use crate::storage::volume::Volume;

/// The directories removed at a time.
const CONCURRENCY: usize = 8;

impl Node {
    /// Durably changes the metadata, and routes new topics. `change` also gets the drives that have
    /// failed or are cordoned. `on_durable` is called before any new route can be seen.
    pub async fn record<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Metadata, &[usize]) -> Result<T> + Send + 'static,
        on_durable: impl FnOnce() + Send + 'static,
    ) -> Result<T> {
        let failed = self.unavailable_drives();
        let record = async move |shard: Rc<Shard>| {
            shard.metadata().change(|metadata| change(metadata, &failed), on_durable).await
        };
        self.mailbox(FIRST_SHARD).call(record).await
    }

    /// The drives that take no new partitions.
    pub fn unavailable_drives(&self) -> Vec<usize> {
        let routes = self.routes.load();
        let is_out = |it: &Volume| it.check_healthy().is_err() || routes.is_cordoned(&it.path);
        (0..self.volumes().len()).filter(|drive| is_out(&self.volumes()[*drive])).collect()
    }

    /// Records a change to existing topics, and has every shard follow it. That goes on if the
    /// caller gives up.
    pub async fn update(
        &self,
        change: impl FnOnce(&mut Metadata, &[usize]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let update =
            async |shard: Rc<Shard>| reroute_after(&shard, shard.node.record(change, || ())).await;
        self.mailbox(FIRST_SHARD).call(update).await
    }

    #[cfg(feature = "broker")]
    pub async fn metadata(&self) -> Result<Metadata> {
        self.mailbox(FIRST_SHARD).call(async |shard| Ok(shard.metadata().get().clone())).await
    }
}

/// On the first shard: runs `record`, which may change or delete existing topics, and then brings
/// the routes and every shard in line with the metadata. No partition is moved meanwhile.
pub async fn reroute_after<T>(shard: &Shard, record: impl Future<Output = Result<T>>) -> Result<T> {
    let (node, store) = (&shard.node, shard.metadata());
    let _rerouting = store.lock_rerouting().await?;
    let outcome = record.await?;
    store.publish(all_routes(&store.get(), &node.options)?);
    let deleted = store.get().deleting().to_vec();
    if !deleted.is_empty() {
        store.old_routes_dropped().await;
    }
    let follow = async |shard: Rc<Shard>| shard.partitions.follow_routes().await;
    try_join_all(node.shards().map(|id| node.mailbox(id).call(follow))).await?;
    let purged = purge(&deleted, node.volumes()).await;
    let forget = |metadata: &mut Metadata| {
        metadata.extend(purged);
        Ok(outcome)
    };
    store.change(forget, || ()).await
}

/// Durably removes the files of deleted topics, and returns the records that say so. A topic with
/// files that cannot be removed keeps its name taken, and is tried again with the next change.
pub async fn purge(topics: &[Arc<Topic>], volumes: &[Arc<Volume>]) -> Vec<Change> {
    let mut purged: Vec<_> = topics.iter().collect();
    for (drive, volume) in volumes.iter().enumerate() {
        let directories = |topic: &'_ Arc<Topic>| {
            let here = topic.directories().filter(|(_, place)| *place == drive);
            Vec::from_iter(here.map(|(index, _)| log::directory(&volume.path, &topic.name, index)))
        };
        if let Err(error) = remove_all(volume, topics.iter().flat_map(directories).collect()).await
        {
            tracing::warn!("files of a deleted topic stay for now: {error}");
            purged.retain(|topic| topic.directories().all(|(_, place)| place != drive));
        }
    }
    purged.into_iter().map(|topic| Change::Deleted(topic.id)).collect()
}

/// Removes the copies that moves between drives have left, and notes that in `metadata`. Returns
/// whether it has changed.
pub async fn purge_strays(metadata: &mut Metadata, volumes: &[Arc<Volume>]) -> Result<bool> {
    let mut is_changed = false;
    for topic in Vec::from_iter(metadata.topics().filter(|it| !it.strays.is_empty()).cloned()) {
        for (&index, &drive) in &topic.strays {
            let directory = log::directory(&volumes[drive].path, &topic.name, index);
            match remove_all(&volumes[drive], vec![directory]).await {
                Ok(()) => {
                    let id = PartitionId { topic: topic.id, index };
                    metadata.set_drives(id, topic.drives[index as usize], None)?;
                    is_changed = true;
                }
                Err(error) => {
                    tracing::warn!("an unused copy of a partition stays for now: {error}")
                }
            }
        }
    }
    Ok(is_changed)
}

pub(super) async fn remove_all(volume: &Arc<Volume>, directories: Vec<PathBuf>) -> Result<()> {
    if directories.is_empty() {
        return Ok(());
    }
    volume.check_online()?;
    let remove = async |directory: PathBuf| -> Result<()> {
        let Some(names) = file::list(&directory).await? else { return Ok(()) };
        for name in names {
            volume.remove(&directory.join(name)).await?;
        }
        Ok(file::remove_directory(&directory).await?)
    };
    stream::iter(directories)
        .map(&remove)
        .buffer_unordered(CONCURRENCY)
        .try_collect::<()>()
        .await?;
    Ok(file::sync_directory(&volume.path).await?)
}

//! Changing and deleting topics that exist, while clients use them.
//!
//! A deletion is a durable record first. Files are removed only for such a record, and its topic's
//! name is free only once they are gone. Start-up finishes a deletion that was cut short.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::control::{CONTROLLER, all_routes};
use super::{Node, Shard};
use crate::base::types::{Error, Result, Scope, TopicConfig, TopicId, TopicSettings};
use crate::runtime::io::file;
use crate::storage::log;
use crate::storage::metadata::{Change, Metadata, Mirror, Topic};
use crate::storage::volume::Volume;

/// The directories removed at a time.
const CONCURRENCY: usize = 8;

impl Node {
    /// Deletes topics and frees their space. One that is gone already is passed over.
    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Result<()> {
        let delete = move |metadata: &Metadata| {
            let doomed = metadata.topics().filter(|topic| ids.contains(&topic.id));
            Ok(doomed.cloned().map(Change::Deleting).collect())
        };
        self.reshape(delete, false).await
    }

    /// Adds and changes topics as a cluster has them.
    pub async fn mirror(&self, mirror: Mirror) -> Result<()> {
        let failed = self.failed_drives();
        self.reshape(move |metadata| Ok(metadata.plan_mirror(mirror, &failed)), false).await
    }

    pub async fn add_partitions(&self, id: TopicId, total: u32, dry_run: bool) -> Result<()> {
        let failed = self.failed_drives();
        self.reshape(move |metadata| Ok(vec![metadata.plan_growth(id, total, &failed)?]), dry_run)
            .await
    }

    /// Changes a topic's own settings, which take effect before this returns.
    pub async fn configure_topic(
        &self,
        id: TopicId,
        change: impl FnOnce(&mut TopicSettings) -> Result<()> + Send + 'static,
        dry_run: bool,
    ) -> Result<()> {
        let configure = move |metadata: &Metadata| {
            let mut topic = metadata.topic(id)?.clone();
            change(&mut topic.settings)?;
            TopicConfig::check(&topic.settings)?;
            Ok(vec![Change::Topic(topic.into())])
        };
        self.reshape(configure, dry_run).await
    }

    /// Changes the defaults of every topic, which are stronger than those given at start-up.
    pub async fn configure_defaults(
        &self,
        scope: Scope,
        change: impl FnOnce(&mut TopicSettings) -> Result<()> + Send + 'static,
        dry_run: bool,
    ) -> Result<()> {
        let configure = move |metadata: &Metadata| {
            let mut settings = metadata.defaults(scope).clone();
            change(&mut settings)?;
            TopicConfig::check_defaults(&settings)?;
            Ok(vec![Change::Defaults(scope, settings)])
        };
        self.reshape(configure, dry_run).await
    }

    /// Records what `plan` asks for, and brings the routes and every shard in line with it.
    async fn reshape(
        &self,
        plan: impl FnOnce(&Metadata) -> Result<Vec<Change>> + Send + 'static,
        dry_run: bool,
    ) -> Result<()> {
        let reshape = async move |shard: Rc<Shard>| {
            let (node, control) = (&shard.node, shard.control());
            let _moving = control.moving.acquire().await.map_err(|_| Error::Closed)?;
            let record = node.change(move |metadata| {
                let changes = plan(metadata)?.into_iter().filter(|_| !dry_run);
                changes.for_each(|change| metadata.apply(change));
                Ok::<_, Error>(())
            });
            record.await??;
            if dry_run {
                return Ok(());
            }
            let routes = all_routes(&control.metadata.borrow(), &node.options)?;
            control.publish(node, routes);
            let deleted = control.metadata.borrow().deleting().to_vec();
            if !deleted.is_empty() {
                control.old_routes_dropped().await;
            }
            try_join_all(node.shards().map(|id| node.mailbox(id).call(Shard::follow_routes)))
                .await?;
            let purged = purge(&deleted, node.volumes()).await;
            node.change(|metadata| purged.into_iter().for_each(|change| metadata.apply(change)))
                .await
        };
        self.mailbox(CONTROLLER).call(reshape).await
    }
}

impl Shard {
    /// Gives each partition its topic's settings, or discards it if the topic is gone.
    async fn follow_routes(self: Rc<Self>) -> Result<()> {
        let (routes, mut gone) = (self.node.routes.load_full(), Vec::new());
        self.partitions.borrow_mut().retain(|id, partition| {
            let route = routes.by_id(id.topic);
            match route {
                Some(route) => partition.configure(route.config.clone()),
                None => gone.push(partition.clone()),
            }
            route.is_some()
        });
        drop(routes);
        join_all(gone.iter().map(log::Partition::discard)).await.into_iter().collect()
    }
}

/// Durably removes the files of deleted topics, and returns the records that say so. A topic with
/// files that cannot be removed keeps its name taken, and is tried again with the next change.
pub async fn purge(topics: &[Arc<Topic>], volumes: &[Arc<Volume>]) -> Vec<Change> {
    let mut purged: Vec<_> = topics.iter().collect();
    for (drive, volume) in volumes.iter().enumerate() {
        let directories = |topic: &'_ Arc<Topic>| {
            let here = (0..).zip(&topic.drives).filter(|(_, place)| **place == drive);
            Vec::from_iter(here.map(|(index, _)| log::directory(&volume.path, &topic.name, index)))
        };
        if let Err(error) = remove_all(volume, topics.iter().flat_map(directories).collect()).await
        {
            tracing::warn!("files of a deleted topic stay for now: {error}");
            purged.retain(|topic| !topic.drives.contains(&drive));
        }
    }
    purged.into_iter().map(|topic| Change::Deleted(topic.id)).collect()
}

async fn remove_all(volume: &Volume, directories: Vec<PathBuf>) -> Result<()> {
    if directories.is_empty() {
        return Ok(());
    }
    volume.check_online()?;
    let remove = async |directory: PathBuf| -> Result<()> {
        let Some(names) = file::list(&directory).await? else { return Ok(()) };
        for name in names {
            file::remove(&directory.join(name)).await?;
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

//! The engine's metadata: changed one step at a time, and durable before it is routed.

use std::cell::{Cell, Ref, RefCell};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};
use uuid::Uuid;

use super::Options;
use super::metadata_file::MetadataFile;
use crate::base::types::{Error, Result, Scope, ShardId, TopicConfig, TopicSettings};
use crate::runtime::io;
use crate::runtime::shard::{Placement, Route, Routes, RoutingTable};
use crate::storage::metadata::{Change, Metadata, Topic};
use crate::storage::volume::Volume;

/// The shard that has the [`MetadataStore`].
pub const FIRST_SHARD: ShardId = ShardId(0);

pub struct MetadataStore {
    home: Arc<Volume>,
    metadata: RefCell<Metadata>,
    file: Cell<MetadataFile>,
    topic_defaults: TopicSettings,
    routes: Arc<RoutingTable>,
    routed: watch::Sender<()>,
    /// Held for a change of the metadata.
    changing: Semaphore,
    /// Held while the routes of existing partitions change, and the shards follow them.
    rerouting: Semaphore,
    /// The replaced routing tables that someone may still hold.
    retired: RefCell<Vec<Weak<Routes>>>,
}

impl MetadataStore {
    pub fn new(
        home: Arc<Volume>,
        metadata: Metadata,
        options: &Options,
        (routes, routed): (Arc<RoutingTable>, watch::Sender<()>),
    ) -> MetadataStore {
        let (metadata, topic_defaults) = (metadata.into(), options.topic_defaults.clone());
        let (changing, rerouting, retired) =
            (Semaphore::new(1), Semaphore::new(1), RefCell::default());
        MetadataStore {
            home,
            metadata,
            file: Cell::default(),
            topic_defaults,
            routes,
            routed,
            changing,
            rerouting,
            retired,
        }
    }

    pub fn get(&self) -> Ref<'_, Metadata> {
        self.metadata.borrow()
    }

    /// Lets `propose` change a copy of the metadata, which takes its place once it is durable.
    /// `on_durable` is called next, and then new topics are routed. Whoever changes an existing
    /// topic routes it.
    pub async fn change<T>(
        &self,
        propose: impl FnOnce(&mut Metadata) -> Result<T>,
        on_durable: impl FnOnce(),
    ) -> Result<T> {
        let _turn = self.lock_changes().await?;
        let mut metadata = self.get().clone();
        let (outcome, changes) = metadata.track(propose);
        let outcome = outcome?;
        if changes.is_empty() {
            on_durable();
            return Ok(outcome);
        }
        let mut file = self.file.take();
        let mut save = async || file.save(&self.home.path, &metadata, &changes).await;
        self.home.with_reserve(&mut save).await?;
        self.file.set(file);
        let mut routes = Routes::clone(&self.routes.load());
        routes.access = metadata.access().clone();
        for change in &changes {
            if let Change::Topic(topic) = change
                && routes.by_id(topic.id).is_none()
                && let Ok(topic) = metadata.topic(topic.id)
            {
                routes.insert(route(topic, &routes, &self.topic_defaults)?.into());
            }
        }
        on_durable();
        self.publish(routes);
        self.metadata.replace(metadata);
        Ok(outcome)
    }

    pub async fn lock_changes(&self) -> Result<SemaphorePermit<'_>> {
        self.changing.acquire().await.or(Err(Error::Closed))
    }

    pub async fn lock_rerouting(&self) -> Result<SemaphorePermit<'_>> {
        self.rerouting.acquire().await.or(Err(Error::Closed))
    }

    /// Waits for the rerouting under way, and refuses any more.
    pub async fn end_rerouting(&self) {
        let _last = self.lock_rerouting().await;
        self.rerouting.close();
    }

    /// Refuses any more changes.
    pub fn close(&self) {
        self.changing.close();
    }

    pub fn publish(&self, mut routes: Routes) {
        routes.version = self.routes.load().version + 1;
        let mut retired = self.retired.borrow_mut();
        retired.retain(|routes| routes.strong_count() > 0);
        retired.push(Arc::downgrade(&self.routes.swap(Arc::new(routes))));
        self.routed.send_replace(());
    }

    /// Waits until nobody uses a table from before the latest one.
    pub async fn old_routes_dropped(&self) {
        let retired = self.retired.borrow().clone();
        while retired.iter().any(|routes| routes.upgrade().is_some()) {
            io::sleep(Duration::from_micros(200)).await;
        }
    }
}

pub fn random_uuid() -> Uuid {
    let bytes = (u128::from(io::random()) << 64 | u128::from(io::random())).to_be_bytes();
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

pub fn all_routes(metadata: &Metadata, options: &Options) -> Result<Routes> {
    let defaults = [Scope::Cluster, Scope::Broker].map(|scope| metadata.defaults(scope).clone());
    let mut routes = Routes::with_defaults(defaults);
    routes.access = metadata.access().clone();
    for topic in metadata.topics() {
        routes.insert(route(topic, &routes, &options.topic_defaults)?.into());
    }
    Ok(routes)
}

pub fn route(topic: &Topic, routes: &Routes, defaults: &TopicSettings) -> Result<Route> {
    let (cluster, broker) = (routes.defaults(Scope::Cluster), routes.defaults(Scope::Broker));
    let layers = [defaults, cluster, broker, &topic.settings];
    let config = TopicConfig::with(layers.into_iter().flatten())?;
    let place = |(index, (&drive, &shard))| Placement {
        shard,
        drive,
        pinned: topic.pinned.contains(&index),
        placed: !topic.unplaced.contains(&index),
    };
    let partitions = (0..).zip(topic.drives.iter().zip(&topic.shards)).map(place).collect();
    Ok(Route {
        id: topic.id,
        name: topic.name.as_str().into(),
        #[cfg(feature = "broker")]
        settings: topic.settings.clone(),
        config: config.into(),
        partitions,
    })
}

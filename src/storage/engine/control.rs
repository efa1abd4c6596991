//! Changing the metadata: one change at a time, on the first shard, durable before it is routed.
//!
//! The home drive's `metadata` file holds the records and is replaced whole. A file that does not
//! match its checksum is therefore always damage, and never an unfinished write.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use uuid::Uuid;

use super::files::{METADATA, metadata_bytes, parse_metadata};
use super::{Node, Options, Shard};
use crate::base::access::Edit;
use crate::base::types::{Error, Result, Scope, ShardId, TopicConfig, TopicId};
use crate::runtime::io::{self, file};
use crate::runtime::shard::{Placement, Route, Routes};
use crate::storage::metadata::{Change, Metadata, NewTopic, PRODUCER_IDS, Topic};
use crate::storage::volume::Volume;

pub const CONTROLLER: ShardId = ShardId(0);

pub struct Control {
    pub home: Arc<Volume>,
    pub metadata: RefCell<Metadata>,
    /// Held for a change of the metadata.
    pub turn: Semaphore,
    /// Held for the whole of a move, and of any other change to a topic that exists.
    pub moving: Semaphore,
    /// The replaced routing tables that someone may still hold.
    retired: RefCell<Vec<Weak<Routes>>>,
}

impl Control {
    pub fn new(home: Arc<Volume>, metadata: Metadata) -> Control {
        let (turn, moving) = (Semaphore::new(1), Semaphore::new(1));
        Control { home, metadata: metadata.into(), turn, moving, retired: RefCell::default() }
    }

    pub fn publish(&self, node: &Node, mut routes: Routes) {
        routes.version = node.routes.load().version + 1;
        let mut retired = self.retired.borrow_mut();
        retired.retain(|routes| routes.strong_count() > 0);
        retired.push(Arc::downgrade(&node.routes.swap(Arc::new(routes))));
        node.routed.send_replace(());
    }

    /// Waits until nobody uses a table from before the latest one.
    pub async fn old_routes_dropped(&self) {
        let retired = self.retired.borrow().clone();
        while retired.iter().any(|routes| routes.upgrade().is_some()) {
            io::sleep(Duration::from_micros(200)).await;
        }
    }
}

impl Shard {
    /// Only the first shard has it.
    pub(super) fn control(&self) -> &Control {
        self.control.get().expect("the controller has started")
    }
}

pub async fn load_metadata(home: &Path) -> Result<Metadata> {
    let path = home.join(METADATA);
    let contents = file::read_all(&path).await?;
    let contents = contents.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
    parse_metadata(&path, &contents)
}

pub async fn save_metadata(home: &Path, metadata: &Metadata) -> Result<()> {
    Ok(file::replace(&home.join(METADATA), &metadata_bytes(metadata)).await?)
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
        routes.insert(route(topic, &routes, options)?.into());
    }
    Ok(routes)
}

pub fn route(topic: &Topic, routes: &Routes, options: &Options) -> Result<Route> {
    let (cluster, broker) = (routes.defaults(Scope::Cluster), routes.defaults(Scope::Broker));
    let layers = [&options.topic_defaults, cluster, broker, &topic.settings];
    let (config, settings) =
        (TopicConfig::with(layers.into_iter().flatten())?, topic.settings.clone());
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
        settings,
        config: config.into(),
        partitions,
    })
}

impl Node {
    /// Creates the topics that can be, in one durable step. With `dry_run`, only checks them.
    pub async fn create_topics(
        &self,
        requests: Vec<NewTopic>,
        dry_run: bool,
    ) -> Result<Vec<Result<Arc<Topic>>>> {
        let failed = self.failed_drives();
        self.change(move |metadata| {
            let mut draft = dry_run.then(|| metadata.clone());
            let metadata = draft.as_mut().unwrap_or(metadata);
            metadata.create_topics(
                requests.into_iter().map(|request| (request, TopicId(random_uuid()))),
                &failed,
            )
        })
        .await
    }

    pub async fn metadata(&self) -> Result<Metadata> {
        self.change(|metadata| metadata.clone()).await
    }

    /// Producer ids that have never been issued, and never will be again.
    pub async fn reserve_producer_ids(&self) -> Result<std::ops::Range<i64>> {
        self.change(|metadata| {
            let ids = metadata.next_producer_id()..metadata.next_producer_id() + PRODUCER_IDS;
            metadata.apply(Change::ProducerIds(ids.end));
            ids
        })
        .await
    }

    pub async fn edit_access(&self, edits: Vec<Edit>) -> Result<()> {
        self.change(move |metadata| {
            let after = metadata.access().edited(&edits)?;
            metadata.apply(Change::Access(after.into()));
            Ok(())
        })
        .await?
    }

    /// Lets `propose` apply records to a copy of the metadata, which then takes its place. New
    /// topics are routed; whoever changes an existing one routes it.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        propose: impl FnOnce(&mut Metadata) -> T + Send + 'static,
    ) -> Result<T> {
        let change = async |shard: Rc<Shard>| {
            let control = shard.control();
            let _turn = control.turn.acquire().await.map_err(|_| Error::Closed)?;
            let mut metadata = control.metadata.borrow().clone();
            let outcome = propose(&mut metadata);
            if metadata != *control.metadata.borrow() {
                let mut save = async || save_metadata(&control.home.path, &metadata).await;
                control.home.with_reserve(&mut save).await?;
                let mut routes = Routes::clone(&shard.node.routes.load());
                routes.access = metadata.access().clone();
                for topic in metadata.topics() {
                    if routes.by_id(topic.id).is_none() {
                        routes.insert(route(topic, &routes, &shard.node.options)?.into());
                    }
                }
                control.publish(&shard.node, routes);
                control.metadata.replace(metadata);
            }
            Ok(outcome)
        };
        self.mailbox(CONTROLLER).call(change).await
    }
}

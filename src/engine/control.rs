//! Changing the metadata: one change at a time, on the first shard, durable before it is routed.
//!
//! The home drive's `metadata` file holds the records and is replaced whole. A file that does not
//! match its checksum is therefore always damage, and never an unfinished write.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Semaphore;
use uuid::Uuid;

use super::{Node, Options, Shard};
use crate::io::{self, file};
use crate::metadata::{Change, Metadata, NewTopic, Topic};
use crate::shard::Routes;
use crate::types::{Document, Error, Result, ShardId, TopicConfig, TopicId};

const NAME: &str = "metadata";
const FORMAT: Document = Document { kind: "metadata", version: 1 };

pub const CONTROLLER: ShardId = ShardId(0);

pub struct Control {
    pub home: PathBuf,
    pub drives: Vec<PathBuf>,
    pub metadata: RefCell<Metadata>,
    pub turn: Semaphore,
}

pub async fn load_metadata(home: &Path) -> Result<Metadata> {
    let path = home.join(NAME);
    let contents = file::read_all(&path).await?;
    let contents = contents.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
    Ok(Metadata::replay(FORMAT.open_json::<Vec<Change>>(&path, &contents)?))
}

pub async fn save_metadata(home: &Path, metadata: &Metadata) -> Result<()> {
    Ok(file::replace(&home.join(NAME), &FORMAT.seal_json(&metadata.snapshot())).await?)
}

pub fn random_uuid() -> Uuid {
    let bytes = (u128::from(io::random()) << 64 | u128::from(io::random())).to_be_bytes();
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

pub fn add_route(routes: &mut Routes, topic: &Topic, options: &Options) -> Result<()> {
    let config = TopicConfig::with(options.topic_defaults.iter().chain(&topic.settings))?;
    routes.add(topic.id, &topic.name, config, &topic.drives);
    Ok(())
}

impl Node {
    /// Creates the topics that can be, in one durable step. With `dry_run`, only checks them.
    pub async fn create_topics(
        &self,
        requests: Vec<NewTopic>,
        dry_run: bool,
    ) -> Result<Vec<Result<Arc<Topic>>>> {
        self.change(move |metadata| {
            let mut draft = dry_run.then(|| metadata.clone());
            let metadata = draft.as_mut().unwrap_or(metadata);
            let create = |request| {
                let topic = metadata.plan_topic(request, TopicId(random_uuid()))?;
                metadata.apply(Change::Topic(topic.clone()));
                Ok(topic)
            };
            requests.into_iter().map(create).collect()
        })
        .await
    }

    /// Producer ids that have never been issued, and never will be again.
    pub async fn reserve_producer_ids(&self) -> Result<std::ops::Range<i64>> {
        self.change(|metadata| {
            let ids = metadata.next_producer_id()..metadata.next_producer_id() + 1000;
            metadata.apply(Change::ProducerIds(ids.end));
            ids
        })
        .await
    }

    /// Lets `propose` apply records to a copy of the metadata, which then takes its place.
    async fn change<T: Send + 'static>(
        &self,
        propose: impl FnOnce(&mut Metadata) -> T + Send + 'static,
    ) -> Result<T> {
        let change = async |shard: Rc<Shard>| {
            let control = shard.control.get().expect("the controller has started");
            let _turn = control.turn.acquire().await.map_err(|_| Error::Closed)?;
            let mut metadata = control.metadata.borrow().clone();
            let outcome = propose(&mut metadata);
            if metadata != *control.metadata.borrow() {
                save_metadata(&control.home, &metadata).await?;
                let mut routes = Routes::clone(&shard.node.routes.load());
                for topic in metadata.topics() {
                    if routes.by_id(topic.id).is_none() {
                        add_route(&mut routes, topic, &shard.node.options)?;
                    }
                }
                shard.node.routes.store(Arc::new(routes));
                control.metadata.replace(metadata);
            }
            Ok(outcome)
        };
        self.mailbox(CONTROLLER).call(change).await
    }
}

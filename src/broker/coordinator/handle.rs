//! The handle through which any shard calls a topic's state machines.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use tokio::sync::{OnceCell, oneshot};

use super::task::{Factory, Queue, Step, Task};
use super::{Context, Reply, StateMachine};
use crate::base::types::{Error, PartitionId, TopicId};
use crate::cluster::node::{Catalog, Replicas};
use crate::storage::metadata::NewTopic;

/// Why a request got no answer from its machine. It may or may not have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the coordinator's topic cannot be created: {0}")]
    NoTopic(Error),
    #[error("the coordinator has moved or is loading again; try again")]
    Unloaded,
    #[error("the coordinator's partition is damaged; see the broker's log")]
    Damaged,
}

impl Unavailable {
    /// Clients report damage, and answer the others by finding the coordinator and trying again.
    pub fn code(&self) -> ResponseError {
        match self {
            Unavailable::NoTopic(_) => ResponseError::CoordinatorNotAvailable,
            Unavailable::Unloaded => ResponseError::NotCoordinator,
            Unavailable::Damaged => ResponseError::CorruptMessage,
        }
    }
}

pub struct Coordinator<M: StateMachine> {
    catalog: Catalog,
    /// The topic, as it is created on first use.
    topic: NewTopic,
    factory: Factory<M>,
    /// One for each partition.
    queues: OnceCell<Vec<Queue<M>>>,
}

impl<M: StateMachine> Coordinator<M> {
    /// `factory` makes the machine of an empty log.
    pub fn new(
        catalog: Catalog,
        topic: NewTopic,
        factory: impl Fn() -> M + Send + Sync + 'static,
    ) -> Coordinator<M> {
        Coordinator { catalog, topic, factory: Arc::new(factory), queues: OnceCell::new() }
    }

    /// Starts the machines if their topic exists.
    async fn resume(&self) -> Result<(), Unavailable> {
        if self.find_topic().is_some() { self.open().await } else { Ok(()) }
    }

    /// Starts the machines as soon as their topic exists, as any node may come to lead them.
    pub async fn start_when_topic_exists(&self) {
        let mut routed = self.catalog.node.routed.subscribe();
        while self.find_topic().is_none() && routed.changed().await.is_ok() {}
        // After a failure, the first request starts them.
        let _ = self.resume().await;
    }

    /// Creates the topic and starts the machines, unless that has been done.
    pub async fn open(&self) -> Result<(), Unavailable> {
        self.queues().await.map(drop)
    }

    /// Runs `step` on the machine that has `key`, and returns its value once that is durable. It
    /// waits while the machine loads.
    pub async fn call<T: Send + 'static>(
        &self,
        key: &str,
        step: impl FnOnce(&mut M, &mut Context<M::Record>) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.ask(key, replying(step)).await
    }

    /// As [`Coordinator::call`], for a step that may leave the reply to a later one.
    pub async fn ask<T: Send + 'static>(
        &self,
        key: &str,
        step: impl FnOnce(&mut M, Reply<T>, &mut Context<M::Record>) + Send + 'static,
    ) -> Result<T, Unavailable> {
        let queues = self.queues().await?;
        ask(&queues[partition_of(key, queues.len())], step).await
    }

    /// As [`Coordinator::call`], for the machine of one partition.
    pub async fn call_at<T: Send + 'static>(
        &self,
        index: u32,
        step: impl FnOnce(&mut M, &mut Context<M::Record>) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        ask(self.queues().await?.get(index as usize).ok_or(Unavailable::Unloaded)?, replying(step))
            .await
    }

    /// The partition that has `key`, once the topic exists.
    pub fn partition_for(&self, key: &str) -> Option<PartitionId> {
        let (topic, partitions) = self.find_topic()?;
        Some(PartitionId { topic, index: partition_of(key, partitions as usize) as u32 })
    }

    /// Runs `step` on every machine of this node. There are none before the topic's first use.
    pub async fn call_all<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut M, &mut Context<M::Record>) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, Unavailable> {
        self.resume().await?;
        let queues = self.queues.get().into_iter().flatten();
        let call = async |queue: &Queue<M>| match ask(queue, replying(step.clone())).await {
            Err(Unavailable::Unloaded) if queue.elsewhere.load(Relaxed) => Ok(None),
            answer => answer.map(Some),
        };
        Ok(try_join_all(queues.map(call)).await?.into_iter().flatten().collect())
    }

    async fn queues(&self) -> Result<&[Queue<M>], Unavailable> {
        let start = async || {
            let (topic, partitions) = self.create_topic().await.map_err(Unavailable::NoTopic)?;
            let mut queues = Vec::new();
            for index in 0..partitions {
                let (name, id) = (self.topic.name.clone(), PartitionId { topic, index });
                let (task, queue) = Task::new(name, id, self.factory.clone());
                task.start(&self.catalog.node).await;
                queues.push(queue);
            }
            Ok(queues)
        };
        self.queues.get_or_try_init(start).await.map(Vec::as_slice)
    }

    async fn create_topic(&self) -> Result<(TopicId, u32), Error> {
        if let Some(found) = self.find_topic() {
            return Ok(found);
        }
        // Another node may be creating it too, and wins.
        let topics = vec![(self.topic.clone(), Replicas::default())];
        let created = self.catalog.create_topics(topics, false).await?.remove(0);
        let unknown = Error::UnknownTopic { topic: self.topic.name.clone() };
        self.find_topic().ok_or(created.err().unwrap_or(unknown))
    }

    fn find_topic(&self) -> Option<(TopicId, u32)> {
        let routes = self.catalog.node.routes.load();
        routes.by_name(&self.topic.name).map(|route| (route.id, route.partitions.len() as u32))
    }
}

fn replying<M: StateMachine, T: 'static>(
    step: impl FnOnce(&mut M, &mut Context<M::Record>) -> T + Send + 'static,
) -> impl FnOnce(&mut M, Reply<T>, &mut Context<M::Record>) + Send + 'static {
    |machine, reply, context| {
        let value = step(machine, context);
        context.reply(reply, value);
    }
}

async fn ask<M: StateMachine, T: Send + 'static>(
    queue: &Queue<M>,
    step: impl FnOnce(&mut M, Reply<T>, &mut Context<M::Record>) + Send + 'static,
) -> Result<T, Unavailable> {
    let (reply, answer) = oneshot::channel();
    let step: Step<M> = Box::new(|machine, context| step(machine, reply, context));
    queue.steps.send(step).await.map_err(|_| Unavailable::Unloaded)?;
    answer.await.map_err(|_| match queue.damaged.load(Relaxed) {
        true => Unavailable::Damaged,
        false => Unavailable::Unloaded,
    })
}

/// Kafka's choice, from Java's hash of a string. It is part of the format on disk.
pub fn partition_of(key: &str, partitions: usize) -> usize {
    let hash =
        key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

#[test]
fn a_key_has_the_partition_that_kafka_gives_it() {
    // Their hashes are 3,556,498 and the lowest integer.
    assert_eq!(partition_of("test", 50), 48);
    assert_eq!(partition_of("polygenelubricants", 50), 0);
}

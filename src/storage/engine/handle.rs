//! The engine as its owner sees it: open, topics, close.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "broker")]
use uuid::Uuid;

use super::metadata_store::random_uuid;
use super::{Log, Node, Options, Shard, Table, Wait, boot};
use crate::base::metrics::Stats;
use crate::base::types::{Error, Result, ShardId, TopicConfig, TopicId};
use crate::runtime::io::{EPOLL_COST, IoBackend};
use crate::runtime::shard::{Inbox, Route, Thread};
use crate::storage::metadata::{Change, Metadata, NewTopic, Update};

/// An open set of data directories, and the threads that serve them.
///
/// Every call that can wait is async, and needs no particular runtime; a plain thread uses
/// [`Wait::wait`]. The engine installs no signal handler, and never deletes a record unless it is
/// asked to, by a call, by a topic's `retention.ms`, `retention.bytes` or `cleanup.policy`, or by
/// a key's expiry in a [`Table`].
///
/// ```
/// use corelog::{Engine, Record};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir_in(".")?;
/// let engine = Engine::open(&dir).await?;
/// engine.create_topic("orders", 4).await?;
/// let log = engine.log("orders", 0)?;
/// tokio::spawn(async move { log.append(&[Record::new("paid")]).await }).await??;
/// engine.close().await?;
/// # Ok(()) }
/// ```
pub struct Engine {
    pub(crate) node: Arc<Node>,
    #[cfg(feature = "broker")]
    pub(crate) cluster: Uuid,
    /// Empty once the engine is closed.
    threads: Vec<Thread>,
}

/// A topic's name and size.
///
/// ```
/// # use corelog::{Engine, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// engine.create_topic("orders", 4).wait()?;
/// let topic = &engine.topics()[0];
/// assert_eq!((topic.name.as_str(), topic.partitions), ("orders", 4));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// The topic's name.
    pub name: String,
    /// The number of partitions, which are numbered from 0.
    pub partitions: u32,
}

type Launcher = fn(ShardId, Arc<Node>, Inbox<Shard>) -> Result<Option<Thread>>;

impl Options {
    /// Opens the engine, and recovers it if it was not closed.
    pub async fn open(self) -> Result<Engine> {
        Engine::start(self, Engine::on_threads).await
    }
}

impl Engine {
    /// Opens `dir` with the defaults of [`Options`], and creates it if it is missing.
    pub async fn open(dir: impl AsRef<Path>) -> Result<Engine> {
        Options::new(dir).open().await
    }

    fn on_threads(id: ShardId, node: Arc<Node>, inbox: Inbox<Shard>) -> Result<Option<Thread>> {
        // Buffers round up to powers of two, and untouched addresses cost nothing.
        let (cpu, arena) = (node.options.cpus[id.0], node.options.share(150));
        let Options { spin, io_backend, .. } = node.options;
        Thread::start(id, cpu, arena, spin, io_backend, inbox, move || Shard::new(id, node))
            .map(Some)
    }

    /// Opens an engine whose shards are all tasks of the calling thread's simulated runtime.
    #[cfg(any(test, fuzzing))]
    pub(crate) async fn simulate(options: Options) -> Result<Engine> {
        let launch: Launcher = |id, node, mut inbox| {
            crate::runtime::io::spawn(async move { inbox.serve(&Shard::new(id, node)).await });
            Ok(None)
        };
        Engine::start(options, launch).await
    }

    async fn start(options: Options, launch: Launcher) -> Result<Engine> {
        options.check()?;
        let (node, inboxes) = Node::new(options);
        let mut starting = Starting { node: node.clone(), threads: Vec::new() };
        for (id, inbox) in node.shards().zip(inboxes) {
            starting.threads.extend(launch(id, node.clone(), inbox)?);
        }
        if let Some(cause) = starting.threads.iter().find_map(|it| it.io.no_ring.as_ref()) {
            tracing::warn!("using epoll, which is as durable but {EPOLL_COST}, because {cause}");
        }
        let _cluster = boot::boot(&node).await?;
        Ok(Engine {
            node,
            #[cfg(feature = "broker")]
            cluster: _cluster,
            threads: std::mem::take(&mut starting.threads),
        })
    }

    /// How the engine does its I/O. It is [`IoBackend::Epoll`] if any shard has no ring.
    pub fn io_backend(&self) -> IoBackend {
        let mut backends = self.threads.iter().map(|thread| thread.io.backend);
        backends.find(|it| *it == IoBackend::Epoll).unwrap_or(IoBackend::IoUring)
    }

    /// Creates a topic, durably. It is an error if the name is taken.
    pub async fn create_topic(&self, name: &str, partitions: u32) -> Result<()> {
        self.create_topic_with(name, partitions, &[]).await
    }

    /// Creates a topic with settings, under Kafka's names. Unless `retention.ms` is among them, no
    /// record is deleted for its age, also when a broker serves the directory.
    ///
    /// ```
    /// # use corelog::{Engine, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// engine.create_topic_with("images", 1, &[("max.message.bytes", "16777216")]).wait()?;
    /// assert_eq!(engine.topics()[0].name, "images");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn create_topic_with(
        &self,
        name: &str,
        partitions: u32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        // A broker that opens the directory has other defaults, and would delete old records.
        let defaults = self.node.options.topic_defaults.clone().into_iter();
        let own = settings.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let settings = defaults.chain(own).collect();
        TopicConfig::check_untiered(&settings)?;
        let topic = NewTopic { name: name.into(), partitions, settings };
        let create = |metadata: &mut Metadata, failed: &[usize]| {
            metadata.create_topics([(topic, TopicId(random_uuid()))], failed).map(drop)
        };
        self.node.record(create, || ()).await
    }

    /// Deletes a topic and frees its space. Its [`Log`]s then fail with [`Error::UnknownTopic`].
    ///
    /// ```
    /// # use corelog::{Engine, Error, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic("events", 1).wait()?;
    /// # let log = engine.log("events", 0)?;
    /// engine.delete_topic("events").wait()?;
    /// assert!(matches!(log.bounds().wait(), Err(Error::UnknownTopic { .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let update = Update { deleted: vec![self.route(name)?.id], ..Update::default() };
        self.node.update(|metadata, failed| metadata.update(update, failed)).await
    }

    fn route(&self, topic: &str) -> Result<Arc<Route>> {
        let route = self.node.routes.load().by_name(topic).cloned();
        route.ok_or_else(|| Error::UnknownTopic { topic: topic.into() })
    }

    /// Every topic, by name.
    pub fn topics(&self) -> Vec<TopicInfo> {
        let routes = self.node.routes.load();
        let sorted = routes.sorted().into_iter();
        sorted
            .map(|r| TopicInfo { name: r.name.to_string(), partitions: r.partitions.len() as u32 })
            .collect()
    }

    /// A handle on one partition of a topic.
    pub fn log(&self, topic: &str, partition: u32) -> Result<Log> {
        let route = self.route(topic)?;
        route.placement(partition)?;
        Ok(Log::new(self.node.clone(), route, partition))
    }

    /// A handle on the table of a topic that has `corelog.table=true`. [`Table`] has an example.
    pub fn table(&self, topic: &str) -> Result<Table> {
        Table::new(self.node.clone(), self.route(topic)?)
    }

    /// Durably changes some of a topic's settings. Handles that exist keep the
    /// limits that they have.
    ///
    /// ```
    /// # use corelog::{Engine, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// engine.create_topic("users", 1).wait()?;
    /// engine.configure_topic("users", &[("corelog.table", "true")]).wait()?;
    /// assert!(engine.table("users").is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn configure_topic(&self, name: &str, settings: &[(&str, &str)]) -> Result<()> {
        let id = self.route(name)?.id;
        let own =
            settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        TopicConfig::check_untiered(&own)?;
        let configure = move |metadata: &mut Metadata, _: &[usize]| {
            let mut topic = metadata.topic(id)?.clone();
            topic.settings.extend(own);
            TopicConfig::check(&topic.settings)
                .map(|()| metadata.apply(Change::Topic(topic.into())))
        };
        self.node.update(configure).await
    }

    /// The engine's counters.
    ///
    /// ```
    /// # use corelog::{Engine, Record, Wait};
    /// # let dir = tempfile::tempdir_in(".")?;
    /// # let engine = Engine::open(&dir).wait()?;
    /// # engine.create_topic("events", 1).wait()?;
    /// # let log = engine.log("events", 0)?;
    /// let before = engine.stats();
    /// log.append(&[Record::new("paid")]).wait()?;
    /// println!("{} bytes", engine.stats().appended_bytes - before.appended_bytes);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        Stats::sum(self.node.ports.iter().map(|port| &*port.metrics))
    }

    /// Finishes the appends submitted so far, stops the threads and unlocks the directories. Calls
    /// on a [`Log`] then fail with [`Error::Closed`].
    ///
    /// Dropping the engine does the same, but blocks and reports no error. Acknowledged records
    /// are safe without either.
    pub async fn close(mut self) -> Result<()> {
        self.shut_down().await
    }

    /// Stops the threads without writing anything more, as after a shard's failure.
    #[cfg(feature = "broker")]
    pub(crate) fn abandon(mut self) {
        stop(&self.node, &mut self.threads).wait();
    }

    async fn shut_down(&mut self) -> Result<()> {
        let closed = boot::close(&self.node).await;
        stop(&self.node, &mut self.threads).await;
        closed
    }
}

async fn stop(node: &Node, threads: &mut Vec<Thread>) {
    for port in &node.ports {
        port.mailbox.stop().await;
    }
    threads.drain(..).for_each(Thread::join);
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.threads.is_empty()
            && let Err(error) = self.shut_down().wait()
        {
            tracing::warn!("the engine did not close cleanly: {error}");
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("options", &self.node.options).finish_non_exhaustive()
    }
}

/// Stops the threads of an opening that fails or is cancelled.
struct Starting {
    node: Arc<Node>,
    threads: Vec<Thread>,
}

impl Drop for Starting {
    fn drop(&mut self) {
        if !self.threads.is_empty() {
            stop(&self.node, &mut self.threads).wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::record::Record;
    use crate::base::types::Offset;

    #[test]
    fn a_panic_in_a_task_fails_the_calls_that_are_waiting() {
        let dir = tempfile::tempdir_in(".").unwrap();
        let engine = Options::new(&dir).memory(4 << 20).open().wait().unwrap();
        engine.create_topic("t", 8).wait().unwrap();
        let (started, appending) = std::sync::mpsc::channel();

        std::thread::scope(|scope| {
            for index in 0..16 {
                let (log, started) = (engine.log("t", index % 8).unwrap(), started.clone());
                scope.spawn(move || {
                    let append = || log.append(&[Record::new(vec![0; 100_000])]).wait();
                    append().unwrap();
                    started.send(()).unwrap();
                    let error = std::iter::repeat_with(append).find_map(Result::err).unwrap();
                    assert!(matches!(error, Error::ShardFailed { .. }), "{error}");
                });
            }
            appending.iter().take(16).for_each(drop);
            let job = |_: &_| crate::runtime::io::spawn(async { panic!("a bug") });
            drop(engine.node.mailbox(ShardId(0)).send(job).wait());
        });

        assert!(matches!(engine.close().wait(), Err(Error::ShardFailed { .. })));
    }

    #[test]
    fn a_panic_on_a_shard_comes_back_as_an_error_and_loses_nothing() {
        let dir = tempfile::tempdir_in(".").unwrap();
        let engine = Options::new(&dir).shards(2).open().wait().unwrap();
        engine.create_topic("t", 2).wait().unwrap();
        let [healthy, failing] = [0, 1].map(|index| engine.log("t", index).unwrap());
        failing.append(&[Record::new("safe")]).wait().unwrap();

        engine.node.mailbox(ShardId(1)).send(|_| panic!("a bug")).wait().unwrap();

        let error = failing.append(&[Record::new("lost")]).wait().unwrap_err();
        assert!(matches!(error, Error::ShardFailed { shard: 1, reason } if reason == "a bug"));
        assert_eq!(healthy.append(&[Record::new("fine")]).wait().unwrap().first, Offset(0));
        assert!(matches!(engine.close().wait(), Err(Error::ShardFailed { .. })));
        let engine = Engine::open(&dir).wait().unwrap();
        assert_eq!(engine.log("t", 1).unwrap().bounds().wait().unwrap(), Offset(0)..Offset(1));
    }
}

//! The object tier's thread, and the way to it from the shards and from other nodes.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future;
use futures_util::future::LocalBoxFuture;
use tokio::sync::SetOnce;

use super::calls::Calls;
use super::metrics::TierMetrics;
use super::mirror::Mirror;
use super::partitions::has_offloaded;
use super::publisher::Publisher;
use super::reader::Reader;
use super::retention::Retention;
use super::search;
use super::session::{Config, Session};
use super::store::{Cause, Fault};
use crate::base::types::{Error, Offset, PartitionId, Result, ShardId, Timestamp};
use crate::cluster::node::{Answers, Catalog, Service};
use crate::runtime::io::{self, system};
use crate::runtime::shard::{self, Inbox, Mailbox, Thread};
use crate::storage::engine::Node;
use crate::storage::log::{RemoteBatches, RemoteReader};

/// After this, a read gets a retriable error. Its download goes on.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// For as long again after that, reads wait only this long.
const SHORT_TIMEOUT: Duration = Duration::from_millis(200);
const RECONNECT: Duration = Duration::from_secs(1);

pub struct Tier {
    mailbox: Mailbox<Worker>,
    pub metrics: Arc<TierMetrics>,
    health: Arc<Health>,
}

#[derive(Default)]
struct Health {
    /// Set after the first attempt to reach the store.
    tried: SetOnce<()>,
    failure: SetOnce<Error>,
}

/// The thread's own state.
struct Worker {
    session: Rc<Session>,
    reader: Rc<Reader>,
    calls: Rc<Calls>,
    slow_until: Cell<Option<Instant>>,
    health: Arc<Health>,
}

impl Worker {
    fn start(config: Config, catalog: Catalog, health: Arc<Health>) -> Rc<Worker> {
        let for_uploads = if config.is_read_only { 0 } else { config.memory / 8 * 3 };
        let (for_reads, session) =
            (config.memory - for_uploads, Rc::new(Session::new(config, catalog)));
        let (reader, calls) =
            (Reader::new(session.clone(), for_reads), Calls::new(session.clone(), for_uploads));
        let worker =
            Rc::new(Worker { session, reader, calls, slow_until: Cell::default(), health });
        let running = worker.clone();
        io::spawn(async move {
            if let Err(error) = running.run().await {
                let _ = running.health.failure.set(error);
            }
        });
        worker
    }

    async fn run(&self) -> Result<()> {
        let (session, reader) = (self.session.clone(), self.reader.clone());
        session.check_role()?;
        let is_new = self.connect().await?;
        if session.config.is_read_only {
            let (manifest, mirror) = (session.manifest()?, Mirror { session });
            mirror.show(&manifest).await?;
            let _ = self.health.tried.set(());
            mirror.follow(manifest.number).await;
        } else {
            let _ = self.health.tried.set(());
            let publisher = Publisher::new(session.clone(), self.calls.clone());
            future::zip(publisher.run(is_new), Retention { session, reader }.run()).await;
        }
        Ok(())
    }

    /// A mistake in a new address ends the broker. With one that has worked, it serves what it
    /// can, and goes on trying.
    async fn connect(&self) -> Result<bool> {
        let session = &self.session;
        if session.catalog.cluster().is_some() {
            // It needs the other nodes, and they may wait for this one's listeners.
            let _ = self.health.tried.set(());
        }
        loop {
            // A node that may begin a chain must first hear whether its cluster has one.
            let must_ask = !session.is_established() && session.catalog.cluster().is_some();
            if must_ask && !session.catalog.is_current().await {
                io::sleep(RECONNECT / 4).await;
                continue;
            }
            let in_use = if must_ask { self.calls.address_in_use().await } else { Ok(None) };
            let pause = match session.connect(in_use).await {
                Ok(is_new) => return Ok(is_new),
                Err(fault) if fault.cause == Cause::Refused && !session.is_established() => {
                    return Err(fault.into());
                }
                // Another node has just begun the chain, or this one has yet to join.
                Err(fault) if fault.cause == Cause::Exists || session.cluster_id().is_none() => {
                    RECONNECT / 4
                }
                Err(fault) => {
                    session.report("the object store is not in use yet", &fault);
                    RECONNECT
                }
            };
            let _ = self.health.tried.set(());
            io::sleep(pause).await;
        }
    }
}

impl Tier {
    /// Its thread keeps to `cpus`, if there are any.
    pub fn start(
        config: Config,
        catalog: Catalog,
        cpus: Vec<usize>,
    ) -> Result<(Arc<Tier>, Thread)> {
        let (tier, inbox) = Tier::new(&config, &catalog);
        let (id, backend) =
            (ShardId(catalog.node.ports.len() + 1), catalog.node.options.io_backend);
        let health = tier.health.clone();
        let start = move || {
            // An empty set is refused, which leaves the thread as it is.
            let _ = system::confine(&cpus);
            Worker::start(config, catalog, health)
        };
        Ok((tier, Thread::start(id, None, 0, Duration::ZERO, backend, inbox, start)?))
    }

    /// Runs on the calling thread's simulated runtime.
    #[cfg(test)]
    pub fn simulate(config: Config, catalog: Catalog) -> Arc<Tier> {
        let (tier, mut inbox) = Tier::new(&config, &catalog);
        let worker = Worker::start(config, catalog, tier.health.clone());
        io::spawn(async move { inbox.serve(&worker).await });
        tier
    }

    fn new(config: &Config, catalog: &Catalog) -> (Arc<Tier>, Inbox<Worker>) {
        let (mailbox, inbox) = shard::mailbox();
        let tier =
            Arc::new(Tier { mailbox, metrics: config.metrics.clone(), health: Arc::default() });
        let this: Weak<Tier> = Arc::downgrade(&tier);
        catalog.node.remote.attach(this.clone());
        catalog.cluster().iter().for_each(|it| it.offer(Service::Tier, this.clone()));
        (tier, inbox)
    }

    /// Refuses to go on without an object tier, if some records are only there.
    pub async fn check_unneeded(node: &Node, last_url: Option<String>) -> Result<()> {
        let url = last_url.unwrap_or_else(|| "URL".into());
        let problem = format!("has its older records in an object store; add --tier {url}");
        if has_offloaded(node).await? {
            Err(Error::unusable(&node.home().path, problem))
        } else {
            Ok(())
        }
    }

    /// Waits for the first attempt to reach the store, but not for one that hangs.
    pub async fn until_tried(&self) -> Result<()> {
        let health = self.health.clone();
        let wait = async move |it: Rc<Worker>| {
            if io::timeout_at(io::now() + 2 * READ_TIMEOUT, health.tried.wait()).await.is_none() {
                let url = &it.session.bucket().url;
                tracing::warn!("{url} does not answer; check the server and AWS_ENDPOINT_URL");
            }
            Ok(())
        };
        future::or(async { Err(self.failure().await) }, self.mailbox.call(wait)).await
    }

    /// Waits until the broker cannot go on, and tells why.
    pub async fn failure(&self) -> Error {
        future::or(async { self.health.failure.wait().await.clone() }, self.mailbox.stopped()).await
    }

    pub async fn stop(&self) {
        self.mailbox.stop().await;
    }

    /// The offsets of a partition that the bucket has.
    pub async fn uploaded(&self, id: PartitionId) -> Result<Range<Offset>> {
        let look = async move |it: Rc<Worker>| {
            Ok(it
                .session
                .manifest()?
                .contents
                .log(id)
                .map(|log| log.offsets.clone())
                .unwrap_or_default())
        };
        self.mailbox.call(look).await
    }

    fn with_reader<T: Send + 'static>(
        &self,
        read: impl AsyncFnOnce(Rc<Reader>) -> Result<T, Fault> + Send + 'static,
    ) -> LocalBoxFuture<'_, Result<T>> {
        Box::pin(self.mailbox.call(async move |it: Rc<Worker>| {
            let slow = || {
                Cause::Unavailable.because(format!("{} is slow to answer", it.session.bucket().url))
            };
            let is_slow = it.slow_until.get() > Some(io::now());
            let timeout = if is_slow { SHORT_TIMEOUT } else { READ_TIMEOUT };
            let outcome = io::timeout_at(io::now() + timeout, read(it.reader.clone())).await;
            if outcome.is_none() && !is_slow {
                it.slow_until.set(Some(io::now() + READ_TIMEOUT));
            }
            let outcome = outcome.unwrap_or_else(|| Err(slow()));
            Ok(outcome
                .inspect_err(|fault| it.session.report("older records cannot be read", fault))?)
        }))
    }
}

impl RemoteReader for Tier {
    fn read(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        limit: usize,
    ) -> LocalBoxFuture<'_, Result<RemoteBatches>> {
        self.with_reader(async move |it| it.read(id, offsets, limit).await)
    }

    fn find_time(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        time: Timestamp,
    ) -> LocalBoxFuture<'_, Result<Option<(Offset, Timestamp)>>> {
        self.with_reader(async move |it| search::find_time(&it, id, offsets, time).await)
    }

    fn latest_time(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
    ) -> LocalBoxFuture<'_, Result<Timestamp>> {
        self.with_reader(async move |it| search::latest_time(&it, id, offsets).await)
    }
}

impl Answers for Tier {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes> {
        let answer = async move |it: Rc<Worker>| {
            let Ok(call) = postcard::from_bytes(&request) else { return Ok(Vec::new()) };
            let outcome = it.calls.answer(call).await.map_err(|fault| fault.to_string());
            Ok(postcard::to_allocvec(&outcome).unwrap_or_default())
        };
        Box::pin(async move { self.mailbox.call(answer).await.unwrap_or_default().into() })
    }
}

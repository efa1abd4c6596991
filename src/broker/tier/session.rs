//! A node's hold on its bucket: finding the chain, checking whose it is, and following it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use uuid::Uuid;

use super::binding::{Binding, Role};
use super::bucket::{Bucket, Manifest};
use super::metrics::TierMetrics;
use super::store::{Cause, Fault};
use crate::base::types::{Error, PartitionId, Result};
use crate::cluster::node::Catalog;
use crate::runtime::io::{self, Signal};
use crate::storage::engine::{Node, Shard};
use crate::storage::log::Partition;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Config {
    pub bucket: Bucket,
    pub is_read_only: bool,
    pub upload_interval: Duration,
    pub deletion_delay: Duration,
    /// For uploads and caches.
    pub memory: usize,
    /// The id of a broker on its own.
    pub own_cluster: Uuid,
    pub metrics: Arc<TierMetrics>,
}

pub struct Session {
    pub config: Config,
    pub catalog: Catalog,
    /// Random, for this process.
    pub run: u64,
    /// The folder of this cluster's chain, once it has been found.
    bucket: OnceCell<Bucket>,
    manifest: RefCell<Option<Arc<Manifest>>>,
    pub changed: Signal,
    /// As it was at start-up.
    binding: OnceCell<Option<Binding>>,
    /// When the bucket last had everything.
    complete_at: Cell<Instant>,
    /// Until then, no more faults are logged.
    quiet_until: Cell<Option<Instant>>,
}

/// Runs `task` on the shard that has this node's replica.
pub async fn visit<T: Send + 'static>(
    node: &Node,
    id: PartitionId,
    task: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let owner = node.routes.load().placement(id)?.shard;
    node.mailbox(owner)
        .call(async move |shard: Rc<Shard>| task(shard.readable(id).await?).await)
        .await
}

/// A partition, as the log names it.
pub fn name_of(node: &Node, id: PartitionId) -> String {
    let topic = node.routes.load().by_id(id.topic).map(|it| it.name.to_string());
    format!("{}-{}", topic.unwrap_or_else(|| id.topic.0.to_string()), id.index)
}

/// Whether some of the node's records are only in an object store.
pub async fn has_offloaded(node: &Node) -> Result<bool> {
    let look = async |shard: Rc<Shard>| {
        Ok(shard.loaded().iter().any(|it| it.segments.state().is_offloaded()))
    };
    Ok(try_join_all(node.shards().map(|it| node.mailbox(it).call(look))).await?.contains(&true))
}

impl Session {
    pub fn new(config: Config, catalog: Catalog) -> Session {
        let (bucket, manifest, changed, binding, quiet_until) = Default::default();
        let (run, complete_at) = (io::random(), Cell::new(io::now()));
        config.metrics.complete_at.store(io::wall_time().0 as u64, Relaxed);
        Session {
            config,
            catalog,
            run,
            bucket,
            manifest,
            changed,
            binding,
            complete_at,
            quiet_until,
        }
    }

    pub fn bucket(&self) -> &Bucket {
        self.bucket.get().unwrap_or(&self.config.bucket)
    }

    /// The latest that this node knows.
    pub fn manifest(&self) -> Result<Arc<Manifest>, Fault> {
        let unknown = || {
            Cause::Unavailable.because(format!("{} has not been reached yet", self.bucket().url))
        };
        self.manifest.borrow().clone().ok_or_else(unknown)
    }

    pub fn number(&self) -> u64 {
        self.manifest.borrow().as_ref().map_or(0, |it| it.number)
    }

    /// `None` until a new node has found its cluster.
    pub fn cluster_id(&self) -> Option<Uuid> {
        self.catalog
            .cluster()
            .map_or(Some(self.config.own_cluster), |it| Some(it.lineage()?.cluster))
    }

    fn binding(&self) -> Option<&Binding> {
        self.binding.get()?.as_ref()
    }

    /// Whether the node has used this address before.
    pub fn is_established(&self) -> bool {
        self.binding().is_some_and(|it| it.url == self.config.bucket.url.to_string())
    }

    /// Refuses a data directory that has had the other role.
    pub async fn check_role(&self) -> Result<()> {
        let node = &self.catalog.node;
        let binding = Binding::load(node).await?;
        let role = self.binding.get_or_init(|| binding).as_ref().map(|it| it.role);
        let problem = match (role == Some(Role::ReadReplica), self.config.is_read_only) {
            (true, false) => "is a read replica's; add --read-only, or choose another --data-dir",
            (false, true) if node.routes.load().partition_count() > 0 => {
                "has topics of its own; give a read replica an empty --data-dir"
            }
            _ => return Ok(()),
        };
        Err(Error::unusable(&node.home().path, problem))
    }

    /// Finds the chain, or begins one. Returns whether it has begun one.
    pub async fn connect(&self) -> Result<bool, Fault> {
        let root = &self.config.bucket;
        let in_root = root.latest_number().await?;
        let cluster = self
            .cluster_id()
            .ok_or_else(|| Cause::NotFound.because("the node has yet to find its cluster"))?;
        let own = root.of_restored(cluster);
        let (bucket, latest) = match own.latest_number().await? {
            None => (root.clone(), in_root),
            latest => (own, latest),
        };
        let manifest = match latest {
            Some(number) => bucket.manifest(number).await?,
            None => self.begin(cluster).await?,
        };
        self.check_owner(&manifest)?;
        if !(self.is_established() || self.config.is_read_only) {
            bucket.check_conditions(&manifest).await?;
        }
        self.remember(manifest.number).await?;
        self.bucket.get_or_init(|| bucket);
        self.adopt(manifest.into());
        Ok(latest.is_none())
    }

    async fn begin(&self, cluster: Uuid) -> Result<Manifest, Fault> {
        let remedy = if self.config.is_read_only {
            "give the address that a cluster has in --tier".into()
        } else if has_offloaded(&self.catalog.node).await? {
            let last =
                self.binding().map(|it| format!(", which was {}", it.url)).unwrap_or_default();
            format!("this node's history is in a store, so mount or name that one{last}")
        } else {
            let manifest = Manifest {
                number: 1,
                id: io::random(),
                cluster,
                run: self.run,
                ..Manifest::default()
            };
            return self.config.bucket.begin(&manifest).await.map(|()| manifest);
        };
        Err(Cause::Refused.because(format!("{} holds no topics; {remedy}", self.bucket().url)))
    }

    fn check_owner(&self, manifest: &Manifest) -> Result<(), Fault> {
        let is_lone = self.catalog.cluster().is_none();
        let is_ahead = self.binding().is_some_and(|it| manifest.number > it.seen + 1);
        let problem = if self.config.is_read_only {
            return Ok(());
        } else if Some(manifest.cluster) != self.cluster_id() {
            "belongs to another cluster; choose another prefix, serve its topics with --read-only, \
             or replace that cluster with `corelog restore --take-over`"
                .into()
        } else if is_lone && is_ahead && manifest.run != self.run {
            format!(
                "has been written by another copy of this broker, and may have records that this \
                 one lacks; stop that copy and use `corelog restore`, or to give those records up, \
                 delete {} and restart",
                self.catalog.node.home().path.join(crate::storage::engine::files::TIER).display()
            )
        } else {
            return Ok(());
        };
        Err(Cause::Refused.because(format!("{} {problem}", self.bucket().url)))
    }

    async fn remember(&self, seen: u64) -> Result<()> {
        let role = match self.config.is_read_only {
            true => Role::ReadReplica,
            false => self.binding().map_or(Role::Writer, |it| it.role),
        };
        Binding { url: self.config.bucket.url.to_string(), role, seen }
            .save(&self.catalog.node)
            .await
    }

    fn adopt(&self, manifest: Arc<Manifest>) {
        if manifest.number > self.number() {
            let bytes = manifest.contents.logs().map(|it| it.bytes()).sum();
            self.config.metrics.stored_bytes.store(bytes, Relaxed);
            self.manifest.replace(Some(manifest));
            self.changed.notify();
        }
    }

    /// Catches up with the bucket.
    pub async fn refresh(&self) -> Result<Arc<Manifest>, Fault> {
        let known = self.manifest()?.number;
        match self.bucket().latest_number().await?.filter(|it| *it >= known) {
            Some(latest) => self.reach(latest, None).await,
            None => Err(Cause::Refused.because(format!(
                "{} has lost its latest manifests; check that it is mounted and whole",
                self.bucket().url
            ))),
        }
    }

    /// Catches up with a manifest that is part of the chain.
    pub async fn reach(&self, number: u64, id: Option<u64>) -> Result<Arc<Manifest>, Fault> {
        if self.manifest()?.number < number {
            let manifest = self.bucket().manifest(number).await?;
            self.check_owner(&manifest)?;
            if id.is_none_or(|id| id == manifest.id) {
                self.adopt(manifest.into());
            }
        }
        self.manifest()
    }

    pub async fn publish(&self, manifest: Manifest) -> Result<(), Fault> {
        if self.catalog.cluster().is_none() {
            self.remember(manifest.number - 1).await?;
        }
        self.bucket().publish(&manifest).await.map(|()| self.adopt(manifest.into()))
    }

    pub fn lag(&self) -> Duration {
        io::now() - self.complete_at.get()
    }

    pub fn on_complete(&self, at: Instant) {
        self.complete_at.set(self.complete_at.get().max(at));
        let wall_time = io::wall_time().0 - self.lag().as_millis() as i64;
        self.config.metrics.complete_at.store(wall_time as u64, Relaxed);
    }

    /// Logs a fault, unless one has just been logged.
    pub fn report(&self, consequence: &str, fault: &Fault) {
        if self.quiet_until.get().is_none_or(|until| io::now() >= until) {
            tracing::warn!("{consequence}: {fault}");
            self.quiet_until.set(Some(io::now() + WARNING_INTERVAL));
        }
    }
}

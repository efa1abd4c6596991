//! A node's hold on its bucket: finding the chain, checking whose it is, and following it.

use std::cell::{Cell, OnceCell, RefCell};

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::binding::{Binding, Role};
use super::bucket::{Bucket, Manifest};
use super::metrics::TierMetrics;
use super::partitions::has_offloaded;
use super::store::{Cause, Fault};
use crate::base::types::{Error, NodeId, Result};
use crate::cluster::controller::WITH_TIER;
use crate::cluster::node::Catalog;
use crate::runtime::io::{self, Signal};
use crate::storage::engine::files::TIER;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Config {
    pub bucket: Bucket,
    /// As it was at start-up.
    pub binding: Option<Binding>,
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
    /// As in [`Binding::seen`].
    seen_at_start: Cell<u64>,
    /// When the bucket last had everything, if that is known.
    complete_at: Cell<Option<Instant>>,
    /// Until then, no more faults are logged.
    quiet_until: Cell<Option<Instant>>,
}

impl Session {
    pub fn new(config: Config, catalog: Catalog) -> Session {
        let (bucket, manifest, changed, seen_at_start, complete_at, quiet_until) =
            Default::default();
        config.metrics.complete_at.store(io::wall_time().0 as u64, Relaxed);
        Session {
            config,
            catalog,
            run: io::random(),
            bucket,
            manifest,
            changed,
            seen_at_start,
            complete_at,
            quiet_until,
        }
    }

    /// The nodes that take part in rounds, if this node is the publisher.
    pub fn nodes_if_publisher(&self) -> Option<Vec<NodeId>> {
        let (catalog, image) = (&self.catalog, self.catalog.image());
        if catalog.cluster().is_none() {
            return Some(vec![catalog.id]);
        }
        let live = Vec::from_iter(image.members.keys().copied().filter(|it| image.is_live(*it)));
        (live.first() == Some(&catalog.id) && image.version >= WITH_TIER).then_some(live)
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
        self.config.binding.as_ref()
    }

    /// Whether the node has used this address before.
    pub fn is_established(&self) -> bool {
        self.binding().is_some_and(|it| it.url == self.config.bucket.url.to_string())
    }

    /// Refuses a data directory that has had the other role.
    pub fn check_role(&self) -> Result<()> {
        let node = &self.catalog.node;
        let role = self.binding().map(|it| it.role);
        let problem = match (role == Some(Role::ReadReplica), self.config.is_read_only) {
            (true, false) => "is a read replica's; add --read-only, or choose another --data-dir",
            (false, true) if node.routes.load().partition_count() > 0 => {
                "has topics of its own; give a read replica an empty --data-dir"
            }
            _ => return Ok(()),
        };
        Err(Error::unusable(&node.home().path, problem))
    }

    /// Finds the chain, or begins one. Returns whether it has begun one. `in_use` is the address
    /// that another node has a chain at.
    pub async fn connect(&self, in_use: Result<Option<String>, Fault>) -> Result<bool, Fault> {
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
            None => self.begin(cluster, in_use?).await?,
        };
        // Without a binding, the files are from before the tier, unless only the binding is lost.
        let seen = match self.binding() {
            None if has_offloaded(&self.catalog.node).await? => manifest.number,
            binding => binding.map_or(0, |it| it.seen),
        };
        self.check_owner(&manifest, seen)?;
        self.seen_at_start.set(seen);
        if !(self.is_established() || self.config.is_read_only) {
            bucket.check_conditions(&manifest).await?;
        }
        self.remember(manifest.chain, manifest.number).await?;
        self.bucket.get_or_init(|| bucket);
        self.adopt(manifest.into());
        Ok(latest.is_none())
    }

    /// An empty folder may be a mount point whose drive is missing, or a mistake.
    async fn begin(&self, cluster: Uuid, in_use: Option<String>) -> Result<Manifest, Fault> {
        let remedy = if self.config.is_read_only {
            "give the address that a cluster has in --tier".into()
        } else if let Some(url) = in_use {
            format!("the other nodes use {url}, so mount or name that")
        } else if has_offloaded(&self.catalog.node).await? {
            let last =
                self.binding().map(|it| format!(", which was {}", it.url)).unwrap_or_default();
            format!("this node's history is in a store, so mount or name that one{last}")
        } else if self.is_established() {
            let file = self.catalog.node.home().path.join(TIER);
            format!("mount its drive, or to start it anew, delete {} and restart", file.display())
        } else {
            let (bucket, time) = (&self.config.bucket, io::wall_time());
            let manifest = Manifest::first(cluster, (io::random(), self.run), time);
            bucket.prepare().await?;
            return bucket.publish(&manifest).await.map(|()| manifest);
        };
        Err(Cause::Refused.because(format!("{} holds no topics; {remedy}", self.bucket().url)))
    }

    fn check_owner(&self, manifest: &Manifest, seen: u64) -> Result<(), Fault> {
        let is_ahead = manifest.number > seen + 1 && manifest.run != self.run;
        let bound = self.binding().filter(|_| self.is_established()).map(|it| it.chain);
        let chain = self.manifest().ok().map(|it| it.chain).or(bound);
        let problem = if self.config.is_read_only {
            return Ok(());
        } else if Some(manifest.cluster) != self.cluster_id() {
            "belongs to another cluster; choose another prefix, serve its topics with --read-only, \
             or replace that cluster with `corelog restore --take-over`"
        } else if chain.is_some_and(|chain| chain != manifest.chain) {
            "is not the store that this node has used; mount that one, or to go on with this one, \
             delete the file `tier` in the data directory and restart"
        } else if is_ahead && self.catalog.cluster().is_none() {
            "has been written by another copy of this broker, and may have records that this one \
             lacks; go on with that copy, or with `corelog restore`"
        } else {
            return Ok(());
        };
        Err(Cause::Refused.because(format!("{} {problem}", self.bucket().url)))
    }

    async fn remember(&self, chain: u64, seen: u64) -> Result<()> {
        let role = match self.config.is_read_only {
            true => Role::ReadReplica,
            false => self.binding().map_or(Role::Writer, |it| it.role),
        };
        Binding { url: self.config.bucket.url.to_string(), role, chain, seen }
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
            self.check_owner(&manifest, self.seen_at_start.get())?;
            if id.is_none_or(|id| id == manifest.id) {
                self.adopt(manifest.into());
            }
        }
        self.manifest()
    }

    pub async fn publish(&self, manifest: Manifest) -> Result<(), Fault> {
        if self.catalog.cluster().is_none() {
            self.remember(manifest.chain, manifest.number - 1).await?;
        }
        match self.bucket().publish(&manifest).await {
            // Whose the other manifest is says more.
            Err(fault) if fault.cause == Cause::Exists => self.refresh().await.and(Err(fault)),
            outcome => outcome.map(|()| self.adopt(manifest.into())),
        }
    }

    pub fn lag(&self) -> Option<Duration> {
        self.complete_at.get().map(|at| io::now() - at)
    }

    pub fn on_complete(&self, at: Instant) {
        if self.complete_at.get() < Some(at) {
            self.complete_at.set(Some(at));
            let wall_time = io::wall_time().0 - (io::now() - at).as_millis() as i64;
            self.config.metrics.complete_at.store(wall_time as u64, Relaxed);
        }
    }

    /// Logs a fault, unless one has just been logged.
    pub fn report(&self, consequence: &str, fault: &Fault) {
        if self.quiet_until.get().is_none_or(|until| io::now() >= until) {
            tracing::warn!("{consequence}: {fault}");
            self.quiet_until.set(Some(io::now() + WARNING_INTERVAL));
        }
    }
}

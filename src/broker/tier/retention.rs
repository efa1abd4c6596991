//! What leaves a node's drives because the bucket has it, and what leaves an offloaded log.
//!
//! Every replica drops its own segments. A leader also moves the log's start, as the engine does
//! for a log that is whole. The next round then takes those records out of the bucket.

use std::rc::Rc;
use std::sync::Arc;

use futures_lite::future;
use futures_util::{StreamExt, stream};

use super::bucket::{Manifest, RemoteLog, Summary};
use super::partitions::{continues, name_of, visit};
use super::reader::Reader;
use super::session::Session;
use super::store::Fault;
use crate::base::types::{Offset, PartitionId, Result, TopicConfig};
use crate::runtime::io;
use crate::storage::engine::Shard;
use crate::storage::log::{Partition, awaited};

const CONCURRENCY: usize = 16;
/// Other work runs on a shard after this many partitions have been looked at.
const STRIDE: usize = 256;

pub struct Retention {
    pub session: Rc<Session>,
    pub reader: Rc<Reader>,
}

/// A partition that may have something to remove.
struct Candidate {
    id: PartitionId,
    /// The records before this may leave the drive.
    uploaded: Offset,
    /// Set if it is offloaded, and this node leads it.
    led: Option<Led>,
}

struct Led {
    config: Arc<TopicConfig>,
    start: Offset,
    local_start: Offset,
    /// About the bytes that follow the bucket's copy.
    later_bytes: u64,
}

impl Retention {
    pub async fn run(&self) {
        let (session, node) = (&self.session, &self.session.catalog.node);
        while let Ok(manifest) = session.manifest() {
            for shard in node.shards() {
                let known = manifest.clone();
                let found = node
                    .mailbox(shard)
                    .call(async move |it| Ok(candidates(&it, &known).await))
                    .await;
                let apply = async |it: Candidate| {
                    let (id, log) =
                        (it.id, manifest.contents.log(it.id).cloned().unwrap_or_default());
                    if let Err(fault) = self.apply(it, log).await {
                        session.report(
                            &format!("old records of {} stay for now", name_of(node, id)),
                            &fault,
                        );
                    }
                };
                stream::iter(found.unwrap_or_default())
                    .for_each_concurrent(CONCURRENCY, &apply)
                    .await;
            }
            let published = session.changed.until(|| session.number() > manifest.number);
            future::or(published, io::sleep(node.options.retention_interval)).await;
        }
    }

    async fn apply(
        &self,
        Candidate { id, uploaded, led }: Candidate,
        log: Arc<RemoteLog>,
    ) -> Result<(), Fault> {
        let start = match &led {
            Some(led) => self.retained_from(&log, led).await,
            None => Ok(Offset(0)),
        };
        let wanted = start.clone().unwrap_or_default();
        let apply = async move |it: Rc<Partition>| {
            let shape = it.segments.shape();
            let moves = wanted > it.bounds().start && it.replica.check_end_known().is_ok();
            let is_needed = moves || it.is_due_to_offload(uploaded);
            let is_own = is_needed && continues(&it, log.offsets.end, log.last).await?;
            if is_needed {
                it.offload(if is_own { uploaded } else { Offset(0) }, shape).await?;
            }
            if moves {
                let (done, trimmed) = awaited();
                it.delete_records(
                    if is_own { wanted } else { wanted.min(it.segments.local_start()) },
                    done,
                );
                trimmed.await?;
            }
            Ok(())
        };
        match visit(&self.session.catalog.node, id, apply).await {
            // The partition has moved or gone.
            Err(error) if error.is_transient() => Ok(()),
            applied => start.and(Ok(applied?)),
        }
    }

    /// Where an offloaded log should start.
    async fn retained_from(&self, log: &RemoteLog, led: &Led) -> Result<Offset, Fault> {
        let TopicConfig { tier, delete, retention_ms, retention_bytes, .. } = *led.config;
        if !tier.is_enabled && (tier.deletes_on_disable || log.offsets.is_empty()) {
            return Ok(led.local_start);
        }
        // An earlier leader has deleted what is before the copy's start.
        let (mut start, mut bytes) =
            (led.start.max(log.offsets.start), log.bytes() + led.later_bytes);
        let is_expired = |it: Summary, start: Offset, bytes: u64| {
            let too_old = (0..io::wall_time().since(it.newest)).contains(&retention_ms);
            let too_much =
                u64::try_from(retention_bytes).is_ok_and(|most| bytes - it.bytes >= most);
            it.end <= start || (delete && (too_old || too_much))
        };
        for page in log.pages.iter().map(Some).chain([None]) {
            let objects = match page {
                Some(page) if !is_expired(page.head, start, bytes) => break,
                Some(page) => {
                    Vec::from_iter(self.reader.page(page).await?.iter().map(|it| Summary::of(it)))
                }
                None => Vec::from_iter(log.recent.iter().map(Summary::of)),
            };
            for object in objects {
                if !is_expired(object, start, bytes) {
                    return Ok(start);
                }
                (start, bytes) = (start.max(object.end), bytes - object.bytes);
            }
        }
        Ok(start)
    }
}

async fn candidates(shard: &Shard, manifest: &Manifest) -> Vec<Candidate> {
    let look = |it: &Rc<Partition>| {
        let (id, state, log) =
            (it.context.id, it.segments.state(), manifest.contents.log(it.context.id));
        let led = (state.is_offloaded() && it.replica.leader_epoch().is_some()).then(|| Led {
            config: it.config(),
            start: state.start,
            local_start: state.local_start(),
            later_bytes: state.bytes_from(log.map_or(Offset(0), |it| it.offsets.end)),
        });
        let is_copied = manifest.contents.topics.get(&id.topic).is_some_and(|it| it.is_copied);
        let uploaded = log.filter(|_| is_copied).map_or(Offset(0), |it| it.stable_end());
        let is_due = led.is_some() || (is_copied && it.is_due_to_offload(uploaded));
        (is_due && it.context.is_in_service()).then_some(Candidate { id, uploaded, led })
    };
    let mut found = Vec::new();
    for partitions in shard.loaded().chunks(STRIDE) {
        found.extend(partitions.iter().filter_map(look));
        io::yield_now().await;
    }
    found
}

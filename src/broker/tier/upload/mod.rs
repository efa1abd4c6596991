//! Bringing the bucket's copy of a partition up to date, on its leader.
//!
//! | the bucket's copy | what is uploaded |
//! |---|---|
//! | is a part of the log | what follows it, for as long as the round has time |
//! | is from before a compaction | all that is on the drive, in place of that |
//! | has a history that the log lacks, as after an unclean election | the same, with a warning |
//!
//! Nothing of this counts until a manifest names it.

mod list;
mod puts;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use list::List;
use puts::{Puts, retried};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::bucket::{Compaction, Fingerprint, Manifest, Name, ObjectBuilder, RemoteLog};
use super::partitions::{continues, name_of, visit};
use super::session::Session;
use super::store::{Cause, Fault};
use crate::base::record::Batch;
use crate::base::types::{Error, LeaderEpoch, Offset, PartitionId, Result, TopicConfig};
use crate::runtime::io;
use crate::storage::log::{Partition, Reach, Transactions};

/// What is read at a time. Tests have small blocks and objects.
const BLOCK_BYTES: usize = if cfg!(test) { 2000 } else { 1 << 20 };
const MAX_OBJECT_BYTES: usize = 16 * BLOCK_BYTES;

/// A node's uploads for one manifest.
pub struct Uploader {
    pub session: Rc<Session>,
    /// The manifest before it.
    pub base: Arc<Manifest>,
    /// Whether it is to upload everything, and not only full objects.
    pub is_full: bool,
    /// After this, a partition that has had an object uploaded leaves the rest to the next round.
    pub deadline: Instant,
    /// Bytes of objects that are being filled or sent.
    pub memory: Arc<Semaphore>,
    /// One read for each shard at a time, as producers wait behind them.
    pub reads: Semaphore,
    pub object_bytes: usize,
}

/// Nodes send the fields by position.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub epoch: LeaderEpoch,
    /// `None` if it has not changed.
    pub log: Option<Arc<RemoteLog>>,
    pub has_dropped: bool,
    /// Whether the log now ends at the snapshot point, or is not to be copied.
    pub is_complete: bool,
    pub problem: Option<String>,
}

/// A partition, as its leader found it.
struct Local {
    config: Arc<TopicConfig>,
    epoch: LeaderEpoch,
    bounds: Range<Offset>,
    local_start: Offset,
    compaction: Compaction,
    /// About the bytes that follow the bucket's copy.
    pending: usize,
    /// Of its record at the end of the bucket's copy, if the drive has that.
    last_epoch: Option<LeaderEpoch>,
}

/// The size of a full object, so that a few fit in `memory`.
pub fn object_bytes(memory: usize) -> usize {
    (memory / 3).clamp(BLOCK_BYTES, MAX_OBJECT_BYTES)
}

fn compaction_of(partition: &Partition) -> Compaction {
    let state = partition.segments.state();
    if !partition.config().compact && state.compacted.until == Offset(0) {
        // A repair raises the horizon too, and the bucket's copy is then the better one.
        return Compaction::default();
    }
    Compaction {
        horizon: state.horizon().offset,
        until: state.compacted.until,
        swept: state.history.rewrites.swept,
    }
}

impl Uploader {
    fn new_name(&self) -> Name {
        Name { depth: self.session.bucket().depth(), round: self.base.number + 1, id: io::random() }
    }

    /// `cut` is the partition's epoch and end at the snapshot point.
    pub async fn upload(
        self: &Rc<Self>,
        id: PartitionId,
        cut: Option<(LeaderEpoch, Offset)>,
    ) -> Result<Outcome, Fault> {
        let base = &*self.base.contents.log(id).cloned().unwrap_or_default();
        let local =
            self.look(id, base.offsets.end, cut.map_or(LeaderEpoch::UNKNOWN, |it| it.0)).await?;
        let list = List { uploader: self, log: base.clone(), has_dropped: false };
        let mut upload =
            Upload { id, end: cut.map_or(local.bounds.end, |it| it.1), local, list, problem: None };
        let is_complete = upload.run().await?;
        let Upload { local, list: List { log, has_dropped, .. }, problem, .. } = upload;
        let (log, problem) = ((log != *base).then(|| log.into()), problem.map(|it| it.to_string()));
        Ok(Outcome {
            epoch: local.epoch,
            log,
            has_dropped,
            is_complete: is_complete && cut.is_some(),
            problem,
        })
    }

    async fn look(&self, id: PartitionId, uploaded: Offset, known: LeaderEpoch) -> Result<Local> {
        let (is_full, deadline) = (self.is_full, self.deadline);
        let look = async move |it: Rc<Partition>| {
            if is_full && it.config().compact {
                // The round's lease keeps a further pass from starting.
                let lock = io::timeout_at(deadline, it.segments.temp_name.lock()).await;
                lock.ok_or(Cause::Unavailable.because("it is being compacted")).map(drop)?;
            }
            let epoch = it.replica.check_leader(known)?;
            it.replica.check_end_known()?;
            let (config, bounds, local_start) =
                (it.config(), it.bounds(), it.segments.local_start());
            let pending = it.segments.state().bytes_from(uploaded) as usize;
            let last_epoch =
                (uploaded > local_start).then(|| it.segments.state().epoch_at(uploaded + -1));
            Ok(Local {
                config,
                epoch,
                bounds,
                local_start,
                compaction: compaction_of(&it),
                pending,
                last_epoch,
            })
        };
        visit(&self.session.catalog.node, id, look).await
    }
}

struct Upload<'a> {
    id: PartitionId,
    local: Local,
    end: Offset,
    list: List<'a>,
    /// Why it has stopped early, with what it had.
    problem: Option<Fault>,
}

impl Upload<'_> {
    async fn visit<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce(Rc<Partition>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (epoch, node) = (self.local.epoch, &self.list.uploader.session.catalog.node);
        let checked = async move |it: Rc<Partition>| {
            it.replica.check_leader(epoch)?;
            task(it).await
        };
        visit(node, self.id, checked).await
    }

    /// Only a leader that has not been replaced may take records out of the bucket.
    async fn confirm_leadership(&self) -> Result<()> {
        let epoch = self.local.epoch;
        self.visit(async move |it| it.replica.confirm_leading(epoch).await).await
    }

    /// Returns whether it is complete.
    async fn run(&mut self) -> Result<bool, Fault> {
        let Local { ref config, ref bounds, local_start, compaction, pending, last_epoch, .. } =
            self.local;
        let (tier, start, uploader) = (config.tier, bounds.start, self.list.uploader);
        let RemoteLog { offsets: Range { end: uploaded, .. }, last, .. } = self.list.log;
        if !uploader.is_full && (config.compact || pending < uploader.object_bytes) {
            return Ok(false);
        } else if !tier.is_enabled
            && tier.deletes_on_disable
            && start == local_start
            && uploaded.0 > 0
        {
            if uploader.base.contents.topics[&self.id.topic].is_copied {
                // A manifest must first tell the replicas to offload no more.
                return Ok(false);
            }
            self.confirm_leadership().await?;
            return self.list.truncate(Offset(0)).await.map(|()| true);
        } else if !(tier.is_enabled && tier.is_copying) {
            return self.list.trim(start.min(uploaded)).await.map(|()| true);
        } else if start < local_start && uploaded < local_start {
            return Err(Cause::Refused.because(format!(
                "offsets {} to {} are neither on its drive nor in the store; check that every node \
                 has the right --tier. If they are gone for good, give them up with \
                 kafka-delete-records",
                uploaded.max(start),
                local_start + -1
            )));
        }
        let is_compacted = compaction.is_past(self.list.log.compaction) && uploaded > local_start;
        // An idle partition is not read.
        let is_idle =
            uploaded == self.end && last_epoch.is_none_or(|it| Some(it) == last.map(|it| it.epoch));
        let is_checked = is_compacted || is_idle;
        let has_diverged = !is_checked
            && !self.visit(async move |it| continues(&it, uploaded, last).await).await?;
        if is_compacted || has_diverged {
            if !uploader.is_full {
                return Ok(false);
            }
            self.confirm_leadership().await?;
            self.list.truncate(local_start).await?;
            self.local.pending = usize::MAX;
        }
        self.list.trim(start).await?;
        let is_complete = self.append(is_compacted || has_diverged).await?;
        if has_diverged && !self.local.config.compact {
            tracing::warn!(
                "the store's copy of {} is replaced from offset {local_start} on, as the log has \
                 another history; `corelog restore --as-of` still finds the old one for a while",
                name_of(&uploader.session.catalog.node, self.id)
            );
        }
        self.list.page_out().await.map(|()| is_complete)
    }

    /// Uploads what follows the list. Returns whether that has reached the end, which it must if
    /// it `replaces` records: another replica may have dropped those.
    async fn append(&mut self, replaces: bool) -> Result<bool, Fault> {
        let (uploader, from, puts) =
            (self.list.uploader, self.list.log.offsets.end, Rc::<Puts>::default());
        let (mut transactions, mut pending) =
            (Transactions::with_open(&self.list.log.open), self.local.pending);
        while self.list.log.offsets.end < self.end && self.problem.is_none() {
            let is_late = self.list.log.offsets.end > from && io::now() >= uploader.deadline;
            if !replaces && (is_late || (!uploader.is_full && pending < uploader.object_bytes)) {
                break;
            }
            let size = pending.saturating_mul(2).clamp(BLOCK_BYTES / 16, uploader.object_bytes);
            let memory = uploader.memory.clone().acquire_many_owned(size as u32).await;
            puts.check()?;
            let builder = self.fill(size, &mut transactions).await;
            let unknown = if uploader.is_full { usize::MAX } else { 0 };
            pending = pending.checked_sub(builder.len).unwrap_or(unknown);
            let (log, (_, aborted)) =
                (&mut self.list.log, transactions.aborted_in(&(Offset(0)..self.end)));
            transactions.trim(log.offsets.end);
            if let Some((object, parts)) =
                builder.finish(uploader.new_name(), &aborted, io::wall_time())
            {
                let (session, name) = (uploader.session.clone(), object.name);
                puts.start(async move {
                    let _memory = memory;
                    retried(|| session.bucket().put_object(name, parts.clone())).await
                });
                log.abort(&aborted);
                log.recent.push(object);
            }
        }
        puts.finish().await?;
        if self.list.log.offsets.end > from {
            let compaction = self.visit(async |it| Ok(compaction_of(&it))).await?;
            // A pass may have dropped records in favour of some that are past the end.
            if compaction != self.local.compaction || compaction.horizon > self.end {
                return Err(Cause::Unavailable.because("it was compacted meanwhile"));
            }
            (self.list.log.open, self.list.log.compaction) =
                (transactions.all_open().collect(), compaction);
        }
        self.problem.take_if(|_| replaces).map_or(Ok(self.list.log.offsets.end >= self.end), Err)
    }

    /// Reads about `size` bytes, and moves the list's end past them.
    async fn fill(&mut self, size: usize, transactions: &mut Transactions) -> ObjectBuilder {
        let mut builder = ObjectBuilder::default();
        while self.list.log.offsets.end < self.end && builder.len < size - size / 8 {
            let batches = match self.read((size - builder.len).min(BLOCK_BYTES)).await {
                Ok(batches) => batches,
                Err(error) => {
                    self.problem = Some(error.into());
                    break;
                }
            };
            let (log, last) = (&mut self.list.log, batches[batches.len() - 1].header);
            batches.iter().for_each(|it| transactions.record(&it.header));
            transactions.decide(last.next_offset());
            builder.push(&batches);
            (log.offsets.end, log.last) = (last.next_offset(), Some(Fingerprint::of(&last)));
        }
        builder
    }

    /// At least one batch that follows the list.
    async fn read(&self, limit: usize) -> Result<Vec<Batch>> {
        let (next, _turn) = (self.list.log.offsets.end, self.list.uploader.reads.acquire().await);
        let read = async move |it: Rc<Partition>| {
            it.reader.read_within(Reach::Committed, next, limit).await
        };
        let batches =
            self.visit(read).await?.batches().take_while(|it| it.header.base_offset() < self.end);
        Some(Vec::from_iter(batches)).filter(|it| !it.is_empty()).ok_or_else(Error::not_leader)
    }
}

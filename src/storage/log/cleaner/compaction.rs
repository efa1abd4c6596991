//! Compaction: rewriting sealed segments without the records that a later one
//! of their key replaces.
//!
//! A pass maps as many dirty keys as its memory holds, then rewrites the log up to there, a group
//! of segments at a time. Each group becomes one file, which `swap` puts in its place. An empty
//! batch fills each gap, so that offsets follow on in every segment and a wrong one shows.
//!
//! A damaged segment is left as it is, and the pass goes around it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use twox_hash::XxHash3_128;

use super::transactions::TransactionFilter;
use crate::base::record::{Batch, BatchError, Keyed};
use crate::base::types::{Error, Offset, ProducerId, Result};
use crate::runtime::io::{self, file};
use crate::storage::log::cache::IndexEntry;
use crate::storage::log::files::temp_segment_path;
use crate::storage::log::integrity::check::Boundary;
use crate::storage::log::limits::Hasher;
use crate::storage::log::partition::{Partition, Swap};
use crate::storage::log::read::Scan;
use crate::storage::log::segment::{STEP, TempSegment};
use crate::storage::log::state::{Compacted, Known, Pass, Segment};

/// While the core takes appends, compaction pauses this many times as long as it works.
const PAUSE_FACTOR: u32 = 4;
/// On a saturated core a step is mostly waiting already, and compaction must still get on.
const LONGEST_PAUSE: Duration = Duration::from_millis(3);
const BYTES_PER_KEY: usize = 25;

/// The latest offset of each key, by a 128-bit hash whose seed producers do not know.
struct Latest {
    offsets: HashMap<[u64; 2], Offset, Hasher>,
    seed: u64,
}

impl Latest {
    fn hash(&self, key: &[u8]) -> [u64; 2] {
        let hash = XxHash3_128::oneshot_with_seed(self.seed, key);
        [hash as u64, (hash >> 64) as u64]
    }
}

struct Cleaner<'a> {
    partition: &'a Rc<Partition>,
    /// The pass is given up if the log changes shape under it.
    shape: u64,
    step_began: Instant,
    step_bytes: usize,
    appended_bytes: u64,
    /// The bases of the segments that the pass leaves alone.
    damaged: BTreeSet<Offset>,
    transactions: TransactionFilter,
    /// The producer that was looked up last.
    producer: Option<(ProducerId, Option<Known>)>,
}

/// Runs a pass if one is due, and tells whether one was completed.
pub async fn compact(partition: &Rc<Partition>) -> Result<bool> {
    let Partition { context, segments, replica, .. } = &**partition;
    let Ok(_temp_name) = segments.temp_name.try_lock() else { return Ok(false) };
    let mut config = partition.config();
    if config.table && context.volume().check_space(false).is_err() {
        Arc::make_mut(&mut config).min_dirty_ratio = 0.0;
    }
    let settled = replica.settled().min(replica.watermark());
    let pass = segments.state().due_pass(&config, replica.stable_end(), settled, io::wall_time());
    let Some(pass) = pass.filter(|_| context.is_in_service()) else { return Ok(false) };
    let mut cleaner = Cleaner {
        partition,
        shape: segments.shape(),
        step_began: io::now(),
        step_bytes: 0,
        appended_bytes: 0,
        damaged: BTreeSet::new(),
        transactions: TransactionFilter::default(),
        producer: None,
    };
    match cleaner.run(pass).await {
        Err(_) if cleaner.check().is_err() => Ok(false),
        result => result.map(|()| true),
    }
}

impl Cleaner<'_> {
    async fn run(&mut self, pass: Pass) -> Result<()> {
        let (latest, until, met_tombstone) = self.map_keys(&pass).await?;
        let keep = |record: Keyed| {
            let newest = record.key.map(|key| latest.offsets.get(&latest.hash(key)));
            newest.is_some_and(|newest| newest.is_none_or(|newest| *newest <= record.offset))
                && !(record.value.is_none() && record.offset < pass.tombstone_horizon)
        };
        let mut from = Offset(0);
        while let Some((group, after)) = self.next_group(from, until) {
            let known = self.damaged.len();
            let (segment, index) = match self.write_group(&group, after, &pass, &keep).await {
                Err(Error::Damaged { .. }) if self.damaged.len() > known => continue,
                written => written?,
            };
            let is_last = self.next_group(after, until).is_none();
            let compacted = is_last.then(|| self.progress(&pass, until, met_tombstone));
            let swap = Swap {
                shape: self.shape,
                segment,
                replaces: group.len(),
                index,
                compacted,
                passed: until,
                swept: pass.tombstone_horizon,
                is_sweep: true,
            };
            self.partition.swap(swap).await?;
            (self.shape, from) = (self.shape + 1, after);
        }
        if !self.damaged.is_empty() {
            // There may have been no last swap to say that the pass is over.
            self.check()?;
            let compacted = self.progress(&pass, until, met_tombstone);
            self.partition.segments.set_compacted(compacted);
        }
        Ok(())
    }

    /// How far compaction has come once the pass is over.
    fn progress(&self, pass: &Pass, until: Offset, met_tombstone: bool) -> Compacted {
        let before = &self.partition.segments.state().compacted;
        let met_tombstone = met_tombstone || self.transactions.left_marker;
        match (self.damaged.is_empty(), before.has_skipped_damage()) {
            (true, false) => {
                before.after(until, pass.tombstone_horizon, met_tombstone.then(io::wall_time))
            }
            (whole, _) => before.after_skipping(until, pass.tombstone_horizon, !whole),
        }
    }

    /// The keys from the start of the dirty range, how far they reach, and if any is a tombstone.
    async fn map_keys(&mut self, pass: &Pass) -> Result<(Latest, Offset, bool)> {
        let buckets = 1
            << (self.partition.context.resources.limits.compaction_bytes / BYTES_PER_KEY)
                .max(8)
                .ilog2();
        let capacity = (buckets / 8 * 7).min((pass.dirty.end - pass.dirty.start) as usize);
        let offsets = HashMap::with_capacity_and_hasher(capacity, Hasher::default());
        let (mut latest, mut until, mut met_tombstone) =
            (Latest { offsets, seed: io::random() }, pass.dirty.end, false);
        for (segment, after) in self.sealed() {
            if after <= pass.dirty.start || segment.base >= until {
                continue;
            }
            let (mut scan, mut next) = (self.partition.reader.scan(segment.base), None);
            while until == pass.dirty.end {
                let batch = match self.next_batch(&mut scan, &mut next, pass.dirty.start).await {
                    Ok(Some(batch)) => batch,
                    Ok(None) | Err(Error::Damaged { .. }) => break,
                    Err(error) => return Err(error),
                };
                if batch.header.is_control()
                    || self.transactions.is_aborted(self.partition, &batch.header).await?
                {
                    continue;
                }
                let mapped = batch.each_key(|record| match record.key {
                    Some(key) if (pass.dirty.start..until).contains(&record.offset) => {
                        if latest.offsets.len() == capacity {
                            until = record.offset;
                        } else {
                            latest.offsets.insert(latest.hash(key), record.offset);
                            met_tombstone |= record.value.is_none();
                        }
                    }
                    _ => {}
                });
                mapped.map_err(|error| unreadable(&scan, &batch, error))?;
            }
        }
        Ok((latest, until, met_tombstone))
    }

    fn sealed(&self) -> Vec<(Segment, Offset)> {
        let state = self.partition.segments.state();
        state.spans().take(state.sealed.len()).map(|(segment, after)| (*segment, after)).collect()
    }

    /// The first run of whole segments that start within `from..until` and fit in one, and its end.
    fn next_group(&self, from: Offset, until: Offset) -> Option<(Vec<Segment>, Offset)> {
        let state = self.partition.segments.state();
        let is_whole = |segment: &Segment| !self.damaged.contains(&segment.base);
        let sealed = &state.sealed;
        let (mut group, mut bytes) = (Vec::new(), 0);
        let rest = &sealed[sealed.partition_point(|segment| segment.base < from)..];
        for segment in rest.iter().skip_while(|segment| !is_whole(segment)) {
            bytes += segment.end.0;
            let fits = group.is_empty() || bytes <= self.partition.context.segment_bytes();
            if !(fits && is_whole(segment) && segment.base < until) {
                break;
            }
            group.push(*segment);
        }
        let after = state.after_sealed(group.last()?.base);
        Some((group, after))
    }

    /// Writes the temporary segment, or removes what it has written of it.
    async fn write_group(
        &mut self,
        group: &[Segment],
        after: Offset,
        pass: &Pass,
        keep: impl Fn(Keyed) -> bool,
    ) -> Result<(Segment, Vec<IndexEntry>)> {
        self.check()?;
        let _files = self.partition.context.use_files();
        let path = temp_segment_path(&self.partition.context.directory);
        file::remove(&path).await?;
        let written = self.rewrite(&path, group, after, pass, keep).await;
        let written = written.and_then(|written| self.check().map(|()| written));
        if written.is_err() {
            file::remove(&path).await?;
        }
        written
    }

    async fn rewrite(
        &mut self,
        path: &Path,
        group: &[Segment],
        after: Offset,
        pass: &Pass,
        keep: impl Fn(Keyed) -> bool,
    ) -> Result<(Segment, Vec<IndexEntry>)> {
        let mut temp = TempSegment::create(&self.partition.context, path, group[0].base).await?;
        let (partition, start) = (self.partition, self.partition.bounds().start);
        let epochs = partition.segments.state().epochs.clone();
        for segment in group {
            let (mut scan, mut next) = (partition.reader.scan(segment.base), None);
            while let Some(batch) = self.next_batch(&mut scan, &mut next, start).await? {
                if let Some(kept) = self.filter(&scan, batch, pass, &keep).await? {
                    temp.fill_to(kept.header.base_offset(), &epochs).await?;
                    temp.push(&kept).await?;
                }
            }
        }
        temp.fill_to(after, &epochs).await?;
        temp.finish(Segment { last_append: group[group.len() - 1].last_append, ..group[0] }).await
    }

    /// What stays of a batch.
    async fn filter(
        &mut self,
        scan: &Scan<'_>,
        batch: Batch,
        pass: &Pass,
        keep: impl Fn(Keyed) -> bool,
    ) -> Result<Option<Batch>> {
        let (partition, header) = (self.partition, batch.header);
        if let Some(marker) = header.marker() {
            // A damaged segment may have records of any transaction.
            let is_old = header.base_offset() < pass.tombstone_horizon && self.damaged.is_empty();
            return Ok(self.transactions.keeps_marker(marker.producer.id, is_old).then_some(batch));
        }
        let is_aborted = self.transactions.is_aborted(partition, &header).await?;
        let kept = batch.retain(|record| !is_aborted && keep(record));
        let mut kept = kept.map_err(|error| unreadable(scan, &batch, error))?;
        self.transactions.on_rewritten(&kept.header);
        if kept.header.record_count() > 0 {
            return Ok(Some(kept));
        }
        // A new replica learns its producers' sequences from their latest batches. An empty one
        // opens no transaction there, as its marker will go.
        let Some(sent) = header.producer().filter(|_| partition.context.is_replicated()) else {
            return Ok(None);
        };
        if self.producer.as_ref().is_none_or(|(id, _)| *id != sent.id) {
            self.producer = Some((sent.id, partition.producer_files.find(sent.id).await?));
        }
        let known = self.producer.as_ref().and_then(|(_, known)| known.as_ref());
        kept.header.set_transactional(false, false, &kept.body);
        Ok(known.is_some_and(|known| matches!(known.check(sent), Ok(Some(_)))).then_some(kept))
    }

    /// The batch at `next`, or at first the one that holds `from` if the segment
    /// starts before that.
    async fn next_batch(
        &mut self,
        scan: &mut Scan<'_>,
        next: &mut Option<Boundary>,
        from: Offset,
    ) -> Result<Option<Batch>> {
        if self.step_bytes >= STEP {
            self.throttle().await;
        }
        self.check()?;
        let base = scan.segment.base;
        let known = next.or((from <= base).then_some(Boundary::start_of(base)));
        if known == Some(scan.end) {
            return Ok(None);
        }
        let (at, batch) = if let Some(at) = known
            && let Ok(batch) = scan.batch(at, STEP).await
        {
            (at, batch)
        } else {
            let offset = known.map_or(from, |at| at.offset);
            let found = self
                .partition
                .reader
                .batch_holding(&mut self.partition.reader.scan(base), offset)
                .await;
            if matches!(found, Err(Error::Damaged { .. })) {
                self.damaged.insert(base);
            }
            self.check()?;
            found.map(|(at, batch)| (at.boundary(), batch))?
        };
        // Many small records take longer than their bytes suggest.
        let header = &batch.header;
        self.step_bytes += header.size().max(256 * header.record_count().max(0) as usize);
        *next = Some(at.after(header));
        Ok(Some(batch))
    }

    async fn throttle(&mut self) {
        io::yield_now().await;
        let appended = self.partition.context.resources.metrics.appended_bytes.get();
        if std::mem::replace(&mut self.appended_bytes, appended) != appended {
            io::sleep(LONGEST_PAUSE.min((io::now() - self.step_began) * PAUSE_FACTOR)).await;
        }
        (self.step_began, self.step_bytes) = (io::now(), 0);
    }

    fn check(&self) -> Result<()> {
        let unchanged = self.partition.segments.shape() == self.shape;
        if unchanged && self.partition.context.is_in_service() {
            Ok(())
        } else {
            Err(Error::Closed)
        }
    }
}

/// A batch that matches its checksum was readable when it was appended, so this is not corruption.
fn unreadable(scan: &Scan, batch: &Batch, error: BatchError) -> Error {
    let detail = format!("at offset {}, {error}", batch.header.base_offset());
    scan.sources.segments.damaged(scan.segment.base, detail)
}

//! Compaction: rewriting sealed segments without the records that a later one
//! of their key replaces.
//!
//! A pass finds the records that are superseded, and then rewrites the log once, a group of
//! segments at a time. Each group becomes one file, which `swap` puts in its place. An empty
//! batch fills each gap, so that offsets follow on in every segment and a wrong one shows.
//!
//! A damaged segment is left as it is, and the pass goes around it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::superseded::{KeyMap, KeySorter, Superseded};
use super::transactions::TransactionFilter;
use crate::base::record::{Batch, BatchError, Keyed};
use crate::base::types::{Error, Offset, ProducerId, Result};
use crate::runtime::io::{self, file};
use crate::storage::log::cache::IndexEntry;
use crate::storage::log::files::temp_segment_path;
use crate::storage::log::integrity::check::Boundary;
use crate::storage::log::partition::{Partition, Swap};
use crate::storage::log::read::Scan;
use crate::storage::log::resources::Resources;
use crate::storage::log::segment::{STEP, TempSegment};
use crate::storage::log::state::{Compacted, Known, Pass, Segment};
use crate::storage::volume::is_out_of_space;

/// While the core takes appends, compaction pauses this many times as long as it works.
const PAUSE_FACTOR: u32 = 4;
/// On a saturated core a step is mostly waiting already, and compaction must still get on.
const LONGEST_PAUSE: Duration = Duration::from_millis(3);
/// What is read or written at a time once the core has taken no appends for `QUIET`.
const LONG_STEP: usize = 1 << 20;
const QUIET: Duration = Duration::from_millis(100);
/// The most that is borrowed from the tails' memory, to sort keys.
const LARGEST_LOAN: usize = 24 << 20;

/// What a pass has found out about the keys.
struct Keys {
    superseded: Superseded,
    /// Where the records end that have been looked at.
    until: Offset,
    met_tombstone: bool,
}

struct Cleaner<'a> {
    partition: &'a Rc<Partition>,
    /// The pass is given up if the log changes shape under it.
    shape: u64,
    step_began: Instant,
    step_bytes: usize,
    /// What is read or written at a time.
    request_bytes: usize,
    has_sorted: bool,
    appended_bytes: u64,
    /// When the core was last seen to take appends.
    last_append: Option<Instant>,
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
        request_bytes: STEP,
        has_sorted: false,
        appended_bytes: context.resources.metrics.appended_bytes.get(),
        last_append: None,
        damaged: BTreeSet::new(),
        transactions: TransactionFilter::default(),
        producer: None,
    };
    // Sorting takes space on the drive, and a full one needs compaction the most.
    let mut result = cleaner.run(&pass, context.volume().check_space(false).is_ok()).await;
    let lacks_space = |error: &Error| matches!(error, Error::Full { .. }) || is_out_of_space(error);
    if result.as_ref().is_err_and(lacks_space) && cleaner.has_sorted {
        cleaner.transactions = TransactionFilter::default();
        result = cleaner.run(&pass, false).await;
    }
    match result {
        Err(_) if cleaner.check().is_err() => Ok(false),
        result => result.map(|()| true),
    }
}

impl Cleaner<'_> {
    async fn run(&mut self, pass: &Pass, may_sort: bool) -> Result<()> {
        let mut keys = self.map_keys(pass).await?;
        if keys.until < pass.dirty.end && may_sort {
            drop(keys);
            let sorted = self.sort_keys(pass).await;
            // Appends may be waiting for the memory that the sort had borrowed.
            self.partition.context.journal.checkpointer.pace();
            keys = sorted?;
        }
        let result = self.rewrite_all(pass, &mut keys).await;
        keys.superseded.close().await;
        result
    }

    async fn rewrite_all(&mut self, pass: &Pass, keys: &mut Keys) -> Result<()> {
        let Keys { ref mut superseded, until, met_tombstone } = *keys;
        let mut from = Offset(0);
        while let Some((group, after)) = self.next_group(from, until) {
            let known = self.damaged.len();
            let (segment, index) = match self.write_group(&group, after, pass, superseded).await {
                Err(Error::Damaged { .. }) if self.damaged.len() > known => continue,
                written => written?,
            };
            let is_last = self.next_group(after, until).is_none();
            let compacted = is_last.then(|| self.progress(pass, until, met_tombstone));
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
            let compacted = self.progress(pass, until, met_tombstone);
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

    /// Maps the keys from the start of the dirty range on, as far as they fit in memory.
    async fn map_keys(&mut self, pass: &Pass) -> Result<Keys> {
        let (memory, dirty) =
            (self.partition.context.resources.limits.compaction_bytes, &pass.dirty);
        let mut map = KeyMap::new(memory, (dirty.end - dirty.start) as usize);
        let (mut until, mut met_tombstone) = (dirty.end, false);
        let add = async |batch: &Batch| {
            let mapped = batch.each_key(|record| match record.key {
                Some(key) if (dirty.start..until).contains(&record.offset) => {
                    match map.add(key, record.offset) {
                        true => met_tombstone |= record.value.is_none(),
                        false => until = record.offset,
                    }
                }
                _ => {}
            });
            Ok(mapped.map(|()| until == dirty.end))
        };
        self.each_batch(dirty.clone(), add).await?;
        Ok(Keys { superseded: Superseded::Mapped(map), until, met_tombstone })
    }

    /// Sorts the keys of the whole log, up to the end of the dirty range.
    async fn sort_keys(&mut self, pass: &Pass) -> Result<Keys> {
        let (context, mut met_tombstone) = (&self.partition.context, false);
        let loan = context.journal.checkpointer.lend_memory(LARGEST_LOAN);
        let own = context.resources.limits.compaction_bytes.min(LARGEST_LOAN / 3);
        let mut sorter = KeySorter::new(context.clone(), own + loan.bytes);
        let add = async |batch: &Batch| {
            let added = batch.each_key(|record| {
                record.key.inspect(|key| sorter.add(key, record.offset));
                met_tombstone |= record.value.is_none() && record.offset >= pass.dirty.start;
            });
            sorter.store().await.map(|()| added.map(|()| true))
        };
        self.has_sorted = true;
        self.each_batch(self.partition.bounds().start..pass.dirty.end, add).await?;
        let pause = async || {
            self.throttle().await;
            self.check()
        };
        let superseded = sorter.finish(own, pause).await?;
        Ok(Keys { superseded, until: pass.dirty.end, met_tombstone })
    }

    /// Visits the batches whose records replace others, for as long as `visit` returns true. The
    /// `offsets` end where a segment does.
    async fn each_batch(
        &mut self,
        offsets: Range<Offset>,
        mut visit: impl AsyncFnMut(&Batch) -> Result<Result<bool, BatchError>>,
    ) -> Result<()> {
        for (segment, after) in self.sealed() {
            if after <= offsets.start || segment.base >= offsets.end {
                continue;
            }
            let (mut scan, mut next) = (self.partition.reader.scan(segment.base), None);
            loop {
                let batch = match self.next_batch(&mut scan, &mut next, offsets.start).await {
                    Ok(Some(batch)) => batch,
                    Ok(None) | Err(Error::Damaged { .. }) => break,
                    Err(error) => return Err(error),
                };
                let counts = !batch.header.is_control()
                    && !self.transactions.is_aborted(self.partition, &batch.header).await?;
                if counts && !visit(&batch).await?.map_err(|it| unreadable(&scan, &batch, it))? {
                    return Ok(());
                }
            }
        }
        Ok(())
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
        superseded: &mut Superseded,
    ) -> Result<(Segment, Vec<IndexEntry>)> {
        self.check()?;
        let _files = self.partition.context.use_files();
        let path = temp_segment_path(&self.partition.context.directory);
        file::remove(&path).await?;
        let written = self.rewrite(&path, group, after, pass, superseded).await;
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
        superseded: &mut Superseded,
    ) -> Result<(Segment, Vec<IndexEntry>)> {
        let mut temp = TempSegment::create(&self.partition.context, path, group[0].base).await?;
        let (partition, start) = (self.partition, self.partition.bounds().start);
        let epochs = partition.segments.state().epochs.clone();
        for segment in group {
            let (mut scan, mut next) = (partition.reader.scan(segment.base), None);
            while let Some(batch) = self.next_batch(&mut scan, &mut next, start).await? {
                if let Some(kept) = self.filter(&scan, batch, pass, superseded).await? {
                    temp.write_bytes = self.request_bytes;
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
        superseded: &mut Superseded,
    ) -> Result<Option<Batch>> {
        let (partition, header) = (self.partition, batch.header);
        if let Some(marker) = header.marker() {
            // A damaged segment may have records of any transaction.
            let is_old = header.base_offset() < pass.tombstone_horizon && self.damaged.is_empty();
            return Ok(self.transactions.keeps_marker(marker.producer.id, is_old).then_some(batch));
        }
        let is_aborted = self.transactions.is_aborted(partition, &header).await?;
        superseded.move_to(header.base_offset()..header.next_offset()).await?;
        let kept = batch.retain(|Keyed { key, value, offset, .. }| {
            let is_expired = value.is_none() && offset < pass.tombstone_horizon;
            !is_aborted && !is_expired && key.is_some_and(|key| !superseded.contains(key, offset))
        });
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
            && let Ok(batch) = scan.batch(at, self.request_bytes).await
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
        let Resources { metrics, limits, .. } = &*self.partition.context.resources;
        let appended = metrics.appended_bytes.get();
        if self.last_append.is_none_or(|time| io::now() - time >= QUIET) {
            self.request_bytes = (limits.compaction_bytes / 4).clamp(STEP, LONG_STEP);
        }
        if std::mem::replace(&mut self.appended_bytes, appended) != appended {
            (self.last_append, self.request_bytes) = (Some(io::now()), STEP);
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

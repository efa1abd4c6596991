//! Compaction: rewriting sealed segments without the records that a later one of their key replaces.
//!
//! A pass maps as many dirty keys as its memory holds, then rewrites the log up to there, a group
//! of segments at a time. Each group becomes one file, which `swap` puts in its place. The last
//! batch of a group stays even if it is empty, so a reader can always get past it.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use twox_hash::XxHash3_128;

use super::block_start;
use super::index::{self, IndexEntry};
use super::partition::Partition;
use super::policy::Pass;
use super::queue::Operation;
use super::scan::Scan;
use super::state::Segment;
use super::store::Hasher;
use super::swap::{Swap, draft_path};
use super::tail::Tail;
use crate::io::{self, Access, File, file};
use crate::record::{Batch, BatchError, HEADER_LEN, Keyed};
use crate::types::{Error, FilePosition, Offset, Result, Timestamp};

/// What is read, worked through or written before the core turns to other things.
const STEP: usize = 128 << 10;
/// While the core takes appends, compaction rests this many times as long as it works.
const DEFERENCE: u32 = 4;
/// On a saturated core a step is mostly waiting already, and compaction must still get on.
const LONGEST_REST: Duration = Duration::from_millis(3);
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

/// A segment being written.
struct Draft {
    file: File,
    tail: Tail,
    written: FilePosition,
    max_timestamp: Timestamp,
    index: Vec<IndexEntry>,
}

impl Draft {
    async fn push(&mut self, batch: &Batch) -> Result<()> {
        self.index.extend(index::entry_for(&batch.header, self.tail.end(), self.max_timestamp));
        self.max_timestamp = self.max_timestamp.max(batch.header.max_timestamp());
        self.tail.push(batch.header.as_bytes());
        self.tail.push(&batch.body);
        let end = block_start(self.tail.end());
        if end - self.written >= STEP {
            self.file.write(self.written.0, self.tail.slices(self.written..end)).await?;
            self.written = end;
            self.tail.discard(end);
        }
        Ok(())
    }
}

struct Cleaner<'a> {
    partition: &'a Rc<Partition>,
    /// The pass is given up if the log changes shape under it.
    shape: u64,
    step_began: Instant,
    step_bytes: usize,
    appended_bytes: u64,
}

/// Keeps a move or a deletion waiting while the draft is being written.
struct Drafting<'a>(&'a Partition);

impl Drop for Drafting<'_> {
    fn drop(&mut self) {
        self.0.inner.borrow_mut().drafting = false;
        self.0.progress.notify();
    }
}

impl Partition {
    /// Runs a pass if one is due, and tells whether one was completed.
    pub async fn compact(self: &Rc<Self>) -> Result<bool> {
        let (pass, shape) = {
            let inner = self.inner.borrow();
            (inner.state.due_pass(&inner.config, io::wall_time()), inner.shape)
        };
        let Some(pass) = pass.filter(|_| self.is_in_service()) else { return Ok(false) };
        let mut cleaner = Cleaner {
            partition: self,
            shape,
            step_began: io::now(),
            step_bytes: 0,
            appended_bytes: 0,
        };
        match cleaner.run(pass).await {
            Err(_) if cleaner.check().is_err() => Ok(false),
            result => result.map(|()| true),
        }
    }
}

impl Cleaner<'_> {
    async fn run(&mut self, pass: Pass) -> Result<()> {
        let (latest, until, met_tombstone) = self.map_keys(&pass).await?;
        let keep = |record: Keyed| {
            let newest = record.key.map(|key| latest.offsets.get(&latest.hash(key)));
            newest.is_some_and(|newest| newest.is_none_or(|newest| *newest <= record.offset))
                && !(record.is_tombstone && record.offset < pass.tombstone_horizon)
        };
        let groups = self.groups(until);
        for (number, group) in (1..).zip(&groups) {
            let (segment, index) = self.draft(group, &keep).await?;
            let compacted = (number == groups.len()).then(|| {
                let before = &self.partition.inner.borrow().state.compacted;
                before.after(until, pass.tombstone_horizon, met_tombstone.then(io::wall_time))
            });
            let swap = Swap { shape: self.shape, segment, replaces: group.len(), index, compacted };
            self.partition.request(|done| Operation::Swap(Box::new(swap), done)).await?;
            self.shape += 1;
        }
        Ok(())
    }

    /// The keys from the start of the dirty range, how far they reach, and if any is a tombstone.
    async fn map_keys(&mut self, pass: &Pass) -> Result<(Latest, Offset, bool)> {
        let buckets =
            1 << (self.partition.store().limits.compaction_bytes / BYTES_PER_KEY).max(8).ilog2();
        let room = (buckets / 8 * 7).min((pass.dirty.end - pass.dirty.start) as usize);
        let offsets = HashMap::with_capacity_and_hasher(room, Hasher::default());
        let (mut latest, mut until, mut met_tombstone) =
            (Latest { offsets, seed: io::random() }, pass.dirty.end, false);
        for (segment, after) in self.sealed() {
            if after <= pass.dirty.start || segment.base >= until {
                continue;
            }
            let mut scan = Scan::new(self.partition, segment);
            let mut position = self
                .partition
                .seek(&mut scan, pass.dirty.start.max(segment.base))
                .await?
                .0
                .position;
            while position < segment.end && until == pass.dirty.end {
                let batch = self.next_batch(&mut scan, &mut position).await?;
                let mapped = batch.each_key(|record| match record.key {
                    Some(key) if (pass.dirty.start..until).contains(&record.offset) => {
                        if latest.offsets.len() == room {
                            until = record.offset;
                        } else {
                            latest.offsets.insert(latest.hash(key), record.offset);
                            met_tombstone |= record.is_tombstone;
                        }
                    }
                    _ => {}
                });
                mapped.map_err(|error| unreadable(&scan, position, error))?;
            }
        }
        Ok((latest, until, met_tombstone))
    }

    fn sealed(&self) -> Vec<(Segment, Offset)> {
        let state = &self.partition.inner.borrow().state;
        state.spans().take(state.sealed.len()).map(|(segment, after)| (*segment, after)).collect()
    }

    /// The segments that start before `until`, in runs that fit in one.
    fn groups(&self, until: Offset) -> Vec<Vec<Segment>> {
        let limit = self.partition.inner.borrow().config.segment_bytes;
        let (mut groups, mut bytes) = (Vec::<Vec<Segment>>::new(), 0);
        for (segment, _) in self.sealed().into_iter().filter(|(segment, _)| segment.base < until) {
            bytes += segment.end.0;
            match groups.last_mut().filter(|_| bytes <= limit) {
                Some(group) => group.push(segment),
                None => {
                    groups.push(vec![segment]);
                    bytes = segment.end.0;
                }
            }
        }
        groups
    }

    /// Writes the draft, or removes what it has written of it.
    async fn draft(
        &mut self,
        group: &[Segment],
        keep: impl Fn(Keyed) -> bool,
    ) -> Result<(Segment, Vec<IndexEntry>)> {
        self.check()?;
        self.partition.inner.borrow_mut().drafting = true;
        let _drafting = Drafting(self.partition);
        let path = draft_path(&self.partition.directory);
        file::remove(&path).await?;
        let written = self.rewrite(&path, group, keep).await;
        let drafted = written.and_then(|drafted| self.check().map(|()| drafted));
        if drafted.is_err() {
            file::remove(&path).await?;
        }
        drafted
    }

    async fn rewrite(
        &mut self,
        path: &Path,
        group: &[Segment],
        keep: impl Fn(Keyed) -> bool,
    ) -> Result<(Segment, Vec<IndexEntry>)> {
        let (tail, written, index) = Default::default();
        let file = File::create(path, Access::Direct).await?;
        let mut draft = Draft { file, tail, written, max_timestamp: Timestamp::NONE, index };
        for (number, segment) in (1..).zip(group) {
            let (mut scan, mut position) = (Scan::new(self.partition, *segment), FilePosition(0));
            while position < segment.end {
                let batch = self.next_batch(&mut scan, &mut position).await?;
                let kept =
                    batch.retain(&keep).map_err(|error| unreadable(&scan, position, error))?;
                if kept.header.record_count() > 0
                    || (number == group.len() && position == segment.end)
                {
                    draft.push(&kept).await?;
                }
            }
        }
        let Draft { file, tail, written, max_timestamp, index } = draft;
        file.write(written.0, tail.padded(written)).await?;
        file.truncate(tail.end().0).await?;
        file.sync().await?;
        file::sync_directory(&self.partition.directory).await?;
        let (last_append, rewrites) = (group[group.len() - 1].last_append, group[0].rewrites + 1);
        Ok((Segment { end: tail.end(), max_timestamp, last_append, rewrites, ..group[0] }, index))
    }

    async fn next_batch(
        &mut self,
        scan: &mut Scan<'_>,
        position: &mut FilePosition,
    ) -> Result<Batch> {
        if self.step_bytes >= STEP {
            self.give_way().await;
        }
        self.check()?;
        scan.cover(*position, HEADER_LEN, STEP).await?;
        let header = scan.header(*position)?;
        scan.cover(*position, header.size(), STEP).await?;
        let batch = scan.batch(*position, header)?;
        // Many small records take longer than their bytes suggest.
        self.step_bytes += header.size().max(256 * header.record_count().max(0) as usize);
        *position = *position + header.size();
        Ok(batch)
    }

    async fn give_way(&mut self) {
        io::yield_now().await;
        let appended = self.partition.store().metrics.appended_bytes.get();
        if std::mem::replace(&mut self.appended_bytes, appended) != appended {
            io::sleep(LONGEST_REST.min((io::now() - self.step_began) * DEFERENCE)).await;
        }
        (self.step_began, self.step_bytes) = (io::now(), 0);
    }

    fn check(&self) -> Result<()> {
        let unchanged = self.partition.inner.borrow().shape == self.shape;
        if unchanged && self.partition.is_in_service() { Ok(()) } else { Err(Error::Closed) }
    }
}

fn unreadable(scan: &Scan, after: FilePosition, error: BatchError) -> Error {
    scan.damaged(after, &format!("the batch that ends here is unreadable: {error}"))
}

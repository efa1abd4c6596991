//! Reading the records at given offsets, and keeping the batches that will be wanted again.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::runs::extend_ranges;
use crate::base::record::{Batch, Unpacked};
use crate::base::types::{Error, Offset, Result};
use crate::storage::log::{Fetched, Partition};

/// The most that one read asks for, and that reads which run side by side are expected to bring.
const READ_BYTES: usize = 1 << 20;
const CONCURRENT_BYTES: usize = 8 << 20;
const MAX_CONCURRENT: usize = 32;
/// The most that a queue keeps of the batches that it has read, besides the latest.
const CACHE_BYTES: usize = 8 << 20;
/// A smaller batch that is read by itself is copied, so that it keeps no larger buffer alive.
const LARGE_BATCH_BYTES: usize = 64 << 10;
/// What a kept batch takes beyond its bytes.
const OVERHEAD_BYTES: usize = 256;

struct Kept {
    batch: Batch,
    unpacked: OnceCell<Unpacked>,
}

/// By their first offset.
#[derive(Default)]
struct ByOffset(BTreeMap<Offset, Rc<Kept>>);

#[derive(Default)]
struct Cache {
    batches: ByOffset,
    /// Their first offsets and their sizes, the oldest first.
    order: VecDeque<(Offset, usize)>,
    bytes: usize,
}

pub struct Batches {
    partition: Rc<Partition>,
    cache: RefCell<Cache>,
    /// The bytes of a record, and the records of a batch, in the latest read.
    sizes: Cell<(usize, usize)>,
}

/// What was read for some ranges of offsets.
#[derive(Default)]
pub struct Selection {
    /// They may hold other records too.
    pub batches: Vec<Batch>,
    pub bytes: usize,
    pub found: Vec<Range<Offset>>,
    /// What the log no longer has.
    pub missing: Vec<Range<Offset>>,
    /// What did not fit, or comes from `failure` on.
    pub unread: VecDeque<Range<Offset>>,
    pub failure: Option<Error>,
}

impl Kept {
    fn new(Batch { header, body }: Batch, copies: bool) -> Rc<Kept> {
        let body = if copies { Bytes::copy_from_slice(&body) } else { body };
        Rc::new(Kept { batch: Batch { header, body }, unpacked: OnceCell::new() })
    }
}

impl ByOffset {
    fn holding(&self, offset: Offset) -> Option<Rc<Kept>> {
        let (_, kept) = self.0.range(..=offset).next_back()?;
        (offset < kept.batch.header.next_offset()).then(|| kept.clone())
    }
}

impl Cache {
    /// Drops the oldest batches while they are over `max_bytes`, or end by `needed_from`.
    fn trim(&mut self, max_bytes: usize, needed_from: Offset) {
        let Cache { batches, order, bytes } = self;
        while let Some(&(base, size)) = order.front() {
            let is_needed = |it: &Rc<Kept>| it.batch.header.next_offset() > needed_from;
            if *bytes <= max_bytes && batches.0.get(&base).is_some_and(is_needed) {
                return;
            }
            batches.0.remove(&base);
            order.pop_front();
            *bytes -= size;
        }
    }

    /// Counts `bytes` more for a batch.
    fn charge(&mut self, kept: &Rc<Kept>, bytes: usize) {
        self.trim(CACHE_BYTES.saturating_sub(bytes), Offset(0));
        let base = kept.batch.header.base_offset();
        self.batches.0.insert(base, kept.clone());
        self.order.push_back((base, bytes));
        self.bytes += bytes;
    }
}

impl Batches {
    pub fn new(partition: Rc<Partition>) -> Batches {
        Batches { partition, cache: RefCell::default(), sizes: Cell::new((1, 1)) }
    }

    pub fn bytes(&self) -> usize {
        self.cache.borrow().bytes
    }

    /// About the bytes of so many records.
    pub fn estimate(&self, records: i64) -> usize {
        (records as usize).saturating_mul(self.sizes.get().0)
    }

    /// Notes the sizes in a read, which has these batches.
    pub fn measure(&self, fetched: &Fetched, batches: &[Batch]) {
        let records: usize = batches.iter().map(|it| it.header.record_count() as usize).sum();
        if records > 0 {
            self.sizes.set((fetched.len.div_ceil(records), records.div_ceil(batches.len())));
        }
    }

    /// Keeps batches of one read. They share its buffer only if they are most of it.
    pub fn keep(&self, batches: Vec<Batch>, read_bytes: usize) {
        let copies = batches.iter().map(|it| it.header.size()).sum::<usize>() < read_bytes / 4 * 3;
        for batch in batches {
            let bytes = batch.header.size() + OVERHEAD_BYTES;
            self.cache.borrow_mut().charge(&Kept::new(batch, copies), bytes);
        }
    }

    /// As [`Cache::trim`].
    pub fn trim(&self, max_bytes: usize, needed_from: Offset) {
        self.cache.borrow_mut().trim(max_bytes, needed_from)
    }

    pub fn end_of_batch(&self, offset: Offset) -> Option<Offset> {
        Some(self.cache.borrow().batches.holding(offset)?.batch.header.next_offset())
    }

    /// Reads `ranges`, which ascend, as far as they fit in `max_bytes`. With `at_least_one`, the
    /// first batch comes even if it is larger.
    pub async fn select(
        &self,
        ranges: Vec<Range<Offset>>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Selection {
        let (mut all, mut read) =
            (Selection { unread: ranges.into(), ..Selection::default() }, ByOffset::default());
        while let Some(first) = all.unread.front().map(|it| it.start) {
            let start = self.partition.bounds().start;
            if first < start {
                all.missing.extend(split_before(&mut all.unread, start));
                continue;
            }
            let kept = self.cache.borrow().batches.holding(first).or_else(|| read.holding(first));
            let limit = if at_least_one && all.bytes == 0 {
                usize::MAX
            } else {
                max_bytes.saturating_sub(all.bytes)
            };
            let goes_on = match kept {
                Some(kept) => self.cut(&kept, limit, &mut all),
                None => Box::pin(self.read_ahead(&all.unread, &mut read)).await.map(|()| true),
            };
            match goes_on {
                Ok(true) => {}
                Err(Error::OffsetOutOfRange { start, .. }) if first < start => {}
                stopped => return Selection { failure: stopped.err(), ..all },
            }
        }
        all
    }

    /// Moves what `kept` has of the unread ranges into the selection, if that fits in `limit`.
    fn cut(&self, kept: &Rc<Kept>, limit: usize, all: &mut Selection) -> Result<bool> {
        let header = &kept.batch.header;
        let (offsets, mut present) = (header.base_offset()..header.next_offset(), Vec::new());
        let wanted = all.unread.iter().take_while(|it| it.start < offsets.end);
        let wanted = Vec::from_iter(wanted.map(|it| it.start..it.end.min(offsets.end)));
        let is_whole = header.record_count() > header.last_offset_delta();
        let batch = match is_whole && wanted[0] == offsets {
            true => kept.batch.clone(),
            false => Some(self.unpack(kept)?.select(&wanted))
                .filter(|part| part.header.size() < header.size())
                .unwrap_or_else(|| kept.batch.clone()),
        };
        if batch.header.size() > limit {
            return Ok(false);
        }
        for range in split_before(&mut all.unread, offsets.end) {
            let mut next = range.start;
            for offset in
                kept.unpacked.get().filter(|_| !is_whole).iter().flat_map(|it| it.present(&range))
            {
                extend_ranges(&mut all.missing, next..offset);
                extend_ranges(&mut present, offset..offset + 1);
                next = offset + 1;
            }
            extend_ranges(if is_whole { &mut present } else { &mut all.missing }, next..range.end);
        }
        if !present.is_empty() {
            all.bytes += batch.header.size();
            all.batches.push(batch);
        }
        present.into_iter().for_each(|it| extend_ranges(&mut all.found, it));
        Ok(true)
    }

    fn unpack<'a>(&self, kept: &'a Rc<Kept>) -> Result<&'a Unpacked> {
        if let Some(unpacked) = kept.unpacked.get() {
            return Ok(unpacked);
        }
        let unpacked = kept.batch.unpack().map_err(Error::invalid_records)?;
        self.cache.borrow_mut().charge(kept, unpacked.bytes() + OVERHEAD_BYTES);
        Ok(kept.unpacked.get_or_init(|| unpacked))
    }

    /// Reads the batch of the first range, and beside it those of some that follow.
    async fn read_ahead(
        &self,
        ranges: &VecDeque<Range<Offset>>,
        read: &mut ByOffset,
    ) -> Result<()> {
        let (first, batch_len) = (ranges[0].start, self.sizes.get().1 as i64);
        *read = ByOffset(read.0.split_off(&first));
        let (mut reads, mut bytes, mut covered) = (Vec::new(), 0, first);
        for range in ranges.iter().take(64 * MAX_CONCURRENT) {
            if range.start < covered || read.holding(range.start).is_some() {
                continue;
            }
            let limit = self.estimate(range.end - range.start).min(READ_BYTES);
            reads.push(self.partition.reader.read(range.start, limit, true));
            (bytes, covered) =
                (bytes + limit + self.estimate(batch_len), range.end + (batch_len - 1));
            if reads.len() == MAX_CONCURRENT || bytes > CONCURRENT_BYTES {
                break;
            }
        }
        let mut failure = None;
        for outcome in join_all(reads).await {
            let Ok(fetched) = outcome.map_err(|error| _ = failure.get_or_insert(error)) else {
                continue;
            };
            let batches = Vec::from_iter(fetched.batches());
            self.measure(&fetched, &batches);
            for batch in batches {
                let (base, copies) =
                    (batch.header.base_offset(), batch.body.len() < LARGE_BATCH_BYTES);
                read.0.insert(base, Kept::new(batch, copies));
            }
        }
        let unread = || failure.unwrap_or_else(|| self.partition.reader.out_of_range(first));
        read.holding(first).map(drop).ok_or_else(unread)
    }
}

/// Takes the offsets before `end` off the front of `ranges`.
fn split_before(ranges: &mut VecDeque<Range<Offset>>, end: Offset) -> Vec<Range<Offset>> {
    let mut taken = Vec::new();
    while let Some(first) = ranges.front_mut().filter(|it| it.start < end) {
        taken.push(first.start..first.end.min(end));
        first.start = end;
        if first.is_empty() {
            ranges.pop_front();
        }
    }
    taken
}

//! Finding a batch by offset or by time: an index look-up, then a walk over batches.
//!
//! A walk checks each batch that it steps over, since a damaged header could send it past the one
//! sought. At any trouble it hands over to a survey.

use std::cmp::Reverse;
use std::rc::Rc;

use super::index::{self, INTERVAL, IndexEntry};
use super::partition::Partition;
use super::scan::Scan;
use super::state::Segment;
use super::survey::Survey;
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{Error, Offset, Result, Timestamp};

/// Small batches are walked in one read.
const STRIDE: usize = INTERVAL + INTERVAL / 4;

impl Partition {
    /// Walks from the batch at `start` to the first that is `sought`, which the caller must check.
    async fn walk(
        &self,
        scan: &mut Scan<'_>,
        start: IndexEntry,
        sought: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Option<IndexEntry>> {
        let (mut at, mut missing, mut found) = (start, Vec::new(), None);
        while at.boundary() != scan.end {
            if sought(&scan.cover_header(at.boundary(), STRIDE).await?) {
                found = Some(at);
                break;
            }
            let header = scan.cover_batch(at.boundary(), STRIDE).await?;
            if at != start {
                missing.extend(index::entry_for(&header, at.position, at.earlier_max));
            }
            at = IndexEntry {
                offset: header.next_offset(),
                position: at.position + header.size(),
                earlier_max: at.earlier_max.max(header.max_timestamp()),
            };
        }
        if missing.len() > 1 {
            self.mend_index(scan.key, &missing).await;
        }
        Ok(found)
    }

    /// Where the batch that holds `offset` is, unless that batch is damaged. The caller checks it.
    pub(super) async fn seek(&self, scan: &mut Scan<'_>, offset: Offset) -> Result<IndexEntry> {
        let start = self.look_up(scan.key, |entry| entry.offset <= offset).await;
        let found = self.walk(scan, start, |header| header.next_offset() > offset).await?;
        found.ok_or_else(|| self.out_of_range(offset))
    }

    /// The first batch from `start` on that is `sought` and reaches past `floor`. Damage that could
    /// hide an earlier one is an error.
    async fn find_batch(
        &self,
        scan: &mut Scan<'_>,
        start: IndexEntry,
        floor: Offset,
        sought: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Option<(IndexEntry, Batch)>> {
        let sought = |header: &BatchHeader| header.next_offset() > floor && sought(header);
        let quickly = async {
            let Some(at) = self.walk(scan, start, sought).await? else { return Ok(None) };
            Ok(Some((at, scan.batch(at.boundary(), 0).await?)))
        };
        match quickly.await {
            Err(Error::Damaged { .. } | Error::Disk(_)) => scan.start_afresh(),
            result => return result,
        }
        let mut survey = Survey::near(scan, start).await?;
        let Some((at, _)) = survey.find(floor, sought).await? else { return Ok(None) };
        Ok(Some((at, scan.batch(at.boundary(), 0).await?)))
    }

    /// The batch that holds `offset`, which must be in the scan's segment.
    pub(super) async fn batch_holding(
        &self,
        scan: &mut Scan<'_>,
        offset: Offset,
    ) -> Result<(IndexEntry, Batch)> {
        let start = self.look_up(scan.key, |entry| entry.offset <= offset).await;
        let found = self.find_batch(scan, start, offset, |_| true).await?;
        found.ok_or_else(|| self.out_of_range(offset))
    }

    /// The part of a segment before the batch that holds `offset`, where it ends, and the batch.
    pub(super) async fn split_at(
        self: &Rc<Self>,
        offset: Offset,
    ) -> Result<(Segment, Offset, Batch)> {
        let mut scan = Scan::new(self, offset);
        let (at, batch) = self.batch_holding(&mut scan, offset).await?;
        let kept = Segment { end: at.position, max_timestamp: at.earlier_max, ..scan.segment };
        Ok((kept, at.offset, batch))
    }

    /// The offset and timestamp of the first record whose timestamp is `time` or later.
    pub async fn find_time(
        self: &Rc<Self>,
        time: Timestamp,
    ) -> Result<Option<(Offset, Timestamp)>> {
        self.consistently(async || {
            self.swapped().await?;
            let start = self.bounds().start;
            let candidates: Vec<_> = self.segments().filter(|s| s.max_timestamp >= time).collect();
            for segment in candidates {
                let mut scan = Scan::new(self, segment.base);
                let before = |entry: &IndexEntry| entry.earlier_max < time || entry.offset <= start;
                let mut from = self.look_up(scan.key, before).await;
                let mut floor = start;
                while let Some((at, batch)) =
                    self.find_batch(&mut scan, from, floor, |h| h.max_timestamp() >= time).await?
                {
                    let found = batch.first_at_or_after(time, start);
                    match found.map_err(|error| scan.damaged(at.position, error))? {
                        // The batch's late records have been trimmed.
                        None => (from, floor) = (at, batch.header.next_offset()),
                        found => return Ok(found.filter(|(offset, _)| *offset < self.bounds().end)),
                    }
                }
            }
            Ok(None)
        })
        .await
        .map_err(|error| self.for_reader(error))
    }

    /// The first record with the latest timestamp.
    pub async fn find_latest_time(self: &Rc<Self>) -> Result<Option<(Offset, Timestamp)>> {
        let latest = self.segments().map(|segment| segment.max_timestamp).max();
        let Some(latest) = latest.filter(|it| *it > Timestamp::NONE) else { return Ok(None) };
        match self.find_time(latest).await? {
            None => self.scan_for_latest_time().await,
            found => Ok(found),
        }
    }

    /// For a log that no longer has the record which gave a segment its latest time.
    async fn scan_for_latest_time(self: &Rc<Self>) -> Result<Option<(Offset, Timestamp)>> {
        self.consistently(async || {
            self.swapped().await?;
            let (bounds, mut segments) = (self.bounds(), Vec::from_iter(self.segments()));
            segments.sort_by_key(|segment| Reverse(segment.max_timestamp));
            let (mut offset, mut time) = (Offset(i64::MIN), Timestamp::NONE);
            for segment in segments {
                if segment.max_timestamp < time {
                    break;
                }
                let (mut scan, mut floor) = (Scan::new(self, segment.base), bounds.start);
                let mut from = self.look_up(scan.key, |entry| entry.offset <= floor).await;
                while let Some((at, batch)) =
                    self.find_batch(&mut scan, from, floor, |h| h.max_timestamp() >= time).await?
                {
                    let records = batch.records().map_err(|it| scan.damaged(at.position, it))?;
                    for record in records.iter().filter(|it| bounds.contains(&it.offset)) {
                        if (record.timestamp, offset) > (time, record.offset) {
                            (offset, time) = (record.offset, record.timestamp);
                        }
                    }
                    (from, floor) = (at, batch.header.next_offset());
                }
            }
            Ok((time > Timestamp::NONE).then_some((offset, time)))
        })
        .await
        .map_err(|error| self.for_reader(error))
    }

    /// The committed segments, as they are now.
    pub(super) fn segments(&self) -> impl Iterator<Item = Segment> + use<> {
        let inner = self.inner.borrow();
        inner.state.sealed.clone().into_iter().chain([inner.durable.active])
    }
}

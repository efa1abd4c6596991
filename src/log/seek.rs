//! Finding a batch by offset or by time: an index look-up, then a walk over batch headers.

use std::rc::Rc;

use super::index::{self, INTERVAL, IndexEntry};
use super::partition::Partition;
use super::scan::Scan;
use super::state::Segment;
use crate::record::{Batch, BatchHeader, HEADER_LEN};
use crate::types::{Offset, Result, Timestamp};

impl Partition {
    /// Walks from the batch at `start` to the first that is `sought`.
    async fn walk(
        &self,
        scan: &mut Scan<'_>,
        start: IndexEntry,
        sought: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Option<(IndexEntry, BatchHeader)>> {
        let (mut at, mut missing, mut found) = (start, Vec::new(), None);
        while at.position < scan.segment.end {
            // Small batches are walked in one read, and large ones are stepped over.
            scan.cover(at.position, HEADER_LEN, INTERVAL + INTERVAL / 4).await?;
            let header = scan.header(at.position)?;
            if !scan.segment.admits(at.offset, header.base_offset()) {
                return Err(scan.damaged(at.position, "a batch has the wrong offset"));
            }
            if sought(&header) {
                found = Some((at, header));
                break;
            }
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

    /// The batch that holds `offset`, which must be in the scan's segment.
    pub(super) async fn seek(
        &self,
        scan: &mut Scan<'_>,
        offset: Offset,
    ) -> Result<(IndexEntry, BatchHeader)> {
        // Where there are gaps, only a walk shows where the batch before ends.
        let bound = offset + i64::from(scan.segment.rewrites == 0);
        let start = self.look_up(scan.key, |entry| entry.offset < bound).await;
        let found = self.walk(scan, start, |header| header.next_offset() > offset).await?;
        found.ok_or_else(|| scan.damaged(scan.segment.end, &format!("offset {offset} is missing")))
    }

    /// The part of a segment before the batch that holds `offset`, where it ends, and the batch.
    pub(super) async fn split_at(
        self: &Rc<Self>,
        offset: Offset,
    ) -> Result<(Segment, Offset, Batch)> {
        let mut scan = Scan::new(self, self.segment_holding(offset));
        let (at, header) = self.seek(&mut scan, offset).await?;
        let kept = Segment { end: at.position, max_timestamp: at.earlier_max, ..scan.segment };
        Ok((kept, at.offset, whole_batch(&mut scan, at, header).await?))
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
                let mut scan = Scan::new(self, segment);
                let before = |entry: &IndexEntry| entry.earlier_max < time || entry.offset <= start;
                let mut from = self.look_up(scan.key, before).await;
                let mut floor = start;
                while let Some((at, header)) = self
                    .walk(&mut scan, from, |h| h.max_timestamp() >= time && h.next_offset() > floor)
                    .await?
                {
                    let found =
                        whole_batch(&mut scan, at, header).await?.first_at_or_after(time, start);
                    match found.map_err(|error| scan.damaged(at.position, &error.to_string()))? {
                        // The batch's late records have been trimmed.
                        None => (from, floor) = (at, header.next_offset()),
                        found => return Ok(found),
                    }
                }
            }
            Ok(None)
        })
        .await
    }

    /// The first record with the latest timestamp.
    pub async fn find_latest_time(self: &Rc<Self>) -> Result<Option<(Offset, Timestamp)>> {
        match self.segments().map(|segment| segment.max_timestamp).max() {
            Some(latest) if latest > Timestamp::NONE => self.find_time(latest).await,
            _ => Ok(None),
        }
    }

    /// The committed segments, as they are now.
    fn segments(&self) -> impl Iterator<Item = Segment> + use<> {
        let inner = self.inner.borrow();
        inner.state.sealed.clone().into_iter().chain([inner.committed.active])
    }
}

async fn whole_batch(scan: &mut Scan<'_>, at: IndexEntry, header: BatchHeader) -> Result<Batch> {
    scan.cover(at.position, header.size(), 0).await?;
    scan.batch(at.position, header)
}

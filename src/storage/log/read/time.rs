//! Finding a record by its timestamp.

use super::Reader;
use super::seek::find_batch;
use crate::base::types::{Offset, Result, Timestamp};
use crate::storage::log::cache::IndexEntry;

impl Reader {
    /// The offset and timestamp of the first record whose timestamp is `time` or later.
    pub async fn find_time(&self, time: Timestamp) -> Result<Option<(Offset, Timestamp)>> {
        self.retrying(async || {
            if let Some(found) = Box::pin(self.find_offloaded_time(time)).await? {
                return Ok(Some(found));
            }
            self.segments().swapped().await?;
            let start = self.segments().local_start();
            let candidates: Vec<_> =
                self.segments().all().filter(|s| s.max_timestamp >= time).collect();
            for segment in candidates {
                let mut scan = self.scan(segment.base);
                let before = |entry: &IndexEntry| entry.earlier_max < time || entry.offset <= start;
                let mut from = self.sources.index.look_up(scan.key, before).await;
                let mut floor = start;
                while let Some((at, batch)) =
                    find_batch(&mut scan, from, floor, |h| h.max_timestamp() >= time).await?
                {
                    let found = batch.first_at_or_after(time, start);
                    match found.map_err(|error| scan.damaged(at.position, error))? {
                        // The batch's late records have been trimmed.
                        None => (from, floor) = (at, batch.header.next_offset()),
                        found => {
                            return Ok(
                                found.filter(|(offset, _)| *offset < self.replica.bounds().end)
                            );
                        }
                    }
                }
            }
            Ok(None)
        })
        .await
    }

    /// The first record with the latest timestamp.
    #[cfg(feature = "broker")]
    pub async fn find_latest_time(&self) -> Result<Option<(Offset, Timestamp)>> {
        let offloaded = self.retrying(async || self.latest_offloaded_time().await).await?;
        let latest = self.segments().all().map(|it| it.max_timestamp).fold(offloaded, Ord::max);
        if latest <= Timestamp::NONE {
            return Ok(None);
        }
        match self.find_time(latest).await? {
            None => self.scan_for_latest_time().await,
            found => Ok(found),
        }
    }

    /// For a log that no longer has the record which gave a segment its latest time.
    #[cfg(feature = "broker")]
    async fn scan_for_latest_time(&self) -> Result<Option<(Offset, Timestamp)>> {
        self.retrying(async || {
            self.segments().swapped().await?;
            let (bounds, mut segments) =
                (self.replica.bounds(), Vec::from_iter(self.segments().all()));
            segments.sort_by_key(|segment| std::cmp::Reverse(segment.max_timestamp));
            let (mut offset, mut time) = (Offset(i64::MIN), Timestamp::NONE);
            for segment in segments {
                if segment.max_timestamp < time {
                    break;
                }
                let (mut scan, mut floor) =
                    (self.scan(segment.base), bounds.start.max(segment.base));
                let mut from = super::seek::entry_before(&scan, floor).await;
                while let Some((at, batch)) =
                    find_batch(&mut scan, from, floor, |h| h.max_timestamp() >= time).await?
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
    }
}

//! Reading the part of a log that is only in the object tier.

use std::ops::Range;

use super::{Fetched, Reader};
use crate::base::record::StoredRecord;
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::storage::log::remote::RemoteBatches;
use crate::storage::log::state::Span;

impl Reader {
    /// Those of `offsets` that are only in the object tier.
    fn offloaded(&self, offsets: Range<Offset>) -> Range<Offset> {
        let state = self.segments().state();
        offsets.start.max(state.start)..offsets.end.min(state.local_start())
    }

    /// Fills an `empty` read, with its aborted transactions too.
    pub(super) async fn read_offloaded(
        &self,
        empty: Fetched,
        until: Offset,
        limit: usize,
    ) -> Result<Fetched> {
        let (context, offsets) = (&self.sources.context, self.offloaded(empty.next..until));
        let read = context.resources.remote.reader()?.read(context.id, offsets, limit).await;
        let RemoteBatches { pieces, next, aborted, has_gaps } = read?;
        let len = pieces.iter().map(|it| it.len()).sum();
        Ok(Fetched { pieces, len, next, aborted, has_gaps, ..empty })
    }

    pub(super) async fn offloaded_record(&self, offset: Offset) -> Result<Option<StoredRecord>> {
        let empty = Fetched { next: offset, ..Fetched::default() };
        let batch = self.read_offloaded(empty, Offset(i64::MAX), 0).await?.batches().next();
        batch.map_or(Ok(None), |it| it.record_at(offset).map_err(Error::invalid_records))
    }

    /// It reads all of `offsets` that are offloaded, and may list a transaction several times.
    pub(super) async fn offloaded_aborts(&self, offsets: Range<Offset>) -> Result<Vec<Span>> {
        let (mut left, mut spans) = (self.offloaded(offsets), Vec::new());
        while !left.is_empty() {
            let empty = Fetched { next: left.start, ..Fetched::default() };
            let fetched = self.read_offloaded(empty, left.end, usize::MAX).await?;
            spans.extend(fetched.aborted.iter().filter(|it| it.overlaps(&left)));
            left = self.offloaded(fetched.next..left.end);
        }
        Ok(spans)
    }

    pub(super) async fn find_offloaded_time(
        &self,
        time: Timestamp,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let (context, offsets) =
            (&self.sources.context, self.offloaded(Offset(0)..Offset(i64::MAX)));
        match offsets.is_empty() {
            true => Ok(None),
            false => context.resources.remote.reader()?.find_time(context.id, offsets, time).await,
        }
    }

    #[cfg(feature = "broker")]
    pub(super) async fn latest_offloaded_time(&self) -> Result<Timestamp> {
        let (context, offsets) =
            (&self.sources.context, self.offloaded(Offset(0)..Offset(i64::MAX)));
        match offsets.is_empty() {
            true => Ok(Timestamp::NONE),
            false => context.resources.remote.reader()?.latest_time(context.id, offsets).await,
        }
    }
}

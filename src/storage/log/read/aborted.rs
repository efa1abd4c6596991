//! Finding the aborted transactions that a reader of committed records must skip.

use std::ops::Range;

use super::{Fetched, Reach, Reader};
use crate::base::types::{Offset, Result};
use crate::runtime::io;
use crate::storage::log::segment::STEP;
use crate::storage::log::state::{AbortedPage, Span, Transactions};

impl Reader {
    /// The aborted transactions that overlap `offsets`, which must be stable.
    pub async fn aborted_in(&self, offsets: Range<Offset>) -> Result<Vec<Span>> {
        let (pages, latest) = self.segments().state().transactions.aborted_in(&offsets);
        let mut spans = Vec::new();
        for page in pages {
            let all = match self.aborted.read(&page).await {
                Some(all) => all,
                None => Box::pin(self.rebuild_page(&page)).await?,
            };
            spans.extend(all.into_iter().filter(|span| span.overlaps(&offsets)));
        }
        spans.extend(latest);
        if offsets.start < self.segments().local_start() {
            spans.extend(Box::pin(self.offloaded_aborts(offsets)).await?);
            // A replica that started within a transaction does not know where that began.
            spans.sort_by_key(|span| (span.marker, span.first));
            spans.dedup_by_key(|span| span.marker);
        }
        Ok(spans)
    }

    /// Those that have a batch in `fetched`. A client waits for the marker of each that it is told
    /// of, and compaction may have removed that of any other.
    pub(super) async fn aborted_among(&self, from: Offset, fetched: &Fetched) -> Result<Vec<Span>> {
        let mut spans = match from < self.segments().local_start() {
            true => fetched.aborted.clone(),
            false => self.aborted_in(from..fetched.next).await?,
        };
        if spans.is_empty() {
            return Ok(spans);
        }
        Span::sort(&mut spans);
        let mut present: Vec<_> =
            fetched.batches().filter_map(|it| Span::holding(&spans, &it.header)).collect();
        present.sort_by_key(|span| span.marker);
        present.dedup();
        Ok(present)
    }

    async fn rebuild_page(&self, page: &AbortedPage) -> Result<Vec<Span>> {
        // Compaction could remove a marker between the reads, but only one whose records are gone.
        let (mut followed, mut next) = (Transactions::default(), page.start);
        while next <= page.last_marker {
            let from = next.max(self.segments().local_start());
            let fetched = self.read_within(Reach::Durable, from, STEP).await?;
            fetched.batches().for_each(|batch| followed.record(&batch.header));
            next = if fetched.len == 0 { page.last_marker + 1 } else { fetched.next };
            io::yield_now().await;
        }
        followed.decide(page.last_marker + 1);
        let (_, spans) = followed.aborted_in(&(page.first_marker..page.last_marker));
        let _index = self.sources.index.lock().await;
        if self.sources.context.is_in_service() {
            self.aborted.write(page, &spans).await;
        }
        Ok(spans)
    }
}

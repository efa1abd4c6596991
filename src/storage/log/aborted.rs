//! The index of aborted transactions: the latest in the state, and the others in files.
//!
//! The state lists each file as a page. A page that is missing or damaged is worked out again from
//! the log, so its file only ever saves time.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::BufMut;

use super::Fetched;
use super::codec::Fields;
use super::draft::STEP;
use super::partition::{Inner, Partition};
use super::queue::Operation;
use super::read::Reach;
use super::transactions::{Page, Span, Transactions};
use crate::base::types::{Document, Offset, Result};
use crate::runtime::io::{self, file};

const FORMAT: Document = Document { kind: "aborted", oldest: 1, version: 1 };
const SUFFIX: &str = ".aborted";

fn name(page: &Page) -> String {
    format!("{:020}{SUFFIX}", page.first_marker.0)
}

impl Partition {
    /// The aborted transactions that overlap `offsets`, which must be stable.
    pub async fn aborted_in(self: &Rc<Self>, offsets: Range<Offset>) -> Result<Vec<Span>> {
        let (pages, latest) = self.inner.borrow().state.transactions.aborted_in(&offsets);
        let mut spans = Vec::new();
        for page in pages {
            let all = match self.read_page(&page).await {
                Some(all) => all,
                None => Box::pin(self.rebuild_page(&page)).await?,
            };
            spans.extend(all.into_iter().filter(|span| span.overlaps(&offsets)));
        }
        spans.extend(latest);
        Ok(spans)
    }

    /// Those that have a batch in `fetched`. A client waits for the marker of each that it is told
    /// of, and compaction may have removed that of any other.
    pub(super) async fn aborted_among(
        self: &Rc<Self>,
        from: Offset,
        fetched: &Fetched,
    ) -> Result<Vec<Span>> {
        let mut spans = self.aborted_in(from..fetched.next).await?;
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

    pub fn aborted_pages(&self) -> usize {
        self.inner.borrow().state.transactions.pages.len()
    }

    fn page_path(&self, page: &Page) -> PathBuf {
        self.directory.join(name(page))
    }

    async fn read_page(&self, page: &Page) -> Option<Vec<Span>> {
        let (path, _slot) = (self.page_path(page), self.store().read_slot().await);
        let contents = file::read_all(&path).await.ok()??;
        let mut fields = Fields(FORMAT.open(&path, &contents).ok()?);
        (fields.u64()? == page.id).then(|| fields.list(Span::decode))?
    }

    /// A file that cannot be written is rebuilt by its first reader.
    async fn write_page(&self, page: &Page, spans: &[Span]) {
        let mut body = Vec::new();
        body.put_u64(page.id);
        body.put_u32(spans.len() as u32);
        spans.iter().for_each(|span| span.encode(&mut body));
        let written = async {
            file::create_directory(&self.directory).await?;
            file::replace(&self.page_path(page), &FORMAT.seal(&body)).await
        };
        if let Err(error) = written.await {
            tracing::warn!("reading old transactions will be slow: {error}");
        }
    }

    async fn rebuild_page(self: &Rc<Self>, page: &Page) -> Result<Vec<Span>> {
        // Compaction could remove a marker between the reads, but only one whose records are gone.
        let (mut followed, mut next) = (Transactions::default(), page.start);
        while next <= page.last_marker {
            let from = next.max(self.stored().start);
            let fetched = self.read_within(Reach::Durable, from, STEP, true).await?;
            fetched.batches().for_each(|batch| followed.record(&batch.header));
            next = if fetched.len == 0 { page.last_marker + 1 } else { fetched.next };
            io::yield_now().await;
        }
        followed.decide(page.last_marker + 1);
        let (_, spans) = followed.aborted_in(&(page.first_marker..page.last_marker));
        let _index = self.lock_index().await;
        if self.is_in_service() {
            self.write_page(page, &spans).await;
        }
        Ok(spans)
    }

    /// Keeps the state short.
    pub(super) fn page_if_due(self: &Rc<Self>, inner: &mut Inner) {
        let is_asked = || inner.queue.iter().any(|it| matches!(it, Operation::Page));
        if inner.state.transactions.is_due_to_page() && !is_asked() {
            self.enqueue(inner, Operation::Page);
        }
    }

    /// The next state that is saved lists the pages. Until then the journal has their contents.
    pub(super) async fn page_now(&self) {
        let next_page = || self.inner.borrow().state.transactions.next_page(io::random());
        self.inner.borrow_mut().exclusive = false;
        let _index = self.lock_index().await;
        while let Some((page, spans)) = next_page().filter(|_| self.is_in_service()) {
            self.write_page(&page, &spans).await;
            self.inner.borrow_mut().state.transactions.page_out(page);
        }
    }

    /// Removes the files that the state does not list. The caller holds the index's lock.
    pub(super) async fn remove_old_pages(&self) -> Result<()> {
        let names = file::list(&self.directory).await?.unwrap_or_default();
        let pages = self.inner.borrow().state.transactions.pages.clone();
        let listed: std::collections::BTreeSet<_> = pages.iter().map(name).collect();
        for old in names.iter().filter(|it| it.contains(SUFFIX) && !listed.contains(*it)) {
            file::remove(&self.directory.join(old)).await?;
        }
        Ok(())
    }
}

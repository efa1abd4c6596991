//! The index of aborted transactions: the latest are in the state, and the others in files.
//!
//! The state lists each file as a page. A reader works out a missing or damaged page again from the
//! log, so its file only ever saves time. The files change only under the index's lock.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::BufMut;

use crate::base::types::{Document, Result};
use crate::runtime::io::{self, file};
use crate::storage::log::context::Context;
use crate::storage::log::files::remove_unlisted;
use crate::storage::log::segment::SegmentSet;
use crate::storage::log::state::{AbortedPage, Fields, Span};

const FORMAT: Document = Document { kind: "aborted", oldest: 1, version: 1 };
const SUFFIX: &str = ".aborted";

fn name(page: &AbortedPage) -> String {
    format!("{:020}{SUFFIX}", page.first_marker.0)
}

pub struct AbortedFiles {
    context: Rc<Context>,
    segments: Rc<SegmentSet>,
}

impl AbortedFiles {
    pub fn new(context: Rc<Context>, segments: Rc<SegmentSet>) -> AbortedFiles {
        AbortedFiles { context, segments }
    }

    fn page_path(&self, page: &AbortedPage) -> PathBuf {
        self.context.directory.join(name(page))
    }

    pub async fn read(&self, page: &AbortedPage) -> Option<Vec<Span>> {
        let (path, _slot) = (self.page_path(page), self.context.resources.read_slot().await);
        let contents = file::read_all(&path).await.ok()??;
        let mut fields = Fields(FORMAT.open(&path, &contents).ok()?);
        (fields.u64()? == page.id).then(|| fields.list(Span::decode))?
    }

    /// A file that cannot be written is rebuilt by its first reader.
    pub async fn write(&self, page: &AbortedPage, spans: &[Span]) {
        let mut body = Vec::new();
        body.put_u64(page.id);
        body.put_u32(spans.len() as u32);
        spans.iter().for_each(|span| span.encode(&mut body));
        let written = async {
            file::create_directory(&self.context.directory).await?;
            file::replace(&self.page_path(page), &FORMAT.seal(&body)).await
        };
        if let Err(error) = written.await {
            tracing::warn!("reading old transactions will be slow: {error}");
        }
    }

    /// The next state that is saved lists the pages. Until then the journal has their contents.
    pub async fn page_out(&self) {
        let next_page = || self.segments.state().transactions.next_page(io::random());
        while let Some((page, spans)) = next_page().filter(|_| self.context.is_in_service()) {
            self.write(&page, &spans).await;
            self.segments.transactions_mut().page_out(page);
        }
    }

    pub async fn remove_unlisted(&self) -> Result<()> {
        let listed = || self.segments.state().transactions.pages.iter().map(name).collect();
        remove_unlisted(&self.context.directory, SUFFIX, listed).await
    }
}

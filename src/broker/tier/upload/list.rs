//! Changing a partition's list of objects, which is partly in pages.

use std::rc::Rc;

use super::Uploader;
use super::puts::retried;
use crate::base::types::Offset;
use crate::broker::tier::bucket::{Object, Page, RemoteLog};
use crate::broker::tier::store::{Cause, Fault};

/// The objects that move to a page together, and the most that a page has. Tests have few.
const BATCH: usize = if cfg!(test) { 2 } else { 16 };
const PAGE_LEN: usize = if cfg!(test) { 6 } else { 512 };

pub struct List<'a> {
    pub uploader: &'a Rc<Uploader>,
    pub log: RemoteLog,
    /// Whether an object has left it.
    pub has_dropped: bool,
}

impl List<'_> {
    async fn read(&self, page: &Page) -> Result<Vec<Object>, Fault> {
        self.uploader.session.bucket().page(page.name).await
    }

    /// A page that is lost for good stays as it is, and holds up no upload.
    async fn read_if_whole(&self, page: &Page) -> Result<Option<Vec<Object>>, Fault> {
        match self.read(page).await {
            Err(fault) if matches!(fault.cause, Cause::NotFound | Cause::Damaged) => Ok(None),
            read => read.map(Some),
        }
    }

    async fn write(&self, objects: &[Object]) -> Result<Page, Fault> {
        let (name, bucket) = (self.uploader.new_name(), self.uploader.session.bucket());
        retried(|| bucket.put_page(name, objects)).await.map(|()| Page::of(name, objects))
    }

    /// Drops the records before `start`.
    pub async fn trim(&mut self, start: Offset) -> Result<(), Fault> {
        let count = self.log.object_count();
        if start > self.log.offsets.end {
            self.log = RemoteLog { compaction: self.log.compaction, ..RemoteLog::empty_at(start) };
        }
        self.log.offsets.start = start.max(self.log.offsets.start);
        self.log.pages.retain(|it| it.end > start);
        self.log.recent.retain(|it| it.offsets.end > start);
        if let Some(first) = self.log.pages.first().filter(|it| it.head.end <= start)
            && let Some(mut objects) = self.read_if_whole(first).await?
        {
            objects.retain(|it| it.offsets.end > start);
            self.log.pages[0] = self.write(&objects).await?;
        }
        self.has_dropped |= self.log.object_count() < count;
        Ok(())
    }

    /// Drops the records from `end` on. A batch begins there, and no transaction is open.
    pub async fn truncate(&mut self, end: Offset) -> Result<(), Fault> {
        self.has_dropped |= self.log.object_count() > 0;
        if end <= self.log.offsets.start {
            self.log = RemoteLog::empty_at(end);
            return Ok(());
        }
        let kept = self.log.pages.partition_point(|it| it.end <= end);
        if let Some(page) = self.log.pages.get(kept) {
            self.log.recent = self.read(page).await?;
        }
        let log = &mut self.log;
        log.pages.truncate(kept);
        log.recent.retain(|it| it.offsets.start < end);
        if let Some(last) = log.recent.last_mut().filter(|it| it.offsets.end > end) {
            last.blocks.truncate(last.block_at(end + -1) + 1);
            last.offsets.end = end;
        }
        (log.offsets.end, log.open, log.last) = (end, Vec::new(), None);
        Ok(())
    }

    /// Moves objects to pages, if enough of them can no longer change.
    pub async fn page_out(&mut self) -> Result<(), Fault> {
        let stable = self.log.recent.partition_point(|it| it.offsets.end <= self.log.stable_end());
        if stable < BATCH {
            return Ok(());
        }
        let mut objects =
            match self.log.pages.last().filter(|it| it.objects as usize + BATCH <= PAGE_LEN) {
                Some(last) => self.read_if_whole(last).await?.unwrap_or_default(),
                None => Vec::new(),
            };
        self.log.pages.pop_if(|_| !objects.is_empty());
        objects.extend(self.log.recent.drain(..stable));
        for objects in objects.chunks(PAGE_LEN) {
            let page = self.write(objects).await?;
            self.log.pages.push(page);
        }
        Ok(())
    }
}

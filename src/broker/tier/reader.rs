//! Reading records from the bucket.
//!
//! A seek reads at most a page and then a block. A reader that goes on from one block to the next
//! gets an equal part of the cache to read ahead in.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use futures_util::future::join_all;
use hashlink::LinkedHashMap;
use tokio::sync::Semaphore;

use super::bucket::{BlockContents, Object, Page, RemoteLog};
use super::cache::{Cache, Slot};
use super::session::Session;
use super::store::{Cause, Fault};
use crate::base::types::{Offset, PartitionId};
use crate::runtime::io;
use crate::storage::log::RemoteBatches;

const MAX_REQUESTS: usize = 128;
/// The most that is read ahead for one reader, and the most of that in one request.
const MAX_AHEAD_BYTES: usize = 64 << 20;
const MAX_AHEAD_OBJECTS: usize = 32;
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A reader that has been away for this long no longer counts.
const READER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_READERS: usize = 4096;
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The memory of the description of an object, and of a block besides its bytes.
const OBJECT_BYTES: usize = 512;
const BLOCK_OVERHEAD: usize = 256;

type Objects = Vec<Arc<Object>>;

pub struct Reader {
    session: Rc<Session>,
    pages: Cache<u64, Objects>,
    /// By the object's id and the block's place.
    blocks: Cache<(u64, usize), BlockContents>,
    /// The bytes of the downloads in flight, in KiB.
    requests: Semaphore,
    /// The end of the block that each reader was last in, and when. The earliest is first.
    readers: RefCell<LinkedHashMap<(PartitionId, Offset), Instant, FixedState>>,
    refreshed: Cell<Option<Instant>>,
}

impl Reader {
    pub fn new(session: Rc<Session>, memory: usize) -> Rc<Reader> {
        let (pages, blocks) = (Cache::new(memory / 16), Cache::new(memory / 16 * 15));
        let (readers, refreshed) = Default::default();
        Rc::new(Reader {
            session,
            pages,
            blocks,
            requests: Semaphore::new(memory.div_ceil(1024)),
            readers,
            refreshed,
        })
    }

    /// The log, which must have all of `offsets`.
    pub async fn log(
        &self,
        id: PartitionId,
        offsets: &Range<Offset>,
    ) -> Result<Arc<RemoteLog>, Fault> {
        let find = || {
            let log = self.session.manifest()?.contents.log(id).cloned();
            let log =
                log.filter(|it| it.offsets.start <= offsets.start && offsets.end <= it.offsets.end);
            let (url, first) = (&self.session.bucket().url, offsets.start);
            log.ok_or_else(|| {
                Cause::NotFound.because(format!("{url} lacks records from offset {first} on"))
            })
        };
        if find().is_err() {
            self.refresh().await;
        }
        find()
    }

    /// A download that has been evicted still takes memory until it ends.
    async fn admit(&self, bytes: usize) -> impl Sized {
        let all = self.blocks.max_bytes / 1024;
        self.requests.acquire_many((bytes / 1024).clamp(all / MAX_REQUESTS, all) as u32).await
    }

    /// Another node may know of a later manifest, and may have deleted what this one names.
    async fn refresh(&self) {
        if self.refreshed.get().is_none_or(|at| io::now() - at >= REFRESH_INTERVAL) {
            self.refreshed.set(Some(io::now()));
            // The read fails by itself if it needed this.
            let _ = self.session.refresh().await;
        }
    }

    async fn wait<T>(&self, slot: Slot<T>) -> Result<Rc<T>, Fault> {
        let outcome = slot.wait().await.clone();
        if outcome.as_ref().is_err_and(|it| it.cause == Cause::NotFound) {
            self.refresh().await;
        }
        outcome
    }

    pub async fn page(self: &Rc<Self>, page: &Page) -> Result<Rc<Objects>, Fault> {
        let (this, name) = (self.clone(), page.name);
        let slot = self.pages.get(name.id).unwrap_or_else(|| {
            let slot = self.pages.reserve(name.id, page.objects as usize * OBJECT_BYTES);
            let filled = slot.clone();
            io::spawn(async move {
                let permit = this.admit(0).await;
                let objects = this.session.bucket().page(name).await;
                drop(permit);
                let objects = objects.map(|all| all.into_iter().map(Arc::new).collect());
                this.pages.fill(name.id, filled, objects).await
            });
            slot
        });
        self.wait(slot).await
    }

    /// The object that has `offset`, which is in the log.
    pub async fn object(
        self: &Rc<Self>,
        log: &RemoteLog,
        offset: Offset,
    ) -> Result<Arc<Object>, Fault> {
        let found = match log.page_at(offset) {
            Some(page) => {
                let objects = self.page(page).await?;
                objects.get(objects.partition_point(|it| it.offsets.end <= offset)).cloned()
            }
            None => log.recent.iter().find(|it| it.offsets.end > offset).cloned().map(Arc::new),
        };
        found.ok_or_else(|| {
            Cause::Damaged.because(format!("the manifest has no object for offset {offset}"))
        })
    }

    /// Starts one request for blocks that are not in the cache.
    fn download(self: &Rc<Self>, object: Arc<Object>, places: Range<usize>) -> Slot<BlockContents> {
        let (this, id) = (self.clone(), object.name.id);
        let size = |place: usize| object.blocks[place].len as usize + BLOCK_OVERHEAD;
        let slots =
            Vec::from_iter(places.clone().map(|it| (it, self.blocks.reserve((id, it), size(it)))));
        let (first, bytes) = (slots[0].1.clone(), places.clone().map(size).sum());
        io::spawn(async move {
            let (session, permit) = (&this.session, this.admit(bytes).await);
            if slots.iter().all(|(_, slot)| Rc::strong_count(slot) == 1) {
                // It has been evicted, and nobody waits for it.
                return;
            }
            let read = session.bucket().blocks(&object, places).await;
            drop(permit);
            let inherited = session.manifest().map_or(0, |it| it.inherited);
            let mut read =
                read.unwrap_or_else(|fault| slots.iter().map(|_| Err(fault.clone())).collect());
            if session.config.is_read_only || object.name.round <= inherited {
                read.iter_mut().flatten().for_each(BlockContents::clear_epochs);
            }
            let fill = |((place, slot), outcome)| this.blocks.fill((id, place), slot, outcome);
            join_all(slots.into_iter().zip(read).map(fill)).await;
        });
        first
    }

    fn block(self: &Rc<Self>, object: &Arc<Object>, place: usize) -> Slot<BlockContents> {
        let slot = self.blocks.get((object.name.id, place));
        slot.unwrap_or_else(|| self.download(object.clone(), place..place + 1))
    }

    pub async fn contents(
        self: &Rc<Self>,
        object: &Arc<Object>,
        place: usize,
    ) -> Result<Rc<BlockContents>, Fault> {
        self.wait(self.block(object, place)).await
    }

    pub async fn read(
        self: &Rc<Self>,
        id: PartitionId,
        offsets: Range<Offset>,
        limit: usize,
    ) -> Result<RemoteBatches, Fault> {
        let log = self.log(id, &(offsets.start..offsets.start + 1)).await?;
        let object = self.object(&log, offsets.start).await?;
        let (first, end) = (object.block_at(offsets.start), offsets.end.min(log.offsets.end));
        let (slot, within) = (self.block(&object, first), object.offsets_of(first));
        if let Some(bytes) = self.note_reader(id, &within) {
            // The block that it is in takes some of its part.
            let bytes = bytes.saturating_sub(object.blocks[first].len as usize);
            io::spawn(self.clone().read_ahead(log, within.end..end, bytes));
        }
        let mut found = RemoteBatches { next: offsets.start, ..RemoteBatches::default() };
        let (mut contents, mut left) = (self.wait(slot).await?, limit);
        for place in first.. {
            let within = object.offsets_of(place);
            left = left.saturating_sub(take(&contents, within.end.min(end), left, &mut found));
            if found.next < within.end {
                break;
            }
            self.blocks.demote((object.name.id, place));
            self.note_reader(id, &within);
            let next =
                self.blocks.get((object.name.id, place + 1)).and_then(|it| it.get()?.clone().ok());
            let Some(next) = next.filter(|_| left > 0 && place + 1 < object.blocks.len()) else {
                break;
            };
            contents = next;
        }
        found.aborted.extend(
            object.late_aborts.iter().filter(|it| it.overlaps(&(offsets.start..found.next))),
        );
        Ok(found)
    }

    /// Notes a reader in the block with these offsets. If it has been there or in the one before,
    /// returns its part of the cache.
    fn note_reader(&self, id: PartitionId, block: &Range<Offset>) -> Option<usize> {
        let (readers, now) = (&mut *self.readers.borrow_mut(), io::now());
        while readers.front().is_some_and(|it| now - *it.1 > READER_TIMEOUT)
            || readers.len() >= MAX_READERS
        {
            readers.pop_front();
        }
        let known = readers.remove(&(id, block.start)).or(readers.remove(&(id, block.end)));
        readers.insert((id, block.end), now);
        known.map(|_| (self.blocks.max_bytes / 16 * 15 / readers.len()).min(MAX_AHEAD_BYTES))
    }

    async fn read_ahead(
        self: Rc<Self>,
        log: Arc<RemoteLog>,
        mut offsets: Range<Offset>,
        bytes: usize,
    ) {
        let (mut left, request_bytes) = (bytes, (bytes / 4).min(MAX_REQUEST_BYTES));
        for _ in 0..MAX_AHEAD_OBJECTS {
            if offsets.is_empty() {
                return;
            }
            // The read itself meets any fault.
            let Ok(object) = self.object(&log, offsets.start).await else { return };
            let (first, last) = (object.block_at(offsets.start), object.block_at(offsets.end + -1));
            let (mut from, mut pending, end) = (first, 0, (last + 1).min(object.blocks.len()));
            for place in first..end {
                let len = object.blocks[place].len as usize;
                // A request that the window cuts short waits until the window has moved on.
                let Some(rest) = left.checked_sub(len) else { return };
                let is_cached = self.blocks.get((object.name.id, place)).is_some();
                (left, pending) = (rest, pending + len);
                if is_cached || pending >= request_bytes || place + 1 == end {
                    let missing = from..place + usize::from(!is_cached);
                    if !missing.is_empty() {
                        self.download(object.clone(), missing);
                    }
                    (from, pending) = (place + 1, 0);
                }
            }
            offsets.start = object.offsets.end;
        }
    }
}

/// Adds the block's batches up to `end` that fit in `limit`, and the first of all in any case.
/// Returns their bytes.
fn take(block: &BlockContents, end: Offset, limit: usize, found: &mut RemoteBatches) -> usize {
    let (from, mut taken) = (found.next, None::<Range<usize>>);
    for (position, header) in block.headers().skip_while(|(_, it)| it.next_offset() <= from) {
        let wanted = taken.as_ref().map_or(position, |it| it.start)..position + header.size();
        let is_first = taken.is_none() && found.pieces.is_empty();
        if header.base_offset() >= end || (wanted.len() > limit && !is_first) {
            break;
        }
        found.has_gaps |= header.record_count() == 0;
        (found.next, taken) = (header.next_offset(), Some(wanted));
    }
    let Some(taken) = taken else { return 0 };
    found.aborted.extend(block.aborted.iter().filter(|it| it.overlaps(&(from..found.next))));
    found.pieces.push(block.batches.slice(taken.clone()));
    taken.len()
}

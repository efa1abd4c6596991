//! Moving producers between memory and files, so that none is forgotten before it expires.
//!
//! A page is durable before a state lists it, and is removed only after a state has dropped it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use bytes::BufMut;

use crate::base::record::BatchHeader;
use crate::base::types::{Document, Error, Offset, ProducerId, Result, Timestamp};
use crate::runtime::io::{self, file};
use crate::storage::log::files::remove_unlisted;
use crate::storage::log::limits::Hasher;
use crate::storage::log::segment::SegmentSet;
use crate::storage::log::state::{Fields, Known, Pages, ProducerPage};

const FORMAT: Document = Document { kind: "producers", oldest: 1, version: 1 };
const SUFFIX: &str = ".producers";
/// A lookup reads a whole page, which is about 46 bytes for each producer.
const PAGE_LEN: usize = if cfg!(test) { 4 } else { 1024 };
/// Producers that were looked up and then stored nothing.
const MAX_IDLE_LOOKUPS: usize = 1024;

type Contents = BTreeMap<ProducerId, Known>;

fn name(page: &ProducerPage) -> String {
    format!("{:016x}{SUFFIX}", page.id)
}

pub struct ProducerFiles {
    segments: Rc<SegmentSet>,
    /// The producers whose page has been read, so that memory has all that is known of them.
    loaded: RefCell<HashSet<ProducerId, Hasher>>,
}

impl ProducerFiles {
    pub fn new(segments: Rc<SegmentSet>) -> ProducerFiles {
        ProducerFiles { segments, loaded: RefCell::default() }
    }

    fn is_loaded(&self, id: ProducerId) -> bool {
        self.segments.state().cold_producers.covering(id).is_none()
            || self.loaded.borrow().contains(&id)
    }

    /// The producer that must be loaded before its batch can be checked.
    pub fn unloaded(&self, header: &BatchHeader) -> Option<ProducerId> {
        if self.segments.state().cold_producers.is_empty() {
            return None;
        }
        header.producer().map(|batch| batch.id).filter(|id| !self.is_loaded(*id))
    }

    /// Notes that the log has been emptied.
    #[cfg(feature = "broker")]
    pub fn reset(&self) {
        self.loaded.take();
    }

    pub fn has_expired_producers(&self) -> bool {
        let expired = self.segments.context.resources.limits.producer_horizon();
        self.segments.state().cold_producers.0.iter().any(|page| page.last_write < expired)
    }

    pub async fn load(&self, id: ProducerId) -> Result<()> {
        let cold = self.cold_producer(id).await?;
        let ((mut producers, _), mut loaded) =
            (self.segments.producers_mut(), self.loaded.borrow_mut());
        if let Some(cold) = cold {
            producers.absorb(id, cold);
            self.segments.context.resources.on_producer_added();
        }
        if loaded.len() > producers.count() + MAX_IDLE_LOOKUPS {
            loaded.retain(|id| producers.get(*id).is_some());
        }
        loaded.insert(id);
        Ok(())
    }

    /// All that is known of a producer, without bringing it into memory.
    pub async fn find(&self, id: ProducerId) -> Result<Option<Known>> {
        loop {
            let page = self.segments.state().cold_producers.covering(id);
            let cold = if self.is_loaded(id) { None } else { self.cold_producer(id).await? };
            let state = self.segments.state();
            if state.cold_producers.covering(id) == page {
                return Ok(join(state.producers.get(id).cloned(), cold));
            }
        }
    }

    async fn cold_producer(&self, id: ProducerId) -> Result<Option<Known>> {
        let Some(page) = self.segments.state().cold_producers.covering(id) else {
            return Ok(None);
        };
        Ok(self.read_producers(&page, |found| found == id).await?.remove(&id))
    }

    #[cfg(feature = "broker")]
    pub async fn describe(&self) -> Result<Vec<crate::storage::log::state::ProducerInfo>> {
        /// Of a partition's cold producers, a description has at most this many.
        const MAX_DESCRIBED: usize = 65_536;
        let (mut cold, pages) = (Contents::new(), self.segments.state().cold_producers.clone());
        for page in pages.0.iter().rev() {
            if cold.len() < MAX_DESCRIBED {
                cold.append(&mut self.read_producers(page, |_| true).await?);
            }
        }
        let state = self.segments.state();
        for (id, known) in state.producers.iter() {
            let joined = join(Some(known.clone()), cold.remove(&id));
            cold.extend(joined.map(|known| (id, known)));
        }
        let open = |id| state.transactions.open(id).map(|(first, _)| first);
        let expired = self.segments.context.resources.limits.producer_horizon();
        let mut all = Vec::from_iter(cold.iter().map(|(id, known)| known.describe(*id, open(*id))));
        all.retain(|it| it.last_write >= expired || it.open.is_some());
        let forgotten = state.transactions.all_open().filter(|(it, _)| !cold.contains_key(&it.id));
        all.extend(forgotten.map(|(producer, first)| {
            Known::new(producer.epoch, Timestamp::NONE).describe(producer.id, Some(first))
        }));
        Ok(all)
    }

    /// Moves the producers that last wrote before `time` to files, and drops those that expired.
    /// Returns whether the list of files has changed. Appends must wait meanwhile. If a file cannot
    /// be written, its producers stay in memory.
    pub async fn page_out(&self, time: Timestamp) -> Result<bool> {
        self.segments.expire_producers();
        let expired = self.segments.context.resources.limits.producer_horizon();
        let (old, mut leaving) = {
            let state = self.segments.state();
            let leaves = |(id, known): &(ProducerId, &Known)| {
                known.last_write < time && state.transactions.open(*id).is_none()
            };
            let leaving = state.producers.iter().filter(leaves).map(|(id, it)| (id, it.clone()));
            (state.cold_producers.clone(), leaving.collect::<Contents>())
        };
        let left: Vec<_> = leaving.keys().copied().collect();
        let (mut new, live) = (Vec::new(), old.0.iter().filter(|it| it.last_write >= expired));
        // Each page takes the producers from its first one on, and the first page also the rest.
        for (place, page) in Vec::from_iter(live).into_iter().enumerate().rev() {
            let from = if place == 0 { ProducerId(i64::MIN) } else { page.first };
            let added = leaving.split_off(&from);
            if added.is_empty() {
                new.push(*page);
                continue;
            }
            let mut contents = self.read_producers(page, |_| true).await?;
            contents.retain(|_, known| known.last_write >= expired);
            for (id, known) in added {
                let joined = join(Some(known), contents.remove(&id));
                contents.extend(joined.map(|known| (id, known)));
            }
            new.extend(self.write_producers(contents).await?);
        }
        new.extend(self.write_producers(leaving).await?);
        new.sort_by_key(|page| page.first);
        if new == old.0 {
            return Ok(false);
        }
        let ((mut producers, mut pages), mut loaded) =
            (self.segments.producers_mut(), self.loaded.borrow_mut());
        *pages = Pages(new);
        producers.remove(&left);
        loaded.retain(|id| producers.get(*id).is_some());
        loaded.shrink_to_fit();
        Ok(true)
    }

    pub async fn remove_unlisted(&self) -> Result<()> {
        let listed = || self.segments.state().cold_producers.0.iter().map(name).collect();
        remove_unlisted(&self.segments.context.directory, SUFFIX, listed).await
    }

    fn producers_path(&self, page: &ProducerPage) -> PathBuf {
        self.segments.context.directory.join(name(page))
    }

    /// A damaged page has none, since its producers could otherwise never write again.
    async fn read_producers(
        &self,
        page: &ProducerPage,
        is_wanted: impl Fn(ProducerId) -> bool,
    ) -> Result<Contents> {
        let (path, _slot) =
            (self.producers_path(page), self.segments.context.resources.read_slot().await);
        let decode = |contents: Option<io::Slice>| {
            let contents = contents?;
            let mut fields = Fields(FORMAT.open(&path, &contents).ok()?);
            let mut wanted = Contents::new();
            fields.list::<_, ()>(|fields| {
                let (id, mut known) = Known::decode(fields)?;
                if is_wanted(id)
                    && (known.forget_from(page.truncated_at).is_none() || !known.is_blank())
                {
                    wanted.insert(id, known);
                }
                Some(())
            })?;
            Some(wanted)
        };
        let decoded = match file::read_all(&path).await {
            Err(error) if error.is_unreadable() => None,
            contents => decode(contents?),
        };
        let is_listed = self.segments.state().cold_producers.0.iter().any(|it| it.id == page.id);
        if decoded.is_none() && is_listed {
            let error = Error::damaged(&path, "it is missing, or does not match its checksum");
            tracing::warn!("a retry by one of the producers in it may be stored twice: {error}");
        }
        Ok(decoded.unwrap_or_default())
    }

    async fn write_producers(&self, contents: Contents) -> Result<Vec<ProducerPage>> {
        let (all, mut pages) = (Vec::from_iter(contents), Vec::new());
        if all.is_empty() {
            return Ok(pages);
        }
        if self.segments.state().cold_producers.is_empty() {
            file::create_directory(&self.segments.context.directory).await?;
            file::sync_directory(&self.segments.context.volume().path).await?;
        }
        for some in all.chunks(all.len().div_ceil(all.len().div_ceil(PAGE_LEN))) {
            let mut body = Vec::new();
            body.put_u32(some.len() as u32);
            some.iter().for_each(|(id, known)| known.encode(*id, &mut body));
            let last_write = some.iter().map(|(_, known)| known.last_write).max();
            let page = ProducerPage {
                id: io::random(),
                first: some[0].0,
                last: some[some.len() - 1].0,
                last_write: last_write.expect("a chunk is not empty"),
                truncated_at: Offset(i64::MAX),
            };
            self.segments.context.volume().take_briefly(body.len() as u64)?;
            file::replace(&self.producers_path(&page), &FORMAT.seal(&body)).await?;
            pages.push(page);
        }
        Ok(pages)
    }
}

fn join(later: Option<Known>, earlier: Option<Known>) -> Option<Known> {
    match (later, earlier) {
        (Some(mut later), Some(earlier)) => {
            later.absorb(earlier);
            Some(later)
        }
        (later, earlier) => later.or(earlier),
    }
}

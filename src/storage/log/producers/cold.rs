//! Moving producers between memory and files, so that none is forgotten before it expires.
//!
//! A page is durable before a state lists it, and is removed only after a state has dropped it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::BufMut;

use super::pages::Page;
use super::{Known, Pages};
use crate::runtime::io::{self, file};
use crate::storage::log::append::Append;
use crate::storage::log::codec::Fields;
use crate::storage::log::partition::{Inner, Partition};
use crate::storage::log::queue::Operation;
use crate::storage::log::{Origin, ProducerInfo};

use crate::base::types::{Document, Error, Offset, ProducerId, Result, Timestamp};

const FORMAT: Document = Document { kind: "producers", oldest: 1, version: 1 };
const SUFFIX: &str = ".producers";
/// A lookup reads a whole page, which is about 46 bytes for each producer.
const PAGE_LEN: usize = if cfg!(test) { 4 } else { 1024 };
/// Of a partition's cold producers, a description has at most this many.
const MAX_DESCRIBED: usize = 65_536;
/// Producers that were looked up and then stored nothing.
const MAX_IDLE_LOOKUPS: usize = 1024;

type Contents = BTreeMap<ProducerId, Known>;

fn name(page: &Page) -> String {
    format!("{:016x}{SUFFIX}", page.id)
}

impl Inner {
    /// Whether memory has all that is known of the producer.
    fn is_loaded(&self, id: ProducerId) -> bool {
        self.state.cold_producers.covering(id).is_none() || self.loaded_producers.contains(&id)
    }

    /// The producer that must be loaded before the batch can be judged.
    pub(in crate::storage::log) fn unloaded_producer(&self, append: &Append) -> Option<ProducerId> {
        if self.state.cold_producers.is_empty() || matches!(append.origin, Origin::Leader(_)) {
            return None;
        }
        append.batch.header.producer().map(|batch| batch.id).filter(|id| !self.is_loaded(*id))
    }
}

impl Partition {
    pub fn producers_in_memory(&self) -> usize {
        self.inner.borrow().state.producers.count()
    }

    pub fn has_expired_producers(&self) -> bool {
        let expired = self.store().producer_horizon(io::wall_time());
        self.inner.borrow().state.cold_producers.0.iter().any(|page| page.last_write < expired)
    }

    /// Moves the producers that last wrote before `time` to files, and drops those that expired.
    pub async fn page_out_producers(self: &Rc<Self>, time: Timestamp) -> Result<()> {
        self.request(|done| Operation::PageOut(time, done)).await
    }

    pub(in crate::storage::log) async fn load_producer(&self, id: ProducerId) -> Result<()> {
        let cold = self.cold_producer(id).await?;
        let Inner { state, loaded_producers, .. } = &mut *self.inner.borrow_mut();
        if let Some(cold) = cold {
            state.producers.absorb(id, cold);
            self.store().on_producer_added();
        }
        if loaded_producers.len() > state.producers.count() + MAX_IDLE_LOOKUPS {
            loaded_producers.retain(|id| state.producers.get(*id).is_some());
        }
        loaded_producers.insert(id);
        Ok(())
    }

    /// All that is known of a producer, without bringing it into memory.
    pub(in crate::storage::log) async fn find_producer(
        &self,
        id: ProducerId,
    ) -> Result<Option<Known>> {
        loop {
            let page = self.inner.borrow().state.cold_producers.covering(id);
            let is_loaded = self.inner.borrow().is_loaded(id);
            let cold = if is_loaded { None } else { self.cold_producer(id).await? };
            let state = &self.inner.borrow().state;
            if state.cold_producers.covering(id) == page {
                return Ok(join(state.producers.get(id).cloned(), cold));
            }
        }
    }

    async fn cold_producer(&self, id: ProducerId) -> Result<Option<Known>> {
        let Some(page) = self.inner.borrow().state.cold_producers.covering(id) else {
            return Ok(None);
        };
        Ok(self.read_producers(&page, |found| found == id).await?.remove(&id))
    }

    pub async fn producers(&self) -> Result<Vec<ProducerInfo>> {
        let (mut cold, pages) = (Contents::new(), self.inner.borrow().state.cold_producers.clone());
        for page in pages.0.iter().rev() {
            if cold.len() < MAX_DESCRIBED {
                cold.append(&mut self.read_producers(page, |_| true).await?);
            }
        }
        let state = &self.inner.borrow().state;
        for (id, known) in state.producers.iter() {
            let joined = join(Some(known.clone()), cold.remove(&id));
            cold.extend(joined.map(|known| (id, known)));
        }
        let open = |id| state.transactions.open(id).map(|(first, _)| first);
        let expired = self.store().producer_horizon(io::wall_time());
        let mut all = Vec::from_iter(cold.iter().map(|(id, known)| known.describe(*id, open(*id))));
        all.retain(|it| it.last_write >= expired || it.open.is_some());
        let forgotten = state.transactions.all_open().filter(|(it, _)| !cold.contains_key(&it.id));
        all.extend(forgotten.map(|(producer, first)| {
            Known::new(producer.epoch, Timestamp::NONE).describe(producer.id, Some(first))
        }));
        Ok(all)
    }

    /// Appends wait meanwhile. If a page cannot be written, its producers stay in memory.
    pub(in crate::storage::log) async fn page_out_now(
        self: &Rc<Self>,
        time: Timestamp,
    ) -> Result<()> {
        self.lane.check()?;
        let expired = self.store().producer_horizon(io::wall_time());
        let (old, mut leaving) = {
            let state = &mut self.inner.borrow_mut().state;
            state.producers.expire(expired, &state.transactions);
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
            return Ok(());
        }
        {
            let Inner { state, loaded_producers, .. } = &mut *self.inner.borrow_mut();
            state.cold_producers = Pages(new);
            state.producers.remove(&left);
            loaded_producers.retain(|id| state.producers.get(*id).is_some());
            loaded_producers.shrink_to_fit();
        }
        self.lane.guard(self.save_state().await)?;
        self.inner.borrow_mut().exclusive = false;
        self.remove_unlisted_producers().await
    }

    pub(in crate::storage::log) async fn remove_unlisted_producers(&self) -> Result<()> {
        let names = file::list(&self.directory).await?.unwrap_or_default();
        let listed = Vec::from_iter(self.inner.borrow().state.cold_producers.0.iter().map(name));
        let listed = std::collections::BTreeSet::from_iter(listed);
        for old in names.iter().filter(|it| it.contains(SUFFIX) && !listed.contains(*it)) {
            file::remove(&self.directory.join(old)).await?;
        }
        Ok(())
    }

    fn producers_path(&self, page: &Page) -> PathBuf {
        self.directory.join(name(page))
    }

    /// A damaged page has none, since its producers could otherwise never write again.
    async fn read_producers(
        &self,
        page: &Page,
        is_wanted: impl Fn(ProducerId) -> bool,
    ) -> Result<Contents> {
        let (path, _slot) = (self.producers_path(page), self.store().read_slot().await);
        let decode = |contents: Option<io::Slice>| {
            let contents = contents?;
            let mut fields = Fields(FORMAT.open(&path, &contents).ok()?);
            let mut wanted = Contents::new();
            fields.list::<_, ()>(|fields| {
                let (id, mut known) = Known::decode(fields)?;
                if is_wanted(id) && (known.forget_from(page.cut).is_none() || !known.is_blank()) {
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
        let is_listed =
            self.inner.borrow().state.cold_producers.0.iter().any(|it| it.id == page.id);
        if decoded.is_none() && is_listed {
            let error = Error::damaged(&path, "it is missing, or does not match its checksum");
            tracing::warn!("a retry by one of the producers in it may be stored twice: {error}");
        }
        Ok(decoded.unwrap_or_default())
    }

    async fn write_producers(&self, contents: Contents) -> Result<Vec<Page>> {
        let (all, mut pages) = (Vec::from_iter(contents), Vec::new());
        if all.is_empty() {
            return Ok(pages);
        }
        if self.inner.borrow().state.cold_producers.is_empty() {
            file::create_directory(&self.directory).await?;
            file::sync_directory(&self.lane.volume.path).await?;
        }
        for some in all.chunks(all.len().div_ceil(all.len().div_ceil(PAGE_LEN))) {
            let mut body = Vec::new();
            body.put_u32(some.len() as u32);
            some.iter().for_each(|(id, known)| known.encode(*id, &mut body));
            let last_write = some.iter().map(|(_, known)| known.last_write).max();
            let page = Page {
                id: io::random(),
                first: some[0].0,
                last: some[some.len() - 1].0,
                last_write: last_write.expect("a chunk is not empty"),
                cut: Offset(i64::MAX),
            };
            self.lane.volume.take_briefly(body.len() as u64)?;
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

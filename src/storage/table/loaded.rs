//! What has been read for an edit that the caches could not answer.

use std::collections::BTreeSet;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::indexed_log::IndexedLog;
use super::keys::Keys;
use super::packed::Hashed;
use super::recount;
use super::snapshot::Snapshot;
use super::tally::Tally;
use super::values::Known;
use super::version::{LONGEST_KEY, indexed};
use crate::base::record::reserved::Space;
use crate::base::types::units::format_size;
use crate::base::types::{Error, LeaderEpoch, Offset, Result, glob};
use crate::runtime::io::{self, pace};

const CONCURRENCY: usize = 16;
/// Enough for each key of the longest request, and for its hash.
pub(super) const MOST_KEYS: usize = 1 << 19;
/// Caching does not yield to other tasks, so one load caches at most this many keys.
const MOST_CACHED: usize = 4096;

/// What an edit must know of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Whether it has a value, where, and until when.
    Version,
    /// Its version now, and probably its value later.
    Likely,
    Value,
}

/// The keys of one space that have values, in order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyRange {
    pub prefix: Bytes,
    pub after: Option<Bytes>,
    pub limit: Option<usize>,
    /// What their names must match.
    pub pattern: Option<Bytes>,
    pub with_values: bool,
}

impl KeyRange {
    pub(super) fn has(&self, key: &Bytes) -> bool {
        key.starts_with(&self.prefix)
            && Space::of(key) == Space::of(&self.prefix)
            && self.after.as_ref().is_none_or(|after| key > after)
            && self.pattern.as_ref().is_none_or(|it| glob::matches(it, &Space::name(key)))
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<(Bytes, Known)>,
    /// Whether it has stopped at its limit.
    pub has_more: bool,
    /// The keys of the range that have been written since.
    pub changed: BTreeSet<Bytes>,
}

/// What an edit has asked for in vain.
#[derive(Default)]
pub(super) struct Missing {
    pub keys: Vec<(Bytes, Need)>,
    /// Each with the offset before which a marker has deleted it.
    pub ranges: Vec<(KeyRange, Offset)>,
    pub offsets: Vec<Offset>,
    pub tally: bool,
    /// How often it has asked.
    pub count: usize,
}

/// All of it is true at the end of the snapshot.
pub(super) struct Loaded<'a> {
    pub snapshot: Snapshot<'a>,
    pub epoch: LeaderEpoch,
    /// By the keys as the index has them.
    pub keys: HashMap<Bytes, Known>,
    pub listings: HashMap<(KeyRange, Offset), Listing>,
    pub keys_at: HashMap<Offset, Option<Bytes>>,
    pub tally: Option<Tally>,
    bytes: usize,
}

pub fn too_much(max_bytes: usize) -> Error {
    let most = format_size(max_bytes as u64);
    Error::invalid_records(format!("the values are over {most}; ask for fewer, or raise --memory"))
}

impl<'a> Loaded<'a> {
    /// The index must be at the end of the log.
    pub fn new(log: &'a IndexedLog, epoch: LeaderEpoch) -> Loaded<'a> {
        let snapshot = Snapshot::new(log, log.partition.segments.staged_end());
        let (keys, listings, keys_at, tally, bytes) = Default::default();
        Loaded { snapshot, epoch, keys, listings, keys_at, tally, bytes }
    }

    /// Moves on to the end of the log, where the index must be. Returns whether any of what it
    /// had was out of date.
    pub fn follow(&mut self) -> bool {
        let log = self.snapshot.log;
        let mut next = Loaded::new(log, self.epoch);
        if !next.snapshot.continues(&self.snapshot) {
            *self = next;
            return true;
        }
        std::mem::swap(&mut self.snapshot, &mut next.snapshot);
        self.snapshot.met_undecided.set(next.snapshot.met_undecided.get());
        let (layers, changes) = (self.snapshot.layers(), next.snapshot.end..self.snapshot.end);
        if changes.is_empty() {
            return false;
        }
        let (before, mut freed) = (self.keys.len() + self.listings.len(), 0);
        for (_, known) in self.keys.extract_if(|key, _| layers.has_changed(key, changes.start)) {
            freed += known.value.map_or(0, |it| it.len());
        }
        self.bytes -= freed;
        for recent in layers.in_memory().filter(|_| before > 0) {
            let mut keys = recent.keys_in(changes.clone());
            while let Some(key) = keys.next().filter(|_| !self.listings.is_empty()) {
                self.listings.retain(|(range, _), listing| match key.len() > LONGEST_KEY {
                    true => !key.starts_with(&range.prefix[..range.prefix.len().min(LONGEST_KEY)]),
                    false => {
                        listing.changed.extend(Some(key.clone()).filter(|it| range.has(it)));
                        true
                    }
                });
            }
        }
        let has_changed = self.listings.values().any(|it| !it.changed.is_empty());
        self.tally.take().is_some() || has_changed || self.keys.len() + self.listings.len() < before
    }

    /// It fails if the values and the listed keys come to more than `max_bytes`.
    pub async fn load(&mut self, missing: Missing, max_bytes: usize) -> Result<()> {
        self.load_keys(missing.keys, max_bytes).await?;
        for range in missing.ranges {
            if !self.listings.contains_key(&range) {
                let listing = Box::pin(self.list(&range, max_bytes)).await?;
                self.listings.insert(range, listing);
            }
        }
        for offset in missing.offsets {
            let key = self.snapshot.record(offset).await?.and_then(|it| it.key.clone());
            self.keys_at.insert(offset, key);
        }
        if missing.tally {
            let stable = Box::pin(recount::update(&self.snapshot)).await?;
            self.tally =
                Some(Box::pin(recount::advance(stable, &self.snapshot, self.snapshot.end)).await?);
        }
        Ok(())
    }

    async fn load_keys(&mut self, mut wanted: Vec<(Bytes, Need)>, max_bytes: usize) -> Result<()> {
        wanted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        wanted.dedup_by(|a, b| a.0 == b.0);
        if self.keys.len() + wanted.len() > MOST_KEYS {
            return Err(too_much(max_bytes));
        }
        let (snapshot, now, bytes) =
            (&self.snapshot, io::wall_time(), std::cell::Cell::new(self.bytes));
        let look_up = async |(key, need): &(Bytes, Need)| {
            let (version, is_contended) = snapshot.latest(key, snapshot.end).await?;
            let mut known = Known { version, value: None, is_contended };
            if *need == Need::Value || (*need == Need::Likely && bytes.get() < max_bytes / 4) {
                known.value = snapshot.value(version.filter(|it| it.is_live(now))).await?;
            }
            bytes.set(bytes.get() + known.value.as_ref().map_or(0, Bytes::len));
            if bytes.get() > max_bytes { Err(too_much(max_bytes)) } else { Ok(known) }
        };
        if let [only] = &wanted[..] {
            self.keys.insert(only.0.clone(), look_up(only).await?);
        } else {
            let mut found = stream::iter(&wanted).map(&look_up).buffered(CONCURRENCY);
            for (step, (key, _)) in wanted.iter().enumerate() {
                self.keys
                    .insert(key.clone(), found.try_next().await?.expect("there is one for each"));
                pace(step).await;
            }
        }
        self.bytes = bytes.get();

        let (index, values) = (snapshot.log.index.borrow(), &snapshot.log.caches.values);
        let is_followed =
            index.generation() == snapshot.generation() && index.stored() <= snapshot.end;
        for (key, _) in wanted.iter().take(MOST_CACHED).filter(|_| is_followed) {
            let Known { version, value, is_contended } = &self.keys[key];
            if !is_contended && !index.layers().has_changed(key, snapshot.end) {
                values.set(
                    index.generation(),
                    Hashed::new(key),
                    version.as_ref(),
                    value.as_deref(),
                );
            }
        }
        Ok(())
    }

    async fn list(
        &mut self,
        (range, from): &(KeyRange, Offset),
        max_bytes: usize,
    ) -> Result<Listing> {
        let (snapshot, now, mut listing) = (&self.snapshot, io::wall_time(), Listing::default());
        let mut add = |len: usize| {
            self.bytes += len;
            if self.bytes > max_bytes { Err(too_much(max_bytes)) } else { Ok(()) }
        };
        let keys = Keys::new(snapshot, range.prefix.clone(), range.after.clone());
        let mut keys = keys.await.of_one_space();
        while let Some((key, version)) = keys.next().await? {
            if version.is_some_and(|it| it.is_live(now) && it.offset >= *from) && range.has(&key) {
                listing.has_more = range.limit == Some(listing.entries.len());
                if listing.has_more {
                    break;
                }
                add(key.len() + size_of::<(Bytes, Known)>())?;
                listing.entries.push((key, Known { version, ..Known::default() }));
            }
        }
        let fill = async |(key, known): &mut (Bytes, Known)| {
            let cached =
                snapshot.log.caches.values.get(snapshot.generation(), Hashed::new(&indexed(key)));
            let offset = |known: &Known| known.version.map(|it| it.offset);
            known.value =
                match cached.filter(|it| offset(it) == offset(known)).and_then(|it| it.value) {
                    None => snapshot.value(known.version).await?,
                    cached => cached,
                };
            Ok::<_, Error>(known.value.as_ref().map_or(0, Bytes::len))
        };
        if range.with_values {
            let filled = stream::iter(&mut listing.entries).map(&fill);
            let mut filled = filled.buffered(CONCURRENCY).enumerate();
            while let Some((step, len)) = filled.next().await {
                add(len?)?;
                pace(step).await;
            }
        }
        Ok(listing)
    }
}

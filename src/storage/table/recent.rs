//! The entries of an index that are in memory only.
//!
//! A write costs one search of a hash map. The keys are put in order later, and once each, when a
//! scan or a checkpoint needs that.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::ops::{Bound, Range};

use bytes::Bytes;

use super::packed::{Hashed, Packed};
use super::version::{Entry, Place, Transaction, Version};
use crate::base::types::Offset;
use crate::runtime::io::pace;

/// The memory that a sorted key takes, apart from its bytes.
const ORDERED_BYTES: usize = 96;

/// A place in `links`, from 1.
type Number = Option<NonZeroU32>;

#[derive(Clone, Copy)]
struct Link {
    version: Version,
    /// Its key's position in `latest`.
    key: u32,
    earlier: Number,
}

#[derive(Default)]
pub(super) struct Recent {
    /// The number of each key's latest version.
    latest: RefCell<Packed>,
    /// By offset.
    links: RefCell<Vec<Link>>,
    /// The keys before the position `ordered` in `latest`.
    order: RefCell<BTreeSet<Bytes>>,
    ordered: Cell<u32>,
    bytes: Cell<usize>,
}

fn number(bytes: &[u8]) -> Number {
    NonZeroU32::new(u32::from_le_bytes(*bytes.first_chunk()?))
}

impl Recent {
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Versions come in the order of their offsets. The transaction of this one, if it has any,
    /// has all of its producer's records from `since` on.
    pub fn add(&self, key: Hashed, mut version: Version, since: Offset) {
        let (mut latest, mut links) = (self.latest.borrow_mut(), self.links.borrow_mut());
        let (position, value) = latest.put(key, size_of::<u32>() as u16);
        let earlier = number(value);
        if let Some((producer, earlier)) = version.producer().zip(earlier)
            && let before = links[earlier.get() as usize - 1].version
            && (before.producer() == Some(producer) && before.offset >= since)
            && let Ok(back) = u32::try_from(version.offset - before.first_alike())
        {
            version.transaction = Transaction::Repeated(producer, back);
        }
        links.push(Link { version, key: position, earlier });
        value.copy_from_slice(&(links.len() as u32).to_le_bytes());
        let of_key = if earlier.is_none() { ORDERED_BYTES + 2 * key.bytes.len() } else { 0 };
        self.bytes.set(self.bytes() + size_of::<Link>() + of_key);
    }

    /// From its first entry's offset to the one after its last.
    pub fn offsets(&self) -> Range<Offset> {
        let links = self.links.borrow();
        let ends = links.first().zip(links.last());
        ends.map(|(first, last)| first.version.offset..last.version.offset + 1).unwrap_or_default()
    }

    fn place_of(&self, offset: Offset) -> usize {
        self.links.borrow().partition_point(|link| link.version.offset < offset)
    }

    pub fn count_from(&self, offset: Offset) -> usize {
        self.links.borrow().len() - self.place_of(offset)
    }

    /// Each key that has a version among `offsets`, once.
    pub fn keys_in(&self, offsets: Range<Offset>) -> impl Iterator<Item = Bytes> {
        let first = self.place_of(offsets.start);
        (first..self.place_of(offsets.end)).filter_map(move |place| {
            let link = self.links.borrow()[place];
            let is_new = link.earlier.is_none_or(|it| it.get() as usize <= first);
            is_new.then(|| Bytes::copy_from_slice(self.latest.borrow().key_at(link.key).0))
        })
    }

    /// The key's versions, from the latest to the oldest.
    pub fn versions(&self, key: &[u8]) -> impl Iterator<Item = Version> + use<'_> {
        self.chain(self.latest.borrow().get(Hashed::new(key)).and_then(|(_, it)| number(it)))
    }

    fn chain(&self, mut next: Number) -> impl Iterator<Item = Version> {
        std::iter::from_fn(move || {
            let link = self.links.borrow()[next?.get() as usize - 1];
            next = link.earlier;
            Some(link.version)
        })
    }

    /// The first version of the key of `place`, from there on.
    pub fn find(&self, Place(key, last): &Place) -> Option<Version> {
        let (latest, links) = (self.latest.borrow(), self.links.borrow());
        links.first().filter(|oldest| oldest.version.offset <= last.0)?;
        let (position, value) = latest.get(Hashed::new(key))?;
        let newest = self.chain(number(value)).next()?;
        if newest.offset <= last.0 {
            return Some(newest);
        }
        // A walk through a key's history goes on from the version that it has just seen.
        let after = links.get(links.partition_point(|link| link.version.offset <= last.0));
        let start =
            after.filter(|link| link.key == position).map_or(number(value), |it| it.earlier);
        self.chain(start).find(|version| version.offset <= last.0)
    }

    /// Sorts the keys that were added so far, as `key_after` and `first_from` require.
    pub async fn sort(&self) {
        let end = self.latest.borrow().end();
        for step in (0..).take_while(|_| self.ordered.get() < end) {
            self.sort_one();
            pace(step).await;
        }
    }

    fn sort_one(&self) {
        let latest = self.latest.borrow();
        let (key, next) = latest.key_at(self.ordered.get());
        self.order.borrow_mut().insert(Bytes::copy_from_slice(key));
        self.ordered.set(next);
    }

    pub fn key_after(&self, key: Option<&Bytes>) -> Option<Bytes> {
        let start = key.map_or(Bound::Unbounded, Bound::Excluded);
        self.order.borrow().range::<Bytes, _>((start, Bound::Unbounded)).next().cloned()
    }

    pub fn first_from(&self, place: &Place) -> Option<Entry> {
        if let Some(version) = self.find(place) {
            return Some((place.0.clone(), version));
        }
        let key = self.key_after(Some(&place.0))?;
        let latest = self.versions(&key).next()?;
        Some((key, latest))
    }
}

#[test]
fn every_point_finds_the_version_before_it() {
    let (recent, keys) = (Recent::default(), ["a", "b", "a", "a", "c", "b", "a"]);
    let offsets = || (10..).map(Offset);
    for (offset, key) in offsets().zip(keys) {
        let version =
            Version { offset, is_tombstone: false, expires: None, transaction: Transaction::None };
        recent.add(Hashed::new(key.as_bytes()), version, offset);
    }
    for (end, key) in offsets().take(9).flat_map(|end| ["a", "b", "d"].map(|key| (end, key))) {
        let earlier = offsets().zip(keys).filter(|it| it.0 < end && it.1 == key).last();
        let found = recent.find(&Place::before(key.into(), end));
        assert_eq!(found.map(|it| it.offset), earlier.map(|it| it.0), "{key} before {end}");
    }
}

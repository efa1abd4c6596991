//! A cache of keys' present values, which answers an edit without the index or the log.
//!
//! Once an index uses it, each record that the index takes in replaces what is cached of its key.
//! An entry is therefore valid for as long as its index has the same generation.

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes};
use smallvec::SmallVec;

use super::packed::{Hashed, Packed};
use super::version::{Transaction, Version};
use crate::base::types::{Offset, Timestamp};

/// Larger values are read from the log, or from the cache of records.
const LARGEST: usize = 4 << 10;
/// A generation, an offset, a time of expiry and these flags.
const FIELDS: usize = 25;
const EXISTS: u8 = 1;
const IS_TOMBSTONE: u8 = 2;
const EXPIRES: u8 = 4;
const HAS_VALUE: u8 = 8;
/// The cache is divided by hash, so that growing or dropping a part takes little time.
const HALF_BYTES: usize = if cfg!(test) { 256 } else { 512 << 10 };

#[derive(Clone, Default)]
pub(super) struct Known {
    /// The visible version, which may be a tombstone or have expired.
    pub version: Option<Version>,
    /// `None` if it has not been read.
    pub value: Option<Bytes>,
    /// Whether an open transaction has written the key.
    pub is_contended: bool,
}

/// What has not been used while `young` filled is dropped with `old`.
#[derive(Default)]
struct Halves {
    young: Packed,
    old: Packed,
}

pub(super) struct Values {
    parts: Vec<RefCell<Halves>>,
    half_bytes: usize,
}

impl Halves {
    fn put(&mut self, key: Hashed, len: usize, limit: usize) -> &mut [u8] {
        if self.young.bytes() >= limit {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.put(key, len as u16).1
    }
}

impl Values {
    pub fn new(bytes: usize) -> Values {
        let count = bytes.div_ceil(2 * HALF_BYTES).clamp(1, if cfg!(test) { 2 } else { 4096 });
        let half_bytes = if cfg!(test) { HALF_BYTES } else { bytes / count / 2 };
        Values { parts: (0..count).map(|_| RefCell::default()).collect(), half_bytes }
    }

    fn part(&self, key: Hashed) -> &RefCell<Halves> {
        // The map uses the lowest and the highest bits.
        &self.parts[(usize::from((key.hash >> 32) as u16) * self.parts.len()) >> 16]
    }

    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = Hashed<'k>>) {
        let mut keys = keys.peekable();
        while keys.peek().is_some() {
            // Each loop's loads do not depend on each other.
            let some: SmallVec<[_; 16]> =
                keys.by_ref().take(16).map(|it| (self.part(it), it.hash)).collect();
            let some: SmallVec<[_; 16]> = some
                .into_iter()
                .map(|(part, hash)| (part, part.borrow().young.likely_position(hash)))
                .collect();
            some.into_iter().for_each(|(part, position)| part.borrow().young.touch(position));
        }
    }

    pub fn get(&self, generation: u64, key: Hashed) -> Option<Known> {
        let part = self.part(key).borrow();
        let young = part.young.get(key);
        let (is_young, (_, mut entry)) = (young.is_some(), young.or_else(|| part.old.get(key))?);
        entry.try_get_u64_le().ok().filter(|found| *found == generation)?;
        let (offset, expires, flags) =
            (Offset(entry.get_i64_le()), entry.get_i64_le(), entry.get_u8());
        let version = (flags & EXISTS != 0).then_some(Version {
            offset,
            is_tombstone: flags & IS_TOMBSTONE != 0,
            expires: (flags & EXPIRES != 0).then_some(Timestamp(expires)),
            transaction: Transaction::None,
        });
        let value = (flags & HAS_VALUE != 0).then(|| Bytes::copy_from_slice(entry));
        drop(part);
        if !is_young {
            self.set(generation, key, version.as_ref(), value.as_deref());
        }
        Some(Known { version, value, is_contended: false })
    }

    /// Notes the key's latest version, which must be visible, or that it has none.
    pub fn set(
        &self,
        generation: u64,
        key: Hashed,
        version: Option<&Version>,
        value: Option<&[u8]>,
    ) {
        let value = value.filter(|value| value.len() <= LARGEST);
        let expires = version.and_then(|it| it.expires);
        let flags = (u8::from(version.is_some()) * EXISTS)
            | (u8::from(version.is_some_and(|it| it.is_tombstone)) * IS_TOMBSTONE)
            | (u8::from(expires.is_some()) * EXPIRES)
            | (u8::from(value.is_some()) * HAS_VALUE);
        let (part, value) = (&mut *self.part(key).borrow_mut(), value.unwrap_or_default());
        let mut entry = part.put(key, FIELDS + value.len(), self.half_bytes);
        entry.put_u64_le(generation);
        entry.put_i64_le(version.map_or(0, |it| it.offset.0));
        entry.put_i64_le(expires.map_or(0, |time| time.0));
        entry.put_u8(flags);
        entry.put_slice(value);
    }

    pub fn forget(&self, key: Hashed) {
        self.part(key).borrow_mut().put(key, 0, self.half_bytes);
    }
}

#[test]
fn a_value_never_comes_back_once_it_is_replaced() {
    let (values, mut random) = (Values::new(0), fastrand::Rng::with_seed(1));
    let (mut truth, mut hits) = (std::collections::HashMap::new(), 0);
    for offset in (0..20_000).map(Offset) {
        let (generation, key) = (random.u64(..2), [random.u8(..20)]);
        if random.u8(..8) == 0 {
            values.forget(Hashed::new(&key));
            truth.retain(|(_, known), _| *known != key);
        } else if random.bool() {
            let value = random.bool().then(|| Bytes::from(vec![7; random.usize(..3)]));
            let (is_tombstone, expires) =
                (random.bool(), random.bool().then_some(Timestamp(offset.0)));
            let version = Version { offset, is_tombstone, expires, transaction: Transaction::None };
            let version = random.bool().then_some(version);
            values.set(generation, Hashed::new(&key), version.as_ref(), value.as_deref());
            truth.insert((generation, key), (version, value));
        } else if let Some(found) = values.get(generation, Hashed::new(&key)) {
            assert_eq!((found.version, found.value), truth[&(generation, key)]);
            hits += 1;
        }
    }
    assert!(hits > 500, "{hits}");
}

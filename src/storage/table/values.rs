//! A cache of keys' present values, which answers an edit without the index or the log.
//!
//! Once an index uses it, each record that the index takes in replaces what is cached of its key.
//! An entry is therefore valid for as long as its index has the same generation.

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes};

use super::packed::{Hashed, Packed};
use super::version::Version;
use crate::base::types::{Offset, Timestamp};

/// Larger values are read from the log, or from the cache of records.
const LARGEST: usize = 4 << 10;
/// A generation, an offset and a time of expiry.
const FIELDS: usize = 24;
/// The cache is divided by hash, so that growing or dropping a part takes little time.
const HALF_BYTES: usize = if cfg!(test) { 256 } else { 512 << 10 };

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

    /// The key's latest visible version, and its value.
    pub fn get(&self, generation: u64, key: Hashed) -> Option<(Version, Bytes)> {
        let part = self.part(key).borrow();
        let young = part.young.get(key);
        let (is_young, (_, mut entry)) = (young.is_some(), young.or_else(|| part.old.get(key))?);
        entry.try_get_u64_le().ok().filter(|found| *found == generation)?;
        let (offset, expires) = (Offset(entry.get_i64_le()), Timestamp(entry.get_i64_le()));
        let expires = Some(expires).filter(|time| time.0 != i64::MAX);
        let version = Version { offset, is_tombstone: false, expires, transaction: None };
        let value = Bytes::copy_from_slice(entry);
        drop(part);
        if !is_young {
            self.set(generation, key, &version, Some(&value));
        }
        Some((version, value))
    }

    /// Without a `value`, this only invalidates the key's entry.
    pub fn set(&self, generation: u64, key: Hashed, version: &Version, value: Option<&[u8]>) {
        let expires = version.expires.map_or(i64::MAX, |time| time.0);
        let is_plain = version.expires != Some(Timestamp(i64::MAX));
        let value = value.filter(|value| value.len() <= LARGEST && is_plain);
        let part = &mut *self.part(key).borrow_mut();
        let mut entry = part.put(key, value.map_or(0, |it| FIELDS + it.len()), self.half_bytes);
        if let Some(value) = value {
            entry.put_u64_le(generation);
            entry.put_i64_le(version.offset.0);
            entry.put_i64_le(expires);
            entry.put_slice(value);
        }
    }
}

#[test]
fn a_value_never_comes_back_once_it_is_replaced() {
    let (values, mut random) = (Values::new(0), fastrand::Rng::with_seed(1));
    let (mut truth, mut hits) = (std::collections::HashMap::new(), 0);
    for offset in (0..20_000).map(Offset) {
        let (generation, key) = (random.u64(..2), [random.u8(..20)]);
        if random.bool() {
            let value = random.bool().then(|| Bytes::from(vec![7; random.usize(..3)]));
            let version = Version { offset, is_tombstone: false, expires: None, transaction: None };
            values.set(generation, Hashed::new(&key), &version, value.as_deref());
            truth.insert((generation, key), value.map(|value| (version, value)));
        } else if let Some(found) = values.get(generation, Hashed::new(&key)) {
            assert_eq!(Some(found), truth[&(generation, key)]);
            hits += 1;
        }
    }
    assert!(hits > 500, "{hits}");
}

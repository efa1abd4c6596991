//! A hash map of short byte strings in one allocation, so that a search touches little memory.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::LazyLock;

// The hash decides what a cache drops, and a simulation must repeat that.
#[cfg(test)]
use foldhash::fast::FixedState as Seed;
#[cfg(not(test))]
use foldhash::fast::RandomState as Seed;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// The lengths of an entry's key and value, which follow.
const HEAD: usize = 4;

/// A key of under 64 KiB, with a hash whose seed clients do not know.
#[derive(Clone, Copy)]
pub(super) struct Hashed<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl Hashed<'_> {
    pub fn new(bytes: &[u8]) -> Hashed<'_> {
        static SEED: LazyLock<Seed> = LazyLock::new(Seed::default);
        Hashed { bytes, hash: SEED.hash_one(bytes) }
    }
}

/// Its owner keeps it under 4 GiB.
#[derive(Default)]
pub(super) struct Packed {
    /// Where each key's entry is.
    positions: HashTable<u32>,
    entries: Vec<u8>,
}

/// The key and the value of the entry at `position`.
fn parts(entries: &[u8], position: u32) -> (Range<usize>, Range<usize>) {
    let key = position as usize + HEAD;
    let [a, b, c, d] = entries[key - HEAD..key] else { unreachable!("a head has four bytes") };
    let value = key + usize::from(u16::from_le_bytes([a, b]));
    (key..value, value..value + usize::from(u16::from_le_bytes([c, d])))
}

impl Packed {
    pub fn bytes(&self) -> usize {
        // A position and its tag, in a table that is at least half full.
        self.entries.len() + 10 * self.positions.len()
    }

    /// The position after the last entry.
    pub fn end(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn clear(&mut self) {
        self.positions.clear();
        self.entries.clear();
    }

    /// The position of the key's entry, and its value.
    pub fn get(&self, key: Hashed) -> Option<(u32, &[u8])> {
        let is_it = |at: &u32| self.entries[parts(&self.entries, *at).0] == *key.bytes;
        let at = *self.positions.find(key.hash, is_it)?;
        Some((at, &self.entries[parts(&self.entries, at).1]))
    }

    /// Where the entry of a key with this hash probably is. It reads no entry.
    pub fn likely_position(&self, hash: u64) -> u32 {
        self.positions.find(hash, |_| true).copied().unwrap_or(0)
    }

    /// Brings an entry into the processor's cache.
    pub fn touch(&self, position: u32) {
        std::hint::black_box(self.entries.get(position as usize).copied());
    }

    /// The key of the entry at `position`, and the position of the next.
    pub fn key_at(&self, position: u32) -> (&[u8], u32) {
        let (key, value) = parts(&self.entries, position);
        (&self.entries[key], value.end as u32)
    }

    /// The position of the key's entry, and its value, to be written. Unless it had `len` bytes
    /// before, it is a new entry of zeros, and the old one is waste.
    pub fn put(&mut self, key: Hashed, len: u16) -> (u32, &mut [u8]) {
        let (end, Packed { positions, entries }) = (self.end(), self);
        let key_of = |at: &u32| &entries[parts(entries, *at).0];
        let rehash = |at: &u32| Hashed::new(key_of(at)).hash;
        let at: u32 = match positions.entry(key.hash, |at| key_of(at) == key.bytes, rehash) {
            Entry::Occupied(old) if parts(entries, *old.get()).1.len() == usize::from(len) => {
                *old.get()
            }
            entry => *entry.insert(end).get(),
        };
        if at == end {
            entries.extend((key.bytes.len() as u16).to_le_bytes());
            entries.extend(len.to_le_bytes());
            entries.extend_from_slice(key.bytes);
            entries.resize(entries.len() + usize::from(len), 0);
        }
        let value = parts(entries, at).1;
        (at, &mut entries[value])
    }
}

#[test]
fn a_value_is_rewritten_in_place_while_its_length_stays() {
    let (mut map, key) = (Packed::default(), Hashed::new(b"a"));
    map.put(key, 2).1.copy_from_slice(b"12");
    for other in 0..1000_u32 {
        map.put(Hashed::new(&other.to_be_bytes()), 1);
    }

    assert_eq!(map.put(key, 2), (0, &mut b"12".to_owned()[..]));
    let end = map.end();
    map.put(key, 3).1[0] = 7;
    assert_eq!(map.get(key), Some((end, &[7, 0, 0][..])));
    assert_eq!(map.get(Hashed::new(b"b")), None);
}

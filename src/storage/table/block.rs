//! The parts of a run's file. Each is in postcard's encoding, and ends with its checksum.
//!
//! A *block* is entries, each without the bytes that its key shares with the one before. A
//! *section* is blocks, and then their *summary*: where each ends, and a Bloom filter of their
//! keys. The file ends with a list of the sections.
//!
//! Fields are stored by position. Any change to them or to the filter raises the file's version.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::version::{Place, Version, is_from};

const BITS_PER_KEY: usize = 10;
const PROBES: u64 = 7;

/// The byte range of a part of the file, and the last entry that the part covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fence {
    pub last: Place,
    pub bytes: Range<u64>,
}

impl Fence {
    /// The place in `fences` of the one that has the first entry from `place` on.
    pub fn search(fences: &[Fence], place: &Place) -> Option<usize> {
        Some(fences.partition_point(|fence| fence.last < *place)).filter(|at| *at < fences.len())
    }

    pub fn memory(fences: &[Fence]) -> usize {
        fences.iter().map(|fence| size_of::<Fence>() + fence.last.0.len() + 16).sum()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub blocks: Vec<Fence>,
    filter: Bytes,
}

#[derive(Clone, Copy)]
pub(super) struct KeyHash(u128);

impl KeyHash {
    pub fn of(key: &[u8]) -> KeyHash {
        KeyHash(XxHash3_128::oneshot(key))
    }

    /// The bytes and bits of a filter of `len` bytes that stand for the key.
    fn bits(self, len: usize) -> impl Iterator<Item = (usize, u8)> {
        let (first, step) = (self.0 as u64, (self.0 >> 64) as u64);
        (0..PROBES).map(move |probe| {
            let bit =
                (u128::from(first.wrapping_add(step.wrapping_mul(probe))) * 8 * len as u128) >> 64;
            (bit as usize / 8, 1 << (bit % 8))
        })
    }
}

impl Summary {
    pub fn new(blocks: Vec<Fence>, keys: &[KeyHash]) -> Summary {
        let mut filter = vec![0; keys.len() * BITS_PER_KEY / 8 + 8];
        let len = filter.len();
        keys.iter().flat_map(|key| key.bits(len)).for_each(|(byte, bit)| filter[byte] |= bit);
        Summary { blocks, filter: filter.into() }
    }

    /// It gives a false positive for about 1% of the keys that the section lacks.
    pub fn may_have(&self, key: KeyHash) -> bool {
        key.bits(self.filter.len())
            .all(|(byte, bit)| self.filter.get(byte).is_none_or(|it| it & bit != 0))
    }

    pub fn memory(&self) -> usize {
        self.filter.len() + Fence::memory(&self.blocks)
    }
}

pub(super) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("a vector can grow");
}

/// Ends the part that began at `start`.
pub(super) fn seal(out: &mut Vec<u8>, start: usize) {
    let crc = crc_fast::crc32_iscsi(&out[start..]);
    out.extend(crc.to_be_bytes());
}

pub(super) fn unseal(part: &[u8]) -> Option<&[u8]> {
    let (body, crc) = part.split_last_chunk()?;
    (crc_fast::crc32_iscsi(body) == u32::from_be_bytes(*crc)).then_some(body)
}

/// `previous` is the key before this one in the block, or empty.
pub(super) fn put_entry(previous: &[u8], key: &[u8], version: Version, out: &mut Vec<u8>) {
    let shared = previous.iter().zip(key).take_while(|(a, b)| a == b).count();
    encode(&(shared, &key[shared..], version), out);
}

/// Takes an entry off `block`, and changes `key`, the one before, to its own.
pub(super) fn take_entry(block: &mut &[u8], key: &mut Vec<u8>) -> Option<Version> {
    let ((shared, rest, version), after): ((_, &[u8], _), _) =
        postcard::take_from_bytes(block).ok()?;
    key.truncate(shared);
    key.extend_from_slice(rest);
    *block = after;
    Some(version)
}

/// The entries of some blocks, decoded.
#[derive(Default)]
pub(super) struct Entries {
    keys: Vec<u8>,
    entries: Vec<(Range<usize>, Version)>,
}

impl Entries {
    /// `None` if it cannot be decoded.
    pub fn add_block(&mut self, mut block: &[u8]) -> Option<()> {
        let (mut key, mut last) = (Vec::new(), 0..0);
        while !block.is_empty() {
            let version = take_entry(&mut block, &mut key)?;
            if self.keys[last.clone()] != key {
                last = self.keys.len()..self.keys.len() + key.len();
                self.keys.extend_from_slice(&key);
            }
            self.entries.push((last.clone(), version));
        }
        Some(())
    }

    pub fn get(&self, at: usize) -> Option<(&[u8], Version)> {
        self.entries.get(at).map(|(key, version)| (&self.keys[key.clone()], *version))
    }

    /// The entry after `at`, if it is the first from `place` on and both are of its key.
    pub fn step_to(&self, at: usize, Place(key, last): &Place) -> Option<Version> {
        let [(this, passed), (next, version)] = self.entries.get(at..)?.first_chunk()?;
        let is_between = passed.offset > last.0 && version.offset <= last.0;
        (is_between && this == next && self.keys[this.clone()] == *key).then_some(*version)
    }

    /// Where the first entry from `place` on is. It is not before `start`.
    pub fn search(&self, start: usize, place: &Place) -> usize {
        let is_passed =
            |(key, version): &(Range<usize>, _)| !is_from(&self.keys[key.clone()], version, place);
        // Most steps are to the same entry or the next.
        let rest = &self.entries[start..];
        let near = rest.iter().take(2).position(|entry| !is_passed(entry));
        start + near.unwrap_or_else(|| rest.partition_point(is_passed))
    }
}

#[test]
fn a_filter_has_all_its_keys_and_few_others() {
    let keys: Vec<_> = (0..20_000_u32).map(|key| KeyHash::of(&key.to_be_bytes())).collect();
    let summary = Summary::new(Vec::new(), &keys[..10_000]);
    assert!(keys[..10_000].iter().all(|key| summary.may_have(*key)));
    assert!(keys[10_000..].iter().filter(|key| summary.may_have(**key)).count() < 120);
}

#[test]
fn the_parts_of_a_run_keep_their_bytes() {
    use serde_json::json;

    use crate::base::types::{Offset, pinned};

    let (of, repeated) = (json!({"Of": 3}), json!({"Repeated": [3, 4]}));
    pinned::positional::<Version>(json!([
        [{"offset": 1, "is_tombstone": true, "expires": 2, "transaction": of}, "02 01 0104 0106"],
        [{"offset": 1, "is_tombstone": true, "transaction": repeated}, "02 01 00 020604"],
        [{"offset": 64, "is_tombstone": false, "transaction": "None"}, "8001 00 00 00"],
    ]));
    let fence = json!({"last": ["k", 1], "bytes": {"start": 3, "end": 4}});
    pinned::positional::<Summary>(json!([
        [{"blocks": [fence], "filter": "f"}, "01 016b 02 03 04 0166"],
    ]));

    let version = Version {
        offset: Offset(1),
        is_tombstone: false,
        expires: None,
        transaction: super::version::Transaction::None,
    };
    let mut block = Vec::new();
    put_entry(b"ab", b"ac", version, &mut block);
    seal(&mut block, 0);
    assert_eq!(pinned::hex(&block), "01016302000000e7a06130");

    let filter = Summary::new(Vec::new(), &[KeyHash::of(b"")]).filter;
    assert_eq!(pinned::hex(&filter), "001000080002800040");
    assert_eq!(super::version::shortened(&[0; 512]), None);
    assert_eq!(super::version::shortened(&[0; 513]).unwrap().len(), 512 + 16);
}

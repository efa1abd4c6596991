//! One entry of the index: what a record did to its key.

use std::cmp::Reverse;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::base::types::{Offset, ProducerId, Timestamp};

/// The header whose value is the time at which a record's key expires, in decimal milliseconds.
pub const EXPIRY_HEADER: &str = "corelog.expires";
/// A longer key is indexed by this many bytes and a hash.
pub(super) const LONGEST_KEY: usize = 512;

/// A run stores the fields by position, so any change raises the version of its file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub offset: Offset,
    pub is_tombstone: bool,
    pub expires: Option<Timestamp>,
    /// Set until it is known that the record's transaction has committed.
    pub(super) transaction: Transaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Transaction {
    None,
    Of(ProducerId),
    /// The same transaction has written all of the key's versions from this many offsets before.
    Repeated(ProducerId, u32),
}

impl Version {
    pub(super) fn producer(&self) -> Option<ProducerId> {
        match self.transaction {
            Transaction::None => None,
            Transaction::Of(producer) | Transaction::Repeated(producer, _) => Some(producer),
        }
    }

    /// The key's versions from here up to this one are all visible, or none is.
    pub(super) fn first_alike(&self) -> Offset {
        let Transaction::Repeated(_, back) = self.transaction else { return self.offset };
        self.offset + -i64::from(back)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.is_tombstone && self.expires.is_none_or(|time| time > now)
    }
}

/// Entries are in the order of their keys, and the latest of a key is first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place(pub Bytes, pub Reverse<Offset>);

impl Place {
    pub const FIRST: Place = Place(Bytes::new(), Reverse(Offset(i64::MAX - 1)));

    /// Where the versions before `end` begin.
    pub fn before(key: Bytes, end: Offset) -> Place {
        Place(key, Reverse(end + -1))
    }

    pub fn start_of(key: Bytes) -> Place {
        Place::before(key, Offset(i64::MAX))
    }

    /// Between the versions of `key` and the next key.
    pub fn after(key: Bytes) -> Place {
        Place::before(key, Offset(0))
    }
}

pub(super) type Entry = (Bytes, Version);

pub(super) fn is_from(key: &[u8], version: &Version, place: &Place) -> bool {
    (key, Reverse(version.offset)) >= (&place.0[..], place.1)
}

/// The key as the index has it, if that differs.
pub(super) fn shortened(key: &[u8]) -> Option<Bytes> {
    let hash = || XxHash3_128::oneshot(key).to_be_bytes();
    (key.len() > LONGEST_KEY).then(|| [&key[..LONGEST_KEY], &hash()].concat().into())
}

pub(super) fn indexed(key: &Bytes) -> Bytes {
    shortened(key).unwrap_or_else(|| key.clone())
}

pub(super) fn parse_expiry(value: Option<&[u8]>) -> Option<Timestamp> {
    str::from_utf8(value?).ok()?.parse().ok().map(Timestamp)
}

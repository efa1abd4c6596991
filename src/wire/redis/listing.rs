//! KEYS, SCAN and HSCAN.
//!
//! A cursor names a partition, and the offset of a record that has the last key seen there. So it
//! needs no state, and works on any node. If compaction has removed that record, the scan goes
//! through the partition again, as Redis allows a key to come twice.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::action::Scan;
use super::keyspace::Keyspace;
use super::reply::Reply;
use crate::base::record::reserved::{Kind, Space};
use crate::base::types::{Offset, glob};
use crate::storage::table::KeyRange;

/// As in Redis, a hash this small comes in one page.
const FEW_FIELDS: i64 = 128;

/// What all names start with that match the pattern.
fn literal(pattern: Option<&Bytes>) -> &[u8] {
    let pattern = pattern.map_or(&[][..], |it| it);
    &pattern[..pattern.iter().take_while(|byte| !b"*?[\\".contains(byte)).count()]
}

pub(super) fn page(cursor: u64, items: Vec<Reply>) -> Reply {
    Reply::Array(vec![Reply::text(cursor.to_string()), Reply::Array(items)])
}

/// The key that a partition's part of a cursor stands for.
fn resume(position: u64, keys: &mut Keyspace) -> Option<Bytes> {
    keys.edit.key_at(Offset(position.checked_sub(1)?.try_into().ok()?))
}

/// The names in a range of names with their types, and the offset to go on from if there are more.
fn names(range: KeyRange, keys: &mut Keyspace) -> (BTreeMap<Bytes, &'static str>, Option<Offset>) {
    let within = |kind: Kind| {
        let key = |name: &Bytes| kind.of(keys.database).key(name);
        KeyRange {
            prefix: key(&range.prefix),
            after: range.after.as_ref().map(key),
            ..range.clone()
        }
    };
    let mut ranges = vec![(within(Kind::Head), "hash"), (within(Kind::String), "string")];
    if keys.database == 0 && Space::of(&range.prefix).is_none() {
        ranges.push((range, "string"));
    }
    let (mut names, mut ends) = (BTreeMap::new(), Vec::new());
    for (range, kind) in ranges {
        let listed = keys.edit.list(range);
        names.extend(listed.keys.iter().map(|(key, _)| (Space::name(key), kind)));
        ends.extend(listed.last.map(|(key, offset)| (Space::name(&key), offset)));
    }
    let end = ends.into_iter().min();
    names.retain(|name, _| end.as_ref().is_none_or(|(last, _)| name <= last));
    (names, end.map(|(_, offset)| offset))
}

pub(super) fn all(pattern: &Bytes, keys: &mut Keyspace) -> Reply {
    let prefix = pattern.slice_ref(literal(Some(pattern)));
    let range = KeyRange { prefix, pattern: Some(pattern.clone()), ..KeyRange::default() };
    Reply::Array(names(range, keys).0.into_keys().map(Reply::Bulk).collect())
}

pub(super) fn scan(Scan { cursor, pattern, count, kind }: &Scan, keys: &mut Keyspace) -> Reply {
    let (index, partitions) = (u64::from(keys.partition.index), u64::from(keys.partition.count));
    let misses = keys.edit.misses();
    let after = resume(cursor / partitions, keys).map(|key| Space::name(&key));
    if keys.edit.misses() > misses {
        return page(0, Vec::new());
    }
    let prefix = Bytes::copy_from_slice(literal(pattern.as_ref()));
    let (mut names, end) =
        names(KeyRange { prefix, after, limit: Some(*count), ..KeyRange::default() }, keys);
    names.retain(|name, found| {
        kind.as_ref().is_none_or(|it| it == found)
            && pattern.as_ref().is_none_or(|it| glob::matches(it, name))
    });
    let next = end.map_or((index + 1) % partitions, |it| (it.0 as u64 + 1) * partitions + index);
    page(next, names.into_keys().map(Reply::Bulk).collect())
}

/// `hash` is the prefix of its `fields`.
pub(super) fn scan_hash(scan: &Scan, hash: &Bytes, fields: i64, keys: &mut Keyspace) -> Reply {
    let (pattern, misses) = (scan.pattern.as_ref(), keys.edit.misses());
    let after = resume(scan.cursor, keys).filter(|key| key.starts_with(hash));
    if fields == 0 || keys.edit.misses() > misses {
        return page(0, Vec::new());
    }
    let (prefix, limit) =
        ([hash, literal(pattern)].concat().into(), (fields > FEW_FIELDS).then_some(scan.count));
    let listed =
        keys.edit.list(KeyRange { prefix, after, limit, pattern: None, with_values: true });
    let pairs = listed.keys.into_iter().map(|(key, held)| [key.slice(hash.len()..), held.value]);
    let pairs = pairs.filter(|[field, _]| pattern.is_none_or(|it| glob::matches(it, field)));
    page(
        listed.last.map_or(0, |(_, it)| it.0 as u64 + 1),
        pairs.flatten().map(Reply::Bulk).collect(),
    )
}

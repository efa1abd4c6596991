//! The actions on a hash, each of which touches only its head and the fields that it names.

use bytes::Bytes;

use super::action::HashAction;
use super::keyspace::{Entry, Keyspace, field_count};
use super::listing;
use super::reply::Reply;
use super::string::{add, add_float};
use crate::base::record::reserved::Kind;
use crate::storage::table::{Held, Need};

struct Hash<'k, 'e, 'a> {
    keys: &'k mut Keyspace<'e, 'a>,
    name: &'k Bytes,
    prefix: Bytes,
    head: Option<Held>,
    count: i64,
    is_changed: bool,
}

impl Hash<'_, '_, '_> {
    fn key(&self, field: &[u8]) -> Bytes {
        [&self.prefix, field].concat().into()
    }

    fn get_key(&mut self, key: &[u8], need: Need) -> Option<Bytes> {
        // The field is asked for even without a head, so that both are loaded together.
        let held = self.keys.edit.get(key, need);
        held.filter(|_| self.head.is_some() || self.is_changed).map(|it| it.value)
    }

    fn get(&mut self, field: &[u8], need: Need) -> Option<Bytes> {
        self.get_key(&self.key(field), need)
    }

    /// Returns whether the field had a value.
    fn set(&mut self, field: &[u8], value: Option<Bytes>, only_absent: bool) -> bool {
        let key = self.key(field);
        let exists = self.get_key(&key, Need::Version).is_some();
        let changes = if exists { !only_absent } else { value.is_some() };
        if changes && self.keys.stop.is_none() {
            if self.head.is_none() && !self.is_changed {
                self.keys.clear_expired_hash(self.name);
            }
            self.count += i64::from(value.is_some()) - i64::from(exists);
            self.keys.put(key, value, None);
            self.is_changed = true;
        }
        exists
    }

    /// Each batch that changes a hash writes its head, which is what WATCH looks at.
    fn finish(self) {
        let is_current = |head: &Held| {
            self.keys.edit.has_written(head.offset) && field_count(head) == self.count
        };
        if self.is_changed && !self.head.as_ref().is_some_and(is_current) {
            let count = (self.count > 0).then(|| self.count.to_string().into());
            let expires = self.head.and_then(|it| it.expires).filter(|_| count.is_some());
            self.keys.put(Kind::Head.of(self.keys.database).key(self.name), count, expires);
        }
    }

    fn all(&mut self, with_values: bool) -> Vec<(Reply, Reply)> {
        let all = self.head.is_some().then(|| self.keys.fields(self.name, with_values));
        let pair = |(key, held): (Bytes, Held)| {
            (Reply::Bulk(key.slice(self.prefix.len()..)), Reply::Bulk(held.value))
        };
        all.into_iter().flatten().map(pair).collect()
    }

    /// A negative count lets fields repeat.
    fn choose(&mut self, count: i64, with_values: bool) -> Vec<(Reply, Reply)> {
        let (mut all, wanted) = (self.all(with_values), count.unsigned_abs() as usize);
        if count >= 0 || all.is_empty() {
            fastrand::shuffle(&mut all);
            all.truncate(wanted);
            return all;
        }
        let count = if self.keys.has_room_for(wanted.saturating_mul(2 * size_of::<Reply>())) {
            wanted
        } else {
            0
        };
        (0..count).map(|_| all[fastrand::usize(..all.len())].clone()).collect()
    }

    fn apply(&mut self, action: &HashAction) -> Result<Reply, Reply> {
        let count = |number: usize| Reply::Integer(number as i64);
        let bulk = |value: Option<Bytes>| value.map_or(Reply::Null, Reply::Bulk);
        let firsts = |pairs: Vec<(Reply, Reply)>| pairs.into_iter().map(|it| it.0);
        Ok(match action {
            HashAction::Set { pairs, only_absent, counts } => {
                let is_new =
                    |pair: &&[Bytes]| !self.set(&pair[0], Some(pair[1].clone()), *only_absent);
                let added = pairs.chunks_exact(2).filter(is_new).count();
                if *counts { count(added) } else { Reply::OK }
            }
            HashAction::Get(field) => bulk(self.get(field, Need::Value)),
            HashAction::GetMany(fields) => {
                Reply::Array(fields.iter().map(|it| bulk(self.get(it, Need::Value))).collect())
            }
            HashAction::Delete(fields) => {
                count(fields.iter().filter(|it| self.set(it, None, false)).count())
            }
            HashAction::Exists(field) => count(self.get(field, Need::Version).iter().len()),
            HashAction::ValueLength(field) => {
                count(self.get(field, Need::Value).map_or(0, |it| it.len()))
            }
            HashAction::Length => Reply::Integer(self.count),
            HashAction::All { fields: true, values: true } => Reply::Map(self.all(true)),
            HashAction::All { values: false, .. } => {
                Reply::Array(firsts(self.all(false)).collect())
            }
            HashAction::All { .. } => {
                Reply::Array(self.all(true).into_iter().map(|it| it.1).collect())
            }
            HashAction::Add(field, step) => {
                let sum = add(
                    self.get(field, Need::Value).as_ref(),
                    *step,
                    "hash value is not an integer",
                )?;
                self.set(field, Some(sum.to_string().into()), false);
                Reply::Integer(sum)
            }
            HashAction::AddFloat(field, step) => {
                let sum = add_float(
                    self.get(field, Need::Value).as_ref(),
                    *step,
                    "hash value is not a float",
                )?;
                self.set(field, Some(sum.clone()), false);
                Reply::Bulk(sum)
            }
            HashAction::Scan(scan) => listing::scan_hash(scan, &self.prefix, self.count, self.keys),
            HashAction::RefuseScan(refusal) if self.count > 0 => refusal.clone(),
            HashAction::RefuseScan(_) => listing::page(0, Vec::new()),
            HashAction::Random { count: None, .. } => {
                firsts(self.choose(1, false)).next().unwrap_or(Reply::Null)
            }
            HashAction::Random { count: Some(count), values: false } => {
                Reply::Array(firsts(self.choose(*count, false)).collect())
            }
            HashAction::Random { count: Some(count), .. } => {
                Reply::Pairs(self.choose(*count, true))
            }
        })
    }
}

pub(super) fn apply(action: &HashAction, name: &Bytes, keys: &mut Keyspace) -> Reply {
    let head = match keys.entry(name, Need::Version) {
        Some(Entry::String(_)) => return Reply::wrong_type(),
        Some(Entry::Hash(head)) => Some(head),
        None => None,
    };
    let (prefix, count) = (keys.field_prefix(name), head.as_ref().map_or(0, field_count));
    let mut hash = Hash { keys, name, prefix, head, count, is_changed: false };
    let reply = hash.apply(action).unwrap_or_else(|error| error);
    hash.finish();
    reply
}

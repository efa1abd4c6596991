//! The actions on one string, and those on one key of any type.

use bytes::Bytes;

use super::action::{Action, Expiry, Only};
use super::keyspace::{Entry, Keyspace};
use super::reply::Reply;
use crate::base::types::Timestamp;
use crate::storage::table::{Held, Need};

pub(super) const NOT_AN_INTEGER: &str = "value is not an integer or out of range";
pub(super) const NOT_A_FLOAT: &str = "value is not a valid float";

/// Redis takes only the one way to write each number.
pub(super) fn integer(bytes: &[u8]) -> Option<i64> {
    let text = str::from_utf8(bytes).ok()?;
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

pub(super) fn float(bytes: &[u8]) -> Option<f64> {
    str::from_utf8(bytes).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}

/// A key's next value and expiry, or `None` to delete it.
type Write = Option<(Bytes, Option<Timestamp>)>;

impl Expiry {
    fn resolve(self, held: Option<&Held>, now: Timestamp) -> Option<Timestamp> {
        match self {
            Expiry::Never => None,
            Expiry::Keep => held?.expires,
            Expiry::In(millis) => Some(Timestamp(now.0.saturating_add(millis))),
            Expiry::At(time) => Some(time),
        }
    }
}

/// `problem` is the error for a value that is no number.
pub(super) fn add(value: Option<&Bytes>, step: i64, problem: &str) -> Result<i64, Reply> {
    let number = value.map_or(Some(0), |it| integer(it)).ok_or_else(|| Reply::error(problem))?;
    number.checked_add(step).ok_or_else(|| Reply::error("increment or decrement would overflow"))
}

pub(super) fn add_float(value: Option<&Bytes>, step: f64, problem: &str) -> Result<Bytes, Reply> {
    let number = value.map_or(Some(0.0), |it| float(it)).ok_or_else(|| Reply::error(problem))?;
    let sum = Some(number + step).filter(|sum| sum.is_finite()).map(|sum| sum.to_string().into());
    sum.ok_or_else(|| Reply::error("increment would produce NaN or Infinity"))
}

/// Negative places count from the end.
fn range(value: &Bytes, first: i64, last: i64) -> Bytes {
    let len = value.len() as i64;
    let place = |at: i64| if at < 0 { (len + at).max(0) } else { at };
    let (start, end) = (place(first), place(last).saturating_add(1).min(len));
    match start >= end || (first < 0 && last < 0 && first > last) {
        true => Bytes::new(),
        false => value.slice(start as usize..end as usize),
    }
}

/// What the action must know of its key, if anything, and whether the key may be a hash.
fn needs(action: &Action) -> (Option<Need>, bool) {
    match action {
        Action::Set { returns_old: false, expiry, only, .. } => {
            ((*expiry == Expiry::Keep || *only != Only::default()).then_some(Need::Version), true)
        }
        Action::Delete { returns_old: false } | Action::Exists | Action::TimeToLive { .. } => {
            (Some(Need::Version), true)
        }
        _ => (Some(Need::Value), matches!(action, Action::Expire(..))),
    }
}

pub(super) fn apply(action: &Action, name: &Bytes, keys: &mut Keyspace) -> Reply {
    let ((need, takes_hash), now) = (needs(action), keys.edit.now);
    let (held, is_hash) = match need.and_then(|need| keys.entry(name, need)) {
        Some(Entry::Hash(_)) if !takes_hash => return Reply::wrong_type(),
        Some(Entry::Hash(head)) => (Some(head), true),
        Some(Entry::String(held)) => (Some(held), false),
        None => (None, false),
    };
    if let Action::Get(Expiry::Keep) = action {
        // Sharing a value would take an allocation.
        return held.map_or(Reply::Null, |it| Reply::Bulk(it.value));
    } else if let Action::Overwrite(start, part) = action
        && !(part.is_empty() || keys.has_room_for(*start))
    {
        return Reply::Null;
    }
    let (reply, write) = decide(action, held, now);
    match write.map(|it| it.filter(|(_, expires)| expires.is_none_or(|time| time > now))) {
        Some(Some((count, expires))) if is_hash && matches!(action, Action::Expire(..)) => {
            keys.put_head(name, count, expires)
        }
        Some(Some((value, expires))) => keys.put_string(name, value, expires),
        Some(None) if matches!(action, Action::Set { .. }) => keys.put_tombstone(name),
        Some(None) => keys.remove(name),
        None => {}
    }
    reply
}

fn decide(action: &Action, held: Option<Held>, now: Timestamp) -> (Reply, Option<Write>) {
    let old = || held.as_ref().map_or(Reply::Null, |held| Reply::Bulk(held.value.clone()));
    let (value, expires) =
        (held.as_ref().map(|held| &held.value), held.as_ref().and_then(|held| held.expires));
    let count = |is: bool| Reply::Integer(is.into());
    let change = |value: Bytes| Some(Some((value, expires)));
    let retime = |expiry: &Expiry| Some(Some((value?.clone(), expiry.resolve(held.as_ref(), now))));
    match action {
        Action::Get(expiry) => {
            (old(), retime(expiry).filter(|_| expiry.resolve(held.as_ref(), now) != expires))
        }
        Action::Set { value, expiry, only, returns_old, counts } => {
            let sets = if held.is_some() { !only.absent } else { !only.present };
            let reply = match (returns_old, counts, sets) {
                (true, ..) => old(),
                (_, true, _) => count(sets),
                (.., true) => Reply::OK,
                (.., false) => Reply::Null,
            };
            (reply, sets.then(|| Some((value.clone(), expiry.resolve(held.as_ref(), now)))))
        }
        Action::Delete { returns_old } => {
            (if *returns_old { old() } else { count(held.is_some()) }, value.map(|_| None))
        }
        Action::Refuse(reply) => (value.map_or(Reply::Null, |_| reply.clone()), None),
        Action::RefuseWrite(reply) => (reply.clone(), None),
        Action::Exists => (count(held.is_some()), None),
        Action::Length => (Reply::Integer(value.map_or(0, Bytes::len) as i64), None),
        Action::Add(step) => match add(value, *step, NOT_AN_INTEGER) {
            Ok(sum) => (Reply::Integer(sum), change(sum.to_string().into())),
            Err(error) => (error, None),
        },
        Action::AddFloat(step) => match add_float(value, *step, NOT_A_FLOAT) {
            Ok(sum) => (Reply::Bulk(sum.clone()), change(sum)),
            Err(error) => (error, None),
        },
        Action::Range(first, last) => {
            (Reply::Bulk(range(&value.cloned().unwrap_or_default(), *first, *last)), None)
        }
        Action::Overwrite(_, part) if part.is_empty() => {
            (Reply::Integer(value.map_or(0, Bytes::len) as i64), None)
        }
        Action::Overwrite(start, part) => {
            let mut whole = value.map(|it| it.to_vec()).unwrap_or_default();
            whole.resize(whole.len().max(start + part.len()), 0);
            whole[*start..][..part.len()].copy_from_slice(part);
            (Reply::Integer(whole.len() as i64), change(whole.into()))
        }
        Action::Append(more) => {
            let joined = [value.map_or(&[][..], |it| it), more].concat();
            (Reply::Integer(joined.len() as i64), change(joined.into()))
        }
        Action::Expire(expiry, only) => {
            let after = expiry.resolve(None, now);
            let is_barred = (if expires.is_some() { only.absent } else { only.present })
                || (only.later && (expires.is_none() || after <= expires))
                || (only.sooner && expires.is_some() && after >= expires);
            let write = retime(expiry).filter(|_| !is_barred);
            (count(write.is_some()), write)
        }
        Action::TimeToLive { unit, is_absolute } => {
            let left = expires.map(|time| if *is_absolute { time.0 } else { time.since(now) });
            let left = left.map_or(-1, |left| left / unit + (left % unit + unit / 2) / unit);
            (Reply::Integer(if held.is_some() { left } else { -2 }), None)
        }
        _ => unreachable!("the action is not for one value"),
    }
}

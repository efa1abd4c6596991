//! What a command does to one key. It runs on the key's partition, as a part of an edit.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Reply;
use crate::base::record::Record;
use crate::base::types::{Result, Timestamp};
use crate::storage::table::{EXPIRY_HEADER, Edit, Held, Need, PartitionTable};

pub(super) const NOT_AN_INTEGER: &str = "value is not an integer or out of range";
pub(super) const NOT_A_FLOAT: &str = "value is not a valid float";

/// Append only: nodes send these by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expiry {
    Never,
    Keep,
    /// In milliseconds, by the clock of the partition's leader.
    In(i64),
    At(Timestamp),
}

/// What must hold of a key's present expiry, or for SET of the key itself.
/// Nodes send the fields by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Only {
    pub absent: bool,
    pub present: bool,
    pub later: bool,
    pub sooner: bool,
}

/// Append only: nodes send these by position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// GET, and GETEX with another expiry.
    Get(Expiry),
    /// With `counts`, the reply is 1 or 0.
    Set {
        value: Bytes,
        expiry: Expiry,
        only: Only,
        returns_old: bool,
        counts: bool,
    },
    Delete {
        returns_old: bool,
    },
    /// GETEX with a bad time, which Redis reports only if the key has a value.
    Refuse(Reply),
    Exists,
    Type,
    Length,
    Add(i64),
    AddFloat(f64),
    Append(Bytes),
    Expire(Expiry, Only),
    /// In units of this many milliseconds, from now or from 1970.
    TimeToLive {
        unit: i64,
        is_absolute: bool,
    },
}

pub type Step = (Bytes, Action);

/// Runs the steps in order, as one edit, and returns the reply to each. It fails, and does nothing,
/// if they read, return or make more than `max_bytes` of values.
pub async fn run(table: &PartitionTable, steps: &[Step], max_bytes: usize) -> Result<Vec<Reply>> {
    let wanted = steps.iter().filter_map(|(key, action)| Some((key, action.need()?)));
    let apply = |edit: &mut Edit| {
        let (mut replies, mut returned, mut brought) = (Vec::with_capacity(steps.len()), 0, 0);
        for (key, action) in steps {
            let reply = action.apply(key, edit);
            returned += if let Reply::Bulk(value) = &reply { value.len() } else { 0 };
            brought += key.len() + action.value_len();
            if returned.max(edit.written_bytes.saturating_sub(brought)) > max_bytes {
                return Err(edit.give_up(max_bytes));
            }
            replies.push(reply);
        }
        Ok(replies)
    };
    table.edit(wanted, max_bytes, apply).await?
}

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

impl Action {
    /// Whether it is safe to repeat after its reply was lost.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Action::Get(Expiry::Keep)
                | Action::Exists
                | Action::Type
                | Action::Length
                | Action::TimeToLive { .. }
        )
    }

    /// Whether its reply tells at most that the key has a value.
    pub fn is_blind(&self) -> bool {
        matches!(
            self,
            Action::Set { returns_old: false, .. }
                | Action::Delete { returns_old: false }
                | Action::Expire(..)
        )
    }

    fn value_len(&self) -> usize {
        if let Action::Set { value, .. } | Action::Append(value) = self { value.len() } else { 0 }
    }

    fn need(&self) -> Option<Need> {
        match self {
            Action::Set { returns_old: false, expiry, only, .. } => {
                (*expiry == Expiry::Keep || *only != Only::default()).then_some(Need::Version)
            }
            Action::Delete { returns_old: false }
            | Action::Exists
            | Action::Type
            | Action::TimeToLive { .. } => Some(Need::Version),
            _ => Some(Need::Value),
        }
    }

    fn apply(&self, key: &Bytes, edit: &mut Edit) -> Reply {
        let reads = self.need().is_some();
        let (reply, write) = self.decide(reads.then(|| edit.get(key)).flatten(), edit.now);
        let Some(write) = write else { return reply };
        if reads && edit.is_contended(key) {
            return Reply::failure("TRYAGAIN", "an open Kafka transaction has written the key");
        }
        let record = match write.filter(|(_, expires)| expires.is_none_or(|time| time > edit.now)) {
            Some((value, Some(time))) => {
                Record::new(value).with_header(EXPIRY_HEADER, time.0.to_string())
            }
            Some((value, None)) => Record::new(value),
            None => Record::default(),
        };
        edit.write(record.with_key(key.clone()));
        reply
    }

    fn decide(&self, held: Option<Held>, now: Timestamp) -> (Reply, Option<Write>) {
        let old = || held.as_ref().map_or(Reply::Null, |held| Reply::Bulk(held.value.clone()));
        let (value, expires) =
            (held.as_ref().map(|held| &held.value), held.as_ref().and_then(|held| held.expires));
        let count = |is: bool| Reply::Integer(is.into());
        let change = |value: Bytes| Some(Some((value, expires)));
        let retime =
            |expiry: &Expiry| Some(Some((value?.clone(), expiry.resolve(held.as_ref(), now))));
        match self {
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
            Action::Exists => (count(held.is_some()), None),
            Action::Type => {
                (Reply::Status(if held.is_some() { "string" } else { "none" }.into()), None)
            }
            Action::Length => (Reply::Integer(value.map_or(0, Bytes::len) as i64), None),
            Action::Add(step) => {
                match value.map_or(Some(0), |it| integer(it)).map(|it| it.checked_add(*step)) {
                    Some(Some(sum)) => (Reply::Integer(sum), change(sum.to_string().into())),
                    Some(None) => (Reply::error("increment or decrement would overflow"), None),
                    None => (Reply::error(NOT_AN_INTEGER), None),
                }
            }
            Action::AddFloat(step) => {
                match value.map_or(Some(0.0), |it| float(it)).map(|it| it + step) {
                    Some(sum) if sum.is_finite() => {
                        (Reply::text(sum.to_string()), change(sum.to_string().into()))
                    }
                    Some(_) => (Reply::error("increment would produce NaN or Infinity"), None),
                    None => (Reply::error(NOT_A_FLOAT), None),
                }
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
        }
    }
}

//! Reading the commands that run on the table, as steps.

use bytes::Bytes;

use super::action::{Action, Combine, Copy, CopyKind, Expiry, HashAction, Only, Queued, Scan};
use super::command::{SYNTAX, wrong_arity};
use super::reply::Reply;
use super::string::{NOT_A_FLOAT, NOT_AN_INTEGER, float, integer};
use crate::base::record::reserved::DATABASES;
use crate::base::types::Timestamp;

pub(super) const MAX_PATTERN_BYTES: usize = 1024;
const USUAL_SCAN_COUNT: usize = 10;
const MAX_SCAN_COUNT: i64 = 10_000;
/// Redis's own limit.
const MAX_STRING_BYTES: usize = 512 << 20;

type Parsed<T> = Result<T, Reply>;

pub(super) fn number(bytes: &[u8]) -> Parsed<i64> {
    integer(bytes).ok_or_else(|| Reply::error(NOT_AN_INTEGER))
}

/// `unit` is one of SET's options. Only the EXPIRE commands take a time that is not positive.
fn expiry(name: &str, unit: &[u8], amount: &[u8]) -> Parsed<Expiry> {
    let amount = Some(number(amount)?).filter(|amount| *amount > 0 || name.contains("expire"));
    let millis =
        amount.and_then(|amount| amount.checked_mul(if unit[0] == b'e' { 1000 } else { 1 }));
    let expiry = match unit.ends_with(b"at") {
        true => millis.map(|millis| Expiry::At(Timestamp(millis))),
        false => {
            millis.filter(|millis| millis.checked_add(Timestamp::now().0).is_some()).map(Expiry::In)
        }
    };
    expiry.ok_or_else(|| Reply::error(format_args!("invalid expire time in '{name}' command")))
}

fn set(value: &Bytes, expiry: Expiry, only: Only, returns_old: bool) -> Action {
    Action::Set { value: value.clone(), expiry, only, returns_old, counts: false }
}

fn plain_set(value: &Bytes, expiry: Expiry) -> Action {
    set(value, expiry, Only::default(), false)
}

/// The options of SET and GETEX: any expiry, the condition, and whether GET is among them.
fn options(name: &str, words: &[Bytes]) -> Parsed<(Option<Expiry>, Only, bool)> {
    let (mut timing, mut only, mut returns_old) =
        (None::<(Vec<u8>, &[u8])>, Only::default(), false);
    let mut words = words.iter();
    while let Some(word) = words.next().map(|word| word.to_ascii_lowercase()) {
        let may_time = timing.as_ref().is_none_or(|(unit, _)| *unit == word);
        match (name, &word[..]) {
            ("set", b"nx") if !only.present => only.absent = true,
            ("set", b"xx") if !only.absent => only.present = true,
            ("set", b"get") => returns_old = true,
            ("set", b"keepttl") | ("getex", b"persist") if may_time => timing = Some((word, &[])),
            (_, b"ex" | b"px" | b"exat" | b"pxat") if may_time => {
                timing = Some((word, words.next().ok_or_else(|| Reply::error(SYNTAX))?))
            }
            _ => return Err(Reply::error(SYNTAX)),
        }
    }
    let expiry = timing.map(|(unit, amount)| match &unit[..] {
        b"keepttl" => Ok(Expiry::Keep),
        b"persist" => Ok(Expiry::Never),
        unit => expiry(name, unit, amount),
    });
    Ok((expiry.transpose()?, only, returns_old))
}

fn expire(name: &str, amount: &[u8], words: &[Bytes]) -> Parsed<Action> {
    let mut only = Only::default();
    for word in words {
        match &word.to_ascii_lowercase()[..] {
            b"nx" => only.absent = true,
            b"xx" => only.present = true,
            b"gt" => only.later = true,
            b"lt" => only.sooner = true,
            _ => {
                let shown = word[..word.len().min(100)].escape_ascii();
                return Err(Reply::error(format_args!("Unsupported option {shown}")));
            }
        }
    }
    if only.absent && (only.present || only.later || only.sooner) {
        return Err(Reply::error(
            "NX and XX, GT or LT options at the same time are not compatible",
        ));
    } else if only.later && only.sooner {
        return Err(Reply::error("GT and LT options at the same time are not compatible"));
    }
    let unit = if name.starts_with('p') { "px" } else { "ex" };
    let suffix = if name.ends_with("at") { "at" } else { "" };
    Ok(Action::Expire(expiry(name, [unit, suffix].concat().as_bytes(), amount)?, only))
}

pub(super) fn database(word: &[u8]) -> Parsed<u8> {
    let index = u8::try_from(number(word)?).ok().filter(|index| *index < DATABASES);
    index.ok_or_else(|| Reply::error("DB index is out of range"))
}

fn fraction(word: &[u8]) -> Parsed<f64> {
    float(word).ok_or_else(|| Reply::error(NOT_A_FLOAT))
}

fn pattern(word: &Bytes) -> Parsed<Bytes> {
    let short = Some(word.clone()).filter(|it| it.len() <= MAX_PATTERN_BYTES);
    short.ok_or_else(|| Reply::error("a pattern has at most 1024 bytes"))
}

fn cursor(word: &[u8]) -> Parsed<u64> {
    let cursor = str::from_utf8(word).ok().and_then(|it| it.parse().ok());
    cursor.ok_or_else(|| Reply::error("invalid cursor"))
}

fn scan(name: &str, cursor: u64, words: &[Bytes]) -> Parsed<Box<Scan>> {
    let mut scan = Scan { cursor, pattern: None, count: USUAL_SCAN_COUNT, kind: None };
    for pair in words.chunks(2) {
        match (name, &pair[0].to_ascii_lowercase()[..], &pair[1..]) {
            (_, b"match", [given]) => scan.pattern = Some(pattern(given)?),
            (_, b"count", [given]) if number(given)? > 0 => {
                scan.count = number(given)?.min(MAX_SCAN_COUNT) as usize
            }
            ("scan", b"type", [kind]) => {
                scan.kind = Some(String::from_utf8_lossy(kind).to_lowercase())
            }
            _ => return Err(Reply::error(SYNTAX)),
        }
    }
    Ok(scan.into())
}

fn copy(to: &Bytes, mut words: &[Bytes]) -> Parsed<Action> {
    let mut copy = Copy { kind: CopyKind::Copy, to: to.clone(), database: None, replaces: false };
    while let Some(word) = words.split_off_first() {
        match &word.to_ascii_lowercase()[..] {
            b"replace" => copy.replaces = true,
            b"db" => {
                let index = words.split_off_first().ok_or_else(|| Reply::error(SYNTAX))?;
                copy.database = Some(database(index)?)
            }
            _ => return Err(Reply::error(SYNTAX)),
        }
    }
    Ok(Action::Copy(copy.into()))
}

/// `None` unless the command runs on the table and has the right number of arguments.
pub(super) fn parse(name: &str, arguments: &[Bytes]) -> Parsed<Option<Queued>> {
    let each = |action: Action, combine| {
        Queued::Several(
            arguments.iter().map(|key| (key.clone(), action.clone())).collect(),
            combine,
        )
    };
    let whole = |action, combine| Queued::Several(vec![(Bytes::new(), action)], combine);
    let is_mode =
        |word: &Bytes| word.eq_ignore_ascii_case(b"sync") || word.eq_ignore_ascii_case(b"async");
    Ok(Some(match (name, arguments) {
        ("get", [key]) => Queued::Single((key.clone(), Action::Get(Expiry::Keep))),
        ("set", [key, value]) => Queued::Single((key.clone(), plain_set(value, Expiry::Never))),
        ("mget", [_, ..]) => each(Action::Get(Expiry::Keep), Combine::List),
        ("del" | "unlink", [_, ..]) => each(Action::Delete { returns_old: false }, Combine::Sum),
        ("exists" | "touch", [_, ..]) => each(Action::Exists, Combine::Sum),
        ("mset" | "msetnx", _) if !arguments.len().is_multiple_of(2) => {
            return Err(wrong_arity(name));
        }
        ("mset", [_, ..]) => {
            let step = |pair: &[Bytes]| (pair[0].clone(), plain_set(&pair[1], Expiry::Never));
            Queued::Several(arguments.chunks(2).map(step).collect(), Combine::First)
        }
        ("msetnx", [key, ..]) => {
            Queued::Single((key.clone(), Action::SetAllAbsent(arguments.into())))
        }
        ("dbsize", []) => whole(Action::Size, Combine::Sum),
        ("keys", [given]) => whole(Action::Keys(pattern(given)?), Combine::Join),
        ("scan", [from, words @ ..]) => {
            whole(Action::Scan(scan(name, cursor(from)?, words)?), Combine::First)
        }
        ("flushdb" | "flushall", _) if arguments.len() > 1 || !arguments.iter().all(is_mode) => {
            return Err(Reply::error(SYNTAX));
        }
        ("flushdb" | "flushall", _) => whole(Action::Flush(name == "flushall"), Combine::First),
        (_, [key, rest @ ..]) => {
            let action = match name.starts_with('h') {
                true => of_hash(name, rest)?.map(Action::Hash),
                false => single(name, key, rest)?,
            };
            return Ok(action.map(|it| Queued::Single((key.clone(), it))));
        }
        (_, []) => return Ok(None),
    }))
}

fn of_hash(name: &str, rest: &[Bytes]) -> Parsed<Option<HashAction>> {
    let set =
        |only_absent| HashAction::Set { pairs: rest.into(), only_absent, counts: name != "hmset" };
    Ok(Some(match (name, rest) {
        ("hset" | "hmset", [_, ..]) if rest.len().is_multiple_of(2) => set(false),
        ("hsetnx", [_, _]) => set(true),
        ("hget", [field]) => HashAction::Get(field.clone()),
        ("hmget", [_, ..]) => HashAction::GetMany(rest.into()),
        ("hdel", [_, ..]) => HashAction::Delete(rest.into()),
        ("hexists", [field]) => HashAction::Exists(field.clone()),
        ("hstrlen", [field]) => HashAction::ValueLength(field.clone()),
        ("hlen", []) => HashAction::Length,
        ("hgetall" | "hkeys" | "hvals", []) => {
            HashAction::All { fields: name != "hvals", values: name != "hkeys" }
        }
        ("hincrby", [field, step]) => HashAction::Add(field.clone(), number(step)?),
        ("hincrbyfloat", [_, step]) if fraction(step)?.is_infinite() => {
            return Err(Reply::error("value is NaN or Infinity"));
        }
        ("hincrbyfloat", [field, step]) => HashAction::AddFloat(field.clone(), fraction(step)?),
        ("hscan", [from, words @ ..]) => {
            scan(name, cursor(from)?, words).map_or_else(HashAction::RefuseScan, HashAction::Scan)
        }
        ("hrandfield", []) => HashAction::Random { count: None, values: false },
        ("hrandfield", [count, words @ ..]) => match (number(count)?, words) {
            (count, []) => HashAction::Random { count: Some(count), values: false },
            (count, [word]) if word.eq_ignore_ascii_case(b"withvalues") => {
                HashAction::Random { count: Some(count), values: true }
            }
            _ => return Err(Reply::error(SYNTAX)),
        },
        _ => return Ok(None),
    }))
}

/// The action of a command with one key, from the arguments after the key.
fn single(name: &str, key: &Bytes, rest: &[Bytes]) -> Parsed<Option<Action>> {
    let moved = |kind, to: &Bytes, database| {
        Action::Copy(Copy { kind, to: to.clone(), database, replaces: name == "rename" }.into())
    };
    Ok(Some(match (name, rest) {
        ("set", [value, words @ ..]) => {
            let (expiry, only, returns_old) = options(name, words)?;
            set(value, expiry.unwrap_or(Expiry::Never), only, returns_old)
        }
        ("setnx", [value]) => {
            let (value, only) = (value.clone(), Only { absent: true, ..Only::default() });
            Action::Set { value, expiry: Expiry::Never, only, returns_old: false, counts: true }
        }
        ("getset", [value]) => set(value, Expiry::Never, Only::default(), true),
        ("setex", [seconds, value]) => plain_set(value, expiry(name, b"ex", seconds)?),
        ("psetex", [millis, value]) => plain_set(value, expiry(name, b"px", millis)?),
        ("getdel", []) => Action::Delete { returns_old: true },
        ("getex", words) => match options(name, words) {
            Ok((expiry, ..)) => Action::Get(expiry.unwrap_or(Expiry::Keep)),
            Err(reply) if reply == Reply::error(SYNTAX) => return Err(reply),
            Err(reply) => Action::Refuse(reply),
        },
        ("incr", []) => Action::Add(1),
        ("decr", []) => Action::Add(-1),
        ("incrby", [step]) => Action::Add(number(step)?),
        ("decrby", [step]) => Action::Add(
            number(step)?.checked_neg().ok_or_else(|| Reply::error("decrement would overflow"))?,
        ),
        ("incrbyfloat", [step]) => {
            fraction(step).map_or_else(Action::RefuseWrite, Action::AddFloat)
        }
        ("append", [more]) => Action::Append(more.clone()),
        ("strlen", []) => Action::Length,
        ("type", []) => Action::Type,
        ("expire" | "pexpire" | "expireat" | "pexpireat", [amount, words @ ..]) => {
            expire(name, amount, words)?
        }
        ("persist", []) => Action::Expire(Expiry::Never, Only { present: true, ..Only::default() }),
        ("ttl" | "pttl" | "expiretime" | "pexpiretime", []) => Action::TimeToLive {
            unit: if name.starts_with('p') { 1 } else { 1000 },
            is_absolute: name.ends_with("time"),
        },
        ("getrange" | "substr", [first, last]) => Action::Range(number(first)?, number(last)?),
        ("setrange", [start, part]) => match usize::try_from(number(start)?) {
            Ok(start) if part.is_empty() || start + part.len() <= MAX_STRING_BYTES => {
                Action::Overwrite(start, part.clone())
            }
            Ok(_) => Action::RefuseWrite(Reply::error(
                "string exceeds maximum allowed size (proto-max-bulk-len)",
            )),
            Err(_) => return Err(Reply::error("offset is out of range")),
        },
        ("rename" | "renamenx", [to]) => moved(CopyKind::Rename, to, None),
        ("move", [index]) => moved(CopyKind::Move, key, Some(database(index)?)),
        ("copy", [to, words @ ..]) => copy(to, words)?,
        _ => return Ok(None),
    }))
}

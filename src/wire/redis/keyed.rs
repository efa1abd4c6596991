//! Reading the commands that name keys, as a step for each key.

use bytes::Bytes;

use super::action::{Expiry, NOT_A_FLOAT, NOT_AN_INTEGER, Only, float, integer};
use super::command::{SYNTAX, wrong_arity};
use super::{Action, Combine, Command, Reply};
use crate::base::types::Timestamp;

type Parsed<T> = Result<T, Reply>;

fn number(bytes: &[u8]) -> Parsed<i64> {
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

/// `None` if no such command names keys.
pub(super) fn parse(name: &str, arguments: &[Bytes]) -> Option<Parsed<Command>> {
    let each = |action: Action, combine| {
        let steps = arguments.iter().map(|key| (key.clone(), action.clone()));
        Ok(Command::Several(steps.collect(), combine))
    };
    Some(match name {
        "mget" | "mset" | "del" | "unlink" | "exists" if arguments.is_empty() => {
            Err(wrong_arity(name))
        }
        "mget" => each(Action::Get(Expiry::Keep), Combine::List),
        "del" | "unlink" => each(Action::Delete { returns_old: false }, Combine::Sum),
        "exists" => each(Action::Exists, Combine::Sum),
        "mset" if !arguments.len().is_multiple_of(2) => Err(wrong_arity(name)),
        "mset" => {
            let step = |pair: &[Bytes]| (pair[0].clone(), plain_set(&pair[1], Expiry::Never));
            Ok(Command::Several(arguments.chunks(2).map(step).collect(), Combine::First))
        }
        "get" | "set" | "setnx" | "setex" | "psetex" | "getset" | "getdel" | "getex" | "incr"
        | "incrby" | "decr" | "decrby" | "incrbyfloat" | "append" | "strlen" | "type"
        | "expire" | "pexpire" | "expireat" | "pexpireat" | "persist" | "ttl" | "pttl"
        | "expiretime" | "pexpiretime" => match arguments {
            [key, rest @ ..] => single(name, rest).map(|it| Command::Single((key.clone(), it))),
            [] => Err(wrong_arity(name)),
        },
        _ => return None,
    })
}

/// The action of a command with one key, from the arguments after the key.
fn single(name: &str, rest: &[Bytes]) -> Parsed<Action> {
    Ok(match (name, rest) {
        ("get", []) => Action::Get(Expiry::Keep),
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
            Action::AddFloat(float(step).ok_or_else(|| Reply::error(NOT_A_FLOAT))?)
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
        _ => return Err(wrong_arity(name)),
    })
}

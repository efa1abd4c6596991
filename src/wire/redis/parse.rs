//! Reading a request as a command. `keyed` reads the commands that name keys.

use bytes::Bytes;

use super::action::{NOT_AN_INTEGER, integer};
use super::command::{SYNTAX, wrong_arity};
use super::{Command, Local, Reply, Version, keyed};

const USUAL_SCAN_COUNT: usize = 10;
/// More than any command's name has.
const MAX_WORD_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 1024;
const MAX_PATTERN_BYTES: usize = 1024;

impl Command {
    pub fn parse(name: &[u8], arguments: &[Bytes]) -> Command {
        let (mut buffer, len) = ([0; MAX_WORD_BYTES], name.len().min(MAX_WORD_BYTES));
        buffer.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        let name = String::from_utf8_lossy(&buffer[..len]);
        let local = || other(&name, arguments).map(Command::Local);
        keyed::parse(&name, arguments).unwrap_or_else(local).unwrap_or_else(Command::Answered)
    }
}

fn lowercase(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(MAX_WORD_BYTES)]).to_ascii_lowercase()
}

/// The error is the reply, if that is known already.
fn other(name: &str, arguments: &[Bytes]) -> Result<Local, Reply> {
    let part = arguments.first().map(|word| lowercase(word)).unwrap_or_default();
    match (name, part.as_str(), arguments) {
        ("ping", _, []) => Err(Reply::Status("PONG".into())),
        ("ping" | "echo", _, [text]) => Err(Reply::Bulk(text.clone())),
        ("select", "0", [_]) | ("client", "setinfo", [_, _, _]) => Err(Reply::OK),
        ("select", _, [index]) if integer(index).is_none() => Err(Reply::error(NOT_AN_INTEGER)),
        ("select", _, [_]) => Err(Reply::error("DB index is out of range")),
        ("command", "" | "info", _) => Err(Reply::Array(Vec::new())),
        ("command", "docs", _) => Err(Reply::Map(Vec::new())),
        ("config", "get", [_, patterns @ ..]) => Err(settings(patterns)),
        ("client", "id", [_]) => Ok(Local::Id),
        ("client", "getname", [_]) => Ok(Local::Name),
        ("client", "setname", [_, name]) => client_name(name).map(Local::SetName),
        ("hello", ..) => hello(arguments),
        ("auth", _, [password]) => Ok(Local::Auth { user: None, password: password.clone() }),
        ("auth", _, [user, password]) => {
            Ok(Local::Auth { user: Some(user.clone()), password: password.clone() })
        }
        ("info", ..) => Ok(Local::Info),
        ("dbsize", _, []) => Ok(Local::Size),
        ("scan", _, [cursor, words @ ..]) => scan(cursor, words),
        ("multi", ..) => Ok(Local::Multi),
        ("exec" | "discard", ..) => Ok(Local::EndOfMulti),
        // A web page can have a browser post to any port, with commands in the body.
        ("quit" | "post" | "host:", ..) => Ok(Local::Quit),
        ("ping" | "echo" | "select" | "auth" | "dbsize" | "scan", ..) => Err(wrong_arity(name)),
        ("client", "id" | "getname" | "setname" | "setinfo", _) => {
            Err(wrong_arity(&format!("client|{part}")))
        }
        ("client" | "config" | "command", ..) => Err(Reply::error(format_args!(
            "unknown subcommand '{part}': corelog does not support it"
        ))),
        _ => {
            Err(Reply::error(format_args!("unknown command '{name}': corelog does not support it")))
        }
    }
}

/// The settings of Redis that say what corelog does.
fn settings(patterns: &[Bytes]) -> Reply {
    let all = [("appendonly", "yes"), ("appendfsync", "always"), ("save", ""), ("databases", "1")];
    let patterns = patterns.iter().filter(|pattern| pattern.len() <= MAX_PATTERN_BYTES);
    let is_wanted = |key: &str| patterns.clone().any(|it| super::matches(it, key.as_bytes()));
    let wanted = all.into_iter().filter(|(key, _)| is_wanted(key));
    Reply::Map(wanted.map(|(key, value)| (Reply::text(key), Reply::text(value))).collect())
}

fn client_name(name: &Bytes) -> Result<Bytes, Reply> {
    if name.len() <= MAX_NAME_BYTES && name.iter().all(u8::is_ascii_graphic) {
        return Ok(Bytes::copy_from_slice(name));
    }
    Err(Reply::error("Client names cannot contain spaces, newlines or special characters."))
}

fn hello(arguments: &[Bytes]) -> Result<Local, Reply> {
    let version = match arguments.first().map(|word| &word[..]) {
        None => None,
        Some(b"2") => Some(Version::Two),
        Some(b"3") => Some(Version::Three),
        Some(_) => return Err(Reply::failure("NOPROTO", "unsupported protocol version")),
    };
    let (mut words, mut login, mut name) = (arguments.get(1..).unwrap_or_default(), None, None);
    while let [option, rest @ ..] = words {
        words = match (lowercase(option).as_str(), rest) {
            ("auth", [user, password, rest @ ..]) => {
                (login.replace((user.clone(), password.clone())), rest).1
            }
            ("setname", [given, rest @ ..]) => (name.replace(client_name(given)?), rest).1,
            _ => return Err(Reply::error(SYNTAX)),
        };
    }
    Ok(Local::Hello { version, login, name })
}

fn scan(cursor: &[u8], words: &[Bytes]) -> Result<Local, Reply> {
    let cursor = str::from_utf8(cursor).ok().and_then(|it| it.parse().ok());
    let cursor = cursor.ok_or_else(|| Reply::error("invalid cursor"))?;
    let (mut pattern, mut count, mut wants_strings) = (None, USUAL_SCAN_COUNT, true);
    for pair in words.chunks(2) {
        match (lowercase(&pair[0]).as_str(), &pair[1..]) {
            ("match", [given]) if given.len() <= MAX_PATTERN_BYTES => pattern = Some(given.clone()),
            ("match", [_]) => return Err(Reply::error("a pattern has at most 1024 bytes")),
            ("count", [given]) => match integer(given) {
                Some(given @ 1..) => count = given as usize,
                Some(_) => return Err(Reply::error(SYNTAX)),
                None => return Err(Reply::error(NOT_AN_INTEGER)),
            },
            ("type", [kind]) => wants_strings = lowercase(kind) == "string",
            _ => return Err(Reply::error(SYNTAX)),
        }
    }
    Ok(Local::Scan { cursor, pattern, count, wants_strings })
}

//! Reading a request as a command. `keyed` reads the commands that name keys.

use bytes::Bytes;

use super::command::{Command, Eval, Local, Login, SYNTAX, Source, wrong_arity};
use super::keyed::{self, MAX_PATTERN_BYTES, database, number};
use super::reply::{Reply, Version};
use super::spec;
use crate::base::types::glob;

/// More than any command's name has.
const MAX_WORD_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 1024;

impl Command {
    pub fn parse(name: &[u8], arguments: &[Bytes]) -> Command {
        let (mut buffer, len) = ([0; MAX_WORD_BYTES], name.len().min(MAX_WORD_BYTES));
        buffer.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        let name = str::from_utf8(&buffer[..len]).unwrap_or("?");
        let parsed = match keyed::parse(name, arguments) {
            Ok(Some(command)) => Ok(Command::Keyed(command)),
            Ok(None) if matches!(name, "hello" | "auth") => {
                login(name, arguments).map(Command::Login)
            }
            Ok(None) => other(name, arguments).map(Command::Local),
            Err(reply) => Err(reply),
        };
        parsed.unwrap_or_else(Command::Answered)
    }
}

fn lowercase(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(MAX_WORD_BYTES)]).to_ascii_lowercase()
}

/// The error is the reply, if that is known already.
fn other(name: &str, arguments: &[Bytes]) -> Result<Local, Reply> {
    let has_parts = matches!(name, "client" | "config" | "command" | "script");
    let part = arguments.first().filter(|_| has_parts).map(|it| lowercase(it)).unwrap_or_default();
    match (name, part.as_str(), arguments) {
        ("multi", _, []) => Ok(Local::Multi),
        ("exec", _, []) => Ok(Local::Exec),
        ("discard", _, []) => Ok(Local::Discard),
        ("watch", _, [_, ..]) => Ok(Local::Watch(arguments.into())),
        ("unwatch", _, []) => Ok(Local::Unwatch),
        ("eval" | "evalsha" | "eval_ro" | "evalsha_ro", _, [source, count, words @ ..]) => {
            eval(name, source, number(count)?, words)
        }
        ("script", "load", [_, source]) => Ok(Local::LoadScript(source.clone())),
        ("script", "exists", [_, shas @ ..]) if !shas.is_empty() => {
            Ok(Local::HasScripts(shas.into()))
        }
        ("script", "flush", [_] | [_, _]) => Ok(Local::ForgetScripts),
        ("script", "kill", [_]) => {
            Err(Reply::failure("NOTBUSY", "No scripts in execution right now."))
        }
        ("ping", _, []) => Err(Reply::status("PONG")),
        ("ping" | "echo", _, [text]) => Err(Reply::Bulk(text.clone())),
        ("select", _, [index]) => database(index).map(Local::Select),
        ("time", _, []) => Ok(Local::Time),
        ("command", ..) => Err(spec::describe(&part, arguments.get(1..).unwrap_or_default())),
        ("config", "get", [_, patterns @ ..]) => Err(settings(patterns)),
        ("client", "setinfo", [_, _, _]) => Err(Reply::OK),
        ("client", "id", [_]) => Ok(Local::Id),
        ("client", "getname", [_]) => Ok(Local::Name),
        ("client", "setname", [_, name]) => client_name(name).map(Local::SetName),
        ("info", ..) => Ok(Local::Info),
        // A web page can have a browser post to any port, with commands in the body.
        ("quit" | "post" | "host:", ..) => Ok(Local::Quit),
        ("client", "id" | "getname" | "setname" | "setinfo", _)
        | ("script", "load" | "exists" | "flush", _) => Err(wrong_arity(&format!("{name}|{part}"))),
        (_, _, [_, ..]) if has_parts => Err(spec::unknown_subcommand(&part)),
        _ => Err(spec::refusal(name)),
    }
}

fn eval(name: &str, source: &Bytes, count: i64, words: &[Bytes]) -> Result<Local, Reply> {
    let count =
        usize::try_from(count).map_err(|_| Reply::error("Number of keys can't be negative"))?;
    let too_many = || Reply::error("Number of keys can't be greater than number of args");
    let (keys, arguments) = words.split_at_checked(count).ok_or_else(too_many)?;
    let source = if name.contains("sha") { Source::Sha } else { Source::Text }(source.clone());
    let (keys, arguments, only_reads) = (keys.into(), arguments.into(), name.ends_with("_ro"));
    Ok(Local::Eval(Eval { source, keys, arguments, only_reads }.into()))
}

/// The settings of Redis that say what corelog does.
fn settings(patterns: &[Bytes]) -> Reply {
    let all = [("appendonly", "yes"), ("appendfsync", "always"), ("save", ""), ("databases", "16")];
    let patterns = patterns.iter().filter(|pattern| pattern.len() <= MAX_PATTERN_BYTES);
    let is_wanted = |key: &str| patterns.clone().any(|it| glob::matches(it, key.as_bytes()));
    let wanted = all.into_iter().filter(|(key, _)| is_wanted(key));
    Reply::Map(wanted.map(|(key, value)| (Reply::text(key), Reply::text(value))).collect())
}

fn client_name(name: &Bytes) -> Result<Bytes, Reply> {
    if name.len() <= MAX_NAME_BYTES && name.iter().all(u8::is_ascii_graphic) {
        return Ok(Bytes::copy_from_slice(name));
    }
    Err(Reply::error("Client names cannot contain spaces, newlines or special characters."))
}

fn login(name: &str, arguments: &[Bytes]) -> Result<Login, Reply> {
    let (user, password) = match (name, arguments) {
        ("hello", _) => return hello(arguments),
        (_, [password]) => (None, password),
        (_, [user, password]) => (Some(user.clone()), password),
        _ => return Err(wrong_arity(name)),
    };
    Ok(Login { user, password: Some(password.clone()), ..Login::default() })
}

fn hello(arguments: &[Bytes]) -> Result<Login, Reply> {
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
    let (user, password) = login.unzip();
    Ok(Login { is_hello: true, version, user, password, name })
}

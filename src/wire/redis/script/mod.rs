//! Lua scripts, which run within an edit on the partition's core.
//!
//! A script sees nothing of the machine, and leaves nothing behind for the next. One that runs out
//! of time or memory has no effect. Like any part of an edit, it may be run several times.

mod json;
mod pattern;
mod sandbox;
mod values;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use mlua::{Table, Value};

use super::action::{Queued, Script};
use super::command::{Command, Local};
use super::keyspace::Keyspace;
use super::reply::Reply;
use super::spec;
use crate::base::types::Timestamp;
use sandbox::Sandbox;

/// Nothing else runs on the core meanwhile.
pub(super) const MAX_TIME: Duration = Duration::from_secs(1);
/// A run that has missed a key is discarded, and goes on only to find what else it will need.
const TIME_AFTER_MISS: Duration = Duration::from_millis(10);
const MAX_SOURCE_BYTES: usize = 1 << 20;

thread_local! {
    static SANDBOX: RefCell<Option<Sandbox>> = const { RefCell::new(None) };
}

/// The edit that a script runs in.
pub(super) trait Environment<'e, 'a> {
    fn call(&mut self, command: &Queued) -> Reply;
    fn keys(&mut self) -> &mut Keyspace<'e, 'a>;
    /// The answer to TIME.
    fn time(&mut self) -> Timestamp;
    /// The next script's seed for random numbers, and the moment from which its time is counted.
    fn begin_script(&mut self) -> (u64, Instant);
}

pub fn sha(source: &[u8]) -> [u8; 20] {
    let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, source);
    digest.as_ref().try_into().expect("SHA-1 has 20 bytes")
}

pub fn hex(sha: [u8; 20]) -> String {
    sha.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn parse_hex(text: &[u8]) -> Option<[u8; 20]> {
    let (mut sha, digit) = ([0; 20], |at: usize| char::from(text[at]).to_digit(16));
    for (place, byte) in (text.len() == 40).then_some(sha.iter_mut())?.enumerate() {
        *byte = (16 * digit(2 * place)? + digit(2 * place + 1)?) as u8;
    }
    Some(sha)
}

/// A sandbox that has run out of memory, or holds much of it, is not used again.
fn with_sandbox<T>(run: impl FnOnce(&mut Sandbox) -> mlua::Result<T>) -> mlua::Result<T> {
    let mut sandbox = SANDBOX.take().map_or_else(Sandbox::new, Ok)?;
    let outcome = run(&mut sandbox);
    if !matches!(outcome, Err(mlua::Error::MemoryError(_))) && sandbox.is_worth_keeping() {
        SANDBOX.set(Some(sandbox));
    }
    outcome
}

/// The error is the reply to a script that cannot be compiled.
pub fn check(sha: [u8; 20], source: &[u8]) -> Result<(), Reply> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Reply::error("a script has at most 1 MiB; pass data as arguments"));
    }
    with_sandbox(|sandbox| sandbox.compile(sha, source).map(drop)).map_err(|error| {
        let problem = match error {
            mlua::Error::SyntaxError { message, .. } => message,
            error => error.to_string(),
        };
        Reply::error(format_args!("Error compiling script (new function): {problem}"))
    })
}

/// Runs a command that a script has given.
fn call<'e, 'a: 'e>(
    words: &[Bytes],
    only_reads: bool,
    edit: &mut impl Environment<'e, 'a>,
) -> Reply {
    let Some((name, arguments)) = words.split_first() else {
        return Reply::error("Please specify at least one argument for this redis lib call");
    };
    match Command::parse(name, arguments) {
        _ if only_reads && spec::is_write(words) => {
            Reply::error("Write commands are not allowed from read-only scripts.")
        }
        Command::Keyed(command) => edit.call(&command),
        Command::Answered(reply) => reply,
        Command::Local(Local::Time) => Reply::time(edit.time()),
        Command::Local(Local::Select(database)) => {
            edit.keys().database = database;
            Reply::OK
        }
        Command::Local(_) | Command::Login(_) => {
            Reply::error("This Redis command is not allowed from script")
        }
    }
}

pub(super) fn run<'e, 'a: 'e>(script: &Script, edit: &mut impl Environment<'e, 'a>) -> Reply {
    let ((seed, began), misses) = (edit.begin_script(), edit.keys().edit.misses());
    let first_line =
        script.source.split(|byte| *byte == b'\n').next().filter(|it| it.starts_with(b"#!"));
    let only_reads = script.only_reads
        || first_line.is_some_and(|it| it.windows(9).any(|it| it == b"no-writes"));
    let (mut room, mut is_late) = (edit.keys().max_reply_bytes, false);
    let outcome = with_sandbox(|sandbox| {
        let (function, clock) = (sandbox.compile(script.sha, &script.source)?, sandbox.clock());
        clock.start(began + MAX_TIME, seed);
        let host = |lua: &mlua::Lua, (words, count): (Table, usize)| {
            let reply = match values::words(&words, count)? {
                Some(words) => call(&words, only_reads, edit),
                None => Reply::error("Lua redis lib command arguments must be strings or integers"),
            };
            let keys = edit.keys();
            if keys.stop.is_some() {
                clock.shorten(Duration::ZERO);
            } else if keys.edit.misses() > misses {
                clock.shorten(TIME_AFTER_MISS);
            }
            clock.check()?;
            values::to_lua(lua, reply)
        };
        let outcome = sandbox.call(&function, [&script.keys, &script.arguments], host);
        is_late = clock.has_run_out();
        match outcome? {
            (true, value) => values::to_reply(&value, 0, &mut room),
            (false, Value::String(it)) if it == "not enough memory" => {
                Err(mlua::Error::MemoryError(String::new()))
            }
            (false, error) => values::to_error(&error),
        }
    });
    let refusal = match outcome {
        _ if is_late => {
            "the script ran for over a second, and has had no effect; do less in \
                         one script"
        }
        _ if room == 0 => {
            edit.keys().reply_with(usize::MAX);
            return Reply::Null;
        }
        Ok(reply) => return reply,
        Err(mlua::Error::MemoryError(_)) => {
            "the script needs over 32 MiB of memory, and has had no effect; do less in one script"
        }
        Err(error) => return Reply::error(error),
    };
    edit.keys().refuse(Reply::error(refusal));
    Reply::Null
}

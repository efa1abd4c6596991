//! The commands that a request can be.

use bytes::Bytes;

use super::action::Queued;
use super::reply::{Reply, Version};

pub(super) const SYNTAX: &str = "syntax error";

#[derive(Debug)]
pub enum Command {
    /// It runs on the table.
    Keyed(Queued),
    /// Its reply is known without reading the table.
    Answered(Reply),
    /// It concerns the connection or the server.
    Local(Local),
    Login(Login),
}

#[derive(Debug)]
pub enum Local {
    Id,
    Name,
    SetName(Bytes),
    Info,
    Time,
    Select(u8),
    Multi,
    Exec,
    Discard,
    Watch(Vec<Bytes>),
    Unwatch,
    Eval(Box<Eval>),
    LoadScript(Bytes),
    HasScripts(Vec<Bytes>),
    ForgetScripts,
    Quit,
}

/// AUTH, or with `is_hello` HELLO.
#[derive(Debug, Default)]
pub struct Login {
    pub is_hello: bool,
    pub version: Option<Version>,
    pub user: Option<Bytes>,
    pub password: Option<Bytes>,
    pub name: Option<Bytes>,
}

#[derive(Debug)]
pub struct Eval {
    pub source: Source,
    pub keys: Vec<Bytes>,
    pub arguments: Vec<Bytes>,
    pub only_reads: bool,
}

#[derive(Debug)]
pub enum Source {
    Text(Bytes),
    /// In hexadecimal digits.
    Sha(Bytes),
}

pub(super) fn wrong_arity(name: &str) -> Reply {
    Reply::error(format_args!("wrong number of arguments for '{name}' command"))
}

impl Command {
    pub fn writes(&self) -> bool {
        match self {
            Command::Keyed(command) => command.steps().iter().any(|(_, it)| !it.only_reads()),
            Command::Local(Local::Eval(eval)) => !eval.only_reads,
            Command::Local(Local::ForgetScripts) => true,
            _ => false,
        }
    }

    /// Whether its reply shows a value, or what can be counted from one.
    pub fn reads(&self) -> bool {
        match self {
            Command::Keyed(command) => command.steps().iter().any(|(_, it)| !it.is_blind()),
            Command::Local(Local::Eval(_) | Local::Watch(_) | Local::LoadScript(_)) => true,
            _ => false,
        }
    }
}

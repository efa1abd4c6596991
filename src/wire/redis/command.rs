//! The commands that a request can be, and how the replies for several keys are combined.

use bytes::Bytes;

use super::{Action, Reply, Step, Version};

pub(super) const SYNTAX: &str = "syntax error";

#[derive(Debug)]
pub enum Command {
    Single(Step),
    Several(Vec<Step>, Combine),
    /// A command whose reply is known without reading the table.
    Answered(Reply),
    Local(Local),
}

/// What concerns the connection, the server or the whole table.
#[derive(Debug)]
pub enum Local {
    Hello {
        version: Option<Version>,
        login: Option<(Bytes, Bytes)>,
        name: Option<Bytes>,
    },
    Auth {
        user: Option<Bytes>,
        password: Bytes,
    },
    Id,
    Name,
    SetName(Bytes),
    Info,
    Size,
    Scan {
        cursor: u64,
        pattern: Option<Bytes>,
        count: usize,
        wants_strings: bool,
    },
    /// The commands of a transaction must not run one by one, so they are refused until its end.
    Multi,
    EndOfMulti,
    Quit,
}

pub(super) fn wrong_arity(name: &str) -> Reply {
    Reply::error(format_args!("wrong number of arguments for '{name}' command"))
}

impl Command {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        let steps = match self {
            Command::Single(step) => std::slice::from_ref(step),
            Command::Several(steps, _) => steps,
            Command::Answered(_) | Command::Local(_) => &[],
        };
        steps.iter().map(|(_, action)| action)
    }

    pub fn writes(&self) -> bool {
        self.actions().any(|action| !action.only_reads())
    }

    /// Whether its reply shows a value, or what can be counted from one.
    pub fn reads(&self) -> bool {
        matches!(self, Command::Local(Local::Size | Local::Scan { .. }))
            || self.actions().any(|action| !action.is_blind())
    }
}

/// How the replies of a command's steps make its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    First,
    List,
    Sum,
}

impl Combine {
    pub fn apply(self, mut replies: impl Iterator<Item = Reply>) -> Reply {
        let first = replies.next().unwrap_or(Reply::Null);
        let start = if let Combine::List = self { Reply::Array(Vec::new()) } else { Reply::Null };
        [first].into_iter().chain(replies).fold(start, |so_far, reply| {
            match (self, so_far, reply) {
                (_, error @ Reply::Error(_), _) | (_, _, error @ Reply::Error(_)) => error,
                (Combine::List, Reply::Array(mut all), reply) => {
                    all.push(reply);
                    Reply::Array(all)
                }
                (Combine::Sum, Reply::Integer(sum), Reply::Integer(more)) => {
                    Reply::Integer(sum + more)
                }
                (.., reply) => reply,
            }
        })
    }
}

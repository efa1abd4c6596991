//! What a command does on one partition, as nodes send it to each other.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Reply;
use crate::base::types::{Timestamp, partition_for_key};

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
    Range(i64, i64),
    Overwrite(usize, Bytes),
    Hash(HashAction),
    Copy(Box<Copy>),
    /// MSETNX, with each key and then its value.
    SetAllAbsent(Vec<Bytes>),
    /// Its reply is different once the key has changed.
    Watch,
    /// With `true`, all databases.
    Flush(bool),
    Size,
    Keys(Bytes),
    Scan(Box<Scan>),
    Script(Box<Script>),
    Transaction(Box<Transaction>),
    /// A command of a transaction whose reply is known.
    Answer(Reply),
    /// An action in another database than 0.
    In(u8, Box<Action>),
    /// A write with a bad argument, which Redis reports unless the key is a hash.
    RefuseWrite(Reply),
    /// [`Action::Watch`], after writing any tombstone that an expiry or a flush has left due. That
    /// would otherwise look like a change.
    BeginWatch,
}

/// An action with its first key, which is empty if it has none.
pub type Step = (Bytes, Action);

/// Append only: nodes send these by position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HashAction {
    /// With each field and then its value. With `counts`, the reply is the number of new fields.
    Set {
        pairs: Vec<Bytes>,
        only_absent: bool,
        counts: bool,
    },
    Get(Bytes),
    GetMany(Vec<Bytes>),
    Delete(Vec<Bytes>),
    Exists(Bytes),
    ValueLength(Bytes),
    Length,
    All {
        fields: bool,
        values: bool,
    },
    Add(Bytes, i64),
    AddFloat(Bytes, f64),
    Scan(Box<Scan>),
    Random {
        count: Option<i64>,
        values: bool,
    },
    /// HSCAN with a bad option, which Redis reports only if there is such a hash.
    RefuseScan(Reply),
}

/// Append only: nodes send these by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CopyKind {
    Copy,
    Rename,
    Move,
}

/// Nodes send the fields by position, as they do those of the types below.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copy {
    pub kind: CopyKind,
    pub to: Bytes,
    pub database: Option<u8>,
    pub replaces: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub cursor: u64,
    pub pattern: Option<Bytes>,
    pub count: usize,
    pub kind: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Script {
    pub sha: [u8; 20],
    pub source: Bytes,
    pub keys: Vec<Bytes>,
    pub arguments: Vec<Bytes>,
    pub only_reads: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transaction {
    /// Each [`Action::Watch`], with the reply that it has had.
    pub watched: Vec<(Step, Reply)>,
    pub commands: Vec<Queued>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Queued {
    Single(Step),
    Several(Vec<Step>, Combine),
}

/// How the replies of a command's steps make its own. Append only: nodes send these by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Combine {
    First,
    /// A key of another type has a null.
    List,
    Sum,
    Join,
}

impl Combine {
    pub fn apply(self, replies: impl Iterator<Item = Reply>) -> Reply {
        let start = match self {
            Combine::First => Reply::Null,
            Combine::List | Combine::Join => Reply::Array(Vec::new()),
            Combine::Sum => Reply::Integer(0),
        };
        replies.fold(start, |mut so_far, reply| {
            match (self, &mut so_far, reply) {
                (_, Reply::Error(_), _) => {}
                (Combine::List, Reply::Array(all), reply) if reply.is_wrong_type() => {
                    all.push(Reply::Null)
                }
                (.., error @ Reply::Error(_)) => return error,
                (Combine::List, Reply::Array(all), reply) => all.push(reply),
                (Combine::Join, Reply::Array(all), Reply::Array(more)) => all.extend(more),
                (Combine::Sum, Reply::Integer(sum), Reply::Integer(more)) => *sum += more,
                (.., reply) => return reply,
            }
            so_far
        })
    }
}

impl Queued {
    pub fn steps(&self) -> &[Step] {
        match self {
            Queued::Single(step) => std::slice::from_ref(step),
            Queued::Several(steps, _) => steps,
        }
    }

    pub fn combine(&self) -> Combine {
        if let Queued::Several(_, combine) = self { *combine } else { Combine::First }
    }

    /// The same command in `database`.
    pub fn within(self, database: u8) -> Queued {
        let within = |(key, action): Step| (key, Action::In(database, action.into()));
        match self {
            _ if database == 0 => self,
            Queued::Single(step) => Queued::Single(within(step)),
            Queued::Several(steps, how) => {
                Queued::Several(steps.into_iter().map(within).collect(), how)
            }
        }
    }
}

impl Transaction {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.commands.iter().flat_map(Queued::steps).map(|(_, action)| action)
    }

    pub fn into_step(self) -> Step {
        let watched = self.watched.iter().map(|(step, _)| step);
        let mut steps = watched.chain(self.commands.iter().flat_map(Queued::steps));
        let key = steps.find(|(_, action)| action.has_key()).map(|(key, _)| key.clone());
        (key.unwrap_or_default(), Action::Transaction(self.into()))
    }
}

fn bytes(words: &[Bytes]) -> usize {
    words.iter().map(Bytes::len).sum()
}

impl Action {
    fn inner(&self) -> &Action {
        if let Action::In(_, action) = self { action } else { self }
    }

    fn has_key(&self) -> bool {
        match self.inner() {
            Action::Script(script) => !script.keys.is_empty(),
            Action::Answer(_) => false,
            _ => true,
        }
    }

    /// Whether it is safe to repeat after its reply was lost.
    pub fn only_reads(&self) -> bool {
        use Action::*;
        match self.inner() {
            Hash(action) => {
                use HashAction::*;
                !matches!(action, Set { .. } | Delete(_) | Add(..) | AddFloat(..))
            }
            Script(script) => script.only_reads,
            Transaction(all) => all.actions().all(Action::only_reads),
            Get(expiry) => *expiry == Expiry::Keep,
            Exists | Type | Length | TimeToLive { .. } | Range(..) | Watch => true,
            Size | Keys(_) | Scan(_) | Answer(_) => true,
            _ => false,
        }
    }

    /// Whether its reply tells at most that a key or a field has a value.
    pub fn is_blind(&self) -> bool {
        use Action::*;
        match self.inner() {
            Set { returns_old, .. } | Delete { returns_old } => !returns_old,
            Hash(action) => matches!(action, HashAction::Set { .. } | HashAction::Delete(_)),
            Transaction(all) => all.actions().all(Action::is_blind),
            Expire(..) | SetAllAbsent(_) | Flush(_) | Answer(_) => true,
            _ => false,
        }
    }

    /// Whether a node of release 0.1.0 knows it.
    pub fn is_basic(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Get(_)
                | Set { .. }
                | Delete { .. }
                | Refuse(_)
                | Exists
                | Type
                | Length
                | Add(_)
                | AddFloat(_)
                | Append(_)
                | Expire(..)
                | TimeToLive { .. }
        )
    }

    pub(super) fn is_deletion(&self) -> bool {
        matches!(self.inner(), Action::Delete { returns_old: false })
    }

    /// Whether it may run for long.
    pub(super) fn is_program(&self) -> bool {
        matches!(self.inner(), Action::Script(_) | Action::Transaction(_))
    }

    pub(super) fn is_for_all_keys(&self) -> bool {
        matches!(self.inner(), Action::Flush(_) | Action::Size | Action::Keys(_) | Action::Scan(_))
    }

    /// The partitions that it runs on, of `count`.
    pub fn partitions(&self, key: &[u8], count: u32) -> Range<u32> {
        let only = match self.inner() {
            _ if count == 1 => 0,
            Action::Scan(scan) => (scan.cursor % u64::from(count)) as u32,
            action if action.is_for_all_keys() => return 0..count,
            _ => partition_for_key(key, count),
        };
        only..only + 1
    }

    /// The size of the keys and values that its request has brought, apart from its first key.
    pub(super) fn brought_bytes(&self) -> usize {
        match self.inner() {
            Action::Set { value, .. } | Action::Append(value) | Action::Overwrite(_, value) => {
                value.len()
            }
            Action::Hash(HashAction::Set { pairs, .. }) | Action::SetAllAbsent(pairs) => {
                bytes(pairs)
            }
            Action::Script(script) => bytes(&script.keys) + bytes(&script.arguments),
            Action::Transaction(all) => all.actions().map(Action::brought_bytes).sum(),
            _ => 0,
        }
    }
}

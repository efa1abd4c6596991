//! Running steps as one edit of a partition's table. Each step has all of its effects or none.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::action::{Action, Copy, CopyKind, Queued, Step, Transaction};
use super::keyspace::{Entry, Keyspace, Partition, Stop};
use super::reply::Reply;
use super::script::{self, Environment};
use super::{hash, listing, string};
use crate::base::record::reserved::{DATABASES, Kind};
use crate::base::types::{Result, Timestamp};
use crate::runtime::io;
use crate::storage::table::{Edit, Intent, Need, PartitionTable, too_much};

/// When scripts and transactions have run for this long, the steps after them wait for a new edit.
const TURN: Duration = Duration::from_millis(10);

/// Runs the first of the steps in order, and returns the reply to each of those. It fails, and does
/// nothing, if they read, return or make more than `max_bytes` of values.
pub async fn run(table: &PartitionTable, steps: &[Step], max_bytes: usize) -> Result<Vec<Reply>> {
    let intent = Intent { only_reads: steps.iter().all(|(_, it)| it.only_reads()), max_bytes };
    let ((index, count), seed, mut told) = (table.place(), io::random(), None);
    let apply = |edit: &mut Edit| loop {
        let (time, end) = *told.get_or_insert((edit.now, edit.end()));
        let keys = Keyspace::new(edit, Partition { index, count }, max_bytes);
        let mut run = Run { keys, time, has_told_time: false, seed, began: None };
        let replies = run.all(steps).ok_or_else(|| too_much(max_bytes));
        // A script must not see a write from after the time that it is told.
        if !(run.has_told_time && edit.has_read_from(end)) {
            return replies;
        }
        edit.roll_back(0);
        told = None;
    };
    table.edit(intent, apply).await?
}

/// The time and the seed outlast a run of the edit, so that a script asks for the same keys again.
struct Run<'e, 'a> {
    keys: Keyspace<'e, 'a>,
    time: Timestamp,
    has_told_time: bool,
    seed: u64,
    /// When the first script or transaction began.
    began: Option<Instant>,
}

impl Run<'_, '_> {
    /// `None` if they take too much memory.
    fn all(&mut self, steps: &[Step]) -> Option<Vec<Reply>> {
        let mut replies = Vec::with_capacity(steps.len());
        if steps.len() > 2 {
            self.keys.edit.prefetch(steps.iter().map(|(key, _)| &key[..]));
        }
        for step @ (key, action) in steps {
            let (keys, began) = (&mut self.keys, &mut self.began);
            let began = action.is_program().then(|| *began.get_or_insert_with(Instant::now));
            keys.max_written_bytes =
                keys.max_written_bytes.saturating_add(key.len() + action.brought_bytes());
            keys.edit.met_contention = false;
            let (before, mut reply) = (keys.edit.written().0, self.step(step));
            let keys = &mut self.keys;
            // DEL is as blind as SET, and one that names several keys must not stop halfway.
            if keys.edit.met_contention && keys.edit.written().0 > before && !action.is_deletion() {
                keys.refuse(Reply::failure(
                    "TRYAGAIN",
                    "an open Kafka transaction has written the key",
                ));
            }
            keys.reply_with(reply.bytes());
            match keys.stop.take() {
                None => {}
                Some(Stop::Refused(refusal)) => {
                    keys.edit.roll_back(before);
                    reply = refusal;
                }
                Some(Stop::TooMuch) => {
                    keys.edit.roll_back(0);
                    return None;
                }
            }
            replies.push(reply);
            if began.is_some_and(|it| it.elapsed() > TURN) {
                break;
            }
        }
        Some(replies)
    }

    fn step(&mut self, (key, action): &Step) -> Reply {
        self.act(key, action)
    }

    fn act(&mut self, key: &Bytes, action: &Action) -> Reply {
        let keys = &mut self.keys;
        match action {
            Action::In(database, action) => {
                let own = std::mem::replace(&mut keys.database, *database % DATABASES);
                let reply = self.act(key, action);
                self.keys.database = own;
                reply
            }
            Action::Type => Reply::status(match keys.entry(key, Need::Version) {
                Some(Entry::String(_)) => "string",
                Some(Entry::Hash(_)) => "hash",
                None => "none",
            }),
            Action::Hash(action) => hash::apply(action, key, keys),
            Action::Copy(how) => copy(key, how, keys),
            Action::SetAllAbsent(pairs) => {
                let exists = |name: &&Bytes| keys.entry(name, Need::Version).is_some();
                let sets = pairs.iter().step_by(2).filter(exists).count() == 0;
                for pair in pairs.chunks_exact(2).filter(|_| sets) {
                    keys.put_string(&pair[0], pair[1].clone(), None);
                }
                Reply::Integer(sets.into())
            }
            Action::Watch => watch(key, keys),
            Action::BeginWatch => {
                keys.write_due_tombstones(key);
                watch(key, keys)
            }
            Action::Flush(all) => {
                let chosen = if *all { 0..DATABASES } else { keys.database..keys.database + 1 };
                for database in chosen {
                    let mut spaces =
                        [Kind::String, Kind::Head].into_iter().map(|it| it.of(database));
                    if database == 0 || spaces.any(|it| keys.edit.may_have(it)) {
                        keys.edit.mark(Kind::Marker.of(database).key(&[]));
                    }
                }
                Reply::OK
            }
            Action::Size => Reply::Integer(keys.edit.count(keys.database)),
            Action::Keys(pattern) => listing::all(pattern, keys),
            Action::Scan(scan) => listing::scan(scan, keys),
            Action::Script(script) => {
                let (database, misses) = (keys.database, keys.edit.misses());
                script.keys.iter().for_each(|key| drop(keys.entry(key, Need::Likely)));
                if keys.edit.misses() > misses || keys.stop.is_some() {
                    return Reply::Null;
                }
                let reply = script::run(script, self);
                self.keys.database = database;
                reply
            }
            Action::Transaction(all) => self.transaction(all),
            Action::Answer(reply) => reply.clone(),
            _ => string::apply(action, key, keys),
        }
    }

    fn transaction(&mut self, Transaction { watched, commands }: &Transaction) -> Reply {
        let misses = self.keys.edit.misses();
        let changed = watched.iter().filter(|(step, then)| self.step(step) != *then).count();
        if changed > 0 && self.keys.edit.misses() == misses {
            return Reply::NullArray;
        }
        let (mut replies, room) = (Vec::with_capacity(commands.len()), self.keys.max_reply_bytes);
        let deadline = self.began.unwrap_or_else(Instant::now) + script::MAX_TIME;
        for (place, command) in commands.iter().enumerate() {
            if place % 16 == 15 && Instant::now() > deadline {
                self.keys.refuse(Reply::error(
                    "the transaction ran for over a second, and has had no effect; divide it",
                ));
            }
            let reply = self.call(command);
            self.keys.reply_with(reply.bytes());
            replies.push(reply);
        }
        // The step counts the whole reply.
        self.keys.max_reply_bytes = room;
        Reply::Array(replies)
    }
}

impl<'e, 'a> Environment<'e, 'a> for Run<'e, 'a> {
    fn call(&mut self, command: &Queued) -> Reply {
        let mut bytes = 0;
        command.combine().apply(command.steps().iter().map(|step| {
            if step.1.is_for_all_keys() && self.keys.partition.count > 1 {
                self.keys.refuse_as_spanning();
            }
            if bytes > self.keys.max_reply_bytes {
                self.keys.reply_with(bytes);
            }
            let reply = if self.keys.stop.is_some() { Reply::Null } else { self.step(step) };
            bytes += reply.bytes();
            reply
        }))
    }

    fn keys(&mut self) -> &mut Keyspace<'e, 'a> {
        &mut self.keys
    }

    fn time(&mut self) -> Timestamp {
        self.has_told_time = true;
        self.time
    }

    fn begin_script(&mut self) -> (u64, Instant) {
        self.seed = fastrand::Rng::with_seed(self.seed).u64(..);
        (self.seed, self.began.unwrap_or_else(Instant::now))
    }
}

/// Whether the key has a value, and the offsets of its latest records.
fn watch(name: &Bytes, keys: &mut Keyspace) -> Reply {
    let exists = Reply::Integer(keys.entry(name, Need::Version).is_some().into());
    let [string, head] = [Some(keys.string_key(name)), keys.head_key(name)].map(|key| {
        key.and_then(|key| keys.edit.version_of(&key))
            .map_or(Reply::Null, |it| Reply::Integer(it.offset.0))
    });
    Reply::Array(vec![exists, string, head])
}

fn copy(from: &Bytes, Copy { kind, to, database, replaces }: &Copy, keys: &mut Keyspace) -> Reply {
    let database = database.map_or(keys.database, |it| it % DATABASES);
    let (is_same, is_rename) = (from == to && database == keys.database, *kind == CopyKind::Rename);
    if is_same && !is_rename {
        return Reply::error("source and destination objects are the same");
    }
    let done = if is_rename && *replaces { Reply::OK } else { Reply::Integer(1) };
    let is_taken = keys.within(database, |keys| keys.entry(to, Need::Version)).is_some();
    match keys.entry(from, Need::Value) {
        None if is_rename => return Reply::error("no such key"),
        None => return Reply::Integer(0),
        Some(_) if is_taken && !replaces => return Reply::Integer(0),
        Some(_) if is_same => return done,
        Some(Entry::String(held)) => {
            keys.within(database, |keys| keys.put_string(to, held.value, held.expires))
        }
        Some(Entry::Hash(head)) => {
            let (fields, skipped) = (keys.fields(from, true), keys.field_prefix(from).len());
            keys.within(database, |keys| {
                keys.remove(to);
                keys.clear_expired_hash(to);
                let prefix = keys.field_prefix(to);
                for (key, held) in fields {
                    if keys.stop.is_none() {
                        keys.put(
                            [&prefix, &key[skipped..]].concat().into(),
                            Some(held.value),
                            None,
                        );
                    }
                }
                keys.put_head(to, head.value, head.expires);
            });
        }
    }
    if *kind != CopyKind::Copy {
        keys.remove(from);
    }
    done
}

//! Running commands on the partitions of their keys, within the core's memory.
//!
//! The size of the values is unknown until they are read, so commands first run with a small limit.
//! Commands that exceed it have no effect. They run again, fewer at a time, with reserved memory.
//! Their replies are sent before the next ones run.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::join_all;

use super::replies::{failure, reply};
use super::topic::topic;
use crate::base::types::{Error, PartitionId, Refusal, partition_for_key};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::Core;
use crate::broker::state::tables::{Answer, Call, MAX_REDIS_BYTES};
use crate::wire::redis::{Combine, Reply, Step, Version};

const USUAL_PIPELINE: usize = 16;
/// The values that commands may read, return or make without a reservation, and with the usual one.
const UNRESERVED_BYTES: usize = 128 << 10;
const RESERVED_BYTES: usize = 2 << 20;

/// Whether nothing was done, and some of the commands might succeed without the others.
fn is_too_much(error: &Error) -> bool {
    matches!(error, Error::InvalidRecords { .. } | Error::Full { .. })
        || error.refusal() == Some(Refusal::Invalid)
}

/// Commands that name keys, and have arrived together.
#[derive(Default)]
pub(super) struct KeyCommands {
    steps: Vec<Step>,
    /// The command that each step is of.
    numbers: Vec<usize>,
    pub commands: Vec<Combine>,
}

impl KeyCommands {
    pub fn push(&mut self, steps: impl IntoIterator<Item = Step>, combine: Combine) {
        if self.commands.len() == 1 {
            // It is a pipeline.
            self.steps.reserve(USUAL_PIPELINE);
            self.numbers.reserve(USUAL_PIPELINE);
        }
        self.steps.extend(steps);
        self.numbers.resize(self.steps.len(), self.commands.len());
        self.commands.push(combine);
    }

    /// Sends a reply for each command.
    pub async fn run(self, connection: &Connection, version: Version) -> Result<(), CloseReason> {
        let (KeyCommands { mut steps, numbers, commands }, core) = (self, &*connection.core);
        let (topic, count) = match topic(core).await {
            Ok(route) => (route.id, route.partitions.len() as u32),
            Err(error) => {
                return reply(connection, version, vec![failure(&error); commands.len()], 0).await;
            }
        };
        let id = |(key, _): &Step| PartitionId { topic, index: partition_for_key(key, count) };
        let first = id(&steps[0]);
        let is_single =
            commands.len() == steps.len() && commands.iter().all(|it| *it == Combine::First);
        let is_tried = is_single && (count == 1 || steps[1..].iter().all(|step| id(step) == first));
        if is_tried {
            steps = match run_on(core, first, steps, UNRESERVED_BYTES, false).await {
                Ok(replies) => return reply(connection, version, replies, 0).await,
                Err(steps) => steps,
            };
        }
        let slot = |(step, command)| Slot { id: id(&step), command, state: State::Waiting(step) };
        let slots = steps.into_iter().zip(numbers).map(slot).collect();
        let backlog = Backlog { slots, commands: commands.into() };
        Box::pin(backlog.run_all(connection, version, is_tried)).await
    }
}

enum State {
    Waiting(Step),
    Running,
    Done(Reply),
}

struct Slot {
    id: PartitionId,
    command: usize,
    state: State,
}

/// The commands that have not been answered, and their steps.
struct Backlog {
    slots: VecDeque<Slot>,
    commands: VecDeque<Combine>,
}

impl Backlog {
    async fn run_all(
        mut self,
        connection: &Connection,
        version: Version,
        is_tried: bool,
    ) -> Result<(), CloseReason> {
        let (core, mut window) = (&*connection.core, self.commands.len());
        if !is_tried {
            self.run_together(core, window, UNRESERVED_BYTES).await;
            reply(connection, version, self.take_answered(), 0).await?;
        }
        // Replies that wait for an earlier command keep their memory, and the next run reuses it.
        let mut kept = None;
        while !self.commands.is_empty() {
            let most = MAX_REDIS_BYTES.min(core.node().options.share(25)).max(RESERVED_BYTES);
            let bytes = if window == 0 { most } else { RESERVED_BYTES };
            let mut memory = match kept.take() {
                None => core.memory.responses.reserve(bytes).await,
                Some(memory) => memory,
            };
            memory.resize(bytes + self.reply_bytes());
            match window {
                0 => self.run_first(core, bytes).await,
                _ => self.run_together(core, window, bytes).await,
            }
            let (made, replies) = (self.reply_bytes(), self.take_answered());
            let is_kept = self.reply_bytes() > UNRESERVED_BYTES;
            memory.resize(if is_kept { made.max(RESERVED_BYTES) } else { made });
            window = match replies.len() {
                0 => window.min(self.commands.len()) / 2,
                answered => 2 * answered,
            };
            reply(connection, version, replies, memory.bytes()).await?;
            kept = is_kept.then_some(memory);
        }
        Ok(())
    }

    fn reply_bytes(&self) -> usize {
        let bytes =
            |slot: &Slot| if let State::Done(reply) = &slot.state { reply.bytes() } else { 0 };
        self.slots.iter().map(bytes).sum()
    }

    /// Takes the steps of the first `window` commands that have not run, with their places.
    fn shares(&mut self, window: usize) -> BTreeMap<PartitionId, (Vec<usize>, Vec<Step>)> {
        let (end, mut shares) =
            (self.slots[0].command + window, BTreeMap::<_, (Vec<_>, Vec<_>)>::new());
        let slots = self.slots.iter_mut().take_while(|it| it.command < end);
        for (place, slot) in slots.enumerate() {
            match std::mem::replace(&mut slot.state, State::Running) {
                State::Waiting(step) => shares.entry(slot.id).or_default().extend([(place, step)]),
                other => slot.state = other,
            }
        }
        shares
    }

    fn settle(&mut self, places: Vec<usize>, outcome: Result<Vec<Reply>, Vec<Step>>) {
        let (replies, steps) =
            outcome.map_or_else(|steps| (Vec::new(), steps), |it| (it, Vec::new()));
        let states =
            replies.into_iter().map(State::Done).chain(steps.into_iter().map(State::Waiting));
        places.into_iter().zip(states).for_each(|(place, state)| self.slots[place].state = state);
    }

    async fn run_together(&mut self, core: &Core, window: usize, bytes: usize) {
        let shares = self.shares(window);
        let each = bytes / shares.len().max(1);
        let run =
            async |(id, (places, steps))| (places, run_on(core, id, steps, each, false).await);
        for (places, outcome) in join_all(shares.into_iter().map(&run)).await {
            self.settle(places, outcome);
        }
    }

    /// Runs the first command for the last time, one partition after another.
    async fn run_first(&mut self, core: &Core, mut bytes: usize) {
        for (id, (places, steps)) in self.shares(1) {
            let outcome = run_on(core, id, steps, bytes, true).await;
            bytes = bytes.saturating_sub(outcome.iter().flatten().map(Reply::bytes).sum());
            self.settle(places, outcome);
        }
    }

    /// The replies to the first commands, as far as all their steps have run.
    fn take_answered(&mut self) -> Vec<Reply> {
        let waiting = self.slots.iter().find(|slot| !matches!(slot.state, State::Done(_)));
        let (end, mut replies) = (waiting.map_or(usize::MAX, |slot| slot.command), Vec::new());
        while let Some(command) = self.slots.front().map(|it| it.command).filter(|it| *it < end) {
            let count = self.slots.iter().take_while(|slot| slot.command == command).count();
            let own = self.slots.drain(..count).filter_map(|slot| match slot.state {
                State::Done(reply) => Some(reply),
                State::Waiting(_) | State::Running => None,
            });
            replies.extend(self.commands.pop_front().map(|combine| combine.apply(own)));
        }
        replies
    }
}

/// A reply for each step. Steps that exceed a limit are returned, unless this is their `last` try.
async fn run_on(
    core: &Core,
    id: PartitionId,
    steps: Vec<Step>,
    max_bytes: usize,
    last: bool,
) -> Result<Vec<Reply>, Vec<Step>> {
    let (count, call) = (steps.len(), Call::Redis(steps));
    let error = match core.broker.tables.call_within(Some(&core.shard), id, &call, max_bytes).await
    {
        Ok(Answer::Redis(replies)) => return Ok(replies),
        Ok(_) => unreachable!("steps have replies"),
        Err(error) => error,
    };
    match call {
        Call::Redis(steps) if !last && is_too_much(&error) => Err(steps),
        _ => Ok(vec![failure(&error); count]),
    }
}

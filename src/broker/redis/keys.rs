//! Running commands on the partitions of their keys, within the core's memory.
//!
//! The size of the values is unknown until they are read, so commands first run with a small limit.
//! Commands that exceed it have no effect. They run again, fewer at a time, with reserved memory.
//! Their replies are sent before the next ones run.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::replies::{Replies, failure};
use super::topic::topic;
use crate::base::types::{Error, PartitionId, Refusal, TopicId};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::Core;
use crate::broker::state::tables::{Answer, Call, MAX_REDIS_BYTES};
use crate::cluster::controller::WITH_HASHES;
use crate::runtime::io;
use crate::wire::redis::{Combine, Queued, Reply, Step, Version};

const USUAL_PIPELINE: usize = 16;
/// The values that commands may read, return or make without a reservation, and with the usual one.
const UNRESERVED_BYTES: usize = 128 << 10;
const RESERVED_BYTES: usize = 2 << 20;

/// Whether nothing was done, and some of the commands might succeed without the others.
fn is_too_much(error: &Error) -> bool {
    matches!(error, Error::InvalidRecords { .. } | Error::Full { .. })
        || error.refusal() == Some(Refusal::Invalid)
}

/// Commands that have arrived together.
pub(super) struct Commands {
    /// Those that run on the table.
    steps: Vec<Step>,
    /// For each of those: how its replies are combined, and where its steps end.
    ends: SmallVec<[(Combine, usize); 2]>,
    replies: Replies,
}

/// The topic's id and its number of partitions, if it can run the steps.
async fn prepare(core: &Core, steps: &[Step]) -> Result<(TopicId, u32), Error> {
    if !steps.iter().all(|(_, action)| action.is_basic()) {
        core.broker.catalog.image().check_version(WITH_HASHES, "this Redis command")?;
    }
    topic(core).await.map(|route| (route.id, route.partitions.len() as u32))
}

/// Runs steps that each have one partition, and returns their replies or the first error.
pub(super) async fn ask(core: &Core, steps: Vec<Step>) -> Result<Vec<Reply>, Reply> {
    let topic = prepare(core, &steps).await.map_err(|error| failure(&error))?;
    let ends = Vec::from_iter((1..=steps.len()).map(|end| (Combine::First, end)));
    let (mut backlog, mut replies) = (Backlog::new(topic, steps, &ends), Vec::new());
    backlog.run_together(core, ends.len(), UNRESERVED_BYTES).await;
    replies.extend(backlog.take_answered());
    while !backlog.commands.is_empty() {
        let _memory = core.memory.responses.reserve(most_bytes(core)).await;
        backlog.run_first(core, most_bytes(core)).await;
        replies.extend(backlog.take_answered());
    }
    match replies.iter().find(|it| matches!(it, Reply::Error(_))) {
        Some(error) => Err(error.clone()),
        None => Ok(replies),
    }
}

fn most_bytes(core: &Core) -> usize {
    MAX_REDIS_BYTES.min(core.node().options.share(25)).max(RESERVED_BYTES)
}

impl Commands {
    pub fn new(version: Version) -> Commands {
        Commands { steps: Vec::new(), ends: SmallVec::new(), replies: Replies::new(version) }
    }

    pub fn count(&self) -> usize {
        self.ends.len() + self.replies.known_count()
    }

    pub fn need_table(&self) -> bool {
        !self.ends.is_empty()
    }

    pub fn push(&mut self, command: Queued) {
        if self.ends.len() == 1 {
            // It is a pipeline.
            self.steps.reserve(USUAL_PIPELINE);
            self.ends.reserve(USUAL_PIPELINE);
        }
        let combine = command.combine();
        match command {
            Queued::Single(step) => self.steps.push(step),
            Queued::Several(steps, _) => self.steps.extend(steps),
        }
        self.ends.push((combine, self.steps.len()));
    }

    pub fn push_answered(&mut self, reply: Reply) {
        self.replies.add_known(self.ends.len(), reply);
    }

    /// Sends a reply for each command.
    pub async fn run(self, connection: &Connection) -> Result<(), CloseReason> {
        let (Commands { steps, ends, mut replies }, core) = (self, &*connection.core);
        let answers = 'table: {
            if steps.is_empty() {
                break 'table Vec::new();
            }
            let (topic, count) = match prepare(core, &steps).await {
                Ok(topic) => topic,
                Err(error) => break 'table vec![failure(&error); ends.len()],
            };
            let partitions = |(key, action): &Step| action.partitions(key, count);
            let first = partitions(&steps[0]);
            let is_tried = ends.len() == steps.len()
                && ends.iter().all(|(combine, _)| *combine == Combine::First)
                && (count == 1
                    || (first.len() == 1 && steps.iter().all(|it| partitions(it) == first)));
            let id = PartitionId { topic, index: first.start };
            let (answers, steps) = match is_tried {
                true => run_on(core, id, steps, UNRESERVED_BYTES, false).await,
                false => (Vec::new(), steps),
            };
            if steps.is_empty() {
                break 'table answers;
            }
            let backlog = Backlog::new((topic, count), steps, &ends[..ends.len() - answers.len()]);
            return Box::pin(async move {
                let is_tried = is_tried && answers.is_empty();
                replies.send(connection, answers, 0).await?;
                backlog.run_all(connection, replies, is_tried).await
            })
            .await;
        };
        replies.send(connection, answers, 0).await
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
    fn new((topic, count): (TopicId, u32), steps: Vec<Step>, ends: &[(Combine, usize)]) -> Backlog {
        let mut slots = VecDeque::with_capacity(steps.len());
        for (place, step) in steps.into_iter().enumerate() {
            let command = ends.partition_point(|(_, end)| *end <= place);
            let indexes = step.1.partitions(&step.0, count);
            let copies = std::iter::repeat_n(step, indexes.len()).map(State::Waiting);
            slots.extend(indexes.zip(copies).map(|(index, state)| Slot {
                id: PartitionId { topic, index },
                command,
                state,
            }));
        }
        Backlog { slots, commands: ends.iter().map(|(combine, _)| *combine).collect() }
    }

    async fn run_all(
        mut self,
        connection: &Connection,
        mut out: Replies,
        is_tried: bool,
    ) -> Result<(), CloseReason> {
        let (core, mut window) = (&*connection.core, self.commands.len());
        if !is_tried {
            self.run_together(core, window, UNRESERVED_BYTES).await;
            out.send(connection, self.take_answered(), 0).await?;
        }
        // Replies that wait for an earlier command keep their memory, and the next run reuses it.
        let mut kept = None;
        while !self.commands.is_empty() {
            let bytes = if window == 0 { most_bytes(core) } else { RESERVED_BYTES };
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
            out.send(connection, replies, memory.bytes()).await?;
            io::yield_now().await;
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

    fn settle(&mut self, places: Vec<usize>, (replies, steps): (Vec<Reply>, Vec<Step>)) {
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
            bytes = bytes.saturating_sub(outcome.0.iter().map(Reply::bytes).sum());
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

/// The replies to the first steps, and the steps that have not run. Those are all of them if they
/// exceed a limit, unless this is their `last` try.
async fn run_on(
    core: &Core,
    id: PartitionId,
    steps: Vec<Step>,
    max_bytes: usize,
    last: bool,
) -> (Vec<Reply>, Vec<Step>) {
    let call = Call::Redis(steps);
    let outcome = core.broker.tables.call_within(Some(&core.shard), id, &call, max_bytes).await;
    let Call::Redis(mut steps) = call else { unreachable!("it has just been made") };
    let replies = match outcome {
        Ok(Answer::Redis(replies)) => replies,
        Ok(_) => unreachable!("steps have replies"),
        Err(error) if !last && is_too_much(&error) => Vec::new(),
        Err(error) => vec![failure(&error); steps.len()],
    };
    steps.drain(..replies.len());
    (replies, steps)
}

//! The transactional ids of one partition, their timers, and the requests that wait for markers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::Record;
use super::{Answer, Config, Context, Phase, State, TransactionalId};
use crate::base::record::{Marker, Outcome, Serial};
use crate::base::types::{PartitionId, quoted};
use crate::broker::coordinator::{Budget, Reply, StateMachine};

/// An id's entry and its timer, apart from its text and its partitions.
pub(super) const ID_BYTES: usize = 512;
pub(super) const PARTITION_BYTES: usize = 40;
/// The requests that wait for one id's markers. Further ones are told to try again.
const MAX_HELD: usize = 64;
/// The most timers that one step serves.
const MAX_PER_STEP: usize = 1000;

/// Markers that must reach their partitions, after which [`Ids::on_marked`] is called.
pub struct Ending {
    pub id: TransactionalId,
    pub marker: Marker,
    pub partitions: Vec<PartitionId>,
    /// Cannot be upgraded once its [`Ids`] is dropped. The next [`Ids`] sends the markers again.
    pub wanted: Weak<()>,
}

/// Called once the outcome is durable.
pub type MarkerSender = Arc<dyn Fn(Ending) + Send + Sync>;
type Held = Box<dyn FnOnce(&mut Ids, &mut Context)>;

struct Entry {
    state: State,
    timer: Option<Instant>,
    held: Vec<Held>,
}

pub struct Ids {
    pub(super) config: Arc<Config>,
    pub(super) budget: Budget,
    entries: BTreeMap<TransactionalId, Entry>,
    timers: BTreeSet<(Instant, TransactionalId)>,
    send_markers: MarkerSender,
    life: Rc<()>,
}

fn bytes(id: &str, state: &State) -> usize {
    ID_BYTES + id.len() + state.partitions.len() * PARTITION_BYTES
}

impl Ids {
    pub(super) fn new(config: Arc<Config>, budget: Budget, send_markers: MarkerSender) -> Ids {
        let (entries, timers, life) = Default::default();
        Ids { config, budget, entries, timers, send_markers, life }
    }

    pub fn get(&self, id: &str) -> Option<&State> {
        self.entries.get(id).map(|entry| &entry.state)
    }

    pub fn all(&self) -> impl Iterator<Item = (&TransactionalId, &State)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.state))
    }

    /// Runs `step` once the id's markers are written, where Kafka has the client back off and try
    /// again. Its record then shares a write with the end of the last transaction.
    pub fn after_markers<T: 'static>(
        &mut self,
        id: &str,
        reply: Reply<Answer<T>>,
        context: &mut Context,
        step: impl FnOnce(&mut Ids, &mut Context) -> Answer<T> + 'static,
    ) {
        let run = |ids: &mut Ids, context: &mut Context| {
            if !reply.is_closed() {
                let answer = step(ids, context);
                context.reply(reply, answer);
            }
        };
        match self.entries.get_mut(id) {
            Some(Entry { state: State { phase: Phase::Ending(..), .. }, held, .. })
                if held.len() < MAX_HELD =>
            {
                held.push(Box::new(run))
            }
            _ => run(self, context),
        }
    }

    pub fn check_marked(&self, id: &str) -> Answer<()> {
        match self.get(id).map(|state| state.phase) {
            Some(Phase::Ending(..)) => Err(kafka_protocol::ResponseError::ConcurrentTransactions),
            _ => Ok(()),
        }
    }

    /// Records that every partition of the transaction `serial` has its marker.
    pub fn on_marked(&mut self, id: &str, serial: Serial, context: &mut Context) {
        let Some(entry) = self.entries.get_mut(id).filter(|it| it.state.serial == serial) else {
            return;
        };
        let Phase::Ending(outcome, _) = entry.state.phase else { return };
        let (held, partitions) = (std::mem::take(&mut entry.held), BTreeSet::new());
        let ended = State { phase: Phase::Ended(outcome), partitions, ..entry.state.clone() };
        self.store(id, ended, context);
        held.into_iter().for_each(|step| step(self, context));
    }

    /// Makes a change by replaying its record, and starts what follows from it.
    pub(super) fn store(&mut self, id: &str, state: State, context: &mut Context) {
        let id = self.entries.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let is_same = |it: &State| it.phase == Phase::Ongoing && state.phase == Phase::Ongoing;
        let goes_on = self.get(&id).is_some_and(is_same);
        let record = Record(id.clone(), Some(State { updated: context.wall_time, ..state }));
        self.replay(record.clone());
        context.write(record);
        if !goes_on {
            self.begin_phase(&id, context);
        }
    }

    fn begin_phase(&mut self, id: &TransactionalId, context: &mut Context) {
        let entry = self.entries.get_mut(id).expect("it has a state");
        let State { phase, serial, began, updated, timeout_ms, .. } = entry.state;
        let millis = |ms: i64| Duration::from_millis(ms.max(0) as u64);
        // Another node's clock may have set the times.
        let left =
            |limit: Duration, since| limit.saturating_sub(millis(context.wall_time.since(since)));
        let wait = match phase {
            Phase::Ongoing => Some(left(millis(timeout_ms.into()), began)),
            Phase::Empty | Phase::Ended(_) => Some(left(self.config.id_expiration, updated)),
            Phase::Ending(outcome, producer) => {
                let ending = Ending {
                    id: id.clone(),
                    marker: Marker { producer, serial, outcome },
                    partitions: entry.state.partitions.iter().copied().collect(),
                    wanted: Rc::downgrade(&self.life),
                };
                let send_markers = self.send_markers.clone();
                context.then(move || send_markers(ending));
                None
            }
        };
        let before = std::mem::replace(&mut entry.timer, wait.map(|wait| context.now + wait));
        before.map(|due| self.timers.remove(&(due, id.clone())));
        self.timers.extend(entry.timer.map(|due| (due, id.clone())));
    }
}

impl StateMachine for Ids {
    type Record = Record;

    fn replay(&mut self, Record(id, state): Record) {
        let before = self.get(&id).map_or(0, |state| bytes(&id, state));
        self.budget.change(before, state.as_ref().map_or(0, |state| bytes(&id, state)));
        match (self.entries.get_mut(&id), state) {
            (Some(entry), Some(state)) => entry.state = state,
            (None, Some(state)) => {
                _ = self.entries.insert(id, Entry { state, timer: None, held: Vec::new() })
            }
            (_, None) => _ = self.entries.remove(&id),
        }
    }

    fn on_loaded(&mut self, context: &mut Context) {
        for id in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.begin_phase(&id, context);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    fn on_deadline(&mut self, context: &mut Context) {
        let due = self.timers.iter().take_while(|(due, _)| *due <= context.now).take(MAX_PER_STEP);
        for (due, id) in due.cloned().collect::<Vec<_>>() {
            self.timers.remove(&(due, id.clone()));
            match self.get(&id).filter(|state| state.phase == Phase::Ongoing) {
                Some(state) => {
                    self.store(&id, state.clone().ending(Outcome::Abort, true), context);
                    // The step is repeated for as long as its write fails.
                    let id = quoted(&id).to_string();
                    context.then(move || tracing::info!("the transaction of {id} has timed out"));
                }
                None => {
                    self.replay(Record(id.clone(), None));
                    context.write(Record(id, None));
                }
            }
        }
    }
}

//! What producers ask of their coordinator, in both generations of the protocol (KIP-890).
//!
//! In the first, a producer names its partitions and keeps its epoch. In the second, their leaders
//! name them, and each transaction's end gives the producer a new epoch.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::ids::{ID_BYTES, PARTITION_BYTES};
use super::{Answer, Context, Ids, Phase, State};
use crate::base::record::{Outcome, Serial};
use crate::base::types::{PartitionId, Producer, ProducerId, Timestamp};

/// Only markers have this epoch. The producer goes on under a new id.
const EXHAUSTED: i16 = i16::MAX;
/// The most that a record takes, apart from its id and its partitions.
const FIXED_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Init {
    pub timeout_ms: i32,
    /// Set by a running producer that wants a new epoch, and not by a new one.
    pub current: Option<Producer>,
    /// An id that has never been used, should one be needed.
    pub spare: ProducerId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddPartitions {
    pub producer: Producer,
    pub partitions: Vec<PartitionId>,
    /// Whether they are added to the transaction, or must be in it already.
    pub adds: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: Producer,
    pub outcome: Outcome,
    /// Whether the producer gets a new epoch.
    pub renews: bool,
    /// As in [`Init`], if [`End::needs_spare`].
    pub spare: Option<ProducerId>,
}

impl End {
    pub fn needs_spare(&self) -> bool {
        self.renews && self.producer.epoch >= EXHAUSTED - 1
    }
}

impl State {
    fn bump(&mut self) {
        self.former = Some(self.producer);
        self.producer.epoch = self.producer.epoch.saturating_add(1);
    }

    fn replace_if_exhausted(&mut self, spare: Option<ProducerId>) {
        if let Some(id) = spare.filter(|_| self.producer.epoch == EXHAUSTED) {
            self.producer = Producer { id, epoch: 0 };
        }
    }

    /// The state once the outcome is decided. With `fences`, the markers fence the current epoch.
    pub(super) fn ending(mut self, outcome: Outcome, fences: bool) -> State {
        self.former = None;
        if fences {
            self.bump();
        }
        self.phase = match self.partitions.is_empty() {
            true => Phase::Ended(outcome),
            false => Phase::Ending(outcome, self.producer),
        };
        self
    }

    fn check(&self, producer: Producer) -> Answer<()> {
        if producer == self.producer && producer.epoch != EXHAUSTED {
            Ok(())
        } else if producer.id == self.producer.id || Some(producer) == self.former {
            Err(ResponseError::ProducerFenced)
        } else {
            Err(ResponseError::InvalidProducerIdMapping)
        }
    }
}

impl Ids {
    /// Fences every earlier instance. If one has a transaction, that is aborted, and the caller is
    /// told to try again.
    pub fn init(&mut self, id: &str, init: Init, context: &mut Context) -> Answer<Producer> {
        let Init { timeout_ms, current, spare } = init;
        if timeout_ms <= 0 || timeout_ms as u128 > self.config.max_timeout.as_millis() {
            return Err(ResponseError::InvalidTransactionTimeout);
        }
        let Some(mut state) = self.get(id).cloned() else { return self.create(id, init, context) };
        let is_retry = current.is_some() && current == state.former;
        if current.is_some_and(|current| current != state.producer) && !is_retry {
            return Err(ResponseError::ProducerFenced);
        }
        match state.phase {
            Phase::Ending(..) => return Err(ResponseError::ConcurrentTransactions),
            Phase::Ongoing => {
                let mut state = state.ending(Outcome::Abort, true);
                state.former = current;
                self.store(id, state, context);
                return Err(ResponseError::ConcurrentTransactions);
            }
            Phase::Empty | Phase::Ended(_) if is_retry => {}
            Phase::Empty | Phase::Ended(_) => state.bump(),
        }
        state.replace_if_exhausted(Some(spare));
        let (producer, began) = (state.producer, Timestamp::NONE);
        let state = State { former: current, timeout_ms, phase: Phase::Empty, began, ..state };
        self.store(id, state, context);
        Ok(producer)
    }

    fn create(&mut self, id: &str, init: Init, context: &mut Context) -> Answer<Producer> {
        if ID_BYTES + id.len() > self.budget.available_long_term() {
            return Err(ResponseError::PolicyViolation);
        }
        let producer = Producer { id: init.spare, epoch: 0 };
        let (former, serial, partitions) = Default::default();
        let (timeout_ms, phase, began, updated) =
            (init.timeout_ms, Phase::Empty, Timestamp::NONE, Timestamp::NONE);
        let state =
            State { producer, former, timeout_ms, phase, serial, began, partitions, updated };
        self.store(id, state, context);
        Ok(producer)
    }

    /// Returns the transaction that the partitions are in.
    pub fn add_partitions(
        &mut self,
        id: &str,
        add_partitions: AddPartitions,
        context: &mut Context,
    ) -> Answer<Serial> {
        let state = self.get(id).ok_or(ResponseError::InvalidProducerIdMapping)?;
        state.check(add_partitions.producer)?;
        let mut new = add_partitions.partitions;
        new.retain(|partition| !state.partitions.contains(partition));
        match state.phase {
            Phase::Ending(..) => return Err(ResponseError::ConcurrentTransactions),
            Phase::Ongoing if new.is_empty() => return Ok(state.serial),
            _ if !add_partitions.adds => return Err(ResponseError::InvalidTxnState),
            _ => {}
        }
        // A topic that a coordinator does not know must be one that has been deleted.
        if !new.iter().all(|partition| context.topics.has(*partition)) {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
        let stored = (state.partitions.len() + new.len()) * State::PARTITION_BYTES;
        if new.len() * PARTITION_BYTES > self.budget.available()
            || FIXED_BYTES + id.len() + stored > context.max_write_bytes
        {
            return Err(ResponseError::PolicyViolation);
        }
        let mut state = state.clone();
        if state.phase != Phase::Ongoing {
            (state.phase, state.serial, state.began) =
                (Phase::Ongoing, state.serial.next(), context.wall_time);
            state.former = None;
        }
        state.partitions.extend(new);
        let serial = state.serial;
        self.store(id, state, context);
        Ok(serial)
    }

    /// Decides the outcome, and returns who the producer is from now on. It can be repeated.
    pub fn end(&mut self, id: &str, end: End, context: &mut Context) -> Answer<Producer> {
        let End { producer, outcome, renews, spare } = end;
        let state = self.get(id).ok_or(ResponseError::InvalidProducerIdMapping)?;
        let is_decided = matches!(state.phase, Phase::Ending(..) | Phase::Ended(_));
        let is_retry = is_decided && (!renews || state.former == Some(producer));
        if !(is_retry && renews) {
            state.check(producer)?;
        }
        let mut state = match state.phase {
            Phase::Ending(decided, _) | Phase::Ended(decided) if is_retry && decided != outcome => {
                return Err(ResponseError::InvalidTxnState);
            }
            Phase::Ending(..) => return Err(ResponseError::ConcurrentTransactions),
            Phase::Ended(_) if is_retry && state.producer.epoch != EXHAUSTED => {
                return Ok(state.producer);
            }
            Phase::Ended(_) if is_retry => state.clone(),
            Phase::Ongoing => state.clone().ending(outcome, renews),
            // A write may be in flight, and the new epoch fences it.
            Phase::Empty | Phase::Ended(_) if renews && outcome == Outcome::Abort => {
                State { began: context.wall_time, ..state.clone() }.ending(outcome, true)
            }
            Phase::Empty | Phase::Ended(_) => return Err(ResponseError::InvalidTxnState),
        };
        state.replace_if_exhausted(spare);
        let producer = state.producer;
        self.store(id, state, context);
        Ok(producer)
    }
}

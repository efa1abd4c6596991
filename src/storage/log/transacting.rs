//! A leader's part in transactions: which batches and markers it takes.
//!
//! A transaction opens here only on its coordinator's word, which names its serial. Once a marker
//! has ended that serial, neither a late batch nor a repeated marker has any effect.

use std::rc::Rc;

use super::Isolation;
use super::append::{Ack, Appended};
use super::partition::{Inner, Partition};
use super::replica::Origin;
use crate::base::record::{BatchHeader, Marker, Outcome, Serial};
use crate::base::types::{Error, Offset, Producer, ProducerId, Refusal, Result, Timestamp};
use crate::runtime::io;

/// A producer, as a partition knows it.
#[derive(Clone, Copy, Debug)]
pub struct ProducerInfo {
    pub producer: Producer,
    pub last_sequence: Option<i32>,
    pub last_write: Timestamp,
    pub last_ended: Option<Serial>,
    /// Where its open transaction begins.
    pub open: Option<Offset>,
}

fn out_of_turn(message: &'static str) -> Error {
    Refusal::InvalidTransactionState.because(message).into()
}

impl Inner {
    fn has_open(&self, producer: Producer) -> bool {
        self.state.transactions.open(producer.id).is_some_and(|(_, epoch)| epoch == producer.epoch)
    }

    fn last_ended(&self, producer: ProducerId) -> Option<Serial> {
        self.state.producers.get(producer)?.last_ended()
    }

    fn has_ended(&self, producer: ProducerId, serial: Serial) -> bool {
        self.last_ended(producer).is_some_and(|last| serial.is_over_by(last))
    }

    /// Refuses a batch that is out of turn. For a retry, returns where the original is.
    pub(super) fn check_producer(
        &self,
        header: &BatchHeader,
        vouched: Option<Serial>,
        expired: Timestamp,
    ) -> Result<Option<Appended>> {
        let Some(batch) = header.producer() else { return Ok(None) };
        if header.is_control() {
            return self.check_marker(batch.producer(), vouched);
        }
        let is_open = self.state.transactions.open(batch.id).is_some();
        let retry =
            self.state.producers.check(header, if is_open { Timestamp::NONE } else { expired });
        let may_join = || match vouched {
            _ if is_open && !self.has_open(batch.producer()) => false,
            Some(serial) => !self.has_ended(batch.id, serial),
            None => is_open,
        };
        match retry {
            Ok(None) if !header.is_transactional() && is_open => {
                Err(out_of_turn("the producer has an open transaction here; end that first"))
            }
            Ok(None) | Err(Error::OutOfOrderSequence { .. })
                if header.is_transactional() && !may_join() =>
            {
                Err(out_of_turn("the partition is not in the producer's transaction; abort it"))
            }
            retry => retry,
        }
    }

    /// A coordinator's marker is never refused, as its transaction would then hang.
    fn check_marker(
        &self,
        producer: Producer,
        vouched: Option<Serial>,
    ) -> Result<Option<Appended>> {
        let (next, current) =
            (self.state.next, self.state.producers.get(producer.id).map(|it| it.epoch));
        match (vouched, current) {
            (Some(serial), _) => {
                Ok(self.has_ended(producer.id, serial).then_some(Appended { first: next, next }))
            }
            (None, Some(current)) if producer.epoch < current => {
                Err(Error::StaleProducerEpoch { found: producer.epoch, current })
            }
            (None, _) => Ok(None),
        }
    }
}

impl Partition {
    /// Whether the producer's batches need no word from its coordinator.
    pub fn is_in_transaction(&self, producer: Producer) -> bool {
        self.inner.borrow().has_open(producer)
    }

    /// Appends a marker. Without a `serial` it is an operator's, and ends whatever is open.
    pub fn end_transaction(
        self: &Rc<Self>,
        producer: Producer,
        outcome: Outcome,
        serial: Option<Serial>,
        ack: Ack,
    ) {
        let last = || self.inner.borrow().last_ended(producer.id);
        let marker = Marker { producer, outcome, serial: serial.or_else(last).unwrap_or_default() };
        let origin = Origin::Producer { all: true, transaction: serial, after_refusal: false };
        self.append_from(origin, marker.batch(io::wall_time()), ack);
    }

    /// The last stable offset, at which a reader of committed records stops.
    pub fn stable_end(&self) -> Offset {
        let Inner { state, replica, .. } = &*self.inner.borrow();
        state.transactions.stable(replica.watermark).max(state.start)
    }

    pub fn undecided(&self) -> Vec<(ProducerId, Offset)> {
        self.inner.borrow().state.transactions.undecided()
    }

    pub fn end_for(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.bounds().end,
            Isolation::Committed => self.stable_end(),
        }
    }
}

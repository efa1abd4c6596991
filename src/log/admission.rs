//! Whether a batch may be appended, and at which offsets.
//!
//! A producer has several batches in flight, and one that is unknown here may start at any
//! sequence. So after a refusal, its next batch must not be stored in front of the refused one.

use std::time::{Duration, Instant};

use super::append::Appended;
use super::partition::{Inner, Partition};
use super::replica::{Origin, Role};
use crate::io;
use crate::record::{Batch, BatchHeader, Serial};
use crate::types::{Error, LeaderEpoch, ProducerId, Refusal, Result};

/// By then a producer has heard of every batch that was refused before.
const GRACE: Duration = Duration::from_secs(1);
/// The unknown producers whose refused batch a partition remembers.
const MAX_REFUSED: usize = 256;

pub(super) enum Placed {
    /// With its offsets.
    New(Batch),
    /// Where an earlier copy of it is.
    Repeat(Appended),
}

#[derive(Clone, Default)]
pub(super) struct Refusals {
    /// In a cluster: when the partition took its role, or last had to refuse every producer.
    since: Option<Instant>,
    /// Each unknown producer's id and epoch, with the first sequence that was refused.
    first: Vec<((ProducerId, i16), i32)>,
}

impl Refusals {
    /// The earlier ones are forgotten: another leader may have stored those batches.
    pub fn in_new_role() -> Refusals {
        Refusals { since: Some(io::now()), first: Vec::new() }
    }

    /// Whether batches may just have been refused without a note, such as when this node did not
    /// know the topic yet.
    fn are_recent(&self) -> bool {
        self.since.is_some_and(|since| io::now() - since < GRACE)
    }
}

impl Inner {
    /// The epoch in which an append from `origin` is stored, if it may be.
    pub(super) fn admit(&self, origin: Origin) -> Result<LeaderEpoch> {
        match (origin, self.replica.role) {
            (Origin::Producer { all: true, .. }, Role::Leader { adrift: false, .. })
                if !self.has_enough_copies() =>
            {
                let message = "fewer replicas than min.insync.replicas are in sync; start the \
                               nodes that are down";
                Err(Refusal::TooFewReplicas.because(message).into())
            }
            (Origin::Producer { .. }, Role::Leader { epoch, adrift: false, .. }) => Ok(epoch),
            (Origin::Leader(from), Role::Follower { epoch, aligned: true }) if from == epoch => {
                Ok(epoch)
            }
            (Origin::Leader(from), _) => {
                self.replica.check_epoch(from).and(Err(Error::not_leader()))
            }
            (Origin::Producer { .. }, _) => Err(Error::not_leader()),
        }
    }

    pub(super) fn has_enough_copies(&self) -> bool {
        let Role::Leader { copies, .. } = self.replica.role else { return true };
        copies.in_sync >= self.config.min_in_sync.min(copies.replicas)
    }

    /// The id, epoch and first sequence of a batch whose producer has stored nothing here.
    fn newcomer(&self, header: &BatchHeader) -> Option<((ProducerId, i16), i32)> {
        let batch = header.producer().filter(|_| !header.is_control())?;
        (!self.state.producers.knows(batch.id)).then_some(((batch.id, batch.epoch), batch.first))
    }

    pub(super) fn note_refused(&mut self, header: &BatchHeader) {
        let Some((who, sequence)) = self.newcomer(header) else { return };
        let refused = &mut self.replica.refusals.first;
        if let Some((_, first)) = refused.iter_mut().find(|(known, _)| *known == who) {
            *first = sequence.min(*first);
        } else {
            refused.drain(..usize::from(refused.len() == MAX_REFUSED));
            refused.push((who, sequence));
        }
    }
}

impl Partition {
    pub(super) fn place(
        &self,
        inner: &mut Inner,
        origin: Origin,
        mut batch: Batch,
    ) -> Result<Placed> {
        let header = &batch.header;
        let epoch = inner.admit(origin).inspect_err(|_| {
            inner.replica.refusals.since = inner.replica.refusals.since.map(|_| io::now());
            inner.note_refused(header);
        })?;
        let Origin::Producer { transaction, .. } = origin else {
            let batch = Partition::continuing(inner, batch, epoch)?;
            return self.pay_to_fit(inner, &batch.header).map(|()| Placed::New(batch));
        };
        let accepted = self.accept(inner, header, transaction);
        if let Some(original) = accepted.inspect_err(|_| inner.note_refused(header))? {
            return Ok(Placed::Repeat(original));
        }
        batch.header.assign(inner.state.next, epoch);
        Ok(Placed::New(batch))
    }

    /// Checks a producer's batch, and pays for it unless it is a repeat.
    fn accept(
        &self,
        inner: &mut Inner,
        header: &BatchHeader,
        transaction: Option<Serial>,
    ) -> Result<Option<Appended>> {
        let is_recent = inner.replica.refusals.are_recent();
        let may_skip = is_recent || !inner.replica.refusals.first.is_empty();
        let newcomer = may_skip.then(|| inner.newcomer(header)).flatten();
        if is_recent && newcomer.is_some_and(|(_, sequence)| sequence > 0) {
            return Err(Error::not_leader());
        }
        let horizon = self.store().producer_horizon(io::wall_time());
        match inner.check_producer(header, transaction, horizon) {
            // Told of a gap, librdkafka takes a new epoch, and then stores again what it was unsure
            // of in any partition. This error it retries.
            Err(Error::OutOfOrderSequence { found, expected }) if found > expected && is_recent => {
                return Err(Error::not_leader());
            }
            Ok(None) => {}
            settled => return settled,
        }
        if let Some((who, found)) = newcomer
            && let Some(&(_, expected)) = inner.replica.refusals.first.iter().find(|it| it.0 == who)
            && found > expected
        {
            return Err(Error::OutOfOrderSequence { found, expected });
        }
        self.pay_to_fit(inner, header)?;
        newcomer.inspect(|(who, _)| inner.replica.refusals.first.retain(|it| it.0 != *who));
        Ok(None)
    }
}

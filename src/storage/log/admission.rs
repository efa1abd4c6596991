//! Whether a batch may be appended, and at which offsets.

use super::append::Appended;
use super::partition::{Inner, Partition};
use super::replica::{Origin, Role};
use crate::base::record::{Batch, BatchHeader, Sequenced};
use crate::base::types::{Error, LeaderEpoch, Refusal, Result};
use crate::runtime::io;

pub(super) enum Placed {
    /// With its offsets.
    New(Batch),
    /// Where an earlier copy of it is.
    Repeat(Appended),
}

fn sequenced(header: &BatchHeader) -> Option<Sequenced> {
    header.producer().filter(|_| !header.is_control())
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

    pub(super) fn note_refused(&mut self, header: &BatchHeader, error: Error) -> Error {
        if let Some(batch) = sequenced(header) {
            self.replica.refusals.note(batch.producer(), batch.first, &error);
        }
        error
    }

    pub(super) fn note_stored(&mut self, header: &BatchHeader) {
        if !self.replica.refusals.is_empty()
            && let Some(batch) = sequenced(header)
        {
            self.replica.refusals.on_stored(batch.producer(), batch.last);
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
        if let Origin::Leader(_) = origin {
            let batch = Partition::continuing(inner, batch, inner.admit(origin)?)?;
            return self.pay_to_fit(inner, &batch).map(|()| Placed::New(batch));
        }
        let header = &batch.header;
        let epoch = inner.admit(origin).map_err(|error| inner.note_refused(header, error))?;
        let accepted = self.judge(inner, origin, header).and_then(|original| match original {
            None => self.pay_to_fit(inner, &batch).map(|()| None),
            original => Ok(original),
        });
        if let Some(original) = accepted.map_err(|error| inner.note_refused(header, error))? {
            return Ok(Placed::Repeat(original));
        }
        batch.header.assign(inner.state.next, epoch);
        Ok(Placed::New(batch))
    }

    /// Where an earlier copy of the batch is, if this replica may say so.
    pub(super) fn original_of(
        &self,
        inner: &Inner,
        origin: Origin,
        header: &BatchHeader,
    ) -> Option<Appended> {
        let is_leading = inner.retired.is_none() && !inner.arriving && inner.admit(origin).is_ok();
        is_leading.then(|| self.judge(inner, origin, header).ok())??
    }

    /// Refuses a producer's batch that is out of turn. For a retry, returns where the original is.
    fn judge(
        &self,
        inner: &Inner,
        origin: Origin,
        header: &BatchHeader,
    ) -> Result<Option<Appended>> {
        let Origin::Producer { transaction, after_refusal, .. } = origin else { return Ok(None) };
        let expired = self.store().producer_horizon(io::wall_time());
        let checked = inner.check_producer(header, transaction, expired);
        let refusals = &inner.replica.refusals;
        let Some(batch) = sequenced(header).filter(|_| after_refusal || !refusals.is_empty())
        else {
            return checked;
        };
        // One that is unknown here may start at any sequence.
        let is_known =
            inner.state.producers.get(batch.id).is_some_and(|it| it.last_write >= expired);
        let expected = match checked {
            Err(Error::OutOfOrderSequence { expected, .. }) => Some(expected),
            Ok(None) if !is_known && after_refusal && batch.first > 0 => {
                return Err(Error::not_leader());
            }
            Ok(None) if !is_known => None,
            _ => return checked,
        };
        refusals.check(batch.producer(), batch.first, expected).map_or(checked, Err)
    }
}

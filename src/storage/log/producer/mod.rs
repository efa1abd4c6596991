//! Idempotent and transactional producers: storing each of their batches once, and in order.
//!
//! The stored part of this is in [`LogState`](super::LogState). This module checks batches against
//! it, and moves its older parts to files so that it stays small.

mod aborted;
mod paging;
mod refusals;
mod rules;

use std::cell::RefCell;
use std::rc::Rc;

pub use aborted::AbortedFiles;
pub use paging::ProducerFiles;
pub use refusals::Refusals;
#[cfg(feature = "broker")]
pub use rules::{has_open, last_ended};

use super::segment::SegmentSet;
use super::state::Appended;
use crate::base::record::{BatchHeader, Sequenced, Serial};
use crate::base::types::{Error, Result};

pub struct SequenceCheck {
    segments: Rc<SegmentSet>,
    pub refusals: RefCell<Refusals>,
}

fn sequenced(header: &BatchHeader) -> Option<Sequenced> {
    header.producer().filter(|_| !header.is_control())
}

impl SequenceCheck {
    pub fn new(segments: Rc<SegmentSet>) -> SequenceCheck {
        SequenceCheck { segments, refusals: RefCell::default() }
    }

    /// Refuses a producer's batch that is out of turn. For a retry, returns where the original is.
    /// The last two arguments are those of [`Origin::Producer`](super::replica::Origin).
    pub fn check(
        &self,
        header: &BatchHeader,
        transaction: Option<Serial>,
        after_refusal: bool,
    ) -> Result<Option<Appended>> {
        if header.producer().is_none() {
            return Ok(None);
        }
        let (state, refusals) = (self.segments.state(), self.refusals.borrow());
        let expired = self.segments.context.resources.limits.producer_horizon();
        let checked = rules::check_producer(&state, header, transaction, expired);
        let Some(batch) = sequenced(header).filter(|_| after_refusal || !refusals.is_empty())
        else {
            return checked;
        };
        // One that is unknown here may start at any sequence.
        let is_known = state.producers.get(batch.id).is_some_and(|it| it.last_write >= expired);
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

    pub fn on_refused(&self, header: &BatchHeader, error: Error) -> Error {
        if let Some(batch) = sequenced(header) {
            self.refusals.borrow_mut().note(batch.producer(), batch.first, &error);
        }
        error
    }

    /// Makes a gap retriable if the producer has stored nothing since this replica was elected, at
    /// offset `first`. The batch ahead may have gone to the old leader, and be on its way here.
    /// Told of the gap, librdkafka would take a new epoch and store its unanswered batches twice.
    #[cfg(feature = "broker")]
    pub fn excuse_gap(
        &self,
        header: &BatchHeader,
        first: crate::base::types::Offset,
        error: Error,
    ) -> Error {
        let Error::OutOfOrderSequence { found, expected } = error else { return error };
        let state = self.segments.state();
        let known = header.producer().and_then(|batch| state.producers.get(batch.id));
        match refusals::is_after(found, expected) && known.is_some_and(|it| it.ends_before(first)) {
            true => Error::not_leader(),
            false => error,
        }
    }

    pub fn on_stored(&self, header: &BatchHeader) {
        if !self.refusals.borrow().is_empty()
            && let Some(batch) = sequenced(header)
        {
            self.refusals.borrow_mut().on_stored(batch.producer(), batch.last);
        }
    }
}

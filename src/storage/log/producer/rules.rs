//! Which of a producer's batches and markers a leader takes. There is no I/O here.
//!
//! A transaction opens in a partition only when its coordinator has confirmed its serial. Once a
//! marker has ended that serial, neither a late batch nor a repeated marker has any effect.

use crate::base::record::{BatchHeader, Serial};
use crate::base::types::{Error, Producer, ProducerId, Refusal, Result, Timestamp};
use crate::storage::log::state::{Appended, LogState};

fn out_of_turn(message: &'static str) -> Error {
    Refusal::InvalidTransactionState.because(message).into()
}

pub fn has_open(state: &LogState, producer: Producer) -> bool {
    state.transactions.open(producer.id).is_some_and(|(_, epoch)| epoch == producer.epoch)
}

pub fn last_ended(state: &LogState, producer: ProducerId) -> Option<Serial> {
    state.producers.get(producer)?.last_ended()
}

fn has_ended(state: &LogState, producer: ProducerId, serial: Serial) -> bool {
    last_ended(state, producer).is_some_and(|last| serial.is_over_by(last))
}

/// Refuses a batch that is out of turn. For a retry, returns where the original is.
pub fn check_producer(
    state: &LogState,
    header: &BatchHeader,
    confirmed: Option<Serial>,
    expired: Timestamp,
) -> Result<Option<Appended>> {
    let Some(batch) = header.producer() else { return Ok(None) };
    if header.is_control() {
        return check_marker(state, batch.producer(), confirmed);
    }
    let is_open = state.transactions.open(batch.id).is_some();
    let retry = state.producers.check(header, if is_open { Timestamp::NONE } else { expired });
    let may_join = || match confirmed {
        _ if is_open && !has_open(state, batch.producer()) => false,
        Some(serial) => !has_ended(state, batch.id, serial),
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
    state: &LogState,
    producer: Producer,
    confirmed: Option<Serial>,
) -> Result<Option<Appended>> {
    let (next, current) = (state.next, state.producers.get(producer.id).map(|it| it.epoch));
    match (confirmed, current) {
        (Some(serial), _) => {
            Ok(has_ended(state, producer.id, serial).then_some(Appended { first: next, next }))
        }
        (None, Some(current)) if producer.epoch < current => {
            Err(Error::StaleProducerEpoch { found: producer.epoch, current })
        }
        (None, _) => Ok(None),
    }
}

//! The handlers for transactions. Each checks the caller's ACLs before it asks a coordinator.

pub mod add;
mod admission;
pub mod describe;
pub mod describe_producers;
pub mod lifecycle;
pub mod offset_commit;
pub mod write_markers;

pub use admission::{Admission, admit};
use kafka_protocol::ResponseError;
use kafka_protocol::messages as kafka;

use crate::base::types::{Producer, ProducerId};
use crate::broker::state::Core;

fn producer(id: kafka::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}

/// A coordinator's refusal, for a client that may not know the code for being fenced.
pub fn for_client(core: &Core, error: ResponseError, knows_fenced: bool) -> ResponseError {
    if error == ResponseError::PolicyViolation {
        core.warn(format_args!(
            "no capacity for a transactional id or its partitions; reuse ids, lower \
             transactional.id.expiration.ms, or raise corelog.transactions.max.bytes"
        ));
    }
    match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        error => error,
    }
}

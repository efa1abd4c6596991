//! The handlers for transactions. Each checks the caller's ACLs before it asks a coordinator.

mod add;
mod admission;
mod describe;
mod describe_producers;
mod end;
mod init_producer_id;
mod list;
mod offset_commit;
mod write_markers;

pub use add::{add_offsets, add_partitions};
pub use admission::{Admission, admit};
pub use describe::describe_transactions;
pub use describe_producers::describe_producers;
pub use end::end_transaction;
pub use init_producer_id::init_producer_id;
use kafka_protocol::ResponseError;
use kafka_protocol::messages as kafka;
pub use list::list_transactions;
pub use offset_commit::offset_commit;
pub use write_markers::write_markers;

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

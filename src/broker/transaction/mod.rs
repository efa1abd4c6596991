//! Transactions: the coordinator of transactional ids, and its messages to and from partitions.
//!
//! One [`Ids`] serves each partition of `__transaction_state`, and does no I/O. The
//! [`Transactions`] service carries its markers to the partitions, and their leaders' questions to
//! it, on this node or another.
//!
//! What must stay true:
//!
//! 1. A partition is durably a part of a transaction before it accepts a write of that transaction.
//! 2. An outcome is durable before any marker is sent, and markers are sent until each partition
//!    has committed its own, by whichever node coordinates by then.
//! 3. An id's next transaction begins only after that.

mod ids;
mod markers;
mod remote;
mod service;
mod state;
mod steps;
#[cfg(test)]
mod tests;

pub use ids::Ids;
pub use service::{Transactions, transactions_topic};
pub use state::{Context, Phase, Record, State, TransactionalId};
pub use steps::{AddPartitions, End, Init};

pub use crate::broker::coordinator::Answer;
pub use crate::settings::TransactionSettings as Config;

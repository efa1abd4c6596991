//! Consumer groups and their committed offsets, as a state machine without I/O.
//!
//! One [`Groups`] table serves each partition of `__consumer_offsets`, on the runtime of
//! [`crate::broker::coordinator`]. A [`Group`] is the membership, under one protocol. Its offsets sit
//! beside it, and outlive a change of protocol.

mod budget;
pub mod classic;
mod commits;
pub mod consumer;
mod expiry;
mod kind;
mod offsets;
mod pending;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod topic;

pub use commits::{Commit, Committer};
pub use kind::{Group, Listing};
pub use offsets::{Committed, TopicPartition};
pub use pending::Vouched;
pub use record::Record;
pub use table::Groups;
pub use topic::{coordinator, offsets_topic};

use crate::broker::coordinator::Budget;
pub use crate::settings::GroupSettings as Config;

/// The time, the topics, and the way to write records and to reply.
pub type Context<'a> = crate::broker::coordinator::Context<'a, Record>;
/// Any text of up to 32,767 bytes.
pub type GroupId = std::sync::Arc<str>;
/// A value, or the code that the client gets.
pub type Answer<T> = Result<T, kafka_protocol::ResponseError>;

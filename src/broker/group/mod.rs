//! Consumer groups and their committed offsets, as a state machine without I/O.
//!
//! One [`Groups`] table serves each partition of `__consumer_offsets`. A [`Group`] is the
//! membership, under one protocol. Its offsets sit beside it, and outlive a change of protocol.
//! Replaying the partition must restore every offset and assignment that a client was told of.

mod budget;
pub mod classic;
mod commits;
pub mod consumer;
mod expiry;
mod kind;
mod offsets;
mod pending;
mod record;
pub mod share;
pub mod streams;
mod summary;
mod table;
#[cfg(test)]
mod tests;

pub use kind::Group;
pub use offsets::{Commit, Committed, Committer, TopicPartition, VerifiedTransaction};
pub use record::{Context, Record};
pub use summary::{GroupId, Listing, Subscribed};
pub use table::{Groups, coordinator, offsets_topic};

pub use crate::broker::coordinator::{Answer, Budget};
pub use crate::settings::GroupSettings as Config;

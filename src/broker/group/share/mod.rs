//! Share groups (KIP-932): their members, and the stored progress of their queues.
//!
//! The members are those of a consumer group, except that they share partitions and so never wait
//! for each other. A queue is run by its partition's leader, and is opaque here. Only the leader
//! that opened it last can change it, so its history never forks.

mod assignor;
mod group;
mod queues;
mod steps;
mod stored;

pub use group::ShareGroup;
pub use queues::{Opened, Save};
pub use stored::{Change, Progress, RECORD_TYPE};

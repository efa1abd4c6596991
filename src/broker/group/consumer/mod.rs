//! Groups whose partitions the broker assigns (KIP-848, `group.protocol=consumer`).
//!
//! Members send only heartbeats. There is no barrier: a rebalance stops just the partitions that
//! move, and a slow member delays just those that it must give up.

mod assignor;
mod describe;
mod group;
mod heartbeat;
mod member;
mod offsets;
mod partitions;
mod record;
mod steps;
mod subscription;
mod target;
#[cfg(test)]
mod tests;

pub use assignor::Assignor;
pub use describe::Description;
pub use group::ConsumerGroup;
pub use heartbeat::{Epoch, Epochs, GroupError, Heartbeat, Outcome};
pub use member::Member;
pub use partitions::{Partitions, by_topic};
pub use record::{Change, RECORD_TYPE};

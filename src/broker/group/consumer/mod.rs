//! Groups whose partitions the broker assigns (KIP-848, `group.protocol=consumer`).
//!
//! Members send only heartbeats. There is no barrier: a rebalance stops just the partitions that
//! move, and a slow member delays just those that it must give up.
//!
//! Such a group also takes classic members, while it changes its protocol, and it is the membership
//! of a Streams group.

mod assignor;
mod classic_members;
mod describe;
mod group;
mod heartbeat;
mod member;
mod migration;
mod offsets;
mod partitions;
mod record;
mod session;
mod steps;
mod subscription;
mod target;
#[cfg(test)]
mod tests;

pub use assignor::Assignor;
pub use describe::Description;
pub use group::ConsumerGroup;
pub use heartbeat::{Epoch, Epochs, GroupError, Heartbeat, Outcome};
pub use member::{Kind, Member, Process};
pub use migration::downgrade;
pub use partitions::{Partitions, Subscriber, TopicSizes, by_topic};
pub use record::{Change, RECORD_TYPE};
pub use session::Limits;
pub use target::Planner;

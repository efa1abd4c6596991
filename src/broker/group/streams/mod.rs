//! Streams groups (KIP-1071, `group.protocol=streams`): the broker assigns an application's tasks.
//!
//! The members are those of a consumer group, and a task stands in for a partition. So a task is
//! active on one member at a time. The threads of a process also share its state directory, so no
//! two of them have the same task, in either role.

mod assignor;
mod describe;
mod endpoints;
mod group;
mod layout;
mod steps;
mod tasks;
#[cfg(test)]
mod tests;
mod topology;

pub use describe::Description;
pub use endpoints::Endpoints;
pub use group::{Beat, Outcome, StreamsGroup};
pub use layout::Status;
pub use tasks::{Assignment, TaskLists, TaskOffsets};
pub use topology::{InternalTopic, Subtopology, Topology};

//! Work queues: what one share group has done with the records of one partition.
//!
//! The partition's leader runs the queue, on the shard that owns the partition, and saves its
//! changes with the group's coordinator.
//!
//! | file | its job |
//! |---|---|
//! | `runs`, `keys`, `open`, `position` | the open records and their order by key; what else is saved |
//! | `intake`, `state` | what the log, the members and time do to those; up to here there is no I/O |
//! | `due_index`, `feeder` | the delayed records by time; opening records as they are needed |
//! | `batches` | reading the records that are delivered |
//! | `calls` | calls to the coordinator and to other leaders |
//! | `loading`, `running`, `waiters` | taking a queue over; a running queue, and the fetches that wait |
//! | `tasks`, `dead_letters`, `losses` | what a queue does in the background |
//! | `service` | the queues of a node, and the requests that reach them |
//!
//! What must stay true:
//!
//! 1. A record before the position is finished, unless it is in a run or is delayed past the last
//!    one that was taken from the index. So the index can be built again from the log.
//! 2. An acknowledgement is answered only when a save that includes it is durable, and only the
//!    queue's latest owner can save. A delivery is sent only when no other node can be that.
//! 3. A record is durably given up before it is written to the dead-letter topic, and is finished
//!    only after that write.

mod batches;
mod calls;
mod dead_letters;
mod due_index;
mod feeder;
mod intake;
mod keys;
mod loading;
mod losses;
mod open;
mod position;
mod running;
mod runs;
mod service;
mod state;
mod tasks;
#[cfg(test)]
mod tests;
mod waiters;

pub use running::Confirmation;
pub use runs::MemberKey;
pub use service::{Departure, Queues, Visit, Visited};
pub use state::{Acknowledgement, Verdict, Wanted};

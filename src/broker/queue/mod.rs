//! Work queues: what one share group has done with the records of one partition.
//!
//! The partition's leader runs the queue, on the shard that owns the partition, and saves its
//! changes with the group's coordinator.
//!
//! | file | its job; the first four do no I/O |
//! |---|---|
//! | `runs`, `keys`, `position` | the open records; their order by key; what else is saved |
//! | `state` | what each event does to those |
//! | `due_index`, `feeder` | the delayed records by time; opening records as they are needed |
//! | `batches` | reading the records that are delivered |
//! | `link` | calls to the coordinator and to other leaders |
//! | `running`, `tasks`, `dead_letters`, `losses` | a running queue, and what it does in the background |
//! | `service` | loading queues, and the requests that reach them |
//!
//! What must stay true:
//!
//! 1. A record before the position is finished, unless it is in a run or is delayed past the last
//!    one that was taken from the index. So the index can be built again from the log.
//! 2. Neither an acknowledgement nor a delivery is answered before a save that includes it is
//!    durable. A leader that has been replaced, or whose group was reset, cannot save.
//! 3. A record is durably given up before it is written to the dead-letter topic, and is finished
//!    only after that write.

mod batches;
mod dead_letters;
mod due_index;
mod feeder;
mod keys;
mod link;
mod losses;
mod position;
mod running;
mod runs;
mod service;
mod state;
mod tasks;
#[cfg(test)]
mod tests;

pub use running::Confirmation;
pub use runs::MemberKey;
pub use service::{Queues, Visit, Visited};
pub use state::{Acknowledgement, Verdict, Wanted};

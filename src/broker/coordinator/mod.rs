//! State machines that are kept in a compacted internal topic.
//!
//! Each partition of the topic has one [`StateMachine`], run by one task on the shard that owns the
//! partition. The task replays the log, and then takes requests in bursts: it runs them, appends
//! their records together, and releases their replies.
//!
//! What must stay true:
//!
//! 1. A reply is released only when every record written before it is durable, so no client sees
//!    state that a crash could undo.
//! 2. A machine whose records were not stored is dropped, with the replies that it holds, and is
//!    loaded again. So is one whose partition has moved.
//! 3. A partition's queue of requests has one receiver, so its log has one writer.

mod batching;
mod budget;
pub mod codec;
mod handle;
mod machine;
mod pattern;
mod task;
#[cfg(test)]
pub mod testing;
mod topics;

pub use budget::Budget;
pub use handle::{Coordinator, Unavailable, partition_of};
pub use machine::{Answer, Context, Reply, StateMachine};
pub use pattern::whole_match;
pub use topics::{TopicInfo, Topics, topic};

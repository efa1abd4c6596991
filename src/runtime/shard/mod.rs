//! Shards and what they share: mailboxes and the routing table, and nothing else.
//!
//! Only its own thread touches a shard's state. Other threads send it jobs.

mod mailbox;
mod queue;
mod routing;
mod thread;

pub use mailbox::{Inbox, Mailbox, mailbox};
pub use routing::{Placement, Route, Routes, RoutingTable};
pub use thread::{Thread, check_cpus};

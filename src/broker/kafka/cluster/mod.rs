//! The handlers that describe brokers and their drives, elect leaders and reassign partitions.
//!
//! Any node takes these requests, and forwards the changes to the active controller.

mod controller;
pub mod describe;
pub mod describe_log_dirs;
pub mod elect_leaders;
pub mod reassignments;

//! The handlers that describe brokers and their drives, elect leaders and reassign partitions.
//!
//! Any node takes these requests, and forwards the changes to the active controller.

pub mod alter_log_dirs;
mod controller;
pub mod describe;
pub mod describe_log_dirs;
pub mod describe_quorum;
pub mod elect_leaders;
pub mod reassignments;
pub mod update_features;

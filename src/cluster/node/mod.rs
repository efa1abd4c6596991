//! This node as a member of a cluster, or as a cluster of its own.
//!
//! The control-plane thread finds the cluster, takes part in the quorum, is the controller while it
//! leads the quorum, sends heartbeats, and keeps the engine's topics as the image has them. Other
//! threads reach it through a [`Cluster`]. What must stay true:
//!
//! 1. A shard never waits for the control-plane thread on the path of a record.
//! 2. A change to the membership file is durable before any other node hears of it.
//! 3. A process registers at most once, and only after the voters have checked its files.

mod active_controller;
mod catalog;
mod control_plane;
mod controller_client;
mod discovery;
mod formation;
#[cfg(test)]
mod forms;
mod handle;
mod health;
mod listener;
mod local;
mod lone_controller;
mod membership;
mod metadata_follower;
mod metrics;
mod only_voter;
mod quorum_reset;
mod relay;
mod session;
mod set_aside;
mod state;
mod summary;
mod summary_query;
mod surplus;

pub use catalog::{Catalog, Replicas};
pub use handle::Cluster;
pub use membership::Membership;
pub use quorum_reset::describe_damage;
pub use relay::{Answers, Service};
pub use set_aside::{is_half_set_aside, keep_aside, lock_stopped, set_aside_node};
pub use state::Config;
pub use summary::{ClusterSummary, TopicSummary};
pub use summary_query::SummaryQuery;

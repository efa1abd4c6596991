//! The embeddable API over all shards.
//!
//! [`Engine`] and [`Log`] are handles that any thread can use: each call becomes a job in the
//! mailbox of the shard that owns the partition. The broker runs on the shards' own threads, and
//! uses [`Shard`] directly. A partition is touched only by its owner, and only the first shard
//! changes the metadata.

#[cfg(feature = "broker")]
mod backup;
mod boot;
#[cfg(feature = "broker")]
mod drive_moves;
mod drives;
pub mod files;
mod follower;
mod handle;
mod housekeeping;
#[cfg(feature = "broker")]
mod leases;
pub mod lock;
pub mod metadata_file;
mod metadata_store;
mod node;
mod options;
mod paging;
mod partition;
mod partitions;
#[cfg(feature = "broker")]
mod placement;
mod scrub;
mod shard;
mod siblings;
mod table;
mod topics;
mod wait;
#[cfg(feature = "broker")]
mod wanted_moves;

pub use files::{MEMBERSHIP, QUORUM_DIRECTORY};
pub use follower::Follower;
pub use handle::{Engine, TopicInfo};
pub use node::Node;
pub use options::Options;
pub use partition::{Log, PendingAppend};
pub use shard::Shard;
pub use table::Table;
pub use wait::Wait;
#[cfg(feature = "broker")]
pub use {
    leases::LEASE, metadata_store::random_uuid, placement::Order, siblings::SiblingRouter,
    topics::reroute_after,
};

//! The embeddable API over all shards.
//!
//! [`Engine`] and [`Log`] are handles that any thread can use: each call becomes a job in the
//! mailbox of the shard that owns the partition. The broker runs on the shards' own threads, and
//! uses [`Shard`] directly.

mod boot;
mod control;
mod cut;
mod drives;
pub mod files;
mod follower;
mod handle;
mod housekeeping;
pub mod lock;
mod node;
mod options;
mod paging;
mod partition;
mod placement;
mod scrub;
mod siblings;
mod table;
mod topics;
mod volumes;
mod wait;

pub use control::random_uuid;
#[cfg(feature = "broker")]
pub use cut::LEASE;
pub use files::{MEMBERSHIP, QUORUM_DIRECTORY};
pub use follower::Follower;
pub use handle::{Engine, TopicInfo};
pub use node::{Node, Shard};
pub use options::Options;
pub use partition::{Log, PendingAppend};
pub use placement::Order;
#[cfg(feature = "broker")]
pub use siblings::Courier;
pub use table::Table;
pub use wait::Wait;

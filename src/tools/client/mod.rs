//! A small blocking Kafka client: what the command-line tools need, for any broker or cluster.
//!
//! A `Connection` speaks to one broker, a `Cluster` knows which broker to ask, and the producer,
//! the consumer, the group member and the admin calls are built on those two.
//! Every wait has a time-out.

mod access;
mod admin_client;
mod assignment;
mod batches;
mod channel;
mod cluster;
mod connection;
mod consumer;
mod coordinator;
mod dialing;
mod error;
mod groups;
mod member;
mod offsets;
mod producer;
mod send_queue;
mod share_groups;
mod share_member;
mod topics;

pub use admin_client::AdminClient;
pub use channel::Channel;
pub use cluster::{Cluster, Partition, Topic};
pub use connection::Connection;
pub use consumer::{Consumer, Cursor};
pub use coordinator::Positions;
pub use error::{ClientError, Rejection};
pub use groups::{Group, GroupMember, ListedGroup};
pub use member::Member;
pub use offsets::OffsetSpec;
pub use producer::Producer;
pub use share_member::{Held, ShareMember, Verdict};
pub use topics::{Configurable, NewTopic, Sizes};

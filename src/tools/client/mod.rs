//! A small blocking Kafka client: what the command-line tools need, for any broker or cluster.
//!
//! A `Connection` speaks to one broker, a `Cluster` knows which broker to ask, and the producer,
//! the consumer, the group member and the admin calls are built on those two.
//! Every wait has a time-out.

mod access;
mod admin;
mod assignment;
mod backoff;
mod channel;
mod cluster;
mod connection;
mod consumer;
mod coordinator;
mod copying;
mod dialing;
mod error;
mod groups;
mod login;
mod member;
mod offsets;
mod operator;
mod partitioner;
mod producer;
mod replicas;
mod send_queue;

pub use admin::NewTopic;
pub use cluster::{Cluster, Topic};
pub use connection::Connection;
pub use consumer::{Consumer, Cursor};
pub use coordinator::Positions;
pub use error::{ClientError, Rejection};
pub use groups::{Group, GroupMember};
pub use member::Member;
pub use offsets::Landmark;
pub use operator::Operator;
pub use producer::Producer;

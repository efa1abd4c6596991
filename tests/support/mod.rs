//! Fixtures for black-box tests: the real binary, and a client that speaks the raw protocol.
//!
//! Nothing here uses the crate under test, so that a mistake in it cannot cancel itself out.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of the fixtures")]

pub mod admin;
pub mod batch;
mod broker;
mod cluster;
mod codec;
mod connection;
pub mod consumer_group;
pub mod groups;
mod load;
mod node;
mod operator;
pub mod pressure;
mod process;
pub mod redis;
pub mod requests;
pub mod security;
pub mod share_group;
mod snapshot;
pub mod tier;
pub mod transactions;
mod wait;

pub use batch::{Batch, Record, StoredBatch};
pub use broker::{Broker, Serve, allowed_cpus, corelog, scratch_dir};
pub use cluster::Cluster;
pub use codec::Codec;
pub use connection::Connection;
pub use load::SetOnDrop;
pub use node::Node;
pub use process::Process;
pub use requests::Topic;
pub use snapshot::Snapshot;
pub use wait::{TIMEOUT, wait_for, wait_until};

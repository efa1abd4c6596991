//! Kafka's protocol: the request loop, and one handler for each API.
//!
//! [`serve()`] reads requests, and [`dispatch`] picks their handlers. The connection's core parses
//! and checks a request, and sends one message to each other core that owns some of its partitions.
//! Every handler checks its caller's ACLs as Kafka does.

mod access;
mod admin;
mod api_versions;
mod cluster;
mod codes;
mod configs;
mod dispatch;
mod fetch;
mod find_coordinator;
mod frames;
mod groups;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod owners;
mod produce;
mod rejection;
mod replies;
mod sasl;
mod serve;
mod share;
mod target;
mod topics;
mod topology;
mod transactions;

pub use sasl::log_in;
pub use serve::{Resumable, serve};

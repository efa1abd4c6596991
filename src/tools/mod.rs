//! The `corelog` command, and the Kafka client, console, benchmarks and offline tools behind it.
//!
//! A command reaches a running broker only as a client, so the broker's ACLs apply to it. It
//! touches a data directory only while it holds that directory's lock.
//!
//! It may import from every folder up to `broker`.

pub(crate) mod bench;
pub(crate) mod cli;
pub(crate) mod client;
mod console;
pub(crate) mod doctor;
pub(crate) mod offline;
mod queries;
mod text;

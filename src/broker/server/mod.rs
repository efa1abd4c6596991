//! The Kafka broker: connections, and one small handler for each API.
//!
//! It runs on the engine's own threads. A connection stays on one core, which parses and checks its
//! requests, and sends each other core one message for its share of the partitions.

mod affinity;
mod api;
mod broker;
mod caller;
mod cluster;
mod connection;
mod fairness;
mod fatal;
mod frames;
mod listen;
mod login;
mod memory;
mod monitor;
mod mounts;
mod quotas;
mod redis;
mod replies;
mod run;
mod seats;
mod sending;
mod tables;
mod threads;
mod warnings;

pub use run::{engine_options, run};

//! Start-up and shutdown, the listeners, and the way of a new connection to its core.
//!
//! A connection reaches a core only with a connection permit, and only after the TLS handshake and
//! the Kafka login that its listener requires.

mod cluster;
mod fatal;
mod handshake;
mod listen;
mod mounts;
mod router;
mod run;
mod threads;
mod tier;

pub use run::{engine_options, run};

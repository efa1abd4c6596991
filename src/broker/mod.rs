//! The broker: coordinators, client connections, and a handler for each request.
//!
//! It runs on the engine's own threads. Each folder imports only from the rows above its own:
//!
//! | folder | its job |
//! |---|---|
//! | [`coordinator`] | runs state machines that are stored in a compacted internal topic |
//! | [`group`], [`transaction`] | the two state machines; transactions also use groups |
//! | [`queue`] | what share groups have done with each partition's records |
//! | [`tier`] | the copy of all topics in an object store |
//! | [`state`] | what all connections share, and the limits on them |
//! | [`connection`] | one client's socket and login, under either protocol |
//! | [`http`] | the HTTP server, which the console uses too |
//! | [`kafka`], [`redis`], [`monitor`] | the protocols; `monitor` is HTTP for metrics and probes |
//! | [`server`] | start-up, listeners and shutdown |
//!
//! A connection's responses leave in the order of its requests, and all that a client can make the
//! broker hold counts against a memory budget.
//!
//! It may import from every folder up to `cluster`.

mod connection;
pub(crate) mod coordinator;
pub(crate) mod group;
pub(crate) mod http;
mod kafka;
mod monitor;
pub(crate) mod queue;
mod readiness;
mod redis;
pub(crate) mod server;
mod state;
pub(crate) mod tier;
pub(crate) mod transaction;

//! The broker: coordinators, client connections, and a handler for each request.
//!
//! A connection's responses leave in the order of its requests, and all that a client can make the
//! broker hold counts against a memory budget.
//!
//! It may import from every folder up to `cluster`.

pub(crate) mod coordinator;
pub(crate) mod group;
pub(crate) mod server;
pub(crate) mod transaction;

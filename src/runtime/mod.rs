//! The event loop and its drivers, the shards that run it, and what is known of the machine.
//!
//! Files, sockets and time reach a shard only through `io`, so the code above runs unchanged on
//! the simulated machine. Shards share only their mailboxes and the routing table.
//!
//! It may import from `base`.

pub(crate) mod io;
#[cfg(feature = "broker")]
pub(crate) mod machine;
pub(crate) mod shard;

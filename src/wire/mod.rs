//! The Kafka and Redis protocols, and logins, as functions from bytes to values and back.
//!
//! Nothing here opens a socket. A decoder never allocates more than its input can justify.
//!
//! It may import from `base`, `runtime`, `storage` and `settings`.

pub(crate) mod protocol;
pub(crate) mod redis;
pub(crate) mod security;

//! Authentication and encryption: TLS, passwords and tokens. The only network I/O here is
//! the download of key sets, on a thread of its own.
//!
//! No secret is ever part of an error or of a `Debug` form.

pub mod certificates;
pub mod client;
mod handshake;
mod key_set;
pub mod oauth;
mod renewal;
mod revocation;
pub mod sasl;
pub mod scram;
mod stores;
mod subject;
pub mod tls;
mod trust;

pub use handshake::explain;
pub use renewal::Renewed;
pub use revocation::Serial;
pub use subject::subject;

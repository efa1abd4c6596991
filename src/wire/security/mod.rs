//! Authentication and encryption: TLS, passwords and tokens. There is no network I/O here.
//!
//! No secret is ever part of an error or of a `Debug` form.

pub mod certificates;
pub mod client;
mod handshake;
pub mod oauth;
mod renewal;
pub mod sasl;
pub mod scram;
pub mod tls;

pub use handshake::explain;
pub use renewal::Renewed;

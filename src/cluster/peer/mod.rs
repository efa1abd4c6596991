//! Connections between the nodes of a cluster: frames over a network, after a handshake.
//!
//! Nothing above this module knows whether the network is TCP or simulated. A frame may be lost
//! with its connection or arrive twice, so whatever is sent must be safe to repeat.

mod calls;
mod handshake;
mod multiplexer;
mod resolver;
#[cfg(test)]
pub mod simulated;
mod tcp;
mod transport;

pub use calls::{Caller, answer_calls};
pub use handshake::{Dialer, Failure, Lineage, PROTOCOL, Purpose, accept};
pub use multiplexer::{Lost, Multiplexer, answer_multiplexed};
pub use resolver::Resolver;
pub use tcp::Tcp;
pub use transport::{Detached, Link, Network};

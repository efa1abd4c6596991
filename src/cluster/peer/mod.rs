//! Connections between the nodes of a cluster: frames over a network, after a greeting.
//!
//! Nothing above this module knows whether the network is TCP or simulated. A frame may be lost
//! with its connection or arrive twice, so whatever is sent must be safe to repeat.

mod calls;
mod greeting;
mod lines;
mod resolver;
#[cfg(test)]
pub mod simulated;
mod tcp;

use std::io;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use calls::{Caller, answer_calls};
pub use greeting::{Dialer, Failure, Lineage, PROTOCOL, Purpose};
pub use lines::{Lines, Lost, answer_line};
pub use resolver::Resolver;
pub use tcp::Tcp;

pub trait Network: Send + Sync {
    fn connect<'a>(&'a self, address: &'a str) -> LocalBoxFuture<'a, io::Result<Link>>;

    /// The connections that come to this node, for the calling thread.
    fn acceptor(&self) -> Box<dyn Acceptor>;
}

pub trait Acceptor {
    fn accept(&self) -> LocalBoxFuture<'_, io::Result<Link>>;
}

/// One end of a connection. It is of no use after a send or a receive has been cancelled.
pub trait Wire {
    /// Sends the pieces as one frame.
    fn send(&self, pieces: Vec<Bytes>) -> LocalBoxFuture<'_, io::Result<()>>;

    /// The next frame, or an error if it is longer than `limit`.
    fn receive(&self, limit: usize) -> LocalBoxFuture<'_, io::Result<Bytes>>;

    fn park(self: Box<Self>) -> Parked;
}

pub type Link = Box<dyn Wire>;

/// A connection on its way to the thread that calls it.
pub type Parked = Box<dyn FnOnce() -> io::Result<Link> + Send>;

async fn send_json(link: &Link, value: &impl Serialize) -> io::Result<()> {
    link.send(vec![serde_json::to_vec(value)?.into()]).await
}

async fn receive_json<T: DeserializeOwned>(link: &Link, limit: usize) -> io::Result<T> {
    Ok(serde_json::from_slice(&link.receive(limit).await?)?)
}

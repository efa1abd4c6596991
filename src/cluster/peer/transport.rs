//! What TCP and the simulated network both provide: connections that carry frames.

use std::io;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Network: Send + Sync {
    fn connect<'a>(&'a self, address: &'a str) -> LocalBoxFuture<'a, io::Result<Link>>;

    /// The connections that come to this node, for the calling thread.
    fn acceptor(&self) -> Box<dyn Acceptor>;
}

pub trait Acceptor {
    fn accept(&self) -> LocalBoxFuture<'_, io::Result<Link>>;
}

/// One end of a connection. It is of no use after a send or a receive has been cancelled.
pub trait Transport {
    /// Sends the pieces as one frame.
    fn send(&self, pieces: Vec<Bytes>) -> LocalBoxFuture<'_, io::Result<()>>;

    /// The next frame, or an error if it is longer than `limit`.
    fn receive(&self, limit: usize) -> LocalBoxFuture<'_, io::Result<Bytes>>;

    fn detach(self: Box<Self>) -> Detached;
}

pub type Link = Box<dyn Transport>;

/// A connection that is moving to another thread, which calls this to take it over.
pub type Detached = Box<dyn FnOnce() -> io::Result<Link> + Send>;

pub async fn send_json(link: &Link, value: &impl Serialize) -> io::Result<()> {
    link.send(vec![serde_json::to_vec(value)?.into()]).await
}

pub async fn receive_json<T: DeserializeOwned>(link: &Link, limit: usize) -> io::Result<T> {
    Ok(serde_json::from_slice(&link.receive(limit).await?)?)
}

//! The HTTP server of the metrics port and of the console: one request on each connection.
//!
//! A request's head, a connection's life and the number of connections are bounded. At the bound,
//! a new connection closes the oldest, so stalled clients cannot keep anyone out.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub head_bytes: usize,
    pub life: Duration,
}

/// Serves for ever. `tls` is asked for each connection, and handlers can extract the client's
/// [`SocketAddr`] as an [`Extension`].
pub async fn serve(
    socket: std::net::TcpListener,
    limits: Limits,
    tls: impl Fn() -> Option<Arc<ServerConfig>>,
    router: Router,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (socket, mut open) = (TcpListener::from_std(socket)?, VecDeque::<JoinHandle<_>>::new());
    loop {
        let (stream, peer) = match socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::debug!("cannot take an HTTP connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        open.retain(|task| !task.is_finished());
        if open.len() == limits.connections {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let answer = answer(stream, peer, tls(), limits, router.clone());
        open.push_back(tokio::spawn(tokio::time::timeout(limits.life, answer)));
    }
}

/// A client that leaves or stalls is its own concern.
async fn answer(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
    limits: Limits,
    router: Router,
) -> io::Result<()> {
    let router = router.layer(Extension(peer));
    match tls {
        Some(tls) => exchange(TlsAcceptor::from(tls).accept(stream).await?, limits, router).await,
        None => exchange(stream, limits, router).await,
    }
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    limits: Limits,
    router: Router,
) -> io::Result<()> {
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(limits.head_bytes);
    let served =
        server.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router));
    let outcome = served.await.map_err(io::Error::other);
    // Closing with input unread would reset the connection, and could lose the response.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.and(outcome)
}

//! Frames over TCP or TLS. Each frame follows its length, which takes four bytes.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::future::LocalBoxFuture;
use rustls::ServerConnection;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::resolver::Resolver;
use super::transport::{Acceptor, Detached, Link, Network, Transport};
use crate::runtime::io::tls::Session;
use crate::runtime::io::{Buffer, net};
use crate::wire::security::tls::{self, PeerTls};
use crate::wire::security::{Renewed, explain};

/// Frames up to this size take one read, with whatever follows them.
const READ: usize = 16 << 10;
/// A peer that has lost power sends no reset, so an idle connection is probed.
const KEEPALIVE: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Tcp {
    /// Where this node listens.
    pub socket: TcpListener,
    pub tls: Option<Arc<Renewed<PeerTls>>>,
    pub resolver: Resolver,
}

struct TcpAcceptor {
    listener: net::Listener,
    tls: Option<Arc<Renewed<PeerTls>>>,
}

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> LocalBoxFuture<'a, io::Result<Link>> {
        Box::pin(async move {
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
            let tls = self.tls.as_ref().map(|tls| tls::dial(tls.get().dialing.clone(), host));
            let tls = tls.transpose()?.map(Session::new);
            let address = self.resolver.resolve(address).await?;
            let socket =
                Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
            match socket.connect(&address.into()) {
                // The first send waits for the outcome.
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
                Ok(()) | Err(_) => open(net::Socket { tcp: socket.into(), tls }, address.ip()),
            }
        })
    }

    fn acceptor(&self) -> Box<dyn Acceptor> {
        let listener = self.socket.try_clone().and_then(net::Listener::new);
        let listener = listener.expect("a node that starts has a descriptor to spare");
        Box::new(TcpAcceptor { listener, tls: self.tls.clone() })
    }
}

impl Acceptor for TcpAcceptor {
    fn accept(&self) -> LocalBoxFuture<'_, io::Result<Link>> {
        Box::pin(async move {
            let (tcp, peer) = self.listener.accept().await?;
            let tls =
                self.tls.as_ref().map(|tls| ServerConnection::new(tls.get().accepting.clone()));
            let tls = tls.transpose().map_err(io::Error::other)?.map(Session::new);
            open(net::Socket { tcp, tls }, peer.ip())
        })
    }
}

fn open(socket: net::Socket, peer: IpAddr) -> io::Result<Link> {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    SockRef::from(&socket.tcp).set_tcp_keepalive(&keepalive)?;
    Ok(Box::new(Connection { stream: net::Stream::new(socket)?, peer, unread: RefCell::default() }))
}

struct Connection {
    stream: net::Stream,
    peer: IpAddr,
    unread: RefCell<Bytes>,
}

impl Connection {
    /// Callers take any failure for a node that is down and try again, so this one is logged here.
    fn log_if_tls(&self, error: &io::Error) {
        thread_local!(static LAST: Cell<Option<Instant>> = const { Cell::new(None) });
        let is_due = LAST.get().is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if let Some(cause) = explain(error).filter(|_| is_due) {
            LAST.set(Some(Instant::now()));
            tracing::warn!("no TLS with the peer at {}: {cause}", self.peer);
        }
    }

    async fn handshake(&self) -> io::Result<()> {
        self.stream.handshake().await.inspect_err(|error| self.log_if_tls(error))
    }

    /// The next `len` bytes.
    async fn take(&self, len: usize) -> io::Result<Bytes> {
        let mut unread = self.unread.take();
        if unread.len() < len {
            // An idle connection holds no buffer.
            self.stream.readable().await;
            let mut buffer = Buffer::new(len.max(READ));
            buffer.extend(&unread);
            while buffer.len() < len {
                let wanted = len.max(READ) - buffer.len();
                let received = self.stream.receive(&mut buffer.spare()[..wanted]);
                match received.inspect_err(|error| self.log_if_tls(error))? {
                    Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
                    Some(received) => buffer.advance(received),
                    None => {}
                }
                if buffer.len() < len {
                    self.stream.readable().await;
                }
            }
            unread = buffer.freeze().into();
        }
        let taken = unread.split_to(len);
        self.unread.replace(if unread.is_empty() { Bytes::new() } else { unread });
        Ok(taken)
    }
}

impl Transport for Connection {
    fn send(&self, pieces: Vec<Bytes>) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            self.handshake().await?;
            let len = u32::try_from(pieces.iter().map(Bytes::len).sum::<usize>());
            let len = len.map_err(io::Error::other)?.to_be_bytes();
            let all = [&len[..]].into_iter().chain(pieces.iter().map(|piece| &piece[..]));
            let mut slices: Vec<_> = all.map(IoSlice::new).collect();
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                let sent = self.stream.send(rest).await?;
                IoSlice::advance_slices(&mut rest, sent);
            }
            Ok(())
        })
    }

    fn receive(&self, limit: usize) -> LocalBoxFuture<'_, io::Result<Bytes>> {
        Box::pin(async move {
            self.handshake().await?;
            match self.take(4).await?.get_u32() as usize {
                len if len <= limit => self.take(len).await,
                len => Err(io::Error::other(format!("it sent a frame of {len} bytes"))),
            }
        })
    }

    /// The peer must be waiting for a reply, because bytes that were read ahead are dropped.
    fn detach(self: Box<Self>) -> Detached {
        let (peer, socket) = (self.peer, self.stream.into_socket());
        Box::new(move || open(socket, peer))
    }
}

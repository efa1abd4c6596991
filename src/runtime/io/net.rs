//! TCP sockets, with or without TLS.
//!
//! The driver reports readiness, and bytes move by non-blocking calls. So a waiting connection
//! holds no buffer, and every wait can be cancelled.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;

use rustls::pki_types::CertificateDer;

use super::executor;
use super::readiness::Readiness;
use super::tls::Session;

const CLOSED: i16 = libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR;

/// It must be dropped before its socket is closed.
struct Watch {
    id: u64,
    socket: RawFd,
    readiness: Rc<Readiness>,
}

impl Watch {
    fn new(socket: RawFd) -> Watch {
        executor::with(|reactor| {
            let (id, readiness) = reactor.sockets.add();
            reactor.driver.borrow_mut().watch(id, socket);
            Watch { id, socket, readiness }
        })
    }

    async fn until(&self, flags: i16) {
        self.readiness.changed.until(|| self.readiness.flags.get() & (flags | CLOSED) != 0).await
    }

    fn set(&self, flag: i16) {
        self.readiness.flags.set(self.readiness.flags.get() | flag);
    }

    fn clear(&self, flag: i16) {
        self.readiness.flags.set(self.readiness.flags.get() & !flag);
    }

    /// Makes a call that may find the socket not ready after all, which gives `None`.
    fn attempt<T>(&self, flag: i16, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.clear(flag);
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        executor::try_with(|reactor| {
            reactor.sockets.remove(self.id);
            reactor.driver.borrow_mut().unwatch(self.id, self.socket);
        });
    }
}

pub struct Listener {
    watch: Watch,
    socket: TcpListener,
}

impl Listener {
    pub fn new(socket: TcpListener) -> io::Result<Listener> {
        socket.set_nonblocking(true)?;
        Ok(Listener { watch: Watch::new(socket.as_raw_fd()), socket })
    }

    /// The next connection, which any thread can turn into a [`Stream`].
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            self.watch.until(libc::POLLIN).await;
            if let Some(accepted) = self.watch.attempt(libc::POLLIN, self.socket.accept())? {
                return Ok(accepted);
            }
        }
    }
}

/// A connection that belongs to no thread.
pub struct Socket {
    pub tcp: TcpStream,
    pub tls: Option<Box<Session>>,
}

impl From<TcpStream> for Socket {
    fn from(tcp: TcpStream) -> Socket {
        Socket { tcp, tls: None }
    }
}

pub struct Stream {
    watch: Watch,
    socket: TcpStream,
    tls: Option<RefCell<Box<Session>>>,
}

/// Writes without raising SIGPIPE.
struct Sender<'a>(&'a TcpStream);

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        socket2::SockRef::from(self.0).send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if let [slice] = slices {
            return self.write(slice);
        }
        socket2::SockRef::from(self.0).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    pub fn new(Socket { tcp: socket, tls }: Socket) -> io::Result<Stream> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let watch = Watch::new(socket.as_raw_fd());
        // The session may hold bytes that the socket no longer has.
        watch.set(if tls.is_some() { libc::POLLIN } else { 0 });
        Ok(Stream { watch, socket, tls: tls.map(RefCell::new) })
    }

    /// The socket, for another thread to take over.
    pub fn into_socket(self) -> Socket {
        Socket { tcp: self.socket, tls: self.tls.map(RefCell::into_inner) }
    }

    /// Finishes the TLS handshake, if there is one to finish. It must come before any other use.
    pub async fn handshake(&self) -> io::Result<()> {
        let Some(tls) = self.tls.as_ref().filter(|tls| tls.borrow().connection.is_handshaking())
        else {
            return Ok(());
        };
        let flush = || tls.borrow_mut().flush(&mut Sender(&self.socket));
        loop {
            self.write(flush).await?;
            if !tls.borrow().connection.is_handshaking() {
                self.watch.set(libc::POLLIN);
                return Ok(());
            }
            self.readable().await;
            let read = tls.borrow_mut().connection.read_tls(&mut &self.socket);
            if self.watch.attempt(libc::POLLIN, read)? == Some(0) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let processed = tls.borrow_mut().process();
            // The alert tells the peer why.
            processed.inspect_err(|_| drop(flush()))?;
        }
    }

    pub fn peer_certificates(&self) -> Vec<CertificateDer<'static>> {
        let session = self.tls.as_ref().map(|tls| tls.borrow());
        session.as_ref().and_then(|it| it.connection.peer_certificates()).unwrap_or_default().into()
    }

    pub async fn readable(&self) {
        self.watch.until(libc::POLLIN).await
    }

    /// Ends when the peer will send no more.
    pub async fn closed(&self) {
        self.watch.until(0).await
    }

    /// Takes the bytes that have arrived: `None` if there are none, and 0 at the stream's end.
    pub fn receive(&self, into: &mut [u8]) -> io::Result<Option<usize>> {
        let Some(tls) = &self.tls else { return self.read(into) };
        let received = tls.borrow_mut().receive(into, |into| self.read(into))?;
        if received == Some(into.len()) {
            self.watch.set(libc::POLLIN);
        }
        Ok(received)
    }

    fn read(&self, into: &mut [u8]) -> io::Result<Option<usize>> {
        let received = self.watch.attempt(libc::POLLIN, (&self.socket).read(into))?;
        if received.is_some_and(|received| received < into.len()) {
            self.watch.clear(libc::POLLIN);
        }
        Ok(received)
    }

    /// Sends a prefix of `slices`, waiting until the socket takes at least a byte. After a
    /// cancelled call, the next must start with the same bytes, and its count may include them.
    pub async fn send(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let slices = &slices[..slices.len().min(super::MAX_SLICES)];
        let send = || match &self.tls {
            Some(tls) => tls.borrow_mut().send(slices, &mut Sender(&self.socket)),
            None => Sender(&self.socket).write_vectored(slices),
        };
        self.write(send).await
    }

    pub async fn send_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.send(&[IoSlice::new(bytes)]).await?..];
        }
        Ok(())
    }

    async fn write<T>(&self, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            if let Some(sent) = self.watch.attempt(libc::POLLOUT, attempt())? {
                return Ok(sent);
            }
            // A peer that has only stopped sending may still be reading.
            let writable = libc::POLLOUT | libc::POLLHUP | libc::POLLERR;
            let readiness = &self.watch.readiness;
            readiness.changed.until(|| readiness.flags.get() & writable != 0).await;
        }
    }

    /// Ends the connection in both directions.
    pub fn shut_down(&self) {
        // The only failure is a connection that has ended already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

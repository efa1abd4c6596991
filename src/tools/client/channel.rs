//! A blocking stream to a broker, with or without TLS.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::ClientConnection;

use crate::runtime::io::net::Socket;
use crate::runtime::io::tls::Session;
use crate::settings::HostPort;
use crate::wire::security::client::Security;
use crate::wire::security::tls;

pub struct Channel {
    pub tcp: TcpStream,
    tls: Option<ClientConnection>,
}

impl Channel {
    /// Tries each address that the host resolves to. The TLS handshake comes with the first write.
    pub fn dial(address: &HostPort, timeout: Duration, security: &Security) -> io::Result<Channel> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let tcp = outcome?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(timeout))?;
        tcp.set_write_timeout(Some(timeout))?;
        let tls =
            security.tls.clone().map(|config| tls::dial(config, &address.host)).transpose()?;
        Ok(Channel { tcp, tls })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.tcp.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut self.tcp);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    /// Waits until a read would have something to tell.
    pub fn peek(&self) -> io::Result<()> {
        match self.tls.as_ref().is_some_and(|tls| !tls.wants_read()) {
            true => Ok(()),
            false => self.tcp.peek(&mut [0]).map(drop),
        }
    }

    /// What the user should check if the broker closes the connection now.
    pub fn hint(&self) -> &'static str {
        match &self.tls {
            None => {
                "that a broker is running there, and whether its listener needs --tls or --user"
            }
            Some(tls) if tls.is_handshaking() => {
                "that a broker is running there, and that its listener has TLS, as this client does"
            }
            Some(_) => "that a broker is running there, and whether its listener needs --user",
        }
    }

    pub fn into_socket(self) -> Socket {
        Socket { tcp: self.tcp, tls: self.tls.map(Session::new) }
    }
}

impl Read for Channel {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.tcp).read(into),
            None => self.tcp.read(into),
        }
    }
}

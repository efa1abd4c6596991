//! A host and a port, not yet resolved.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io, vec};

/// `HOST:PORT`, with an IPv6 host in brackets. An empty host is read as `0.0.0.0`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl HostPort {
    /// Whether the host means every interface, so that no client can be sent to it.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_unspecified())
    }
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<HostPort, String> {
        let fail = |problem| {
            format!("{text:?} {problem}; write HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092")
        };
        let parts = text.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        let (host, port) = parts.ok_or_else(|| fail("is not a host and a port"))?;
        let port = port.parse().map_err(|_| fail("has no port from 0 to 65535"))?;
        let is_name = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let is_ipv6 =
            |ip: &str| ip.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if is_ipv6(ip) => ip,
            None if host.is_empty() => "0.0.0.0",
            None if host.chars().all(is_name) => host,
            None if is_ipv6(host) => return Err(fail("needs brackets around its IPv6 address")),
            _ => return Err(fail("has no valid host")),
        };
        Ok(HostPort { host: host.to_owned(), port })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let HostPort { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl ToSocketAddrs for HostPort {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        (self.host.as_str(), self.port).to_socket_addrs()
    }
}

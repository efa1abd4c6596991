//! Listening sockets. The first core accepts, and hands each connection to the least busy core.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_lite::future;
use socket2::{Domain, Socket, Type};

use super::handshake;
use super::router::{Incoming, ListenerKind, Router};
use crate::broker::connection::Client;
use crate::broker::redis;
use crate::broker::state::{ANONYMOUS, Broker, Core};
use crate::cluster::peer::{Resolver, Tcp};
use crate::runtime::io::{self, net};
use crate::settings::{HostPort, Listener, Protocol, SecuritySettings, Settings};
use crate::wire::security::tls::PeerTls;

const BACKLOG: i32 = 4096;
/// A busy core's turns are long, so accepting one connection in each would be too slow.
const ACCEPTS_PER_TURN: u64 = 64;
/// After a failure to accept, which would otherwise repeat at once.
const PAUSE: Duration = Duration::from_millis(10);
/// Kept open, to have a descriptor to give up when there are no more.
const SPARE: &str = "/dev/null";
/// The sockets of a killed broker stay bound for a moment, until the kernel has freed its rings.
const BIND_TIMEOUT: Duration = Duration::from_secs(1);

/// A socket that has its address and does not accept yet.
pub struct BoundListener {
    kind: ListenerKind,
    listener: Listener,
    socket: Socket,
}

impl BoundListener {
    pub fn new(listener: &Listener) -> Result<BoundListener> {
        let socket = bind_with_retry(&listener.bind, "--listen")?;
        Ok(BoundListener { kind: ListenerKind::Kafka, listener: listener.clone(), socket })
    }

    pub fn for_redis(address: &HostPort, protocol: Protocol) -> Result<BoundListener> {
        let listener =
            Listener { name: "Redis".into(), bind: address.clone(), advertise: None, protocol };
        let socket = bind_with_retry(address, "--redis-listen")?;
        Ok(BoundListener { kind: ListenerKind::Redis, listener, socket })
    }

    /// Where a program on this machine reaches it.
    pub fn local_address(&self) -> Result<HostPort> {
        let local =
            self.socket.local_addr()?.as_socket().context("the socket has no IP address")?;
        let bind = &self.listener.bind;
        let host = if bind.is_wildcard() { "127.0.0.1" } else { &bind.host };
        Ok(HostPort { host: host.into(), port: local.port() })
    }

    /// Its name, and its [`advertised`] host and port.
    pub fn describe(&self, own_host: &str) -> Result<(String, String, u16)> {
        let HostPort { host, port } =
            advertised(&self.listener, own_host, self.local_address()?.port);
        Ok((self.listener.name.clone(), host, port))
    }
}

/// The network of other nodes, if this one is in a cluster.
pub fn for_peers(settings: &Settings) -> Result<Option<Arc<Tcp>>> {
    let Some(address) = &settings.cluster.listen else { return Ok(None) };
    let tls = PeerTls::watch(settings)?.map(Arc::new);
    let socket = bind_with_retry(address, "--cluster-listen")?;
    socket.listen(BACKLOG).map_err(|error| explain(address, "--cluster-listen", error))?;
    let socket = std::net::TcpListener::from(socket);
    if tls.is_none() && !socket.local_addr()?.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "{address} takes nodes from other machines without authentication; set \
             corelog.cluster.tls.ca"
        );
    }
    let resolver = Resolver::start().context("cannot start a thread; raise `ulimit -u`")?;
    Ok(Some(Arc::new(Tcp { socket, tls, resolver })))
}

fn bind_with_retry(address: &HostPort, flag: &str) -> Result<Socket> {
    let start = Instant::now();
    loop {
        match bind(address) {
            Err(e) if e.kind() == ErrorKind::AddrInUse && start.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(10));
            }
            bound => return bound.map_err(|error| explain(address, flag, error)),
        }
    }
}

fn bind(address: &HostPort) -> std::io::Result<Socket> {
    // Clients differ in which of a name's addresses they try, and all try the IPv4 one.
    let resolved = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = resolved.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn explain(address: &HostPort, flag: &str, error: std::io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => {
            format!("stop the program that uses the port, or choose another with {flag}")
        }
        ErrorKind::PermissionDenied => format!("give {flag} a port above 1023"),
        _ => format!("give {flag} an address of this machine"),
    };
    anyhow!("cannot listen on {address}: {error}; {remedy}")
}

/// Starts serving on every core.
pub async fn start(broker: &Arc<Broker>, bound: Vec<BoundListener>) -> Result<()> {
    let mut listening = Vec::new();
    for BoundListener { kind, listener, socket } in bound {
        socket.listen(BACKLOG).map_err(|error| explain(&listener.bind, "--listen", error))?;
        let socket = std::net::TcpListener::from(socket);
        announce(&listener, socket.local_addr()?, &broker.settings.security);
        listening.push((kind, listener, socket));
    }
    let (router, queues) = Router::new(broker.clone());
    // The first shard takes all the listeners, and leaves none for the others.
    for (shard, queue) in broker.node.shards().zip(queues) {
        let (router, listening) = (router.clone(), std::mem::take(&mut listening));
        let job = broker.node.mailbox(shard).send(|shard| {
            let core = Core::new(router.broker.clone(), shard.clone());
            for (kind, listener, socket) in listening {
                io::spawn(accept(router.clone(), core.clone(), kind, listener, socket));
            }
            io::spawn(router.serve_all(core, queue));
        });
        job.await?;
    }
    Ok(())
}

fn announce(listener: &Listener, address: SocketAddr, security: &SecuritySettings) {
    let Listener { name, protocol, .. } = listener;
    match *protocol == Protocol::default() || *name == protocol.to_string() {
        true => tracing::info!("listening on {address} ({name})"),
        false => tracing::info!("listening on {address} ({name}, {protocol})"),
    }
    if let Some(warning) = exposure(address, *protocol, security) {
        tracing::warn!("{warning}");
    }
}

/// What a listener leaves open to other machines.
fn exposure(
    address: SocketAddr,
    protocol: Protocol,
    security: &SecuritySettings,
) -> Option<String> {
    if address.ip().to_canonical().is_loopback() {
        None
    } else if !security.identifies(protocol) {
        Some(format!(
            "{address} takes clients from other machines without authentication; set \
             sasl.enabled.mechanisms, or ssl.client.auth=required"
        ))
    } else if !protocol.has_tls {
        Some(format!(
            "logins and records cross the network to {address} unencrypted; give --tls-cert"
        ))
    } else {
        None
    }
}

async fn accept(
    router: Arc<Router>,
    core: Rc<Core>,
    kind: ListenerKind,
    listener: Listener,
    socket: std::net::TcpListener,
) {
    let socket = net::Listener::new(socket).expect("a listening socket can be non-blocking");
    let (broker, mut spare) = (&core.broker, File::open(SPARE).ok());
    if kind == ListenerKind::Redis {
        let shared = core.clone();
        io::spawn(async move { redis::keep_prepared(&shared).await });
        if broker.catalog.cluster().is_none()
            && let Err(error) = redis::topic(&core).await
        {
            tracing::warn!("the Redis port has no table for now: {error}");
        }
    }
    for count in 1.. {
        let accepted = socket.accept().await;
        match accepted.and_then(|(socket, peer)| Ok((socket.local_addr()?, socket, peer))) {
            Ok((local, socket, peer)) => {
                let admit = async {
                    let permit =
                        broker.connection_limits.take(peer.ip(), &broker.node.routes.load())?;
                    // The address that this client has reached is one that works for it.
                    let (reached, protocol) =
                        (local.ip().to_canonical().to_string(), listener.protocol);
                    let advertised = advertised(&listener, &reached, local.port()).into();
                    let caller = broker.caller(ANONYMOUS, peer);
                    let (socket, (resumable, meter, login)) = (socket.into(), Default::default());
                    let client = Client { peer, advertised, protocol, caller, meter, login };
                    let incoming = Incoming { kind, socket, client, resumable, permit };
                    handshake::admit(&router, incoming).await.map_err(String::from)
                };
                if let Err(full) = admit.await {
                    core.warn(format_args!("refused {peer}: {full}"));
                }
            }
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                core.warn(format_args!("cannot accept connections: {error}; raise `ulimit -n`"));
                // The client is closed with the spare's descriptor, so that it does not hang.
                drop(spare.take());
                let is_stuck = matches!(future::poll_once(socket.accept()).await, Some(Err(_)));
                spare = File::open(SPARE).ok();
                if is_stuck {
                    io::sleep(PAUSE).await;
                }
            }
            Err(error) => {
                core.warn(format_args!("cannot accept a connection: {error}"));
                io::sleep(PAUSE).await;
            }
        }
        if count % ACCEPTS_PER_TURN == 0 {
            io::yield_now().await;
        }
    }
}

/// The address that clients are given. `own_host` stands in for a wildcard.
fn advertised(Listener { bind, advertise, .. }: &Listener, own_host: &str, port: u16) -> HostPort {
    let host = if bind.is_wildcard() { own_host } else { &bind.host };
    advertise.clone().unwrap_or_else(|| HostPort { host: host.into(), port })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::ClientAuth;

    #[test]
    fn beyond_loopback_a_listener_is_warned_of_unless_it_identifies_and_encrypts() {
        let open = Some("0.0.0.0:1 takes clients from other machines without authentication");
        let clear = Some("logins and records cross the network to 0.0.0.0:1 unencrypted");
        for (address, protocol, client_auth, expected) in [
            ("127.0.0.1:1", "PLAINTEXT", ClientAuth::None, None),
            ("[::1]:1", "SASL_PLAINTEXT", ClientAuth::None, None),
            ("[::ffff:127.0.0.1]:1", "PLAINTEXT", ClientAuth::None, None),
            ("0.0.0.0:1", "PLAINTEXT", ClientAuth::Required, open),
            ("0.0.0.0:1", "SSL", ClientAuth::Requested, open),
            ("0.0.0.0:1", "SASL_PLAINTEXT", ClientAuth::None, clear),
            ("0.0.0.0:1", "SSL", ClientAuth::Required, None),
            ("0.0.0.0:1", "SASL_SSL", ClientAuth::None, None),
        ] {
            let security = SecuritySettings { client_auth, ..SecuritySettings::default() };

            let warning = exposure(address.parse().unwrap(), protocol.parse().unwrap(), &security);

            let cause = warning.as_deref().and_then(|text| text.split(';').next());
            assert_eq!(cause, expected, "{protocol} on {address}");
        }
    }
}

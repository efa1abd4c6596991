//! One client's connection, under either protocol: its socket, its login and its quotas.
//!
//! A connection is served by one core at a time. Every request starts with
//! [`Connection::begin_request`], so it is checked against the latest users, ACLs and quotas.

mod affinity;
mod close;
pub mod login;
mod sending;

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use affinity::Affinity;
pub use close::CloseReason;
use login::{Grant, Login};
pub use sending::send;

use super::state::{Caller, Core, Meter, Via, host};
use crate::base::types::ShardId;
use crate::runtime::io;
use crate::runtime::io::net::{Socket, Stream};
use crate::settings::{HostPort, Protocol};

const KEY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A core this busy takes no connection from another: checking batches is work worth spreading.
const BUSY: f64 = 0.7;

/// What the broker knows about the client. It moves from core to core with the connection.
pub struct Client {
    pub peer: SocketAddr,
    /// The address that responses give for this broker.
    pub advertised: Arc<HostPort>,
    pub protocol: Protocol,
    pub caller: Caller,
    pub meter: Meter,
    pub login: Login,
}

pub struct Connection {
    pub core: Rc<Core>,
    pub stream: Stream,
    pub client: Client,
    /// When it last sent a batch to a partition that this node did not know.
    pub unknown_topic: Cell<Option<Instant>>,
    affinity: Affinity,
}

impl Connection {
    pub fn open(core: Rc<Core>, socket: Socket, client: Client) -> std::io::Result<Connection> {
        let (stream, affinity) = (Stream::new(socket)?, Affinity::new(io::now()));
        Ok(Connection { core, stream, client, unknown_topic: Cell::new(None), affinity })
    }

    pub fn who(&self) -> &Caller {
        &self.client.caller
    }

    /// The client's address, as Kafka shows it for a member of a group.
    pub fn client_host(&self) -> String {
        format!("/{}", host(self.client.peer.ip()))
    }

    /// Before each request: loads the latest users, ACLs and quotas.
    ///
    /// Handlers load the routes themselves, as late as they can. A partition cannot move while
    /// anyone holds the old routes, and a request may first wait for memory, replies or records.
    pub fn begin_request<'a>(
        &'a self,
        via: Via,
        client_id: impl Fn() -> &'a str,
    ) -> Result<(), CloseReason> {
        let Client { caller, meter, .. } = &self.client;
        let access = &self.core.node().routes.load().access;
        caller.begin_request(via, &client_id);
        let is_new = caller.follow(access);
        meter.follow(&self.core.broker.quotas, access, is_new, || (caller.user(), client_id()));
        self.check_not_revoked(is_new)
    }

    /// After each request: logs what was denied, and waits while the client is over a quota.
    pub async fn end_request(&self) {
        if let Some(denial) = self.who().end_request() {
            self.core.warn(format_args!("{denial}"));
        }
        if let Some(resume) = self.client.meter.resume() {
            // The pause outlasts the end of the stream, as unread requests may precede that.
            io::sleep_until(resume).await;
        }
    }

    /// `users_changed` tells whether the users may have changed since the last check.
    fn check_not_revoked(&self, users_changed: bool) -> Result<(), CloseReason> {
        let Some(Grant { key, .. }) = self.client.login.grant.get() else { return Ok(()) };
        let (broker, user) = (&self.core.broker, self.who().user());
        let cause = match key {
            Some(key) if !broker.handshake_thread.tokens.iter().any(|it| it.has_key(key)) => {
                "the key that signed its token has left the key set"
            }
            None if users_changed && !broker.node.routes.load().access.has_user(user) => {
                "its user has been deleted"
            }
            Some(_) | None => return Ok(()),
        };
        Err(CloseReason::Security(cause.into()))
    }

    /// Called for every request except those of a login, which may follow the session's end.
    pub fn check_not_expired(&self) -> Result<(), CloseReason> {
        let login = &self.client.login;
        let cause = match login.ends() {
            _ if login.exchange.borrow().is_some() => "it sent a request in the middle of a login",
            Some(ends) if io::now() >= ends => {
                "its login has expired, and it has not logged in again"
            }
            Some(_) | None => return Ok(()),
        };
        Err(CloseReason::Security(cause.into()))
    }

    /// Never returns if the connection has no login.
    pub async fn until_revoked(&self) -> CloseReason {
        let mut routed = self.core.node().routed.subscribe();
        loop {
            if let Err(revoked) = self.check_not_revoked(true) {
                return revoked;
            }
            match self.client.login.grant.get().map(|grant| grant.key) {
                Some(Some(_)) => io::sleep(KEY_CHECK_INTERVAL).await,
                Some(None) if routed.changed().await.is_ok() => {}
                _ => return self.until_certificate_is_revoked().await,
            }
        }
    }

    async fn until_certificate_is_revoked(&self) -> CloseReason {
        let chain = &self.client.login.certificates;
        let Some(tls) =
            self.core.broker.handshake_thread.tls.as_ref().filter(|_| !chain.is_empty())
        else {
            return std::future::pending().await;
        };
        while !chain.iter().any(|serial| tls.get().has_revoked(*serial)) {
            io::sleep(KEY_CHECK_INTERVAL).await;
        }
        CloseReason::Security("its certificate has been revoked".into())
    }

    /// Counts record bytes that went to or came from a partition on `shard`.
    pub fn count_traffic(&self, shard: ShardId, bytes: usize) {
        self.affinity.count(shard, bytes);
        let (metrics, local) = (self.core.metrics(), shard == self.core.shard.id);
        (if local { &metrics.local_bytes } else { &metrics.cross_core_bytes }).add(bytes);
    }

    /// The shard that owns most of this connection's traffic, if it is another and is not busy.
    pub async fn better_core(&self) -> Option<ShardId> {
        let Core { broker, shard, .. } = &*self.core;
        let preferred = self.affinity.preferred_shard(io::now())?;
        if preferred == shard.id || !broker.settings.move_connections {
            return None;
        }
        let busy = broker.node.mailbox(preferred).call(async |_| Ok(io::busy_share())).await;
        (busy.ok()? < BUSY).then_some(preferred)
    }
}

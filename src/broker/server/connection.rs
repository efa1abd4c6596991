//! One client's connection.
//!
//! Produce requests are pipelined: each starts as it arrives, and its reply keeps its place in
//! line. Any other request waits until the earlier replies are sent, so it sees their effects, as
//! in Kafka, and a client that does not read holds one fetch at most.

use std::cell::Cell;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Instant;

use futures_lite::future;

use super::affinity::Affinity;
use super::api::{self, Sessions};
use super::broker::Core;
use super::caller::{self, Caller};
use super::fairness::Kind;
use super::frames::Frames;
use super::login::Login;
use super::memory::ALLOWANCE;
use super::quotas::Meter;
use super::replies::{Replies, Response};
use super::seats::Seat;
use crate::base::access::Rate;
use crate::base::types::ShardId;
use crate::runtime::io;
use crate::runtime::io::net::{Socket, Stream};
use crate::settings::{HostPort, Protocol};
use crate::wire::protocol::{Api, ProtocolError, Request};

/// A core this busy takes no connection from another: checking batches is work worth spreading.
const BUSY: f64 = 0.7;
/// What a request usually takes once it is decoded, as a multiple of its size.
const DECODED: usize = 3;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    /// The client has left, or has been idle for too long. Neither is worth a line in the log.
    #[error("it ended")]
    Ended,
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("it stopped in the middle of a request for longer than connections.max.idle.ms")]
    HalfSent,
    #[error("it has read nothing of a response for longer than connections.max.idle.ms")]
    Idle,
    #[error(
        "its request comes slowly, and the memory for half-sent requests is used up; look for \
         stalled clients, or raise --memory"
    )]
    TooSlow,
    #[error("the memory for requests that wait is used up; send smaller ones, or raise --memory")]
    Crowded,
    #[error(
        "it does not read its responses, and their memory is used up; look for stalled clients, \
         or raise --memory"
    )]
    NotReading,
    #[error("a batch sent with acks=0 was refused: {0}")]
    Unacknowledged(String),
    #[error("{0}")]
    Insecure(String),
}

impl From<std::io::Error> for Hangup {
    fn from(error: std::io::Error) -> Hangup {
        crate::wire::security::explain(&error).map_or(Hangup::Ended, Hangup::Insecure)
    }
}

/// The protocol that a listener speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Kafka,
    Redis,
}

/// What is known of a client.
pub struct Visitor {
    pub peer: SocketAddr,
    /// Where it is told that the broker is.
    pub advertised: HostPort,
    pub protocol: Protocol,
    pub caller: Caller,
    pub meter: Meter,
    pub login: Login,
}

/// A connection on its way to a core: from the listener, or from another core.
pub struct Arrival {
    pub dialect: Dialect,
    pub socket: Socket,
    pub visitor: Visitor,
    pub unread: Vec<u8>,
    pub sessions: Sessions,
    pub seat: Seat,
}

pub struct Connection {
    pub core: Rc<Core>,
    pub stream: Stream,
    pub visitor: Visitor,
    /// When it last sent a batch to a partition that this node did not know.
    pub unknown_topic: Cell<Option<Instant>>,
    affinity: Affinity,
}

impl Connection {
    pub fn open(core: Rc<Core>, socket: Socket, visitor: Visitor) -> std::io::Result<Connection> {
        let (stream, affinity) = (Stream::new(socket)?, Affinity::new(io::now()));
        Ok(Connection { core, stream, visitor, unknown_topic: Cell::new(None), affinity })
    }

    pub fn who(&self) -> &Caller {
        &self.visitor.caller
    }

    /// The client's address, as Kafka shows it for a member of a group.
    pub fn client_host(&self) -> String {
        format!("/{}", caller::host(self.visitor.peer.ip()))
    }

    /// Before each request: takes up the latest users and ACLs, and the quotas for its client id.
    ///
    /// Handlers load the routes again, and late: a move of a partition waits for all who hold the
    /// old ones, and a request may first wait for memory, for earlier replies or for records.
    pub fn begin_request<'a>(&'a self, client: impl FnOnce() -> &'a str) -> Result<(), Hangup> {
        let Visitor { caller, meter, .. } = &self.visitor;
        let access = &self.core.node().routes.load().access;
        let is_new = caller.follow(access);
        meter.follow(&self.core.broker.quotas, access, is_new, || (caller.user(), client()));
        self.check_not_revoked(is_new)
    }

    /// After each request: logs what was denied, and waits while the client is over a quota.
    pub async fn end_request(&self) {
        if let Some(denial) = self.who().take_denial() {
            self.core.warn(format_args!("{denial}"));
        }
        if let Some(resume) = self.visitor.meter.resume() {
            // Not even the end of the stream cuts it short, as requests may be waiting before that.
            io::sleep_until(resume).await;
        }
    }

    /// Counts record bytes that went to or came from a partition on `shard`.
    pub fn count_traffic(&self, shard: ShardId, bytes: usize) {
        self.affinity.count(shard, bytes);
        let (metrics, local) = (self.core.metrics(), shard == self.core.shard.id);
        (if local { &metrics.local_bytes } else { &metrics.cross_core_bytes }).add(bytes);
    }

    /// A core that this connection would be better on, and that has time for it.
    async fn better_core(&self) -> Option<ShardId> {
        let Core { broker, shard, .. } = &*self.core;
        let favourite = self.affinity.verdict(io::now())?;
        if favourite == shard.id || !broker.settings.move_connections {
            return None;
        }
        let busy = broker.node.mailbox(favourite).call(async |_| Ok(io::busy_share())).await;
        (busy.ok()? < BUSY).then_some(favourite)
    }
}

pub async fn serve(core: Rc<Core>, arrival: Arrival) {
    let Arrival { dialect, socket, visitor, unread, mut sessions, seat } = arrival;
    let Ok(connection) = Connection::open(core, socket, visitor) else { return };
    let (replies, mut frames) = (Replies::default(), Frames::resume(unread));
    let reading = async {
        let outcome = read(&connection, &replies, &mut frames, &mut sessions).await;
        replies.finish();
        outcome
    };
    let revoked = || async {
        let (cause, peer) = (Box::pin(connection.until_revoked()).await, connection.visitor.peer);
        connection.core.warn(format_args!("closed the connection from {peer}: {cause}"));
        // A request that is under way runs to its end, and is not answered.
        connection.stream.shut_down();
        future::pending().await
    };
    let serving = future::zip(reading, replies.send_all(&connection));
    let (read, sent) = match connection.visitor.login.grant.get() {
        Some(_) => future::or(revoked(), serving).await,
        None => serving.await,
    };
    let Connection { core, stream, visitor, .. } = connection;
    match sent.and(read) {
        Ok(shard) => {
            core.metrics().connection_moves.add(1);
            let (socket, unread) = (stream.into_socket(), frames.unread().to_vec());
            core.broker
                .hand_to(shard, Arrival { dialect, socket, visitor, unread, sessions, seat })
                .await;
        }
        Err(Hangup::Ended) => {}
        Err(hangup) => {
            core.warn(format_args!("closed the connection from {}: {hangup}", visitor.peer))
        }
    }
}

/// Serves requests until the connection ends, or should move to another core.
async fn read(
    connection: &Connection,
    replies: &Replies,
    frames: &mut Frames,
    sessions: &mut Sessions,
) -> Result<ShardId, Hangup> {
    let (core, meter) = (&connection.core, &connection.visitor.meter);
    loop {
        replies.room().await;
        let (frame, admitted) = frames.next(connection).await?;
        let (len, mut request) = (frame.len(), Request::parse(frame)?);
        let api = request.header.api;
        connection.begin_request(|| request.client_id())?;
        core.metrics().requests.of(api as usize).add(1);
        if matches!(api, Api::SaslHandshake | Api::SaslAuthenticate) {
            drop(admitted);
            replies.all_sent().await?;
            let (answer, end) = Box::pin(connection.log_in_again(request)).await?;
            replies.push(Response::from(answer).into());
            end.map_or(Ok(()), Err)?;
            continue;
        }
        connection.check_not_expired()?;
        if api == Api::Produce {
            meter.charge(Rate::Produce, len);
            request.header.throttle_ms = meter.throttle_ms();
            let admitted = match admitted {
                Some(admitted) => admitted,
                None => core.node().admit(core.shard.id, len).await,
            };
            replies.push(meter.timed(pin!(api::produce(connection, request, admitted))).await?);
        } else {
            request.header.throttle_ms = meter.throttle_ms();
            let reserve = || core.memory.waiting.try_reserve(DECODED * len);
            let memory = (len > ALLOWANCE).then(|| reserve().ok_or(Hangup::Crowded)).transpose()?;
            drop(admitted);
            replies.all_sent().await?;
            // These two wait for minutes, and their groups account for them meanwhile.
            let _memory = memory.filter(|_| !matches!(api, Api::JoinGroup | Api::SyncGroup));
            let kind = Kind::of(api, request.body_len());
            let answer = pin!(api::answer(connection, sessions, request));
            let response = meter.timed(pin!(core.fairness.run(kind, answer))).await?;
            replies.push(response.into());
        }
        connection.end_request().await;
        if let Some(shard) = connection.better_core().await {
            return replies.all_sent().await.map(|()| shard);
        }
    }
}

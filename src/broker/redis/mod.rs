//! Redis's protocol: the command loop of one connection, served from a table.
//!
//! The commands that have arrived together run together: those for one partition as one edit, in
//! their order. The next ones wait for their replies, so a client always sees its own writes.

mod keys;
mod replies;
mod scan;
mod session;
mod topic;

use std::cell::RefCell;
use std::pin::pin;
use std::time::Instant;

use futures_lite::future;

use crate::base::access::Rate;
use crate::base::types::ShardId;
use crate::broker::connection::login::MAX_LOGIN_BYTES;
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::ALLOWANCE;
use crate::broker::state::Via;
use crate::runtime::io;
use crate::wire::redis::{Combine, Command, Reply, Requests};
use keys::KeyCommands;
use replies::reply;
use session::Session;

pub use topic::{keep_prepared, topic};

/// The commands that run together are at most this many, and take no more once they are this long.
const MAX_TOGETHER: usize = 256;
const MAX_TOGETHER_BYTES: usize = 128 << 10;

const READ_BYTES: usize = 64 << 10;

thread_local! {
    /// A connection that waits holds no buffer.
    static INCOMING: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

/// Serves the connection until it ends. It never moves to another core, as a Kafka connection can.
pub async fn serve(connection: &mut Connection) -> Result<ShardId, CloseReason> {
    let (mut requests, mut session) = (Requests::default(), Session::new(connection));
    let mut memory = connection.core.memory.arriving.hold(0);
    loop {
        let (mut keyed, mut bytes) = (KeyCommands::default(), 0);
        connection.end_request().await;
        connection.begin_request(Via::Redis, || "")?;
        connection.check_not_expired()?;
        // What ends the run of commands with keys, if anything does.
        let last = loop {
            let before = requests.bytes.len();
            let request = match requests.next() {
                Ok(Some(request)) => request,
                Ok(None) => break None,
                Err(problem) => break Some(Err(problem)),
            };
            let Some((name, arguments)) = request.split_first() else { continue };
            let mut command = Command::parse(name, arguments);
            connection.core.metrics().redis_commands.add(1);
            if let Err(refusal) = session.admit(connection, &command) {
                command = Command::Answered(refusal);
            }
            if connection.client.meter.is_on() && command.writes() {
                connection.client.meter.charge(Rate::Produce, before - requests.bytes.len());
            }
            match command {
                Command::Single(step) => keyed.push([step], Combine::First),
                Command::Several(steps, combine) => keyed.push(steps, combine),
                other => break Some(Ok(other)),
            }
            bytes += before - requests.bytes.len();
            if keyed.commands.len() == MAX_TOGETHER || bytes >= MAX_TOGETHER_BYTES {
                break None;
            }
        };
        if keyed.commands.is_empty() && last.is_none() {
            memory.resize(requests.bytes.len().saturating_sub(ALLOWANCE));
            match session.login_deadline {
                None if connection.client.login.grant.get().is_none() => {
                    receive(connection, &mut requests).await?
                }
                None => Box::pin(receive_while_logged_in(connection, &mut requests)).await?,
                Some(deadline) => {
                    Box::pin(receive_before_login(connection, &mut requests, deadline)).await?
                }
            }
            continue;
        }
        if !keyed.commands.is_empty() {
            connection.client.meter.timed(pin!(keyed.run(connection, session.version))).await?;
        }
        let last = match last {
            Some(Ok(Command::Local(local))) => Box::pin(session.execute(connection, local)).await,
            Some(Ok(Command::Answered(reply))) => reply,
            Some(Err(problem)) => {
                session.is_over = true;
                Reply::error(format_args!("Protocol error: {problem}"))
            }
            Some(Ok(Command::Single(_) | Command::Several(..))) | None => continue,
        };
        let answer = reply(connection, session.version, vec![last], 0);
        match session.login_deadline {
            Some(deadline) => {
                io::timeout_at(deadline, answer).await.ok_or(CloseReason::Ended)??
            }
            None => answer.await?,
        }
        // Such a command waits for nothing, and thousands can arrive together.
        if !requests.bytes.is_empty() {
            io::yield_now().await;
        }
        if session.is_over {
            return Err(CloseReason::Ended);
        }
    }
}

/// A Redis client does not log in again by itself, and connects anew once it is closed.
async fn receive_while_logged_in(
    connection: &Connection,
    requests: &mut Requests,
) -> Result<(), CloseReason> {
    let revoked = async { Err(connection.until_revoked().await) };
    let received = future::or(revoked, receive(connection, requests));
    match connection.client.login.ends() {
        Some(end) => io::timeout_at(end, received).await.unwrap_or(Err(CloseReason::Ended)),
        None => received.await,
    }
}

async fn receive_before_login(
    connection: &Connection,
    requests: &mut Requests,
    deadline: Instant,
) -> Result<(), CloseReason> {
    let refuse = |problem: &str| Err(CloseReason::Security(problem.into()));
    if requests.bytes.len() > MAX_LOGIN_BYTES {
        return refuse("it sent over 32 KiB before it had logged in; send AUTH first");
    }
    let received = io::timeout_at(deadline, receive(connection, requests)).await;
    let in_time = received.filter(|_| io::now() < deadline);
    in_time.unwrap_or_else(|| refuse("it did not log in within corelog.login.timeout.ms"))
}

async fn receive(connection: &Connection, requests: &mut Requests) -> Result<(), CloseReason> {
    let (core, held) = (&connection.core, requests.bytes.len());
    if held > ALLOWANCE && core.memory.arriving.is_full() {
        return Err(CloseReason::TooSlow);
    } else if held == 0 && requests.bytes.capacity() > ALLOWANCE {
        requests.bytes = Default::default();
    } else if held > 0 {
        io::yield_now().await;
    }
    loop {
        let deadline = io::now() + core.broker.settings.connections_max_idle;
        if io::timeout_at(deadline, connection.stream.readable()).await.is_none() {
            return Err(if held == 0 { CloseReason::Ended } else { CloseReason::Incomplete });
        }
        let received = INCOMING.with_borrow_mut(|incoming| {
            let received = connection.stream.receive(incoming)?;
            requests.bytes.extend_from_slice(&incoming[..received.unwrap_or(0)]);
            Ok::<_, CloseReason>(received)
        });
        match received? {
            Some(0) => return Err(CloseReason::Ended),
            // A client that keeps the socket full must not keep the core.
            Some(READ_BYTES) => {
                io::yield_now().await;
                return Ok(());
            }
            Some(_) => return Ok(()),
            None => {}
        }
    }
}

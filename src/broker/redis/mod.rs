//! Redis's protocol: the command loop of one connection, served from a table.
//!
//! The commands that have arrived together run together: those for one partition as one edit, in
//! their order. The next ones wait for their replies, so a client always sees its own writes.

mod keys;
mod replies;
mod scripts;
mod session;
mod topic;
mod transaction;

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
use crate::wire::redis::{Command, Reply, Requests};
use keys::Commands;
use session::{Alone, Session, Work};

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
        connection.end_request().await;
        connection.begin_request(Via::Redis, || "")?;
        connection.check_not_expired()?;
        let mut commands = Commands::new(session.version);
        let alone = gather(connection, &mut requests, &mut session, &mut commands);
        if commands.count() == 0 && alone.is_none() {
            let held = requests.bytes.len() + session.bytes();
            memory.resize(held.saturating_sub(ALLOWANCE));
            if session.bytes() > ALLOWANCE && connection.core.memory.arriving.is_full() {
                return Err(CloseReason::TooSlow);
            }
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
        if commands.need_table() && alone.is_none() {
            connection.client.meter.timed(pin!(commands.run(connection))).await?;
        } else {
            Box::pin(run_with_session(connection, &mut session, commands, alone)).await?;
        }
        if session.is_over {
            return Err(CloseReason::Ended);
        }
        // Commands that wait for nothing can arrive in thousands.
        if !requests.bytes.is_empty() {
            io::yield_now().await;
        }
    }
}

/// Takes the requests that can run together, and returns any that must follow them alone.
fn gather(
    connection: &Connection,
    requests: &mut Requests,
    session: &mut Session,
    commands: &mut Commands,
) -> Option<Box<Alone>> {
    let mut taken = 0;
    while commands.count() < MAX_TOGETHER && taken < MAX_TOGETHER_BYTES && !session.is_over {
        let (words, bytes) = match requests.next() {
            Ok(request) => request?,
            Err(problem) => {
                session.is_over = true;
                commands.push_answered(Reply::error(format_args!("Protocol error: {problem}")));
                break;
            }
        };
        let Some((name, arguments)) = words.split_first() else { continue };
        let command = Command::parse(name, arguments);
        taken += bytes;
        connection.core.metrics().redis_commands.add(1);
        if connection.client.meter.is_on() && command.writes() {
            connection.client.meter.charge(Rate::Produce, bytes);
        }
        match session.take(connection, command, words, bytes) {
            Work::Reply(reply) => commands.push_answered(reply),
            Work::Table(command) => commands.push(command),
            Work::Alone(work) => return Some(work),
        }
    }
    None
}

/// A client that has not logged in has only until its deadline to read its replies.
async fn run_with_session(
    connection: &mut Connection,
    session: &mut Session,
    commands: Commands,
    alone: Option<Box<Alone>>,
) -> Result<(), CloseReason> {
    let run = async |commands: Commands, connection: &Connection, deadline: Option<Instant>| {
        match deadline {
            Some(deadline) => io::timeout_at(deadline, commands.run(connection))
                .await
                .ok_or(CloseReason::Ended)?,
            None => connection.client.meter.timed(pin!(commands.run(connection))).await,
        }
    };
    run(commands, connection, session.login_deadline).await?;
    let Some(work) = alone else { return Ok(()) };
    let reply = session.finish(connection, *work).await.unwrap_or_else(|error| error);
    let mut last = Commands::new(session.version);
    last.push_answered(reply);
    run(last, connection, session.login_deadline).await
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

//! The lobby: a thread where new connections finish TLS and log in, before any core sees them.
//!
//! Handshakes and password hashes take milliseconds each, so they stay off the cores, and their
//! thread gives way to them.

mod kafka;
mod session;

pub use session::{Grant, Login};

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConnection;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::broker::Broker;
use super::caller::Caller;
use super::connection::{Arrival, Dialect};
use super::warnings::Warnings;
use crate::base::types::quoted;
use crate::runtime::io::net::{Socket, Stream};
use crate::runtime::io::tls::Session;
use crate::runtime::io::{self, Runtime, system};
use crate::settings::{SecuritySettings, Settings};
use crate::wire::security::oauth::Tokens;
use crate::wire::security::tls::Listening;
use crate::wire::security::{Renewed, certificates, explain, sasl, scram};

/// The most that a client sends at once before it has logged in.
pub const MAX_LOGIN_BYTES: usize = 32 << 10;
const MAX_WAITING: usize = 4096;

type Job = Box<dyn FnOnce() + Send>;

pub struct Lobby {
    /// `None` if nothing is secured.
    jobs: Option<mpsc::Sender<Job>>,
    places: Arc<Semaphore>,
    tls: Option<Renewed<Listening>>,
    tokens: Option<Tokens>,
}

/// Why a connection did not get in.
enum Turned {
    /// Port scans and health checks do this.
    Left,
    Away(String),
}

impl From<std::io::Error> for Turned {
    fn from(error: std::io::Error) -> Turned {
        explain(&error).map_or(Turned::Left, Turned::Away)
    }
}

fn warn(message: std::fmt::Arguments) {
    thread_local!(static WARNINGS: Warnings = Warnings::default());
    WARNINGS.with(|warnings| warnings.warn(message));
}

impl Lobby {
    pub fn open(Settings { security, .. }: &Settings) -> Result<Lobby> {
        let SecuritySettings { tls, client_auth, oauth, mechanisms, checks_acls, .. } = security;
        let tls = tls.cert.as_ref().map(|_| Listening::watch(tls.clone(), *client_auth));
        let tokens = oauth.keys.as_ref().map(|path| Tokens::watch(path, oauth.clone()));
        let (tls, tokens) = (tls.transpose()?, tokens.transpose()?);
        let is_needed = tls.is_some() || !mechanisms.is_empty() || *checks_acls;
        let places = Arc::new(Semaphore::new(MAX_WAITING));
        Ok(Lobby { jobs: is_needed.then(start_thread).transpose()?, places, tls, tokens })
    }

    async fn run(&self, job: impl FnOnce() + Send + 'static) {
        if let Some(jobs) = &self.jobs {
            // Its thread ends only with the process.
            let _ = jobs.send(Box::new(job)).await;
        }
    }
}

fn start_thread() -> Result<mpsc::Sender<Job>> {
    let ((jobs, mut inbox), (report, started)) =
        (mpsc::channel::<Job>(256), std::sync::mpsc::channel());
    let main = move || {
        system::give_way();
        let Ok(runtime) = Runtime::new(0).map_err(|error| report.send(error)) else { return };
        drop(report);
        runtime.run(async move {
            while let Some(job) = inbox.recv().await {
                job();
            }
        });
    };
    let builder = std::thread::Builder::new().name("corelog-login".into());
    builder.spawn(main).context("cannot start a thread; raise `ulimit -u`")?;
    started.recv().map_or(Ok(jobs), |error| Err(system::explain_no_ring(error).into()))
}

/// Hands a new connection to a core, once it has shown who it is as far as its listener demands.
pub async fn receive(broker: &Arc<Broker>, arrival: Arrival) -> Result<(), &'static str> {
    let lobby = &broker.lobby;
    if lobby.jobs.is_none() {
        broker.hand_over(arrival).await;
        return Ok(());
    }
    let place = lobby.places.clone().try_acquire_owned();
    let (place, broker) = (place.or(Err("4096 connections are logging in"))?, broker.clone());
    let attend = async move || {
        let (peer, patience) = (arrival.visitor.peer, broker.settings.security.login_timeout);
        let late = || Turned::Away("it did not log in within corelog.login.timeout.ms".into());
        let greeted = in_steps(io::timeout_at(io::now() + patience, greet(&broker, arrival))).await;
        match greeted.unwrap_or_else(|| Err(late())) {
            Ok(arrival) => broker.hand_over(arrival).await,
            Err(Turned::Away(cause)) => warn(format_args!("refused {peer}: {cause}")),
            Err(Turned::Left) => {}
        }
        drop(place);
    };
    lobby.run(|| io::spawn(async move { attend().await })).await;
    Ok(())
}

/// Offers the CPU to other threads after each step. The kernel would wait for its next tick.
async fn in_steps<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| {
        let step = work.as_mut().poll(context);
        std::thread::yield_now();
        step
    })
    .await
}

async fn greet(broker: &Broker, mut arrival: Arrival) -> Result<Arrival, Turned> {
    let (protocol, settings) = (arrival.visitor.protocol, &broker.settings.security);
    let config = broker.lobby.tls.as_ref().filter(|_| protocol.has_tls).map(Renewed::get);
    let config =
        config.map(|it| if protocol.has_login { &it.encrypting } else { &it.identifying }.clone());
    let tls = config.map(ServerConnection::new).transpose().map_err(std::io::Error::other)?;
    let stream = Stream::new(Socket { tcp: arrival.socket.tcp, tls: tls.map(Session::new) })?;
    if let Err(error) = stream.handshake().await {
        // Closing at once could reset the connection before the client has read why.
        io::timeout_at(io::now() + settings.failure_delay, stream.closed()).await;
        return Err(error.into());
    }
    // Clients give up for good on a refusal, so a new node first learns the cluster's users.
    let is_informed =
        !broker.node.routes.load().access.is_empty() || broker.catalog.is_current().await;
    let user = match stream.peer_certificate() {
        Some(certificate) => Some(certificates::subject(&certificate).ok_or_else(|| {
            Turned::Away("the subject of its certificate cannot be read; issue it again".into())
        })?),
        None if protocol.has_login && !is_informed => return Err(Turned::Left),
        None if protocol.has_login && arrival.dialect == Dialect::Kafka => {
            let (user, grant) = kafka::log_in(broker, &stream, arrival.visitor.peer).await?;
            arrival.visitor.login.grant.set(Some(grant));
            Some(user)
        }
        None => None,
    };
    if let Some(user) = user {
        arrival.visitor.caller = Caller::new(&user, arrival.visitor.peer.ip(), settings);
    }
    Ok(Arrival { socket: stream.into_socket(), ..arrival })
}

/// Logs a failed login, and holds its answer back. `user` is `None` unless there is such a user:
/// any other name may be a password that was given in the wrong place.
async fn on_failure(broker: &Broker, peer: std::net::SocketAddr, user: Option<&str>, cause: &str) {
    let user = user.map_or("an unknown user".into(), quoted);
    warn(format_args!("a login as {user} from {peer} failed: {cause}"));
    io::sleep(broker.settings.security.failure_delay).await;
}

/// For a client that logs in after it has reached a core.
pub async fn check_password(
    broker: &Arc<Broker>,
    peer: std::net::SocketAddr,
    user: String,
    password: Vec<u8>,
) -> bool {
    let (shared, (reply, answer)) = (broker.clone(), oneshot::channel());
    let check = async move || {
        let access = shared.node.routes.load().access.clone();
        let enabled = &shared.settings.security.mechanisms;
        let is_right = scram::check_password(&access, enabled, &user, &password);
        if !is_right {
            let user = access.has_user(&user).then_some(user.as_str());
            on_failure(&shared, peer, user, sasl::WRONG_PASSWORD).await;
        }
        let _ = reply.send(is_right);
    };
    broker.lobby.run(|| io::spawn(async move { in_steps(check()).await })).await;
    answer.await.unwrap_or(false)
}

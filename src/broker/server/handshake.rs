//! A new connection's TLS handshake and login, which run on the handshake thread before any core
//! sees the connection.

use std::sync::Arc;

use rustls::ServerConnection;
use rustls::pki_types::CertificateDer;

use super::router::{Incoming, ListenerKind, Router};
use crate::base::types::quoted;
use crate::broker::connection::CloseReason;
use crate::broker::connection::login::warn;
use crate::broker::kafka;
use crate::broker::state::Broker;
use crate::runtime::io;
use crate::runtime::io::net::{Socket, Stream};
use crate::runtime::io::tls::Session;
use crate::wire::security::{Renewed, Serial, subject};

/// Passes a new connection to a core, once it has authenticated as its listener requires.
pub async fn admit(router: &Arc<Router>, incoming: Incoming) -> Result<(), &'static str> {
    let (thread, router) = (&router.broker.handshake_thread, router.clone());
    if !thread.is_running() {
        router.assign(incoming).await;
        return Ok(());
    }
    let slot = router.handshake_slots.clone().try_acquire_owned();
    let slot = slot.or(Err("4096 connections are logging in"))?;
    let handshake = move || async move {
        let (peer, broker) = (incoming.client.peer, &router.broker);
        let late =
            || CloseReason::Security("it did not log in within corelog.login.timeout.ms".into());
        let deadline = io::now() + broker.settings.security.login_timeout;
        let outcome = io::timeout_at(deadline, authenticate(broker, incoming)).await;
        match outcome.unwrap_or_else(|| Err(late())) {
            Ok(incoming) => router.assign(incoming).await,
            // Port scans and health checks end like this.
            Err(CloseReason::Ended) => {}
            Err(cause) => {
                broker.audit_login(peer, None, Some(&cause.to_string()));
                warn(format_args!("refused {peer}: {cause}"));
            }
        }
        drop(slot);
    };
    thread.spawn(handshake).await;
    Ok(())
}

async fn authenticate(broker: &Broker, mut incoming: Incoming) -> Result<Incoming, CloseReason> {
    let (protocol, settings) = (incoming.client.protocol, &broker.settings.security);
    let config =
        broker.handshake_thread.tls.as_ref().filter(|_| protocol.has_tls).map(Renewed::get);
    let config =
        config.map(|it| if protocol.has_login { &it.encrypting } else { &it.identifying }.clone());
    let tls = config.map(ServerConnection::new).transpose().map_err(std::io::Error::other)?;
    let stream = Stream::new(Socket { tcp: incoming.socket.tcp, tls: tls.map(Session::new) })?;
    if let Err(error) = stream.handshake().await {
        // Closing at once could reset the connection before the client has read why.
        io::timeout_at(io::now() + settings.failure_delay, stream.closed()).await;
        return Err(error.into());
    }
    // Clients do not retry a failed login, so a new node first learns the cluster's users.
    let is_informed =
        !broker.node.routes.load().access.is_empty() || broker.catalog.is_current().await;
    let chain = stream.peer_certificates();
    if settings.tls.crl.is_some() {
        incoming.client.login.certificates = chain.iter().filter_map(Serial::of).collect();
    }
    let user = match chain.first() {
        Some(certificate) => {
            let user = user_of(broker, certificate).map_err(CloseReason::Security)?;
            broker.audit_login(incoming.client.peer, Some(&user), None);
            Some(user)
        }
        None if protocol.has_login && !is_informed => return Err(CloseReason::Ended),
        None if protocol.has_login && incoming.kind == ListenerKind::Kafka => {
            let (user, grant) = kafka::log_in(broker, &stream, incoming.client.peer).await?;
            incoming.client.login.grant.set(Some(grant));
            Some(user)
        }
        None => None,
    };
    if let Some(user) = user {
        incoming.client.caller = broker.caller(&user, incoming.client.peer);
    }
    // To a node that has yet to learn the ACLs, every resource would seem open to everyone.
    if incoming.client.caller.gains_from_missing_acls() && !broker.catalog.is_current().await {
        return Err(CloseReason::Ended);
    }
    Ok(Incoming { socket: stream.into_socket(), ..incoming })
}

fn user_of(broker: &Broker, certificate: &CertificateDer) -> Result<String, String> {
    let subject = subject(certificate)
        .ok_or("the subject of its certificate cannot be read; issue it again")?;
    let user = broker.settings.security.principal_rules.user(&subject);
    user.filter(|user| !user.is_empty() || subject.is_empty()).ok_or_else(|| {
        format!(
            "no rule gives a name to the subject {} of its certificate; add one to \
             ssl.principal.mapping.rules",
            quoted(&subject)
        )
    })
}

//! SASL over Kafka's protocol: the first login, and re-authentication (KIP-368).

use std::net::SocketAddr;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, IllegalSaslState};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::api_versions::api_versions;
use crate::base::types::quoted;
use crate::broker::connection::login::{Grant, MAX_LOGIN_BYTES, on_failure};
use crate::broker::connection::{CloseReason, Connection};
use crate::broker::state::Broker;
use crate::runtime::io;
use crate::runtime::io::net::Stream;
use crate::settings::Mechanism;
use crate::wire::protocol::{
    Api, ProtocolError, Request, RequestHeader, TLS_MARK, encode_response,
};
use crate::wire::security::oauth::{Tokens, UNKNOWN_KEY};
use crate::wire::security::sasl::{Exchange, Step};

const ANOTHER_USER: &str = "a connection can only log in again as the same user";

/// Runs a connection's first login, and returns the user and the session. Nothing is read beyond
/// the login's last message.
pub async fn log_in(
    broker: &Broker,
    stream: &Stream,
    peer: SocketAddr,
) -> Result<(String, Grant), CloseReason> {
    let (mechanism, is_wrapped) = negotiate(broker, stream).await?;
    let mut exchange = Exchange::new(mechanism);
    loop {
        let frame = read_frame(stream).await?;
        let (header, message) = if is_wrapped {
            let request = Request::parse(frame)?;
            if request.header.api != Api::SaslAuthenticate {
                return Err(too_soon(&request));
            }
            (Some(request.header), request.decode::<SaslAuthenticateRequest>()?.auth_bytes)
        } else {
            (None, frame.slice(4..))
        };
        match step(broker, peer, &mut exchange, &message).await {
            Ok(Step::More(reply)) => answer(stream, header, reply, None).await?,
            Ok(Step::Done(reply)) => {
                broker.audit_login(peer, Some(&exchange.user), None);
                let grant = Grant::new(broker, mechanism, exchange.token);
                answer(stream, header, reply, Some(grant)).await?;
                return Ok((exchange.user, grant));
            }
            Err(cause) => {
                if let Some(header) = header {
                    stream.send_all(&encode_response(&header, &refused(cause))?).await?;
                }
                return Err(CloseReason::Ended);
            }
        }
    }
}

/// Answers a request of a re-authentication. With a reason, the connection closes after that.
pub async fn log_in_again(
    connection: &Connection,
    request: Request,
) -> Result<(Bytes, Option<CloseReason>), CloseReason> {
    let (header, login, broker) =
        (request.header, &connection.client.login, &connection.core.broker);
    let (grant, exchange) = (login.grant.get(), login.exchange.take());
    if header.api == Api::SaslHandshake {
        let wanted = request.decode::<SaslHandshakeRequest>()?.mechanism;
        let is_same = |grant: &Grant| header.version > 0 && grant.mechanism.to_string() == *wanted;
        let exchange = grant.filter(is_same).map(|grant| Exchange::new(grant.mechanism).into());
        let response = match exchange {
            Some(_) => offered(broker),
            None => SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code()),
        };
        login.exchange.replace(exchange);
        return Ok((encode_response(&header, &response)?, None));
    }
    let (Some(grant), Some(mut exchange)) = (grant, exchange) else {
        let response = SaslAuthenticateResponse::default()
            .with_error_code(IllegalSaslState.code())
            .with_error_message(Some("no login is under way on this connection".into()));
        return Ok((encode_response(&header, &response)?, None));
    };
    let message = Bytes::copy_from_slice(&request.decode::<SaslAuthenticateRequest>()?.auth_bytes);
    let (shared, peer) = (broker.clone(), connection.client.peer);
    // Checking a password takes too long for a core.
    let check = move || async move {
        let outcome = step(&shared, peer, &mut exchange, &message).await;
        (exchange, outcome)
    };
    let (exchange, outcome) =
        broker.handshake_thread.call(check).await.ok_or(CloseReason::Ended)?;
    let (response, end) = match outcome {
        Ok(Step::More(reply)) => {
            login.exchange.replace(Some(exchange));
            (accepted(reply, None), None)
        }
        Ok(Step::Done(reply)) if exchange.user == connection.who().user() => {
            broker.audit_login(peer, Some(&exchange.user), None);
            login.grant.set(Some(Grant::new(broker, grant.mechanism, exchange.token)));
            (accepted(reply, login.grant.get()), None)
        }
        Ok(Step::Done(_)) => {
            broker.audit_login(peer, Some(&exchange.user), Some(ANOTHER_USER));
            (refused(ANOTHER_USER), Some(CloseReason::Security(ANOTHER_USER.into())))
        }
        Err(cause) => (refused(cause), Some(CloseReason::Ended)),
    };
    Ok((encode_response(&header, &response)?, end))
}

/// Takes one message. A failure is logged and delayed.
async fn step(
    broker: &Broker,
    peer: SocketAddr,
    exchange: &mut Exchange,
    message: &[u8],
) -> Result<Step, &'static str> {
    let access = broker.node.routes.load().access.clone();
    let enabled = &broker.settings.security.mechanisms;
    let tokens = broker.handshake_thread.tokens.as_ref();
    let mut outcome = exchange.step(message, &access, enabled, tokens);
    // The issuer may have begun to sign with a new key.
    if matches!(outcome, Err(UNKNOWN_KEY))
        && let Some(keys) = tokens.and_then(Tokens::fetched)
    {
        keys.refresh().await;
        outcome = exchange.step(message, &access, enabled, tokens);
    }
    if let Err(cause) = outcome {
        on_failure(broker, peer, exchange.known_user(&access), cause).await;
    }
    outcome
}

fn offered(broker: &Broker) -> SaslHandshakeResponse {
    let offered = broker.settings.security.mechanisms.iter().map(|it| it.to_string().into());
    SaslHandshakeResponse::default().with_mechanisms(offered.collect())
}

/// `grant` is given with a login's last message.
fn accepted(reply: String, grant: Option<Grant>) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    let life = grant.map_or(0, |grant| grant.life_ms());
    response.with_auth_bytes(reply.into()).with_session_lifetime_ms(life)
}

fn refused(cause: &str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
        .with_error_message(Some(format!("Authentication failed: {cause}").into()))
}

/// The mechanism, and whether its messages come in requests, which in version 0 they do not.
async fn negotiate(broker: &Broker, stream: &Stream) -> Result<(Mechanism, bool), CloseReason> {
    loop {
        let request = Request::parse(read_frame(stream).await?)?;
        match request.header.api {
            Api::ApiVersions => stream.send_all(&api_versions(broker, &request)?).await?,
            Api::SaslHandshake => {
                let wanted = request.decode::<SaslHandshakeRequest>()?.mechanism;
                let enabled = &broker.settings.security.mechanisms;
                let chosen = enabled.iter().find(|it| it.to_string() == *wanted);
                let code = chosen.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0);
                let response = offered(broker).with_error_code(code);
                stream.send_all(&encode_response(&request.header, &response)?).await?;
                if wanted.is_empty() {
                    // corelog's commands send this to list the mechanisms.
                    return Err(CloseReason::Ended);
                }
                let unknown = || format!("{} is not in sasl.enabled.mechanisms", quoted(&wanted));
                let chosen = chosen.ok_or_else(|| CloseReason::Security(unknown()))?;
                return Ok((*chosen, request.header.version > 0));
            }
            _ => return Err(too_soon(&request)),
        }
        io::yield_now().await;
    }
}

fn too_soon(request: &Request) -> CloseReason {
    let api = request.header.api;
    let cause = format!("it sent {api:?} before it had logged in; set the client up for SASL");
    CloseReason::Security(cause)
}

async fn answer(
    stream: &Stream,
    header: Option<RequestHeader>,
    reply: String,
    grant: Option<Grant>,
) -> Result<(), CloseReason> {
    let frame = match header {
        Some(header) => encode_response(&header, &accepted(reply, grant))?,
        None => [&(reply.len() as u32).to_be_bytes(), reply.as_bytes()].concat().into(),
    };
    Ok(stream.send_all(&frame).await?)
}

/// Reads a frame, including its length. It takes memory only as the bytes arrive.
async fn read_frame(stream: &Stream) -> Result<Bytes, CloseReason> {
    let mut frame = Vec::new();
    loop {
        let len = 4 + frame.first_chunk().map_or(0, |len| u32::from_be_bytes(*len) as usize);
        if frame.len() == len {
            return Ok(frame.into());
        } else if frame.starts_with(&TLS_MARK) {
            return Err(ProtocolError::Tls.into());
        } else if len > MAX_LOGIN_BYTES {
            let cause = format!("it sent {len} bytes before it had logged in; the limit is 32 KiB");
            return Err(CloseReason::Security(cause));
        }
        stream.readable().await;
        let mut buffer = [0; 4096];
        let buffer = &mut buffer[..(len - frame.len()).min(4096)];
        match stream.receive(buffer)? {
            Some(0) => return Err(CloseReason::Ended),
            received => frame.extend_from_slice(&buffer[..received.unwrap_or(0)]),
        }
    }
}

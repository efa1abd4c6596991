//! A login by Kafka's protocol: ApiVersions if the client likes, a handshake, and SASL's messages.

use std::net::SocketAddr;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Grant, MAX_LOGIN_BYTES, Turned, on_failure};
use crate::base::types::quoted;
use crate::broker::server::broker::Broker;
use crate::runtime::io;
use crate::runtime::io::net::Stream;
use crate::settings::Mechanism;
use crate::wire::protocol::{
    Api, ProtocolError, Request, RequestHeader, TLS_MARK, encode_api_versions, encode_response,
};
use crate::wire::security::sasl::{Exchange, Step};

impl From<ProtocolError> for Turned {
    fn from(error: ProtocolError) -> Turned {
        Turned::Away(error.to_string())
    }
}

/// Returns the user's name too. Nothing is read beyond the login's last message.
pub async fn log_in(
    broker: &Broker,
    stream: &Stream,
    peer: SocketAddr,
) -> Result<(String, Grant), Turned> {
    let (mechanism, is_wrapped) = agree(broker, stream).await?;
    let mut exchange = Exchange::new(mechanism);
    loop {
        let frame = read_frame(stream).await?;
        let (header, message) =
            match is_wrapped.then(|| Request::parse(frame.clone())).transpose()? {
                Some(request) if request.header.api != Api::SaslAuthenticate => {
                    return Err(too_soon(&request));
                }
                Some(request) => {
                    (Some(request.header), request.decode::<SaslAuthenticateRequest>()?.auth_bytes)
                }
                None => (None, frame.slice(4..)),
            };
        match step(broker, peer, &mut exchange, &message).await {
            Ok(Step::More(reply)) => answer(stream, header, reply, None).await?,
            Ok(Step::Done(reply)) => {
                let grant = Grant::new(broker, mechanism, exchange.token);
                return answer(stream, header, reply, Some(grant))
                    .await
                    .map(|()| (exchange.user, grant));
            }
            Err(cause) => {
                if let Some(header) = header {
                    stream.send_all(&encode_response(&header, &refused(cause))?).await?;
                }
                return Err(Turned::Left);
            }
        }
    }
}

/// Takes one message. A failure is logged, and held back.
pub(super) async fn step(
    broker: &Broker,
    peer: SocketAddr,
    exchange: &mut Exchange,
    message: &[u8],
) -> Result<Step, &'static str> {
    let access = broker.node.routes.load().access.clone();
    let enabled = &broker.settings.security.mechanisms;
    let outcome = exchange.step(message, &access, enabled, broker.lobby.tokens.as_ref());
    if let Err(cause) = outcome {
        on_failure(broker, peer, exchange.known_user(&access), cause).await;
    }
    outcome
}

pub(super) fn offered(broker: &Broker) -> SaslHandshakeResponse {
    let offered = broker.settings.security.mechanisms.iter().map(|it| it.to_string().into());
    SaslHandshakeResponse::default().with_mechanisms(offered.collect())
}

/// `grant` is given with a login's last message.
pub(super) fn accepted(reply: String, grant: Option<Grant>) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    let life = grant.map_or(0, |grant| grant.life_ms());
    response.with_auth_bytes(reply.into()).with_session_lifetime_ms(life)
}

pub(super) fn refused(cause: &str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
        .with_error_message(Some(format!("Authentication failed: {cause}").into()))
}

/// The mechanism, and whether its messages come in requests, which in version 0 they do not.
async fn agree(broker: &Broker, stream: &Stream) -> Result<(Mechanism, bool), Turned> {
    loop {
        let request = Request::parse(read_frame(stream).await?)?;
        match request.header.api {
            Api::ApiVersions => stream.send_all(&encode_api_versions(&request.header)?).await?,
            Api::SaslHandshake => {
                let wanted = request.decode::<SaslHandshakeRequest>()?.mechanism;
                let enabled = &broker.settings.security.mechanisms;
                let chosen = enabled.iter().find(|it| it.to_string() == *wanted);
                let response = offered(broker).with_error_code(
                    chosen.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0),
                );
                stream.send_all(&encode_response(&request.header, &response)?).await?;
                if wanted.is_empty() {
                    // The commands ask so which mechanisms there are.
                    return Err(Turned::Left);
                }
                let unknown = || format!("{} is not in sasl.enabled.mechanisms", quoted(&wanted));
                return Ok((
                    *chosen.ok_or_else(|| Turned::Away(unknown()))?,
                    request.header.version > 0,
                ));
            }
            _ => return Err(too_soon(&request)),
        }
        io::yield_now().await;
    }
}

fn too_soon(request: &Request) -> Turned {
    let api = request.header.api;
    Turned::Away(format!("it sent {api:?} before it had logged in; set the client up for SASL"))
}

async fn answer(
    stream: &Stream,
    header: Option<RequestHeader>,
    reply: String,
    grant: Option<Grant>,
) -> Result<(), Turned> {
    let frame = match header {
        Some(header) => encode_response(&header, &accepted(reply, grant))?,
        None => [&(reply.len() as u32).to_be_bytes(), reply.as_bytes()].concat().into(),
    };
    Ok(stream.send_all(&frame).await?)
}

/// With its length. It takes memory only as it arrives.
async fn read_frame(stream: &Stream) -> Result<Bytes, Turned> {
    let mut frame = Vec::new();
    loop {
        let len = 4 + frame.first_chunk().map_or(0, |len| u32::from_be_bytes(*len) as usize);
        if frame.len() == len {
            return Ok(frame.into());
        } else if frame.starts_with(&TLS_MARK) {
            return Err(ProtocolError::Tls.into());
        } else if len > MAX_LOGIN_BYTES {
            return Err(Turned::Away(format!(
                "it sent {len} bytes before it had logged in; the limit is 32 KiB"
            )));
        }
        stream.readable().await;
        let mut room = [0; 4096];
        let room = &mut room[..(len - frame.len()).min(4096)];
        match stream.receive(room)? {
            Some(0) => return Err(Turned::Left),
            received => frame.extend_from_slice(&room[..received.unwrap_or(0)]),
        }
    }
}

//! One connection to one broker: framing, version negotiation, login and pipelining.
//!
//! Responses come in the order of their requests. After any error a response may be unread, so the
//! connection must be dropped.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::marker::PhantomData;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, VersionRange};

use super::channel::Channel;
use super::error::{ClientError, Result, check};
use crate::base::access::Scram;
use crate::runtime::io::net::Socket;
use crate::settings::{HostPort, Mechanism};
use crate::wire::security::client::{Login, Security};
use crate::wire::security::scram::{ScramClient, random_bytes};

const CLIENT_NAME: &str = "corelog";
/// Other protocols' greetings read as huge lengths, so the first response is held to a small one.
const MAX_FIRST_RESPONSE_BYTES: usize = 1 << 20;
const TLS_ALERT: [u8; 2] = [0x15, 0x03];
const MAX_RESPONSE_BYTES: usize = 1 << 30;
/// Later versions name topics by id, or move their fields to take several groups or members.
const LAST_VERSIONS: [(ApiKey, i16); 7] = [
    (ApiKey::Produce, 12),
    (ApiKey::Fetch, 12),
    (ApiKey::DeleteTopics, 5),
    (ApiKey::FindCoordinator, 3),
    (ApiKey::LeaveGroup, 2),
    (ApiKey::OffsetCommit, 9),
    (ApiKey::OffsetFetch, 7),
];

pub struct Connection {
    pub(super) address: HostPort,
    stream: Channel,
    timeout: Duration,
    /// The broker's versions of each API. Empty until they are negotiated.
    versions: HashMap<i16, VersionRange>,
    last_correlation_id: i32,
}

/// A request that was sent, and whose response has not been read.
#[must_use]
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    /// Connects, learns the broker's versions and logs in. `unreachable` describes a failure to
    /// connect.
    pub fn open(
        address: &HostPort,
        timeout: Duration,
        security: &Security,
        unreachable: impl Fn(io::Error) -> ClientError,
    ) -> Result<Connection> {
        let connect = || -> Result<Connection> {
            let stream = Channel::dial(address, timeout, security).map_err(&unreachable)?;
            let (address, versions) = (address.clone(), HashMap::new());
            let mut connection =
                Connection { address, stream, timeout, versions, last_correlation_id: 0 };
            connection.negotiate().map(|()| connection)
        };
        let mut connection = connect()?;
        let Some(login) = &security.login else { return Ok(connection) };
        // PLAIN sends the password itself, so it is chosen only over TLS or loopback.
        let is_private = security.tls.is_some()
            || connection.stream.tcp.peer_addr().is_ok_and(|it| it.ip().is_loopback());
        let best_of = |offered: &[Mechanism]| {
            let scrams = [Scram::Sha512, Scram::Sha256].map(Mechanism::Scram).into_iter();
            scrams.chain(is_private.then_some(Mechanism::Plain)).find(|it| offered.contains(it))
        };
        let known = login.mechanism.or_else(|| best_of(login.offered.get()?));
        let Some(offered) = connection.log_in(login, known)? else { return Ok(connection) };
        if let Some(best) = best_of(&offered).filter(|_| login.mechanism.is_none()) {
            login.offered.get_or_init(|| offered.clone());
            // A broker closes the connection once it has listed its mechanisms.
            connection = connect()?;
            if connection.log_in(login, Some(best))?.is_none() {
                return Ok(connection);
            }
        }
        let offered = Vec::from_iter(offered.iter().map(Mechanism::to_string)).join(", ");
        Err(connection
            .access_error(format!("it takes logins by {offered}; choose one with --mechanism")))
    }

    /// For a caller that goes on without this client. No response may be due.
    pub fn into_socket(self) -> Socket {
        self.stream.into_socket()
    }

    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let pending = self.send(request)?;
        self.receive(pending)
    }

    /// Sends `request` in the newest version that both sides know, without waiting for a response.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<Pending<R>> {
        let mut ours = R::VERSIONS;
        if let Some(&(_, last)) = LAST_VERSIONS.iter().find(|(key, _)| *key as i16 == R::KEY) {
            ours.max = last;
        }
        match self.versions.get(&R::KEY).map(|theirs| theirs.intersect(&ours)) {
            Some(shared) if !shared.is_empty() => self.send_as(request, shared.max),
            _ => Err(self.unsupported::<R>()),
        }
    }

    /// Waits for the oldest response that is due, which `pending` must be for.
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response> {
        R::Response::decode(&mut self.receive_body(&pending)?, pending.version)
            .map_err(|_| self.not_kafka("a response is malformed"))
    }

    /// Waits up to `wait` for a response to begin, or for the connection to end.
    pub fn is_answered(&mut self, wait: Duration) -> Result<bool> {
        self.stream.tcp.set_read_timeout(Some(wait)).map_err(|error| self.broken(error))?;
        let peeked = self.stream.peek();
        self.stream.tcp.set_read_timeout(Some(self.timeout)).map_err(|error| self.broken(error))?;
        let is_pending = |kind| matches!(kind, ErrorKind::WouldBlock | ErrorKind::Interrupted);
        match peeked {
            Err(error) if is_pending(error.kind()) => Ok(false),
            peeked => peeked.map(|()| true).map_err(|error| self.broken(error)),
        }
    }

    pub(super) fn not_kafka(&self, detail: impl ToString) -> ClientError {
        ClientError::NotKafka { address: self.address.clone(), detail: detail.to_string() }
    }

    fn negotiate(&mut self) -> Result<()> {
        // Version 0 says all that this client needs, and every broker takes it.
        let pending = self.send_as(&ApiVersionsRequest::default(), 0)?;
        let response = self.receive(pending)?;
        check(response.error_code, &None, format_args!("agree on versions with {}", self.address))?;
        self.versions = (response.api_keys.iter())
            .map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }))
            .collect();
        Ok(())
    }

    /// Returns the broker's mechanisms, and stays logged out, if `mechanism` is not among them.
    /// With `None` it only asks for them.
    fn log_in(
        &mut self,
        login: &Login,
        mechanism: Option<Mechanism>,
    ) -> Result<Option<Vec<Mechanism>>> {
        let name = mechanism.map(|it| it.to_string()).unwrap_or_default();
        let handshake = SaslHandshakeRequest::default().with_mechanism(name.into());
        let response = self.call(&handshake)?;
        match ResponseError::try_from_code(response.error_code) {
            None => {}
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let offered = response.mechanisms.iter().filter_map(|it| it.parse().ok());
                return Ok(Some(offered.collect()));
            }
            Some(_) => return Err(self.access_error("it takes no login; connect without one")),
        }
        let Login { user, secret, .. } = login;
        match mechanism.ok_or_else(|| self.not_kafka("it agrees to a mechanism without a name"))? {
            Mechanism::Plain => drop(self.authenticate(format!("\0{user}\0{secret}"))?),
            Mechanism::Oauth => {
                // Kafka's refusal is a message, which the client confirms to get the error.
                if !self.authenticate(format!("n,,\x01auth=Bearer {secret}\x01\x01"))?.is_empty() {
                    self.authenticate("\x01".into())?;
                }
            }
            Mechanism::Scram(scram) => {
                let client = ScramClient::new(scram, user, STANDARD.encode(random_bytes()));
                let proved = client.prove(secret.as_bytes(), &self.authenticate(client.first())?);
                let (proof, expected) = proved.ok_or_else(|| self.not_kafka("a bad challenge"))?;
                if self.authenticate(proof)? != expected {
                    let problem = "it does not know the password; check the address";
                    return Err(self.access_error(problem));
                }
            }
        }
        Ok(None)
    }

    fn authenticate(&mut self, message: String) -> Result<String> {
        let response =
            self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))?;
        check(response.error_code, &response.error_message, format!("log in to {}", self.address))?;
        Ok(String::from_utf8_lossy(&response.auth_bytes).into())
    }

    pub(super) fn access_error(&self, problem: impl Into<String>) -> ClientError {
        ClientError::Insecure { address: self.address.clone(), problem: problem.into() }
    }

    pub(super) fn send_as<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_correlation_id)
            .with_client_id(Some(CLIENT_NAME.into()));
        let mut frame = vec![0; 4];
        header
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|_| self.unsupported::<R>())?;
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.write_all(&frame).map_err(|error| self.broken(error))?;
        Ok(Pending { correlation_id: self.last_correlation_id, version, request: PhantomData })
    }

    fn receive_body<R: Request>(&mut self, pending: &Pending<R>) -> Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).map_err(|error| self.broken(error))?;
        let is_first = self.versions.is_empty();
        if is_first && length.starts_with(&TLS_ALERT) {
            let problem = "it speaks TLS; give --tls, or --tls-ca with its authority";
            return Err(self.access_error(problem));
        }
        let length = u32::from_be_bytes(length) as usize;
        let limit = if is_first { MAX_FIRST_RESPONSE_BYTES } else { MAX_RESPONSE_BYTES };
        if length > limit {
            return Err(self.not_kafka(format!("it announces a response of {length} bytes")));
        }
        let mut frame = vec![0; length];
        self.stream.read_exact(&mut frame).map_err(|error| self.broken(error))?;

        let mut frame = Bytes::from(frame);
        let header =
            ResponseHeader::decode(&mut frame, R::Response::header_version(pending.version))
                .map_err(|error| self.not_kafka(error))?;
        if header.correlation_id != pending.correlation_id {
            return Err(self.not_kafka("a response does not match its request"));
        }
        Ok(frame)
    }

    fn unsupported<R: Request>(&self) -> ClientError {
        let api = ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |key| format!("{key:?}"));
        ClientError::Unsupported { address: self.address.clone(), api }
    }

    fn broken(&self, cause: io::Error) -> ClientError {
        if let Some(problem) = crate::wire::security::explain(&cause) {
            return self.access_error(problem);
        }
        let (address, hint) = (self.address.clone(), self.stream.hint());
        match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                ClientError::Silent { address, timeout: self.timeout }
            }
            ErrorKind::UnexpectedEof => {
                let cause = io::Error::other("it was closed");
                ClientError::Disconnected { address, cause, hint }
            }
            _ => ClientError::Disconnected { address, cause, hint },
        }
    }
}

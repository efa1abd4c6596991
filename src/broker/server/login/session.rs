//! How long a login holds, and logging in again on the same connection (KIP-368).
//!
//! A session ends when its token expires, when the key that signed the token is withdrawn, when its
//! user is deleted, and after `connections.max.reauth.ms`.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tokio::sync::oneshot;

use super::kafka::{accepted, offered, refused, step};
use crate::broker::server::broker::Broker;
use crate::broker::server::connection::{Connection, Hangup};
use crate::runtime::io;
use crate::settings::Mechanism;
use crate::wire::protocol::{Api, Request, encode_response};
use crate::wire::security::oauth::{KeyId, Token};
use crate::wire::security::sasl::{Exchange, Step};

const KEY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const DELETED: &str = "its user has been deleted";
const WITHDRAWN: &str = "the key that signed its token has left the key set";
const EXPIRED: &str = "its login has expired, and it has not logged in again";
const ANOTHER_USER: &str = "a connection can only log in again as the same user";

/// What a login has given a connection.
#[derive(Clone, Copy)]
pub struct Grant {
    mechanism: Mechanism,
    /// `None` after a login with a password.
    key: Option<KeyId>,
    ends: Option<Instant>,
}

impl Grant {
    pub fn new(broker: &Broker, mechanism: Mechanism, token: Option<Token>) -> Grant {
        let most = Some(broker.settings.security.max_reauth).filter(|most| !most.is_zero());
        let life = most.into_iter().chain(token.map(|token| token.life)).min();
        let ends = life.and_then(|life| io::now().checked_add(life));
        Grant { mechanism, key: token.map(|token| token.key), ends }
    }

    /// As a client is told it, for which 0 means for ever.
    pub(super) fn life_ms(&self) -> i64 {
        self.ends.map_or(0, |ends| ((ends - io::now()).as_millis() as i64).max(1))
    }
}

#[derive(Default)]
pub struct Login {
    pub grant: Cell<Option<Grant>>,
    /// Set while it logs in again.
    exchange: RefCell<Option<Box<Exchange>>>,
}

impl Login {
    pub fn ends(&self) -> Option<Instant> {
        self.grant.get()?.ends
    }
}

fn ended(cause: &str) -> Hangup {
    Hangup::Insecure(cause.into())
}

impl Connection {
    /// `users_changed` is whether the users may have, since the last check.
    pub fn check_not_revoked(&self, users_changed: bool) -> Result<(), Hangup> {
        let Some(Grant { key, .. }) = self.visitor.login.grant.get() else { return Ok(()) };
        let (broker, user) = (&self.core.broker, self.who().user());
        match key {
            Some(key) if !broker.lobby.tokens.iter().any(|it| it.has_key(key)) => {
                Err(ended(WITHDRAWN))
            }
            None if users_changed && !broker.node.routes.load().access.has_user(user) => {
                Err(ended(DELETED))
            }
            Some(_) | None => Ok(()),
        }
    }

    /// For every request but those of a login, which may come after the session's end.
    pub fn check_not_expired(&self) -> Result<(), Hangup> {
        let login = &self.visitor.login;
        if login.exchange.borrow().is_some() {
            return Err(ended("it sent a request in the middle of a login"));
        }
        if login.ends().is_some_and(|ends| io::now() >= ends) {
            Err(ended(EXPIRED))
        } else {
            Ok(())
        }
    }

    /// Never returns if the connection has no login.
    pub async fn until_revoked(&self) -> Hangup {
        let mut routed = self.core.node().routed.subscribe();
        loop {
            if let Err(revoked) = self.check_not_revoked(true) {
                return revoked;
            }
            match self.visitor.login.grant.get().map(|grant| grant.key) {
                Some(Some(_)) => io::sleep(KEY_CHECK_INTERVAL).await,
                Some(None) if routed.changed().await.is_ok() => {}
                _ => std::future::pending().await,
            }
        }
    }

    /// Answers a request of a login that has come after the first. The error follows the answer.
    pub async fn log_in_again(&self, request: Request) -> Result<(Bytes, Option<Hangup>), Hangup> {
        let (header, login, broker) = (request.header, &self.visitor.login, &self.core.broker);
        let (grant, exchange) = (login.grant.get(), login.exchange.take());
        if header.api == Api::SaslHandshake {
            let wanted = request.decode::<SaslHandshakeRequest>()?.mechanism;
            let is_same =
                |grant: &Grant| header.version > 0 && grant.mechanism.to_string() == *wanted;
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
        let message =
            Bytes::copy_from_slice(&request.decode::<SaslAuthenticateRequest>()?.auth_bytes);
        let (shared, peer, (reply, answer)) =
            (broker.clone(), self.visitor.peer, oneshot::channel());
        // Checking a password takes too long for a core.
        let check = async move || {
            let outcome = step(&shared, peer, &mut exchange, &message).await;
            let _ = reply.send((exchange, outcome));
        };
        broker.lobby.run(|| io::spawn(async move { check().await })).await;
        let (exchange, outcome) = answer.await.or(Err(Hangup::Ended))?;
        let (response, end) = match outcome {
            Ok(Step::More(reply)) => {
                login.exchange.replace(Some(exchange));
                (accepted(reply, None), None)
            }
            Ok(Step::Done(reply)) if exchange.user == self.who().user() => {
                login.grant.set(Some(Grant::new(broker, grant.mechanism, exchange.token)));
                (accepted(reply, login.grant.get()), None)
            }
            Ok(Step::Done(_)) => (refused(ANOTHER_USER), Some(ended(ANOTHER_USER))),
            Err(cause) => (refused(cause), Some(Hangup::Ended)),
        };
        Ok((encode_response(&header, &response)?, end))
    }
}

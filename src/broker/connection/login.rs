//! A connection's login, under either protocol.
//!
//! A login ends when its token expires, when the key that signed the token is withdrawn, when its
//! user is deleted, when its certificate is revoked, and after `connections.max.reauth.ms`.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::base::types::quoted;
use crate::broker::state::{Broker, Warnings};
use crate::runtime::io;
use crate::settings::Mechanism;
use crate::wire::security::oauth::{KeyId, Token};
use crate::wire::security::sasl::{self, Exchange};
use crate::wire::security::{Serial, scram};

/// The most that a client sends at once before it has logged in.
pub const MAX_LOGIN_BYTES: usize = 32 << 10;

/// What a login has given a connection.
#[derive(Clone, Copy)]
pub struct Grant {
    pub mechanism: Mechanism,
    /// `None` after a login with a password.
    pub(super) key: Option<KeyId>,
    ends: Option<Instant>,
}

impl Grant {
    pub fn new(broker: &Broker, mechanism: Mechanism, token: Option<Token>) -> Grant {
        let most = Some(broker.settings.security.max_reauth).filter(|most| !most.is_zero());
        let life = most.into_iter().chain(token.map(|token| token.life)).min();
        let ends = life.and_then(|life| io::now().checked_add(life));
        Grant { mechanism, key: token.map(|token| token.key), ends }
    }

    /// The session's remaining lifetime as a response gives it, where 0 means unlimited.
    pub fn life_ms(&self) -> i64 {
        self.ends.map_or(0, |ends| ((ends - io::now()).as_millis() as i64).max(1))
    }
}

#[derive(Default)]
pub struct Login {
    pub grant: Cell<Option<Grant>>,
    /// Set while the client re-authenticates.
    pub exchange: RefCell<Option<Box<Exchange>>>,
    /// The client's certificate and its chain, if there are revocation lists.
    pub certificates: Box<[Serial]>,
}

impl Login {
    /// Whether something other than time can end it.
    pub fn can_be_revoked(&self) -> bool {
        self.grant.get().is_some() || !self.certificates.is_empty()
    }

    pub fn ends(&self) -> Option<Instant> {
        self.grant.get()?.ends
    }
}

/// Logs from the handshake thread, unless clients are flooding the log.
pub fn warn(message: std::fmt::Arguments) {
    thread_local!(static WARNINGS: Warnings = Warnings::default());
    WARNINGS.with(|warnings| warnings.warn(message));
}

/// Logs a failed login, and delays the answer. `user` is `None` unless there is such a user: any
/// other name may be a password that was given in the wrong place.
pub async fn on_failure(broker: &Broker, peer: SocketAddr, user: Option<&str>, cause: &str) {
    broker.audit_login(peer, user, Some(cause));
    let user = user.map_or("an unknown user".into(), quoted);
    warn(format_args!("a login as {user} from {peer} failed: {cause}"));
    io::sleep(broker.settings.security.failure_delay).await;
}

/// Checks the password of a client that logs in after it has reached a core.
pub async fn check_password(
    broker: &Arc<Broker>,
    peer: SocketAddr,
    user: String,
    password: Vec<u8>,
) -> bool {
    let shared = broker.clone();
    let check = move || async move {
        let access = shared.node.routes.load().access.clone();
        let enabled = &shared.settings.security.mechanisms;
        let is_right = scram::check_password(&access, enabled, &user, &password);
        if is_right {
            shared.audit_login(peer, Some(&user), None);
        } else {
            let user = access.has_user(&user).then_some(user.as_str());
            on_failure(&shared, peer, user, sasl::WRONG_PASSWORD).await;
        }
        is_right
    };
    broker.handshake_thread.call(check).await.unwrap_or(false)
}

//! A Redis connection's state, and the commands that name no key.

use std::time::Instant;

use bytes::Bytes;

use super::replies::failure;
use super::scan;
use crate::base::access::{Operation, Resource};
use crate::broker::connection::Connection;
use crate::broker::connection::login::{Grant, MAX_LOGIN_BYTES, check_password};
use crate::broker::state::Core;
use crate::runtime::io;
use crate::settings::Mechanism;
use crate::wire::redis::{Command, Local, Reply, Version};

/// The release of Redis whose commands these are. Clients choose theirs by it.
const REDIS_VERSION: &str = "7.0.0";
const DEFAULT_USER: &str = "default";
const NO_MULTI: &str =
    "corelog does not support MULTI, and runs nothing until EXEC; use a plain pipeline";

pub(super) struct Session {
    pub version: Version,
    pub is_over: bool,
    /// Set until it has logged in, if it must.
    pub login_deadline: Option<Instant>,
    id: i64,
    name: Option<Bytes>,
    is_in_multi: bool,
}

impl Session {
    pub fn new(connection: &Connection) -> Session {
        let deadline = io::now() + connection.core.broker.settings.security.login_timeout;
        Session {
            login_deadline: connection.client.protocol.has_login.then_some(deadline),
            version: Version::Two,
            is_over: false,
            id: (io::random() >> 33) as i64,
            name: None,
            is_in_multi: false,
        }
    }

    /// The error is the reply to a command that is refused.
    pub fn admit(&mut self, connection: &Connection, command: &Command) -> Result<(), Reply> {
        let topic = Resource::Topic(&connection.core.broker.settings.redis_topic);
        let demand = |is_needed: bool, operation| match is_needed {
            true => connection.who().demand(operation, topic),
            false => Ok(()),
        };
        let refusal = match command {
            Command::Local(Local::Quit) => return Ok(()),
            _ if self.login_deadline.is_some_and(|deadline| io::now() >= deadline) => {
                self.is_over = true;
                Reply::failure("NOAUTH", "the time for a login has passed")
            }
            Command::Local(Local::Auth { .. } | Local::Hello { login: Some(_), .. })
                if !self.is_in_multi =>
            {
                return Ok(());
            }
            _ if self.login_deadline.is_some() => {
                Reply::failure("NOAUTH", "Authentication required.")
            }
            Command::Local(Local::EndOfMulti) => return Ok(()),
            _ if self.is_in_multi => Reply::error(NO_MULTI),
            _ => match demand(command.writes(), Operation::Write)
                .and(demand(command.reads(), Operation::Read))
            {
                Ok(()) => return Ok(()),
                Err(denial) => Reply::failure("NOPERM", denial),
            },
        };
        Err(refusal)
    }

    async fn log_in(
        &mut self,
        connection: &mut Connection,
        user: Option<Bytes>,
        password: Bytes,
    ) -> Result<(), Reply> {
        let (broker, client) = (&connection.core.broker, &mut connection.client);
        if !client.protocol.has_login {
            // As in Redis, where that user takes any password until it is given one.
            let is_default = user.is_some_and(|user| user == DEFAULT_USER);
            let refusal = "AUTH called without any password configured; connect without one";
            return is_default.then_some(()).ok_or_else(|| Reply::error(refusal));
        }
        let user = user.as_ref().map_or(DEFAULT_USER.into(), |user| String::from_utf8_lossy(user));
        let is_short = user.len() + password.len() <= MAX_LOGIN_BYTES;
        if !is_short
            || !check_password(broker, client.peer, user.to_string(), password.to_vec()).await
        {
            let message = "invalid username-password pair or user is disabled.";
            return Err(Reply::failure("WRONGPASS", message));
        }
        client.caller = broker.caller(&user, client.peer);
        client.login.grant.set(Some(Grant::new(broker, Mechanism::Plain, None)));
        self.login_deadline = None;
        Ok(())
    }

    pub async fn execute(&mut self, connection: &mut Connection, command: Local) -> Reply {
        let core = &connection.core.clone();
        match command {
            Local::Auth { user, password } => {
                self.log_in(connection, user, password).await.err().unwrap_or(Reply::OK)
            }
            Local::Hello { version, login, name } => {
                if let Some((user, password)) = login
                    && let Err(refusal) = self.log_in(connection, Some(user), password).await
                {
                    return refusal;
                }
                (self.version, self.name) =
                    (version.unwrap_or(self.version), name.or(self.name.take()));
                self.hello()
            }
            Local::Id => Reply::Integer(self.id),
            Local::Name => {
                self.name.clone().filter(|name| !name.is_empty()).map_or(Reply::Null, Reply::Bulk)
            }
            Local::SetName(name) => (self.name.replace(name), Reply::OK).1,
            Local::Info => Reply::text(info(core)),
            Local::Size => scan::size(core).await.unwrap_or_else(|error| failure(&error)),
            Local::Scan { wants_strings: false, .. } => {
                Reply::Array(vec![Reply::text("0"), Reply::Array(Vec::new())])
            }
            Local::Scan { cursor, pattern, count, .. } => scan::scan(core, cursor, pattern, count)
                .await
                .unwrap_or_else(|error| failure(&error)),
            Local::Multi => {
                self.is_in_multi = true;
                Reply::error(NO_MULTI)
            }
            Local::EndOfMulti if !self.is_in_multi => Reply::error("EXEC without MULTI"),
            Local::EndOfMulti => {
                self.is_in_multi = false;
                Reply::failure("EXECABORT", "corelog does not support MULTI; nothing was run")
            }
            Local::Quit => {
                self.is_over = true;
                Reply::OK
            }
        }
    }

    fn hello(&self) -> Reply {
        let fields = [
            ("server", Reply::text("corelog")),
            ("version", Reply::text(REDIS_VERSION)),
            ("proto", Reply::Integer(self.version as i64)),
            ("id", Reply::Integer(self.id)),
            ("mode", Reply::text("standalone")),
            ("role", Reply::text("master")),
            ("modules", Reply::Array(Vec::new())),
        ];
        Reply::Map(fields.map(|(key, value)| (Reply::text(key), value)).into())
    }
}

fn info(core: &Core) -> String {
    let lines = [
        "# Server",
        &format!("redis_version:{REDIS_VERSION}"),
        "redis_mode:standalone",
        concat!("corelog_version:", env!("CARGO_PKG_VERSION")),
        &format!("corelog_topic:{}", core.broker.settings.redis_topic),
        "\r\n# Persistence\r\nloading:0",
        "\r\n# Replication\r\nrole:master",
        "\r\n# Cluster\r\ncluster_enabled:0\r\n",
    ];
    lines.join("\r\n")
}

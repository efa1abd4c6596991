//! What a connection has agreed on, and the commands that name no key.

use bytes::Bytes;

use super::keys::failure;
use super::scan;
use crate::io;
use crate::redis::{Command, Local, Reply, Version};
use crate::server::broker::Core;

/// The release of Redis whose commands these are. Clients choose theirs by it.
const REDIS_VERSION: &str = "7.0.0";
const NO_MULTI: &str =
    "corelog does not support MULTI, and runs nothing until EXEC; use a plain pipeline";

pub(super) struct Session {
    pub version: Version,
    pub is_over: bool,
    id: i64,
    name: Option<Bytes>,
    is_in_multi: bool,
}

impl Session {
    pub fn new() -> Session {
        Session {
            version: Version::Two,
            is_over: false,
            id: (io::random() >> 33) as i64,
            name: None,
            is_in_multi: false,
        }
    }

    /// The command, or its refusal.
    pub fn admit(&self, command: Command) -> Command {
        match command {
            Command::Local(Local::EndOfMulti | Local::Quit) => command,
            _ if self.is_in_multi => Command::Answered(Reply::error(NO_MULTI)),
            _ => command,
        }
    }

    pub async fn obey(&mut self, core: &Core, command: Local) -> Reply {
        match command {
            Local::Hello { login: Some(_), .. } | Local::Auth { .. } => {
                Reply::error("AUTH called without any password configured; connect without one")
            }
            Local::Hello { version, name, .. } => {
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

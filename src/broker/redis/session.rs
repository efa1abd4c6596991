//! A Redis connection's state, and the commands that name no key.

use std::time::Instant;

use bytes::Bytes;

use super::transaction::{Queue, Watched};
use super::{keys, scripts};
use crate::base::access::{Operation, Resource};
use crate::broker::connection::Connection;
use crate::broker::connection::login::{Grant, MAX_LOGIN_BYTES, check_password};
use crate::broker::state::Core;
use crate::runtime::io;
use crate::settings::Mechanism;
use crate::wire::redis::{
    Action, Command, Local, Login, Queued, Reply, Step, Transaction, Version, is_well_formed,
    script,
};

/// The release of Redis whose commands these are. Clients choose theirs by it.
const REDIS_VERSION: &str = "7.0.0";
const DEFAULT_USER: &str = "default";

/// What is left to do for a request.
pub(super) enum Work {
    Reply(Reply),
    Table(Queued),
    /// Later commands depend on its outcome.
    Alone(Box<Alone>),
}

pub(super) enum Alone {
    Login(Login),
    Watch(Vec<Bytes>),
    /// A transaction with commands that change the connection or the node.
    Exec(Vec<Command>, Watched),
}

pub(super) struct Session {
    pub version: Version,
    pub is_over: bool,
    /// Set until it has logged in, if it must.
    pub login_deadline: Option<Instant>,
    id: i64,
    name: Option<Bytes>,
    database: u8,
    queue: Option<Queue>,
    watched: Watched,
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
            database: 0,
            queue: None,
            watched: Watched::default(),
        }
    }

    /// The memory of its transaction.
    pub fn bytes(&self) -> usize {
        self.watched.bytes + self.queue.as_ref().map_or(0, |it| it.bytes)
    }

    /// `words` are the command's, and `bytes` is the length of its request.
    pub fn take(
        &mut self,
        connection: &Connection,
        command: Command,
        words: &[Bytes],
        bytes: usize,
    ) -> Work {
        let admitted = self.admit(connection, &command);
        if words.len() > 1 && words[0].eq_ignore_ascii_case(b"exec") {
            (self.queue, self.watched) = Default::default();
            let cause = "wrong number of arguments for 'exec' command";
            return Work::Reply(Reply::failure(
                "EXECABORT",
                format!("Transaction discarded because of: {cause}"),
            ));
        }
        let Some(queue) = &mut self.queue else {
            return admitted.map_or_else(Work::Reply, |()| self.start(&connection.core, command));
        };
        Work::Reply(match (admitted, command) {
            (Err(refusal), _) => queue.refuse(refusal),
            (_, Command::Answered(error)) if !is_well_formed(words) => queue.refuse(error),
            (_, Command::Login(_)) => {
                queue.refuse(Reply::error("Command not allowed inside a transaction"))
            }
            (_, Command::Local(Local::Multi)) => Reply::error("MULTI calls can not be nested"),
            (_, Command::Local(Local::Watch(_))) => {
                Reply::error("WATCH inside MULTI is not allowed")
            }
            (_, Command::Local(Local::Exec)) => return self.exec(connection),
            (_, command @ Command::Local(Local::Discard | Local::Quit)) => {
                return self.start(&connection.core, command);
            }
            (_, command) => queue.push(command, bytes),
        })
    }

    fn exec(&mut self, connection: &Connection) -> Work {
        let (queue, watched) =
            (self.queue.take().unwrap_or_default(), std::mem::take(&mut self.watched));
        if queue.is_spoilt {
            return Work::Reply(Reply::failure(
                "EXECABORT",
                "Transaction discarded because of previous errors.",
            ));
        }
        // Permissions may have changed since a command was queued.
        if let Err(refusal) = queue.commands.iter().try_for_each(|it| self.admit(connection, it)) {
            return Work::Reply(refusal);
        }
        let is_local = |command: &Command| {
            use Local::*;
            matches!(command, Command::Local(SetName(_) | LoadScript(_) | ForgetScripts | Eval(_)))
        };
        let selects =
            queue.commands.iter().any(|it| matches!(it, Command::Local(Local::Select(_))));
        if selects || (!watched.keys.is_empty() && queue.commands.iter().any(is_local)) {
            return Work::Alone(Alone::Exec(queue.commands, watched).into());
        }
        Work::Table(Queued::Single(self.start_all(&connection.core, queue.commands, watched)))
    }

    /// Runs what needs no table, and returns the rest as one step.
    fn start_all(&mut self, core: &Core, commands: Vec<Command>, watched: Watched) -> Step {
        let start = |command| match self.start(core, command) {
            Work::Table(command) => command,
            Work::Reply(reply) => Queued::Single((Bytes::new(), Action::Answer(reply))),
            Work::Alone(_) => unreachable!("such a command is not queued"),
        };
        let commands = commands.into_iter().map(start).collect();
        Transaction { watched: watched.keys, commands }.into_step()
    }

    fn start(&mut self, core: &Core, command: Command) -> Work {
        let local = match command {
            Command::Keyed(command) => return Work::Table(command.within(self.database)),
            Command::Answered(reply) => return Work::Reply(reply),
            Command::Login(login) => return Work::Alone(Alone::Login(login).into()),
            Command::Local(local) => local,
        };
        match local {
            Local::Watch(keys) => return Work::Alone(Alone::Watch(keys).into()),
            Local::Eval(eval) => {
                let resolved = scripts::resolve(core, *eval);
                return resolved
                    .map_or_else(Work::Reply, |it| Work::Table(it.within(self.database)));
            }
            Local::SetName(name) => self.name = Some(name),
            Local::Select(database) => self.database = database,
            Local::Multi => self.queue = Some(Queue::default()),
            Local::Discard if self.queue.is_some() => {
                (self.queue, self.watched) = Default::default()
            }
            Local::Unwatch => self.watched = Watched::default(),
            Local::ForgetScripts => core.broker.scripts.clear(),
            Local::Quit => self.is_over = true,
            question => return Work::Reply(self.answer(core, question)),
        }
        Work::Reply(Reply::OK)
    }

    fn answer(&self, core: &Core, question: Local) -> Reply {
        match question {
            Local::Id => Reply::Integer(self.id),
            Local::Name => {
                self.name.clone().filter(|name| !name.is_empty()).map_or(Reply::Null, Reply::Bulk)
            }
            Local::Info => Reply::text(info(core)),
            Local::Time => Reply::time(io::wall_time()),
            Local::LoadScript(source) => scripts::load(core, &source)
                .map_or_else(|error| error, |sha| Reply::text(script::hex(sha))),
            Local::HasScripts(shas) => {
                let is_known =
                    |sha: &Bytes| Reply::Integer(scripts::find(core, sha).is_some().into());
                Reply::Array(shas.iter().map(is_known).collect())
            }
            Local::Discard => Reply::error("DISCARD without MULTI"),
            _ => Reply::error("EXEC without MULTI"),
        }
    }

    /// The error is the reply to a command that is refused.
    fn admit(&mut self, connection: &Connection, command: &Command) -> Result<(), Reply> {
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
            Command::Login(Login { password: Some(_), .. }) => return Ok(()),
            _ if self.login_deadline.is_some() => {
                Reply::failure("NOAUTH", "Authentication required.")
            }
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

    pub async fn finish(
        &mut self,
        connection: &mut Connection,
        work: Alone,
    ) -> Result<Reply, Reply> {
        let core = &connection.core.clone();
        match work {
            Alone::Login(Login { is_hello, version, user, password, name }) => {
                if let Some(password) = password {
                    self.log_in(connection, user, password).await?;
                }
                (self.version, self.name) =
                    (version.unwrap_or(self.version), name.or(self.name.take()));
                Ok(if is_hello { self.hello() } else { Reply::OK })
            }
            Alone::Watch(keys) => {
                self.watched.add(core, self.database, keys).await.map(|()| Reply::OK)
            }
            Alone::Exec(commands, watched) => {
                // The node's list of scripts cannot be put back, so the keys are looked at first.
                let check = Transaction { watched: watched.keys.clone(), commands: Vec::new() };
                if keys::ask(core, vec![check.into_step()]).await? == [Reply::NullArray] {
                    return Ok(Reply::NullArray);
                }
                let before = (self.database, self.name.clone());
                let step = self.start_all(core, commands, watched);
                let outcome = keys::ask(core, vec![step]).await.map(|mut it| it.remove(0));
                if !matches!(outcome, Ok(Reply::Array(_))) {
                    (self.database, self.name) = before;
                }
                outcome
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

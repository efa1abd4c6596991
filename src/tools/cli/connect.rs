//! The flags by which every client command finds its cluster, and secures its connections.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::durations::parse_positive_duration;
use crate::settings::{HostPort, Mechanism, Passwords, read_properties};
use crate::tools::client::Cluster;
use crate::wire::security::certificates::{self, Source};
use crate::wire::security::client::{Choices, Security, read_secret};

const USUAL_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// A broker of the cluster, or several with commas between them [default: 127.0.0.1:9092]
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(env = "CORELOG_BOOTSTRAP", alias = "bootstrap-server")]
    bootstrap: Vec<HostPort>,

    /// How long to wait for a broker, and to keep trying after a failure
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_positive_duration)]
    timeout: Duration,

    /// A client.properties, of Java's or of librdkafka's, with the settings for TLS and SASL
    #[arg(long, global = true, value_name = "FILE", env = "CORELOG_COMMAND_CONFIG")]
    #[arg(alias = "client-config")]
    command_config: Option<PathBuf>,

    /// Use TLS, trusting the system's authorities
    #[arg(long, global = true)]
    tls: bool,

    /// Use TLS, trusting the authorities in this PEM file
    // PEM text starts with hyphens, and clap would print it whole as an unknown flag.
    #[arg(long, global = true, value_name = "FILE", allow_hyphen_values = true)]
    tls_ca: Option<PathBuf>,

    /// Use TLS, and show this certificate
    #[arg(long, global = true, value_name = "FILE", allow_hyphen_values = true)]
    tls_cert: Option<PathBuf>,

    /// That certificate's key, unless it is in the same file
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    #[arg(allow_hyphen_values = true)]
    tls_key: Option<PathBuf>,

    /// Log in as this user, with the password from a file, CORELOG_PASSWORD or the terminal
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,

    /// A file with the password as its first line
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: the best that the broker has]
    #[arg(long, global = true, value_name = "NAME")]
    mechanism: Option<Mechanism>,

    /// Log in with the OAuth token in this file
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(conflicts_with_all = ["user", "password_file", "mechanism"])]
    token_file: Option<PathBuf>,

    /// Cached, so that a password is asked for only once.
    #[arg(skip)]
    resolved: OnceLock<(Vec<HostPort>, Security)>,
}

impl Connect {
    pub fn cluster(&self) -> Result<Cluster> {
        let resolved = self.resolved.get().cloned().map_or_else(|| self.resolve(), Ok)?;
        let (bootstrap, security) = self.resolved.get_or_init(|| resolved);
        Ok(Cluster::connect(bootstrap, self.timeout, security.clone())?)
    }

    /// Follows [`Self::cluster`].
    pub fn has_several_brokers(&self) -> bool {
        self.resolved.get().is_some_and(|(bootstrap, _)| bootstrap.len() > 1)
    }

    fn resolve(&self) -> Result<(Vec<HostPort>, Security)> {
        let mut choices = match &self.command_config {
            Some(path) => {
                let properties = read_properties(path, &certificates::read(path)?)?;
                Choices::from_properties(&properties).with_context(|| path.display().to_string())?
            }
            None => Choices::default(),
        };
        let listed = choices.bootstrap.as_deref().unwrap_or(USUAL_BOOTSTRAP).split(',');
        let listed =
            listed.filter_map(|it| it.trim().rsplit("://").next()).filter(|it| !it.is_empty());
        let bootstrap = match &self.bootstrap[..] {
            [] => listed.map(str::parse).collect::<Result<Vec<_>, String>>(),
            given => Ok(given.to_vec()),
        };
        let bootstrap = bootstrap.map_err(|problem| anyhow!("bootstrap.servers: {problem}"))?;
        anyhow::ensure!(!bootstrap.is_empty(), "bootstrap.servers has no address; give one");
        self.choose_tls(&mut choices)?;
        self.choose_login(&mut choices)?;
        Ok((bootstrap, choices.finish()?))
    }

    fn choose_tls(&self, choices: &mut Choices) -> Result<()> {
        let passwords = Passwords { store: None, key: choices.key_password.clone() };
        let open = |path: &Option<PathBuf>| {
            path.as_ref().map(|it| Source::open(it, &passwords)).transpose()
        };
        choices.protocol.has_tls |= self.tls || self.tls_ca.is_some() || self.tls_cert.is_some();
        choices.authority = open(&self.tls_ca)?.or(choices.authority.take());
        if self.tls_cert.is_some() {
            (choices.certificate, choices.key) = (open(&self.tls_cert)?, open(&self.tls_key)?);
        }
        Ok(())
    }

    fn choose_login(&self, choices: &mut Choices) -> Result<()> {
        let file = self.password_file.as_ref().or(self.token_file.as_ref());
        choices.protocol.has_login |=
            self.user.is_some() || self.mechanism.is_some() || file.is_some();
        let token = self.token_file.as_ref().map(|_| Mechanism::Oauth);
        choices.mechanism = token.or(self.mechanism).or(choices.mechanism);
        if self.user.is_some() && self.user != choices.user {
            (choices.user, choices.secret) = (self.user.clone(), None);
        }
        let given = file.map(|path| read_secret(path)).transpose()?.or(choices.secret.take());
        choices.secret = given.or_else(|| std::env::var("CORELOG_PASSWORD").ok());
        if let (Some(user), None, true) =
            (&choices.user, &choices.secret, io::stderr().is_terminal())
        {
            choices.secret = rpassword::prompt_password(format!("Password of {user:?}: ")).ok();
        }
        Ok(())
    }
}

// The flags of a command whose verbs all report a result. Clap would show a doc comment as help.
#[derive(clap::Args)]
pub struct Reporting {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub connect: Connect,
}

//! One download of a key set, over HTTPS only, and bounded in size and in time.

use std::time::Duration;

use anyhow::Result;
use ureq::http::Uri;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};
use ureq::{Agent, Error};

use super::transport::TlsConnector;
use super::{Key, parse};
use crate::settings::Input;
use crate::wire::security::certificates::Source;
use crate::wire::security::revocation::Revocations;
use crate::wire::security::trust::Trust;
use crate::wire::security::{explain, tls};

/// For all of a download, from looking up the name to the last byte.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 1 << 20;
const MAX_REDIRECTS: u32 = 3;

pub struct Failure {
    /// The cause and the remedy.
    pub problem: String,
    /// Whether it may pass by itself. Otherwise the settings are likely to be wrong.
    pub is_outage: bool,
}

/// `authority` is read each time, so a new one needs no restart. It is `None` for the system's.
pub fn download(url: &Uri, authority: Option<&Input>) -> Result<Vec<Key>, Failure> {
    let agent = agent(authority).map_err(|error| mistake(format!("{error:#}")))?;
    let mut response = agent.get(url).header("Accept", "application/json").call()?;
    let body = response.body_mut().with_config().limit(MAX_BYTES).read_to_vec()?;
    let keys = parse(&body).ok().flatten();
    keys.ok_or_else(|| mistake("it is not a JSON Web Key Set; give the issuer's `jwks_uri`"))
}

fn agent(authority: Option<&Input>) -> Result<Agent> {
    let trust = match authority {
        Some(input) => Source::with(input, |it| Trust::of(&it, Revocations::default()))?,
        None => Trust::system(),
    };
    let tls = TlsConnector(tls::client(trust.in_servers(true)?, None)?);
    let config = Agent::config_builder()
        .https_only(true)
        .proxy(None)
        .max_redirects(MAX_REDIRECTS)
        .timeout_global(Some(TIMEOUT))
        .user_agent(concat!("corelog/", env!("CARGO_PKG_VERSION")));
    let connector = ().chain(TcpConnector::default()).chain(tls);
    Ok(Agent::with_parts(config.build(), connector, DefaultResolver::default()))
}

fn mistake(problem: impl Into<String>) -> Failure {
    Failure { problem: problem.into(), is_outage: false }
}

fn outage(cause: impl std::fmt::Display) -> Failure {
    Failure {
        problem: format!("{cause}; check the URL, and that its server is up"),
        is_outage: true,
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error {
            Error::StatusCode(code @ (408 | 429 | 500..)) => {
                outage(format_args!("it answered with HTTP status {code}"))
            }
            Error::StatusCode(code) => {
                mistake(format!("it answered with HTTP status {code}; check the URL"))
            }
            Error::Io(error) => match explain(&error) {
                Some(problem) => mistake(format!("{problem} (see corelog.jwks.tls.ca)")),
                None if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                    outage("it closed the connection too soon")
                }
                None => outage(error),
            },
            Error::Timeout(_) => outage("it did not answer within 5 s"),
            Error::HostNotFound => outage("its host's name is unknown"),
            Error::ConnectionFailed => outage("it takes no connection"),
            Error::BodyExceedsLimit(_) => mistake("it is over 1 MiB; check the URL"),
            Error::RequireHttpsOnly(_) | Error::TooManyRedirects | Error::RedirectFailed => {
                mistake("it redirects away from HTTPS, or more than 3 times; give the final URL")
            }
            _ => mistake("its answer is not HTTP/1.1; check the URL"),
        }
    }
}

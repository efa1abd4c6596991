//! `corelog health`: asks a broker's metrics port whether it is ready.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};

use super::output::print;
use crate::base::types::printable;
use crate::settings::{HostPort, Passwords};
use crate::tools::client::Channel;
use crate::wire::security::certificates::Source;
use crate::wire::security::client::{Choices, Security};

/// The broker waits up to 2 s for its shards.
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;

/// Exit with status 0 if a broker is ready, for health checks without an HTTP client
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog health
  corelog health --metrics-listen broker.example.com:9644")]
pub struct Health {
    /// The address that the broker was given for its metrics [default: 127.0.0.1:9644]
    #[arg(long, value_name = "HOST:PORT", env = "CORELOG_METRICS_LISTEN")]
    metrics_listen: Option<String>,

    /// Use TLS, trusting the system's authorities
    #[arg(long)]
    tls: bool,

    /// Use TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    tls_ca: Option<PathBuf>,
}

impl Health {
    pub fn run(self) -> Result<()> {
        let given = self.metrics_listen.as_deref().filter(|it| !it.is_empty());
        let address: HostPort = given.unwrap_or("127.0.0.1:9644").parse().map_err(Error::msg)?;
        let authority =
            self.tls_ca.map(|it| Source::open(&it, &Passwords::default())).transpose()?;
        let mut choices = Choices { authority, ..Choices::default() };
        choices.protocol.has_tls = self.tls || choices.authority.is_some();
        let response = ask(&address, &choices.finish()?).map_err(|error| {
            if let Some(problem) = crate::wire::security::explain(&error) {
                return anyhow!("cannot use {address}: {problem}");
            }
            anyhow!("no answer from {address}: {error}; start the broker with --metrics-listen")
        })?;
        let parts = response.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1."));
        let (head, body) = parts.ok_or_else(|| {
            anyhow!(
                "{address} is not a metrics port, or has TLS; give the broker's --metrics-listen, \
                 and --tls if need be"
            )
        })?;
        let reasons = printable(&body.lines().collect::<Vec<_>>().join("; "));
        ensure!(head.split(' ').nth(1) == Some("200"), "not ready: {reasons}");
        print(reasons)
    }
}

/// The broker may have bound any of a name's addresses. On Linux, a wildcard reaches this machine.
fn ask(address: &HostPort, security: &Security) -> io::Result<String> {
    let mut channel = Channel::dial(address, TIMEOUT, security)?;
    channel.write_all(b"GET /ready HTTP/1.0\r\n\r\n")?;
    io::read_to_string(channel.take(MAX_RESPONSE_BYTES))
}

//! The flags by which every client command finds its cluster.

use std::time::Duration;

use crate::client::{ClientError, Cluster};
use crate::settings::HostPort;
use crate::types::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// A broker of the cluster, or several with commas between them
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(env = "CORELOG_BOOTSTRAP", default_value = "127.0.0.1:9092", alias = "bootstrap-server")]
    bootstrap: Vec<HostPort>,

    /// How long to wait for a broker, and to keep trying after a failure
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,
}

impl Connect {
    pub fn cluster(&self) -> Result<Cluster, ClientError> {
        Cluster::connect(&self.bootstrap, self.timeout)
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

fn parse_timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = units::parse_duration(text)?;
    anyhow::ensure!(timeout >= Duration::from_millis(1), "it is too short; write 1ms or more");
    Ok(timeout)
}

//! `corelog console`: serves the console until it is interrupted.

use std::net::TcpListener;

use anyhow::{Context, Result};

use super::connect::Connect;
use super::output::print;
use crate::settings::HostPort;
use crate::tools::console::Server;

/// Show the cluster in a browser; prints the address to open
#[derive(clap::Args)]
#[command(mut_arg("timeout", |it| it.default_value("5s")))]
#[command(after_help = "\
The address holds a secret. Whoever has it can do all that this command's login may.

Examples:
  corelog console
  corelog console --bootstrap broker.example.com:9093 --tls --user ada --read-only")]
pub struct ConsoleCommand {
    /// Where to serve the pages. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    listen: HostPort,

    /// Refuse every change
    #[arg(long)]
    read_only: bool,

    #[command(flatten)]
    connect: Connect,
}

impl ConsoleCommand {
    pub fn run(self) -> Result<()> {
        let ConsoleCommand { listen, read_only, connect } = self;
        let socket = TcpListener::bind(&listen)
            .with_context(|| format!("cannot listen on {listen}; give --listen a free port"))?;
        if !socket.local_addr()?.ip().is_loopback() {
            tracing::warn!(
                "the console has no TLS, so others on the network can read its pages and its \
                 secret; prefer loopback and an SSH tunnel"
            );
        }
        let server =
            Server::start(socket, &listen, read_only, Box::new(move || connect.cluster()))?;
        print(server.url())?;
        server.run()
    }
}

//! The console: pages in a browser that show and change a cluster, through the commands' client.
//!
//! Pages are rendered here, and all text in them is escaped. Lists and plots come from samples that
//! two threads keep taking, so that they cost the same whatever the cluster's size. A page about
//! one thing asks the cluster. Only a POST changes anything.

mod browse;
mod clients;
mod guard;
mod health;
mod inventory;
mod pages;
mod params;
mod pulse;
mod routes;
mod series;
mod state;
mod views;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::broker::http::{self, Limits};
use crate::settings::HostPort;
use clients::{Clients, Dial};
use guard::Guard;
use state::Console;

/// Other programs on the same host can leave large cookies, which browsers send to every port.
const LIMITS: Limits =
    Limits { connections: 128, head_bytes: 128 << 10, life: Duration::from_secs(120) };
const PAGES_AT_ONCE: usize = 16;

pub struct Server {
    socket: TcpListener,
    address: SocketAddr,
    guard: Arc<Guard>,
    console: Arc<Console>,
}

impl Server {
    /// Fails if the cluster cannot be reached. `listen` is what the socket was bound to.
    pub fn start(
        socket: TcpListener,
        listen: &HostPort,
        is_read_only: bool,
        dial: Dial,
    ) -> Result<Server> {
        let (guard, mut address) = (Guard::new(&listen.host, is_read_only), socket.local_addr()?);
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let console = Arc::new(Console::new(Clients::connect(dial)?, guard.base(), is_read_only));
        let samplers: [fn(&Console); 2] = [
            |it| it.pulse.keep_sampling(&it.clients),
            |it| it.inventory.keep_sampling(&it.clients),
        ];
        for sample in samplers {
            let (console, thread) = (console.clone(), std::thread::Builder::new());
            thread
                .spawn(move || sample(&console))
                .context("cannot start a thread; raise `ulimit -u`")?;
        }
        Ok(Server { socket, address, guard: guard.into(), console })
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.console.base)
    }

    pub fn run(self) -> Result<()> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(PAGES_AT_ONCE).enable_all().build()?;
        let router = guard::protect(routes::router(self.console), self.guard);
        Ok(runtime.block_on(http::serve(self.socket, LIMITS, || None, router))?)
    }
}

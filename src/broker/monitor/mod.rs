//! What operators see from outside: metrics, health and readiness.
//!
//! It is served by plain threads that need neither a shard nor io_uring, so it answers during
//! recovery and while a core is stuck. What it asks of the shards has a deadline.

mod http;
mod offsets;
mod prometheus;
mod queues;
mod readiness;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwap;

use crate::broker::state::Broker;
use crate::settings::HostPort;
use http::{Response, Status};

const STARTING: &str = "starting: the data directories are being recovered";

pub enum Phase {
    Starting,
    Serving(Arc<Broker>),
    Stopping(Arc<Broker>),
}

#[derive(Clone)]
pub struct Monitor(Arc<ArcSwap<Phase>>);

impl Monitor {
    /// Serves at `address`, if there is one, until the process ends.
    pub fn start(address: Option<&HostPort>, threads: usize) -> Result<Monitor> {
        let monitor = Monitor(Arc::new(ArcSwap::from_pointee(Phase::Starting)));
        if let Some(address) = address {
            let socket = TcpListener::bind(address).map_err(|error| {
                anyhow!(
                    "cannot serve metrics on {address}: {error}; give --metrics-listen a free \
                     port on an address of this machine"
                )
            })?;
            tracing::info!("metrics on {}", socket.local_addr()?);
            let shared = monitor.clone();
            http::start(socket, threads, move |path| shared.answer(path))
                .context("cannot start a thread; raise `ulimit -u`")?;
        }
        Ok(monitor)
    }

    pub fn enter(&self, phase: Phase) {
        self.0.store(Arc::new(phase));
    }

    fn answer(&self, path: &str) -> Response {
        match (path, &*self.0.load_full()) {
            ("/health", _) => Response::line(Status::OK, "alive"),
            ("/metrics" | "/ready", Phase::Starting) => {
                Response::line(Status::UNAVAILABLE, STARTING)
            }
            ("/metrics", Phase::Serving(broker) | Phase::Stopping(broker)) => Response {
                status: Status::OK,
                content_type: prometheus::CONTENT_TYPE,
                body: prometheus::Page(broker).to_string(),
            },
            ("/ready", Phase::Stopping(_)) => Response::line(Status::UNAVAILABLE, "shutting down"),
            ("/ready", Phase::Serving(broker)) => {
                match [readiness::problems(&broker.node), readiness::in_cluster(broker)].concat() {
                    problems if problems.is_empty() => Response::line(Status::OK, "ready"),
                    problems => Response::line(Status::UNAVAILABLE, &problems.join("\n")),
                }
            }
            _ => Response::line(Status::NOT_FOUND, "no such page; try /metrics, /health or /ready"),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::base::types::NodeId;
    use crate::broker::state::HandshakeThread;
    use crate::cluster::node::Catalog;
    use crate::settings::Settings;
    use crate::storage::engine::{Engine, Options, Wait};

    fn broker(engine: &Engine) -> Broker {
        let settings = Settings::standard();
        let handshake_thread = HandshakeThread::open(&settings).unwrap();
        let catalog = Catalog::alone(NodeId(1), engine.node.clone());
        Broker::new(settings, handshake_thread, None, engine, catalog.wait().unwrap(), None)
    }

    #[test]
    fn the_process_is_healthy_throughout_and_ready_only_while_it_serves() {
        let monitor = Monitor::start(None, 0).unwrap();
        let readiness = || {
            assert_eq!(monitor.answer("/health").status, Status::OK);
            let Response { status, body, .. } = monitor.answer("/ready");
            (status, body.trim_end().to_owned())
        };
        assert_eq!(readiness(), (Status::UNAVAILABLE, STARTING.into()));

        let dir = tempfile::tempdir_in(".").unwrap();
        let engine = Engine::open(&dir).wait().unwrap();
        let broker = Arc::new(broker(&engine));
        monitor.enter(Phase::Serving(broker.clone()));
        assert_eq!(readiness(), (Status::OK, "ready".into()));

        monitor.enter(Phase::Stopping(broker));
        assert_eq!(readiness(), (Status::UNAVAILABLE, "shutting down".into()));
    }

    #[test]
    fn a_stuck_shard_costs_a_scrape_only_its_offsets_and_counts_as_a_stall() {
        let dir = tempfile::tempdir_in(".").unwrap();
        let cpus = vec![crate::runtime::io::system::allowed_cpus().unwrap().pop()];
        let engine = Options { cpus, ..Options::new(&dir) }.open().wait().unwrap();
        let broker = broker(&engine);
        let (port, (release, released)) = (&engine.node.ports[0], std::sync::mpsc::channel::<()>());
        let stalls = port.metrics.event_loop_stalls.get();
        port.mailbox.send(move |_| _ = released.recv()).wait().unwrap();

        let page = prometheus::Page(&broker).to_string();
        drop(release);

        assert!(page.ends_with("corelog_offsets_partial 1\n"));
        port.mailbox.call(|_| crate::runtime::io::yield_now().map(Ok)).wait().unwrap();
        assert!(port.metrics.event_loop_stalls.get() > stalls);
    }
}

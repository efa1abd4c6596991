//! What operators see from outside: metrics, health and readiness.
//!
//! It is served by a thread that needs neither a shard nor io_uring, so it answers during recovery
//! and while a core is stuck. What it asks of the shards has a deadline.

mod definitions;
mod login;
mod offsets;
mod prometheus;
mod queues;
mod topics;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwap;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use tokio::sync::Mutex;

use super::http::{self, Limits};
use crate::broker::readiness;
use crate::broker::state::{Broker, HandshakeThread};
use crate::settings::Settings;
use topics::TopicTotals;

const STARTING: &str = "starting: the data directories are being recovered";
const LIMITS: Limits =
    Limits { connections: 16, head_bytes: 8 << 10, life: Duration::from_secs(10) };

pub enum Phase {
    Starting,
    Serving(Arc<Broker>),
    Stopping(Arc<Broker>),
}

#[derive(Clone)]
pub struct Monitor {
    phase: Arc<ArcSwap<Phase>>,
    /// Scrapes take turns, so that no counter goes back.
    topics: Arc<Mutex<TopicTotals>>,
}

fn line(status: StatusCode, text: &str) -> Response {
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], format!("{text}\n")).into_response()
}

impl Monitor {
    /// Serves at the address for metrics, if there is one, until the process ends.
    pub fn start(settings: &Settings, handshakes: &HandshakeThread) -> Result<Monitor> {
        let phase = Arc::new(ArcSwap::from_pointee(Phase::Starting));
        let monitor = Monitor { phase, topics: Arc::default() };
        let Some(address) = &settings.metrics_listen else { return Ok(monitor) };
        let socket = TcpListener::bind(address).map_err(|error| {
            anyhow!(
                "cannot serve metrics on {address}: {error}; give --metrics-listen a free port on \
                 an address of this machine"
            )
        })?;
        tracing::info!("metrics on {}", socket.local_addr()?);
        let unknown = "no such page; try /metrics, /health or /ready";
        let router = Router::new()
            .route("/health", get(async || line(StatusCode::OK, "alive")))
            .route("/ready", get(ready))
            .route("/metrics", get(metrics))
            .fallback(async || line(StatusCode::NOT_FOUND, unknown))
            .with_state(monitor.clone());
        let tls = handshakes.tls.clone().filter(|_| settings.security.metrics.has_tls);
        let tls = move || tls.as_ref().map(|it| it.get().encrypting.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let serve = move || {
            if let Err(error) = runtime.block_on(http::serve(socket, LIMITS, tls, router)) {
                tracing::warn!("metrics are not served: {error}");
            }
        };
        let thread = std::thread::Builder::new().name("corelog-metrics".into());
        thread.spawn(serve).context("cannot start a thread; raise `ulimit -u`")?;
        Ok(monitor)
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.store(Arc::new(phase));
    }
}

/// Probes have no password, so it needs no login. The reasons name files, so they do.
async fn ready(
    State(monitor): State<Monitor>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let reason = match &*monitor.phase.load_full() {
        Phase::Starting => STARTING.into(),
        Phase::Stopping(_) => "shutting down".into(),
        Phase::Serving(broker) => match readiness::problems(broker, tokio::time::sleep).await {
            problems if problems.is_empty() => return line(StatusCode::OK, "ready"),
            problems if login::check(broker, peer, &headers).await.is_ok() => problems.join("\n"),
            _ => "the broker's log says why, and so does this page after a login".into(),
        },
    };
    line(StatusCode::SERVICE_UNAVAILABLE, &reason)
}

async fn metrics(
    State(monitor): State<Monitor>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let (Phase::Serving(broker) | Phase::Stopping(broker)) = &*monitor.phase.load_full() else {
        return line(StatusCode::SERVICE_UNAVAILABLE, STARTING);
    };
    if let Err(refusal) = login::check(broker, peer, &headers).await {
        return refusal.into_response();
    }
    let page = prometheus::Page::gather(broker, &monitor.topics).await.to_string();
    ([(CONTENT_TYPE, prometheus::CONTENT_TYPE)], page).into_response()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::base::types::NodeId;
    use crate::cluster::node::Catalog;
    use crate::storage::engine::{Engine, Options, Wait};

    fn broker(engine: &Engine) -> Broker {
        let settings = Settings::standard();
        let handshake_thread = HandshakeThread::open(&settings).unwrap();
        let catalog = Catalog::alone(NodeId(1), engine.node.clone());
        Broker::new(settings, handshake_thread, None, engine, catalog.wait().unwrap(), None)
    }

    #[tokio::test]
    async fn the_process_is_ready_only_while_it_serves() {
        let settings = Settings::standard();
        let monitor =
            Monitor::start(&settings, &HandshakeThread::open(&settings).unwrap()).unwrap();
        let readiness = async || {
            let peer = Extension(SocketAddr::from(([127, 0, 0, 1], 1)));
            let (head, body) =
                ready(State(monitor.clone()), peer, HeaderMap::new()).await.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            (head.status.as_u16(), str::from_utf8(&body).unwrap().trim_end().to_owned())
        };
        assert_eq!(readiness().await, (503, STARTING.into()));

        let dir = tempfile::tempdir_in(".").unwrap();
        let engine = Engine::open(&dir).wait().unwrap();
        let broker = Arc::new(broker(&engine));
        monitor.enter(Phase::Serving(broker.clone()));
        assert_eq!(readiness().await, (200, "ready".into()));

        monitor.enter(Phase::Stopping(broker));
        assert_eq!(readiness().await, (503, "shutting down".into()));
    }

    #[tokio::test]
    async fn a_stuck_shard_costs_a_scrape_only_its_offsets_and_counts_as_a_stall() {
        let dir = tempfile::tempdir_in(".").unwrap();
        let cpus = vec![crate::runtime::io::system::allowed_cpus().unwrap().pop()];
        let engine = Options { cpus, ..Options::new(&dir) }.open().wait().unwrap();
        let broker = broker(&engine);
        let (port, (release, released)) = (&engine.node.ports[0], std::sync::mpsc::channel::<()>());
        let stalls = port.metrics.event_loop_stalls.get();
        port.mailbox.send(move |_| _ = released.recv()).wait().unwrap();

        let page = prometheus::Page::gather(&broker, &Mutex::default()).await.to_string();
        drop(release);

        assert!(page.ends_with("corelog_offsets_partial 1\n"));
        port.mailbox.call(|_| crate::runtime::io::yield_now().map(Ok)).wait().unwrap();
        assert!(port.metrics.event_loop_stalls.get() > stalls);
    }
}

//! A key set that a thread of its own keeps fetching.
//!
//! Only a download that succeeds replaces the keys, so an outage keeps the last ones. Clients can
//! cause at most one download in each [`DEMAND_INTERVAL`], whatever tokens they send.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use arc_swap::ArcSwap;
use tokio::sync::watch;
use ureq::http::Uri;

use super::Key;
use super::download::{Failure, download};
use crate::settings::{Input, OauthSettings};

const DEMAND_INTERVAL: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct FetchedKeys {
    shared: Arc<Shared>,
    demands: SyncSender<()>,
}

struct Shared {
    keys: ArcSwap<Vec<Key>>,
    failures: AtomicU64,
    demand: watch::Sender<Demand>,
}

/// The last download that a token asked for.
#[derive(Default)]
struct Demand {
    made_at: Option<Instant>,
    is_pending: bool,
}

impl FetchedKeys {
    /// Downloads the keys once. An outage does not stop the broker, but a mistake does.
    pub fn start(
        url: Uri,
        authority: Option<Input>,
        settings: &OauthSettings,
    ) -> Result<FetchedKeys> {
        let (keys, failures, demand) = Default::default();
        let shared = Arc::new(Shared { keys, failures, demand });
        let (settings, failing) = (settings.clone(), None);
        let mut fetcher = Fetcher { url, authority, settings, shared: shared.clone(), failing };
        let wait = match fetcher.download() {
            Ok(keys) if keys.is_empty() => {
                bail!("{} has no RSA, EC or Ed25519 key; check the URL", fetcher.name())
            }
            Err(Failure { problem, is_outage: false }) => {
                bail!("cannot fetch {}: {problem}", fetcher.name())
            }
            outcome => fetcher.take(outcome),
        };
        let (demands, inbox) = sync_channel(1);
        let builder = std::thread::Builder::new().name("corelog-keys".into());
        let thread = builder.spawn(move || fetcher.run(wait, inbox));
        thread.context("cannot start a thread; raise `ulimit -u`")?;
        Ok(FetchedKeys { shared, demands })
    }

    pub fn get(&self) -> Arc<Vec<Key>> {
        self.shared.keys.load_full()
    }

    pub fn failures(&self) -> u64 {
        self.shared.failures.load(Relaxed)
    }

    /// For a token whose key is unknown: has the keys fetched, unless another token has just done
    /// so, and waits until that is over.
    pub async fn refresh(&self) {
        self.shared.demand.send_if_modified(|demand| {
            let is_due = demand.made_at.is_none_or(|at| at.elapsed() >= DEMAND_INTERVAL);
            let is_made = is_due && !demand.is_pending && self.demands.try_send(()).is_ok();
            if is_made {
                *demand = Demand { made_at: Some(Instant::now()), is_pending: true };
            }
            is_made
        });
        // It fails only without a sender, and `shared` has that.
        let _ = self.shared.demand.subscribe().wait_for(|demand| !demand.is_pending).await;
    }
}

struct Fetcher {
    url: Uri,
    authority: Option<Input>,
    settings: OauthSettings,
    shared: Arc<Shared>,
    /// While downloads fail: the last wait, and when a failure was last logged.
    failing: Option<(Duration, Instant)>,
}

impl Fetcher {
    fn run(mut self, mut wait: Duration, demands: Receiver<()>) {
        loop {
            let woken = demands.recv_timeout(wait);
            if woken == Err(RecvTimeoutError::Disconnected) {
                return;
            }
            wait = self.take(self.download());
            if woken.is_ok() {
                self.shared.demand.send_modify(|demand| demand.is_pending = false);
            }
        }
    }

    fn download(&self) -> Result<Vec<Key>, Failure> {
        download(&self.url, self.authority.as_ref())
    }

    /// Applies the outcome of a download, and returns the time until the next.
    fn take(&mut self, outcome: Result<Vec<Key>, Failure>) -> Duration {
        let OauthSettings { refresh, first_backoff, max_backoff, .. } = self.settings;
        let (name, old, failing) = (self.name(), self.shared.keys.load_full(), self.failing.take());
        let Failure { problem, .. } = match outcome {
            Ok(keys) => {
                let is_same = keys.iter().map(|it| it.id).eq(old.iter().map(|it| it.id));
                let count = keys.len();
                self.shared.keys.store(keys.into());
                if !is_same || failing.is_some() {
                    tracing::info!("fetched {name}; keys: {count}");
                }
                return refresh;
            }
            Err(failure) => failure,
        };
        self.shared.failures.fetch_add(1, Relaxed);
        let wait = failing.map_or(first_backoff, |(wait, _)| wait * 2).min(max_backoff);
        let warned_at = failing.map(|(_, at)| at).filter(|at| at.elapsed() < WARNING_INTERVAL);
        if warned_at.is_none() {
            let meanwhile = match old.is_empty() {
                true => "no token is accepted",
                false => "the last keys stay in use",
            };
            tracing::warn!("cannot fetch {name}, so {meanwhile} for now: {problem}");
        }
        self.failing = Some((wait, warned_at.unwrap_or_else(Instant::now)));
        wait
    }

    /// Without the URL's query, which may hold a secret.
    fn name(&self) -> String {
        let host = self.url.authority().map_or("", |it| it.as_str());
        format!("the key set at https://{host}{}", self.url.path())
    }
}

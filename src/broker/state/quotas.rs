//! Client quotas. A client that exceeds one still gets its whole response at once. The response
//! carries the throttle time, and the broker reads no request from the client for that long.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::base::access::{Access, Limit, Rate};
use crate::runtime::io;

/// What a client that has been quiet may use at once, as a time at its rate.
const BURST: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Past this many, clients share one account for each rate.
const MAX_ACCOUNTS: usize = 65_536;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The time at which the rate has made up for all usage, in nanoseconds since [`BURST`] before the
/// start.
type Account = Arc<AtomicU64>;

/// The node's accounts. A connection takes the lock only when it learns which are its own.
pub struct Quotas {
    start: Instant,
    hasher: RandomState,
    /// With the time of the last sweep.
    accounts: Mutex<(HashMap<u64, Account>, Instant)>,
}

impl Quotas {
    pub fn new() -> Quotas {
        let start = Instant::now();
        Quotas { start, hasher: RandomState::new(), accounts: (HashMap::new(), start).into() }
    }

    fn account(&self, rate: Rate, user: Option<&str>, client: Option<&str>) -> Account {
        let ((accounts, swept), now) = (&mut *self.accounts.lock().expect("no panic"), io::now());
        if now - *swept >= SWEEP_INTERVAL {
            let used_until = (now - self.start).as_nanos() as u64;
            accounts.retain(|_, it| Arc::strong_count(it) > 1 || it.load(Relaxed) > used_until);
            *swept = now;
        }
        let own = self.hasher.hash_one((rate, user, client));
        let is_allowed = accounts.len() < MAX_ACCOUNTS || accounts.contains_key(&own);
        accounts.entry(if is_allowed { own } else { rate as u64 }).or_default().clone()
    }
}

/// One connection's quotas.
#[derive(Default)]
pub struct Meter(RefCell<Option<Box<Metered>>>);

struct Metered {
    client: String,
    start: Instant,
    /// By [`Rate`].
    rates: [Option<(Account, Limit)>; 3],
    resume: Instant,
}

impl Metered {
    /// `amount` is bytes, or hundredths of a second. Returns when the client may go on.
    fn spend(&self, rate: Rate, amount: f64) -> Instant {
        let Some((account, limit)) = &self.rates[rate as usize] else { return self.start };
        let now = (io::now() - self.start).as_nanos() as u64;
        let (cost, latest) =
            (amount / limit.0 * 1e9, now + (BURST + LONGEST_PAUSE).as_nanos() as u64);
        let add = |used_until: u64| used_until.max(now).saturating_add(cost as u64).min(latest);
        let (Ok(before) | Err(before)) = account.fetch_update(Relaxed, Relaxed, |it| Some(add(it)));
        self.start + Duration::from_nanos(add(before)).saturating_sub(BURST)
    }
}

impl Meter {
    /// Looks up the quotas before a request. `is_new` tells whether `access` has changed.
    #[inline]
    pub fn follow<'a>(
        &self,
        quotas: &Quotas,
        access: &Access,
        is_new: bool,
        names: impl FnOnce() -> (&'a str, &'a str),
    ) {
        let metered = &mut *self.0.borrow_mut();
        if access.quotas.is_empty() {
            return *metered = None;
        }
        let (user, client) = names();
        if is_new || metered.as_ref().is_none_or(|it| it.client != client) {
            let rates = Rate::ALL.map(|rate| {
                let (entity, limit) = access.quota(rate, user, client)?;
                let user = entity.user.as_ref().and(Some(user));
                let client = entity.client.as_ref().and(Some(client));
                Some((quotas.account(rate, user, client), limit))
            });
            let (client, start) = (client.into(), quotas.start);
            *metered = Some(Box::new(Metered { client, start, rates, resume: start }));
        }
        metered.iter_mut().for_each(|it| it.resume = it.spend(Rate::Request, 0.0));
    }

    pub fn is_on(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// The bytes that one fetch may take.
    pub fn fetch_limit(&self) -> usize {
        let metered = self.0.borrow();
        let limit =
            metered.as_ref().and_then(|it| Some(it.rates[Rate::Fetch as usize].as_ref()?.1));
        limit.map_or(usize::MAX, |limit| (limit.0 * BURST.as_secs_f64()).max(1.0) as usize)
    }

    pub fn charge(&self, rate: Rate, bytes: usize) {
        if let Some(metered) = &mut *self.0.borrow_mut() {
            metered.resume = metered.resume.max(metered.spend(rate, bytes as f64));
        }
    }

    /// Charges the time that this core spends on `work`, which leaves out its waits. The pause is
    /// applied to the next request, whose response can report it.
    pub fn timed<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        let poll = move |context: &mut std::task::Context<'_>| {
            let began = self.is_on().then(Instant::now);
            let outcome = work.as_mut().poll(context);
            if let Some((began, metered)) = began.zip(self.0.borrow().as_ref()) {
                metered.spend(Rate::Request, began.elapsed().as_secs_f64() * 100.0);
            }
            outcome
        };
        std::future::poll_fn(poll)
    }

    /// When the client may go on, if that is not now.
    pub fn resume(&self) -> Option<Instant> {
        self.0.borrow().as_ref().map(|it| it.resume).filter(|resume| *resume > io::now())
    }

    pub fn throttle_ms(&self) -> i32 {
        self.resume().map_or(0, |resume| (resume - io::now()).as_millis() as i32)
    }
}

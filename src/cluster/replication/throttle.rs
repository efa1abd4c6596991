//! The rate at which a node sends to replicas that a reassignment is adding.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A node may send this far ahead of its rate.
const BURST: Duration = Duration::from_millis(100);

/// Shared by all shards. It is used once for each read of up to a megabyte.
pub struct Throttle {
    bytes_per_second: AtomicU64,
    /// The time of its first use.
    origin: OnceLock<Instant>,
    /// When the rate will have caught up with all that was sent, in nanoseconds from the origin.
    charged_until: AtomicU64,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Throttle {
        let (origin, charged_until) = Default::default();
        Throttle { bytes_per_second: bytes_per_second.into(), origin, charged_until }
    }

    /// A new rate clears the charges that were made at the old one.
    pub fn set_rate(&self, bytes_per_second: u64) {
        if self.bytes_per_second.swap(bytes_per_second, Relaxed) != bytes_per_second {
            self.charged_until.store(0, Relaxed);
        }
    }

    pub(super) fn rate(&self) -> u64 {
        self.bytes_per_second.load(Relaxed).max(1)
    }

    /// Whether more may be sent.
    pub(super) fn is_open(&self, now: Instant) -> bool {
        self.charged_until.load(Relaxed) <= self.nanos(now) + BURST.as_nanos() as u64
    }

    pub(super) fn charge(&self, bytes: usize, now: Instant) {
        let (now, cost) = (self.nanos(now), bytes as u64 * 1_000_000_000 / self.rate());
        let later = |until: u64| Some(until.max(now).saturating_add(cost));
        self.charged_until.fetch_update(Relaxed, Relaxed, later).expect("it always has a value");
    }

    fn nanos(&self, now: Instant) -> u64 {
        now.saturating_duration_since(*self.origin.get_or_init(|| now)).as_nanos() as u64
    }
}

#[test]
fn charges_add_up_idle_time_is_not_saved_and_a_new_rate_clears_them() {
    let (throttle, start) = (Throttle::new(1000), Instant::now());
    let at = |millis| start + Duration::from_millis(millis);

    throttle.charge(500, at(0));
    throttle.charge(500, at(0));
    assert_eq!([899, 900].map(|millis| throttle.is_open(at(millis))), [false, true]);

    throttle.charge(1000, at(5000));
    assert_eq!([5899, 5900].map(|millis| throttle.is_open(at(millis))), [false, true]);

    throttle.set_rate(2000);
    assert!(throttle.is_open(at(5000)));
}

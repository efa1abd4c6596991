//! The rate at which a node sends to replicas that a reassignment is adding.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Shared by all shards. It is used once for each read of up to a megabyte.
pub struct Throttle {
    bytes_per_second: AtomicU64,
    /// When all that has been sent will have been paid for.
    paid_until: Mutex<Option<Instant>>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Throttle {
        Throttle { bytes_per_second: bytes_per_second.into(), paid_until: Mutex::default() }
    }

    pub fn set_rate(&self, bytes_per_second: u64) {
        if self.bytes_per_second.swap(bytes_per_second, Relaxed) != bytes_per_second {
            *self.paid_until.lock().expect("no holder panics") = None;
        }
    }

    pub(super) fn rate(&self) -> u64 {
        self.bytes_per_second.load(Relaxed).max(1)
    }

    /// Whether more may be sent. Up to a tenth of a second's worth may be sent ahead.
    pub(super) fn is_open(&self, now: Instant) -> bool {
        self.paid_until
            .lock()
            .expect("no holder panics")
            .is_none_or(|until| until <= now + Duration::from_millis(100))
    }

    pub(super) fn charge(&self, bytes: usize, now: Instant) {
        let mut until = self.paid_until.lock().expect("no holder panics");
        let from = until.map_or(now, |until| until.max(now));
        *until = Some(from + Duration::from_secs_f64(bytes as f64 / self.rate() as f64));
    }
}

//! The counter and the histogram that all metrics are made of.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A number that one thread writes and any thread reads.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.store(self.get().wrapping_add(amount as u64), Relaxed);
    }

    pub fn subtract(&self, amount: usize) {
        self.0.store(self.get().wrapping_sub(amount as u64), Relaxed);
    }

    pub fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Durations, in buckets whose bounds double from 32 µs to about 8 s.
#[derive(Default)]
pub struct Histogram {
    /// The last one has no bound.
    buckets: [Counter; Histogram::BOUNDED + 1],
    micros: Counter,
}

impl Histogram {
    const FIRST_BOUND_MICROS: usize = 32;
    const BOUNDED: usize = 19;

    pub fn record(&self, duration: Duration) {
        let micros = duration.as_micros() as usize;
        let steps = micros.saturating_sub(1) / Histogram::FIRST_BOUND_MICROS;
        let bucket = (usize::BITS - steps.leading_zeros()) as usize;
        self.buckets[bucket.min(Histogram::BOUNDED)].add(1);
        self.micros.add(micros);
    }
}

#[cfg(feature = "broker")]
impl Histogram {
    /// Each bound, and how many durations were at most that. The last is `None`, and counts all.
    pub fn cumulative(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        self.buckets.iter().enumerate().scan(0, |count, (index, bucket)| {
            *count += bucket.get();
            let bound = Duration::from_micros((Histogram::FIRST_BOUND_MICROS as u64) << index);
            Some(((index < Histogram::BOUNDED).then_some(bound), *count))
        })
    }

    /// One that has all the durations of `parts`.
    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Histogram>) -> Histogram {
        let all = Histogram::default();
        for part in parts {
            let buckets = all.buckets.iter().zip(&part.buckets);
            buckets.for_each(|(sum, bucket)| sum.add(bucket.get() as usize));
            all.micros.add(part.micros.get() as usize);
        }
        all
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.micros.get())
    }
}

#[cfg(feature = "broker")]
#[test]
fn a_bucket_includes_its_bound() {
    let histogram = Histogram::default();
    for micros in [0, 32, 33, 64, 65, 60_000_000] {
        histogram.record(Duration::from_micros(micros));
    }
    let buckets: Vec<_> = histogram.cumulative().collect();
    let bound = |micros| Some(Duration::from_micros(micros));
    assert_eq!(buckets[..3], [(bound(32), 2), (bound(64), 4), (bound(128), 5)]);
    assert_eq!(buckets[18..], [(bound(8_388_608), 5), (None, 6)]);
    assert_eq!(histogram.sum(), Duration::from_micros(60_000_194));
}

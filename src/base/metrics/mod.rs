//! Per-core counters. Only a shard's own thread changes them, so an update is a plain store.
//!
//! The table at the end defines each metric once. `docs/guides/monitoring.md` is checked against it.

mod stages;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};

pub use stages::{ByStage, STAGE_NAMES, Stage, Stopwatch};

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

/// One shard's numbers for one drive.
#[derive(Default)]
#[repr(align(128))]
pub struct LaneMetrics {
    pub journal_write: Histogram,
    /// The finished journal files that a recovery would read.
    pub checkpoint_lag_bytes: Counter,
    /// How much is used of the journal or of the memory for unwritten bytes, whichever is more.
    pub checkpoint_lag_percent: Counter,
}

/// A counter for each API key. Those beyond Kafka's range share the last one.
pub struct ByApi([Counter; 128]);

impl ByApi {
    pub fn of(&self, key: usize) -> &Counter {
        &self.0[key.min(self.0.len() - 1)]
    }
}

impl Default for ByApi {
    fn default() -> ByApi {
        ByApi(std::array::from_fn(|_| Counter::default()))
    }
}

pub struct DamagedRange {
    pub file: String,
    pub offsets: Range<i64>,
}

/// A list that one thread replaces and any thread reads.
#[derive(Default)]
pub struct DamagedRanges(ArcSwap<Vec<DamagedRange>>);

impl DamagedRanges {
    pub fn set(&self, ranges: Vec<DamagedRange>) {
        self.0.store(Arc::new(ranges));
    }

    pub fn get(&self) -> Arc<Vec<DamagedRange>> {
        self.0.load_full()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// One row of the table.
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

type Reader = fn(&Sample) -> f64;

macro_rules! define {
    ($name:ident, $kind:ident, $help:literal) => {
        Definition { name: stringify!($name), kind: Kind::$kind, help: $help.trim_ascii() }
    };
}

macro_rules! metrics {
    (
        engine { $(#[doc = $help:literal] $name:ident: $kind:ident,)* }
        broker { $(#[doc = $broker_help:literal] $broker:ident: $broker_kind:ident,)* }
        observed { $(#[doc = $observed_help:literal] $observed:ident: $observed_kind:ident,)* }
        composite { $(#[doc = $many_help:literal] $many:ident: $many_kind:ident in $store:ty,)* }
    ) => {
        /// One shard's counters, on cache lines of their own.
        #[derive(Default)]
        #[repr(align(128))]
        pub struct Metrics {
            $(pub $name: Counter,)*
            $(pub $broker: Counter,)*
            $(pub $many: $store,)*
        }

        /// An engine's counters, summed over its shards, since it was opened.
        /// [`Engine::stats`](crate::Engine::stats) has an example.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $(#[doc = $help] pub $name: u64,)*
        }

        impl Stats {
            pub(crate) fn sum<'a>(shards: impl IntoIterator<Item = &'a Metrics>) -> Stats {
                let mut stats = Stats::default();
                for shard in shards {
                    $(stats.$name += shard.$name.get();)*
                }
                stats
            }
        }

        /// One shard's plain numbers at one moment.
        #[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Sample {
            $(pub $name: u64,)*
            $(pub $broker: u64,)*
            $(pub $observed: f64,)*
        }

        impl Metrics {
            /// What the shard counts itself. The observed numbers are left for the caller.
            pub fn sample(&self) -> Sample {
                Sample {
                    $($name: self.$name.get(),)*
                    $($broker: self.$broker.get(),)*
                    ..Sample::default()
                }
            }
        }

        /// Each number of a `Sample`, and how to read it.
        pub const PLAIN: &[(Definition, Reader)] = &[
            $((define!($name, $kind, $help), |sample| sample.$name as f64),)*
            $((define!($broker, $broker_kind, $broker_help), |sample| sample.$broker as f64),)*
            $((define!($observed, $observed_kind, $observed_help), |sample| sample.$observed),)*
        ];

        /// The metrics that are several numbers for each shard.
        pub struct Composite {
            $(pub $many: Definition,)*
        }

        pub const COMPOSITE: Composite = Composite {
            $($many: define!($many, $many_kind, $many_help),)*
        };
    };
}

metrics! {
    engine {
        /// Bytes of record batches made durable.
        appended_bytes: Counter,
        /// Bytes of record batches read.
        read_bytes: Counter,
        /// Bytes written to journals, padding and pre-writing included.
        journal_written_bytes: Counter,
        /// Group commits.
        journal_writes: Counter,
        /// Journal files written again after their entries became durable elsewhere.
        journal_recycles: Counter,
        /// Bytes written to segments.
        segment_written_bytes: Counter,
        /// Writes to segments.
        segment_writes: Counter,
        /// Bytes read from segments.
        segment_read_bytes: Counter,
        /// Reads from segments.
        segment_reads: Counter,
        /// Reads from the indexes of tables.
        table_reads: Counter,
        /// Bytes appended and not yet in a segment.
        unflushed_bytes: Gauge,
        /// Damaged stretches of segments that were found.
        damage_found: Counter,
        /// Segments that are known to be damaged.
        damaged_segments: Gauge,
        /// Index files that were found faulty and written anew.
        index_rebuilds: Counter,
        /// Bytes of segments that the scrub has read.
        scrubbed_bytes: Counter,
        /// Times that the scrub has been through all of the shard's segments.
        scrub_passes: Counter,
    }
    broker {
        /// Commands that came to the Redis port.
        redis_commands: Counter,
        /// Connections that left the shard to follow their partitions.
        connection_moves: Counter,
        #[doc = "Record bytes that the shard's connections produced to or fetched from its own \
                 partitions."]
        local_bytes: Counter,
        /// Record bytes that the shard's connections produced to or fetched from other shards.
        cross_core_bytes: Counter,
        /// Bytes that the shard has sent to followers.
        replicated_bytes: Counter,
        /// Times that the shard's event loop worked for 50 ms or more without turning to I/O.
        event_loop_stalls: Counter,
    }
    observed {
        /// Open client connections.
        connections: Gauge,
        /// Partitions that the shard owns.
        partitions: Gauge,
        /// CPU time of the shard's thread, without the kernel's io_uring workers.
        cpu_seconds: Counter,
        /// Jobs that wait in the shard's mailbox.
        mailbox_depth: Gauge,
    }
    composite {
        /// Requests received, by API.
        requests: Counter in ByApi,
        /// Time from the start of work on a Produce request until its batches are durable.
        produce_seconds: Histogram in Histogram,
        /// Time that a sample of the requests spent in each stage.
        request_stage_seconds: Histogram in ByStage,
        /// Offsets that cannot be read, for each damaged stretch of a file.
        damaged_offsets: Gauge in DamagedRanges,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
}

//! Per-core counters. Only a shard's own thread changes them, so an update is a plain store.
//!
//! The table at the end defines each metric once. A test checks the monitoring guide against it.

#[cfg(feature = "broker")]
mod broker;
mod counter;

#[cfg(feature = "broker")]
pub use broker::*;
pub use counter::{Counter, Histogram};

/// One shard's numbers for one drive.
#[derive(Default)]
#[repr(align(128))]
pub struct JournalWriterMetrics {
    pub journal_write: Histogram,
    /// The finished journal files that a recovery would read.
    pub checkpoint_lag_bytes: Counter,
    /// How much is used of the journal or of the memory for unwritten bytes, whichever is more.
    pub checkpoint_lag_percent: Counter,
}

/// What appends wait for.
#[derive(Clone, Copy)]
pub enum Wait {
    /// Checkpoints, which free memory and the journal.
    Checkpoint,
    /// The write of a run that bypasses the journal.
    Segment,
    Journal,
    Followers,
    /// Memory for appends that are not acknowledged yet.
    #[cfg(feature = "broker")]
    Admission,
}

/// In the order of [`Wait`].
#[cfg(feature = "broker")]
pub const WAIT_NAMES: [&str; 5] = ["checkpoint", "segment", "journal", "followers", "admission"];

#[derive(Default)]
pub struct ByWait(pub [Histogram; 5]);

impl ByWait {
    pub fn record(&self, cause: Wait, waited: std::time::Duration) {
        self.0[cause as usize].record(waited);
    }
}

#[cfg(feature = "broker")]
type Reader = fn(&Sample) -> f64;

#[cfg(feature = "broker")]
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
        composite {
            $(#[doc = $many_help:literal] $(#[$only:meta])?
            $many:ident: $many_kind:ident in $store:ty,)*
        }
    ) => {
        /// One shard's counters, on cache lines of their own.
        #[derive(Default)]
        #[repr(align(128))]
        pub struct Metrics {
            $(pub $name: Counter,)*
            $(#[cfg(feature = "broker")] pub $broker: Counter,)*
            $($(#[$only])? pub $many: $store,)*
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
        #[cfg(feature = "broker")]
        #[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct Sample {
            $(pub $name: u64,)*
            $(pub $broker: u64,)*
            $(pub $observed: f64,)*
        }

        #[cfg(feature = "broker")]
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
        #[cfg(feature = "broker")]
        pub const PLAIN: &[(Definition, Reader)] = &[
            $((define!($name, $kind, $help), |sample| sample.$name as f64),)*
            $((define!($broker, $broker_kind, $broker_help), |sample| sample.$broker as f64),)*
            $((define!($observed, $observed_kind, $observed_help), |sample| sample.$observed),)*
        ];

        /// The metrics that are several numbers for each shard.
        #[cfg(feature = "broker")]
        pub struct Composite {
            $(pub $many: Definition,)*
        }

        #[cfg(feature = "broker")]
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
        /// CPU time of the shard's thread, without the workers for file calls.
        cpu_seconds: Counter,
        /// Jobs that wait in the shard's mailbox.
        mailbox_depth: Gauge,
    }
    composite {
        /// Requests received, by API.
        #[cfg(feature = "broker")]
        requests: Counter in ByApi,
        /// Error codes in responses. A response has one for each partition or group that failed.
        #[cfg(feature = "broker")]
        request_errors: Counter in ByError,
        /// Time from the start of work on a Produce request until its batches are durable.
        #[cfg(feature = "broker")]
        produce_seconds: Histogram in Histogram,
        /// Time that a Fetch request takes to read its partitions, without waiting for records.
        #[cfg(feature = "broker")]
        fetch_seconds: Histogram in Histogram,
        /// Time from the start of work on a commit of a group's offsets until it is durable.
        #[cfg(feature = "broker")]
        commit_seconds: Histogram in Histogram,
        /// Time that a sample of the requests spent in each stage.
        #[cfg(feature = "broker")]
        request_stage_seconds: Histogram in ByStage,
        /// Each time that appends have had to wait, by what they waited for.
        append_wait_seconds: Histogram in ByWait,
        /// Offsets that cannot be read, for each damaged stretch of a file.
        #[cfg(feature = "broker")]
        damaged_offsets: Gauge in DamagedRanges,
    }
}

//! Per-core counters. Only a shard's own thread changes them, so an update is a plain store.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! metrics {
    ($(#[doc = $help:literal] $name:ident,)*) => {
        /// One shard's counters, on cache lines of their own.
        #[derive(Default)]
        #[repr(align(128))]
        pub struct Metrics {
            $(pub $name: Counter,)*
        }

        /// An engine's counters, summed over its shards, since it was opened.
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
    };
}

metrics! {
    /// Bytes of record batches made durable.
    appended_bytes,
    /// Bytes of record batches read.
    read_bytes,
    /// Bytes written to journals, padding and pre-writing included.
    journal_written_bytes,
    /// Group commits.
    journal_writes,
    /// Journal files written again after their entries became durable elsewhere.
    journal_recycles,
    /// Bytes written to segments.
    segment_written_bytes,
    /// Writes to segments.
    segment_writes,
    /// Bytes read from segments.
    segment_read_bytes,
    /// Bytes appended and not yet in a segment.
    unflushed_bytes,
}

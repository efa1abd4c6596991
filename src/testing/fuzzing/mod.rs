//! What the fuzz targets in `tests/fuzz` run. It is in no ordinary build.
//!
//! A target takes any bytes, and may refuse them. A panic, a hang or a heap beyond its cap is a
//! finding, which gets a test beside the code that was at fault.

mod batch;
mod config;
mod recovery;
mod request;
#[cfg(test)]
mod tests;

/// One part of corelog that reads what others wrote.
pub struct Target {
    /// Returns whether the input was accepted, which shows how deep the inputs get.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted, for a fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    pub max_heap_bytes: usize,
}

pub const REQUEST: Target =
    Target { run: request::run, seeds: request::seeds, max_heap_bytes: 64 << 20 };

/// A stored batch may expand to 256 MiB, and filtering copies that.
pub const BATCH: Target = Target { run: batch::run, seeds: batch::seeds, max_heap_bytes: 1 << 30 };

pub const RECOVERY: Target =
    Target { run: recovery::run, seeds: recovery::seeds, max_heap_bytes: 512 << 20 };

pub const CONFIG: Target =
    Target { run: config::run, seeds: config::seeds, max_heap_bytes: 64 << 20 };

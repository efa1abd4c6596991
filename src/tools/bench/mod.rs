//! Benchmarks, and what they share.
//!
//! A benchmark works in a [`Scratch`] directory, shows [`Progress`], polls an [`Interrupt`], and
//! returns a [`Report`]. It prints no result itself.

pub mod broker;
pub mod disk;
mod interrupt;
mod latency;
pub mod log;
mod pacer;
mod progress;
mod report;
mod scratch;
pub mod tune;

pub use interrupt::Interrupt;
pub use latency::Latency;
pub use pacer::Pacer;
pub use progress::Progress;
pub use report::{Plot, Report, Row, Series, Unit, Value, name};
pub use scratch::Scratch;

/// Bytes that a drive or a codec cannot compress.
fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::new().fill(&mut bytes);
    bytes
}

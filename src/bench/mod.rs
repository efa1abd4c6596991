//! Benchmarks, and what they share.
//!
//! A benchmark works in a [`Scratch`] directory, shows [`Progress`], polls an [`Interrupt`], and
//! returns a [`Report`]. It prints no result itself.

#![allow(dead_code, unused_imports, reason = "the benchmarks are being added")]

pub mod broker;
mod interrupt;
mod latency;
pub mod log;
mod pacer;
mod progress;
mod report;
mod scratch;

pub use interrupt::Interrupt;
pub use latency::Latency;
pub use pacer::Pacer;
pub use progress::Progress;
pub use report::{Plot, Report, Row, Series, Unit, Value};
pub use scratch::Scratch;

pub use crate::io::system::process_cpu_time;

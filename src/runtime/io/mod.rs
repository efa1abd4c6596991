//! Disk, network, clock and aligned buffers, for the tasks of one thread.
//!
//! A [`Runtime`] polls a thread's tasks and hands their requests to a driver: one io_uring ring,
//! or in tests a simulated disk and clock. Nothing above this module knows which. A driver owns
//! the buffers of a request until it completes, so dropping a future is always safe.

#![allow(unsafe_code)]

mod buffer;
pub mod cpu_clock;
mod driver;
pub mod file;
pub mod filesystem;
#[cfg(feature = "broker")]
pub mod net;
mod ring;
mod runtime;
#[cfg(feature = "broker")]
pub mod signals;
#[cfg(any(test, fuzzing))]
pub mod simulated;
mod spin;
pub mod system;
mod task;
mod time;
#[cfg(feature = "broker")]
pub mod tls;

#[cfg(feature = "broker")]
pub use buffer::use_huge_pages;
pub use buffer::{BLOCK, Buffer, Slice};
pub use driver::{Access, Space};
pub use file::{File, MAX_SLICES};
#[cfg(feature = "broker")]
pub use ring::limit_workers;
#[cfg(feature = "broker")]
pub use runtime::discard_writes;
pub use runtime::{
    Runtime, busy_share, count_stalls_in, random, settle, spawn, submit_now, yield_now,
};
pub use task::Signal;
pub use time::{now, sleep, sleep_until, timeout_at, wall_time};

//! Disk, network, clock and aligned buffers, for the tasks of one thread.
//!
//! A [`Runtime`] polls a thread's tasks and hands their requests to a driver: one io_uring ring,
//! epoll with worker threads, or in tests a simulated disk and clock. Code above this module works
//! alike on each. A driver owns the buffers of a request until it completes, so dropping a future
//! is always safe. No call that waits for a drive runs on the event loop.

#![allow(unsafe_code)]

mod backend;
mod buffer;
mod calls;
mod clock;
mod condition;
#[cfg(feature = "broker")]
pub mod cpu_clock;
mod driver;
mod epoll;
mod executor;
pub mod file;
pub mod filesystem;
#[cfg(feature = "broker")]
pub mod net;
mod notifier;
#[cfg(feature = "broker")]
mod readiness;
mod ring;
#[cfg(feature = "broker")]
pub mod signals;
#[cfg(any(test, fuzzing))]
pub mod simulated;
mod spin;
mod sync_gate;
pub mod system;
mod time;
#[cfg(feature = "broker")]
pub mod tls;
mod workers;

pub use backend::{Choice, EPOLL_COST, IoBackend};
pub use buffer::{BLOCK, Buffer, Slice};
pub use condition::Signal;
pub use driver::{Access, Space};
pub use executor::{
    Runtime, count_stalls_in, idle_time, pace, random, settle, spawn, submit_now, yield_now,
};
pub use file::File;
pub use time::{now, sleep, timeout_at, wall_time};
#[cfg(feature = "broker")]
pub use {
    backend::try_ring, buffer::use_huge_pages, executor::busy_share, executor::discard_writes,
    file::MAX_SLICES, time::Timer, time::sleep_until, workers::limit_workers,
};

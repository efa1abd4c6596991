//! A durable commit log on a thread-per-core io_uring storage engine, for Linux.
//!
//! When an append returns, its records are on disk. The default `broker` feature adds the
//! Kafka-compatible `corelog` command; with `default-features = false` the crate is the engine
//! alone.
//!
//! ```
//! use corelog::{Engine, Offset, Record, Wait};
//! # let dir = tempfile::tempdir_in(".")?;
//!
//! let engine = Engine::open(&dir).wait()?;
//! engine.create_topic("orders", 1).wait()?;
//! let log = engine.log("orders", 0)?;
//!
//! log.append(&[Record::new("paid").with_key("order-17")]).wait()?;
//! for record in log.read(Offset(0), 1 << 20).wait()? {
//!     println!("{}: {:?}", record.offset, record.value);
//! }
//! engine.close().wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start at [`Engine`] and [`Log`]. Every call that can wait is async and works on any runtime;
//! [`Wait`] makes it a blocking one.

// The unit tests drive the engine as the broker does. `tests/embedding.rs` covers the other build.
#![cfg(any(not(test), feature = "broker"))]
#![cfg_attr(fuzzing, allow(dead_code, reason = "fuzzing uses a part of what the tests use"))]

mod base;
#[cfg(feature = "broker")]
mod broker;
#[cfg(feature = "broker")]
mod cluster;
mod runtime;
#[cfg(feature = "broker")]
mod settings;
mod storage;
#[cfg(any(test, fuzzing))]
mod testing;
#[cfg(feature = "broker")]
mod tools;
#[cfg(feature = "broker")]
mod wire;

pub use base::metrics::Stats;
pub use base::record::{Header, Record, StoredRecord};
pub use base::types::{DiskError, Error, Offset, Result, Timestamp};
/// The type of keys and values, from version 1 of the `bytes` crate.
pub use bytes::Bytes;
pub use runtime::io::IoBackend;
pub use storage::engine::{Engine, Follower, Log, Options, PendingAppend, Table, TopicInfo, Wait};
pub use storage::log::Appended;
pub use storage::table::{AsOf, Row};
#[cfg(feature = "broker")]
#[doc(hidden)]
pub use tools::cli::run_command_line;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub use testing::fuzzing;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

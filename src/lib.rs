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

#![cfg_attr(
    not(feature = "broker"),
    expect(
        dead_code,
        unused_imports,
        reason = "the default build checks what only the broker uses"
    )
)]
#![cfg_attr(fuzzing, allow(dead_code, reason = "fuzzing uses a part of what the tests use"))]

mod access;
#[cfg(feature = "broker")]
mod bench;
#[cfg(feature = "broker")]
mod cli;
#[cfg(feature = "broker")]
mod client;
#[cfg(feature = "broker")]
mod cluster;
#[cfg(feature = "broker")]
mod controller;
#[cfg(feature = "broker")]
mod coordinator;
#[cfg(feature = "broker")]
mod doctor;
mod engine;
#[cfg(all(feature = "broker", any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "broker")]
mod group;
mod io;
mod journal;
mod log;
#[cfg(feature = "broker")]
mod machine;
mod metadata;
mod metrics;
#[cfg(feature = "broker")]
mod offline;
#[cfg(feature = "broker")]
mod peer;
#[cfg(feature = "broker")]
mod protocol;
#[cfg(feature = "broker")]
mod quorum;
mod record;
#[cfg(feature = "broker")]
mod redis;
#[cfg(feature = "broker")]
mod replication;
#[cfg(feature = "broker")]
mod security;
#[cfg(feature = "broker")]
mod server;
#[cfg(feature = "broker")]
mod settings;
mod shard;
#[cfg(test)]
mod simulation;
mod table;
#[cfg(feature = "broker")]
mod transaction;
mod types;
mod volume;

/// The type of keys and values, from version 1 of the `bytes` crate.
pub use bytes::Bytes;
#[cfg(feature = "broker")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use engine::{Engine, Follower, Log, Options, PendingAppend, Table, TopicInfo, Wait};
pub use log::Appended;
pub use metrics::Stats;
pub use record::{Header, Record, StoredRecord};
pub use table::{AsOf, Row};
pub use types::{DiskError, Error, Offset, Result, Timestamp};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

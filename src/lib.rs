//! A durable commit log on a thread-per-core io_uring storage engine.

#[cfg(feature = "broker")]
mod protocol;
mod record;
#[cfg(feature = "broker")]
mod settings;
mod types;

pub use record::{BatchError, Compression, Header, Record, StoredRecord};

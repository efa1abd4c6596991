//! A durable commit log on a thread-per-core io_uring storage engine.

#[cfg(feature = "broker")]
mod cli;
#[cfg(feature = "broker")]
mod client;
#[cfg(feature = "broker")]
mod protocol;
mod record;
#[cfg(feature = "broker")]
mod settings;
mod types;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use record::{BatchError, Compression, Header, Record, StoredRecord};

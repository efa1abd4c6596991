//! Plain data: ids, errors, metrics, record batches and access rules.
//!
//! Nothing here does I/O or reads a clock, so every function can be tested with values alone.
//!
//! It imports from no other folder.

pub(crate) mod access;
pub(crate) mod metrics;
pub(crate) mod record;
pub(crate) mod types;

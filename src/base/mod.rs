//! Plain data: ids, errors, metrics, record batches and access rules.
//!
//! Nothing here does I/O, and only `Timestamp::now` and the timing of requests read a clock.
//!
//! It imports from no other folder.

pub(crate) mod access;
pub(crate) mod metrics;
pub(crate) mod record;
pub(crate) mod types;

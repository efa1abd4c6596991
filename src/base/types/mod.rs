//! Typed ids and units, errors and topic settings, shared by every other module.
//!
//! Many of these types are stored or sent, so their serde forms must not change: see `pinned`.

mod broker_settings;
mod document;
mod error;
pub mod glob;
mod ids;
mod partitioning;
#[cfg(test)]
pub mod pinned;
#[cfg(feature = "broker")]
mod printable;
mod refusal;
mod topic;
pub mod units;

pub use broker_settings::*;
pub use document::Document;
pub use error::{DiskError, Error, Result};
pub use ids::*;
pub use partitioning::partition_for_key;
pub use refusal::{Refusal, Refused};
pub use topic::*;
#[cfg(feature = "broker")]
pub use {error::is_unreadable, printable::printable, printable::quoted};

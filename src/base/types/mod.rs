//! Typed ids and units, errors and topic settings, shared by every other module.

mod document;
mod error;
mod ids;
mod partitioning;
#[cfg(test)]
pub mod pinned;
mod printable;
mod refusal;
mod topic;
pub mod units;

pub use document::Document;
pub use error::{DiskError, Error, Result, is_unreadable};
pub use ids::*;
pub use partitioning::partition_for_key;
pub use printable::{printable, quoted};
pub use refusal::{Refusal, Refused};
pub use topic::*;

//! Typed ids and units, errors and topic settings, shared by every other module.

mod document;
mod error;
mod ids;
mod refusal;
mod topic;
pub mod units;

pub use document::Document;
pub use error::{DiskError, Error, Result};
pub use ids::*;
pub use refusal::{Refusal, Refused};
pub use topic::*;

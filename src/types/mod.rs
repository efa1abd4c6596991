//! Typed ids and units, shared by every other module.

mod ids;
pub mod units;

pub use ids::*;

//! Typed ids and units, shared by every other module.

mod ids;

pub use ids::*;

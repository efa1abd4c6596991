//! The handlers of share groups.

mod acknowledgements;
mod exchange;
pub mod fetch;
pub mod members;
pub mod offsets;

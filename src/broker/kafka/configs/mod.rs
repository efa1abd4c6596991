//! The APIs that read and change settings, of a topic or of the broker.
//!
//! Only topic settings change while the broker runs: on a topic, or under their broker names as
//! defaults for all topics. The broker's other settings are read-only, except the reassignment
//! rates.

pub mod alter;
pub mod describe;
mod edit;
mod layers;
pub mod resource;

pub use layers::Layers;

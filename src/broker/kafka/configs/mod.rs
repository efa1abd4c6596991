//! The APIs that read and change the settings of a topic, a group or the broker.
//!
//! On the broker, the defaults for topics can change while it runs, and so can the settings in
//! `BROKER_SETTINGS` and `BROKER_RATES`. The others are read-only.

pub mod alter;
mod derived;
pub mod describe;
mod edit;
mod layers;
pub mod resource;

pub use layers::Layers;

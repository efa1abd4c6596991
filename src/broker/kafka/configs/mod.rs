//! The APIs that read and change settings, of a topic or of the broker.
//!
//! Only topic settings change while the broker runs: on a topic, or under their broker names as
//! defaults for all topics. Apart from the rates of reassignments,
//! the broker's others are read-only.

mod alter;
mod describe;
mod edit;
mod layers;
mod resource;

pub use alter::{alter_configs, incremental_alter_configs};
pub use describe::describe_configs;
pub use layers::Layers;
pub use resource::list_config_resources;

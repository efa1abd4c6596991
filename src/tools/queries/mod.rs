//! The questions and plans that the commands and the console share. Nothing here prints.

pub mod groups;
pub mod load;
pub mod nodes;
mod plan;
pub mod queues;
pub mod rates;
pub mod rebalance;
pub mod record_times;
pub mod reset;
pub mod start;
pub mod topics;

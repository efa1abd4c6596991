//! The Redis protocol, without I/O: framing, commands, and what each does to a key. A request's
//! size and nesting are checked before it is decoded.

mod action;
mod command;
mod frame;
mod glob;
mod keyed;
mod parse;
mod reply;

pub use action::{Action, Step, run};
pub use command::{Combine, Command, Local};
pub use frame::Requests;
pub use glob::matches;
pub use reply::{Encoded, Reply, Version};
